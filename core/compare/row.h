/* One line of the side-by-side list. Everything in it lives as long as the run. */
#pragma once

#include "compare/likeness.h"
#include "compare/metrics.h"
#include "eval/plan.h"

typedef enum RowKind {
    ROW_INITIALIZER,
    ROW_SPARSE_INITIALIZER,
    ROW_INPUT,
    ROW_NODE,
    ROW_RESULT,
    ROW_OUTPUT
} RowKind;

/* Of codes that have one scale and zero point. */
typedef struct Quantisation {
    double scale, zero, low, high;
} Quantisation;

typedef struct Side {
    RowKind kind;
    const char *name, *path, *op_type;
    const Step *step; /* that made it; NULL if none did */
    int slot;         /* -1 for a NODE row */
    ValueKind value_kind;
    DType dtype;
    Shape shape;
    char summary[5];
    const Quantisation *quantisation; /* NULL for any other value */
} Side;

typedef struct Row {
    char mark;                              /* = ~ - + */
    const Side *baseline, *candidate;       /* NULL for a missing side */
    const Metrics *metrics, *local_metrics; /* NULL where not measured */
    const Layout *layout;                   /* NULL unless the candidate's value is transposed */
    const char *note;                       /* how the two differ, in words; may be NULL */
    int culprit;                            /* its place among the report's culprits plus 1; 0 for none */
    bool charted; /* its error says something of the model: it depends on the inputs, and no mask swamps it */
} Row;

typedef VEC(Row) RowVec;
typedef VEC(const Side *) SideVec;

/* A slot as a row shows it. `value` may be abstract. */
Side *side_of_slot(Ctx *cx, const Plan *plan, int slot, const Value *value, const char *summary);

/* The same, with the summary taken from the value. */
Side *side_of_value(Ctx *cx, const Plan *plan, int slot, Value *value);

/* The same value as the plan's output number `index`. */
Side *side_of_output(Ctx *cx, const Plan *plan, int index, const Side *result);
