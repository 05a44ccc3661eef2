/* The verdict on one output. docs/comparison.md has the rules. */
#pragma once

#include "compare/metrics.h"
#include "model/graph.h"

typedef enum Outcome {
    OUTCOME_SUCCESS,
    OUTCOME_RESULT_DIFFERS,
    OUTCOME_TYPE_MISMATCH,
    OUTCOME_SHAPE_MISMATCH,
    OUTCOME_NOT_SUPPORT
} Outcome;

typedef struct Tolerance {
    double atol, rtol;
    double mismatch_share; /* of the elements, that may lie outside */
    bool post_processing;  /* clamp what we got to [0, 255] first */
    bool scaled;           /* `atol` is only a ceiling: it shrinks with the expected values */
} Tolerance;

/* The default atol is this share of the largest finite expected magnitude. It is never more than this
 * itself, nor less than the floor, below which lies float32's noise around zero. */
#define SCALED_ATOL 1e-3
#define SCALED_ATOL_FLOOR 1e-7

/* The same tolerance with the atol that holds for this expected value. */
Tolerance tolerance_for(Tolerance tolerance, const Value *expected);

typedef struct Judgement {
    Outcome outcome;
    bool identical;
    char message[512];
    double atol; /* as it was applied */
    bool measured;
    Metrics metrics;
    uint64_t mismatches;
    double least_atol;      /* that would pass with the given rtol; infinite if none would */
    double least_tolerance; /* that would pass as both atol and rtol */
    bool ranked;            /* the output is shaped like a classifier's scores */
    double top1, top5;      /* share of rows whose expected best class is our best, or among our best five */
} Judgement;

MUST_USE Status judge_values(Ctx *cx, Value *expected, Value *got, const Tolerance *tolerance,
                             Judgement *judgement);

/* Only whether every float is within the tolerance, which takes far less. The values must correspond, and
 * have NaN in the same places. */
MUST_USE Status judge_within(Ctx *cx, Value *expected, Value *got, double atol, double rtol, bool *within);

/* The value with its numbers brought within [0, 255], as post-processing does. */
Value *value_clamped(Ctx *cx, Value *value);

/* An entry of the report's "outputs". */
json_t *judgement_json(const char *name, const Judgement *judgement);
