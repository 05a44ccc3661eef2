/* Shared by the two halves of `--mode nodes`: the verdict, and the rows. */
#pragma once

#include "runs/run.h"
#include "structure/structure.h"

typedef struct Finding {
    Difference difference; /* from the partner */
    int culprit;           /* its place among the report's plus 1; 0 for none */
} Finding;

typedef struct NodeFindings {
    Matching matching;
    Finding *baseline, *candidate; /* by vertex; a pair's is the candidate's */
    Finding *outputs;              /* by the baseline's output */
} NodeFindings;

MUST_USE Status nodes_add_rows(Run *run, const NodeFindings *findings);
