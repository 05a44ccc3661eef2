/* What the parts of the analysis share. */
#pragma once

#include "analysis/analysis.h"
#include "locate/search.h"

typedef struct Analysis {
    Ctx *cx;
    Execution *execution;
    const Twin *twins; /* by side */
    Findings *findings;
    const Oracle *oracle;
    Alignment al;
    Search search;
} Analysis;

/* One slot of the other model for each, at most. */
typedef struct Pairs {
    int *partner[2];    /* by side and slot of the model; -1 for none */
    const char **notes; /* by candidate slot */
    char *marks;        /* by candidate slot: of a weight, whose mark no tolerance decides; else 0 */
} Pairs;

/* pairs.c: also fills in the findings about weights. */
MUST_USE Status pairs_assign(Analysis *analysis, Pairs *pairs);

/* The link of a model's slot, or NULL if it has no place in the twin. */
const Link *analysis_link(const Analysis *analysis, int slot);

/* rows.c */
MUST_USE Status rows_list(Analysis *analysis, const Pairs *pairs);

/* rows.c: runs the candidate, and keeps each result's row in the place of its value. */
MUST_USE Status rows_stream(Analysis *analysis, const Pairs *pairs);

/* losses.c: ranks the sites, and adds the culprits of precision. */
MUST_USE Status losses_find(Analysis *analysis);

/* lowering_check.c: sets `doubt`, unless it is set already, if a lowering is wrong for this model. */
MUST_USE Status lowerings_check(const Execution *execution, int side, const char **doubt);

/* lowering_check.c: by step of the model, whether that check is likely to read its operands. */
MUST_USE Status lowerings_near(Ctx *cx, const Plan *model, bool **near);

/* graft.c */
MUST_USE Status graft_build(const Analysis *analysis, const Region *region, Culprit *culprit);

/* reproducer.c */
MUST_USE Status reproducer_build(const Analysis *analysis, const Region *region, Reproducer *reproducer);

/* unreached.c. For an unlinked constant of the candidate's twin: the baseline's that it is a changed copy of,
 * if the results after it agree all the same; else -1. */
MUST_USE Status weight_unreached(Alignment *al, int weight, int *base);
