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
} Tolerance;

typedef struct Judgement {
    Outcome outcome;
    bool identical;
    const char *message; /* lives as long as the run */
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

/* An entry of the report's "outputs". */
json_t *judgement_json(const char *name, const Judgement *judgement);
