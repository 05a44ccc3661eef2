/* Compares two models on one sample: pairs their results by value and topology, and finds the
 * nodes to blame. docs/culprits.md describes the method. */
#pragma once

#include "blame/difference.h"
#include "compare/judge.h"
#include "compare/row.h"
#include "structure/cause.h"

typedef struct Comparison {
    const Plan *baseline, *candidate;
    Value *const *baseline_inputs, *const *candidate_inputs;
    const int *input_pairs;  /* for each candidate input, the baseline's; negative for none */
    const int *output_pairs; /* for each baseline output, the candidate's; negative for none */
    Tolerance tolerance;     /* decides the rows' marks */
    int harm_trials;
    bool reproduce; /* give each culprit its reproducer */
    void (*tell)(const void *listener, const char *phase, double share);
    const void *listener;
} Comparison;

/* One model's part in a culprit. */
typedef struct Blamed {
    const Step **steps; /* in order */
    int step_count;
    int slot;            /* the result in which the difference shows */
    const Step *focus;   /* the step that differs, where that is known */
    const char *operand; /* the name of its input that differs, where one does */
} Blamed;

/* The two stretches as models of their own. Both take the same inputs. */
typedef struct Reproducer {
    const Model *baseline, *candidate;
    Value **inputs; /* in the order of either graph's inputs */
} Reproducer;

typedef struct Culprit {
    Cause cause;
    const char *message;
    Blamed baseline, candidate;
    const char *attribute; /* that differs, if one does */
    double local_error;    /* relative L2 */
    double harm;           /* what it alone does to the outputs, as relative L2; NaN if not measured */
    bool reaches_output;
    Channel channel;
    int repeats; /* in further iterations of a loop */
    Reproducer reproducer;
} Culprit;

typedef struct Coverage {
    int results, matched;
} Coverage;

typedef struct WeightChange {
    const char *baseline, *candidate, *message;
} WeightChange;

typedef VEC(const char *) NameList;

/* Apart from the arrays, everything lives as long as the run. */
typedef struct Findings {
    RowVec rows;
    int folded_rows;       /* of later iterations of loops, left out */
    VEC(Culprit) culprits; /* logic in graph order, then precision by harm */
    Value **baseline_outputs, **candidate_outputs;
    Coverage baseline_coverage, candidate_coverage;
    int weights_agreeing, weights_rounded;
    VEC(WeightChange) weights_changed;
    NameList keep_float32, keep_float32_baseline; /* the same nodes, as each model names them */
    NameList warnings;
} Findings;

void findings_close(Findings *findings);

/* Replaces both plans by those that run on these inputs, with their control flow laid flat. */
MUST_USE Status comparison_unroll(Ctx *cx, Comparison *comparison, Unrolled unrolled[2]);

/* If a model fails midway, so does this, and the findings hold the rows and culprits so far. */
MUST_USE Status blame_compare(Ctx *cx, const Comparison *comparison, Findings *findings);
