/* What follows the search: pairing rows, the free-running pass, and ranking losses of precision. */
#pragma once

#include "blame/search.h"

/* What the free-running candidate gave for one slot. */
typedef struct Actual {
    const Side *side;
    const Metrics *metrics;
    bool agrees; /* within the user's tolerance */
    enum {
        RUIN_NONE,
        RUIN_INFINITE,
        RUIN_ZERO,
        RUIN_NAN
    } ruin; /* what it has turned to, unlike the baseline */
} Actual;

typedef enum Way {
    WAY_VALUE,
    WAY_ROUNDED, /* weights with the same use, equal but for rounding */
    WAY_CHANGED, /* weights with the same use */
    WAY_POSITION,
} Way;

/* pairs.c: one baseline slot for each candidate slot, at most, or -1. */
typedef struct Pairs {
    int *base, *slot;   /* by candidate slot, and by baseline slot */
    const char **notes; /* by candidate slot */
    Way *ways;          /* by candidate slot */
    int *places;        /* by unpaired candidate slot: the baseline slot before which it is listed */
} Pairs;
MUST_USE Status pairs_assign(Search *search, Pairs *pairs);
void pairs_join(Pairs *pairs, int slot, int base);

/* weights.c */
MUST_USE Status weights_pair(Search *search, Pairs *pairs);

/* free.c: runs the candidate on its own values. On a failure, `actual` holds what was computed. */
MUST_USE Status free_run(Search *search, const Pairs *pairs, Actual *actual);

const Metrics *metrics_of_equals(Ctx *cx, size_t count);

/* losses.c: adds the culprits of precision, by harm. */

MUST_USE Status losses_rank(Search *search, const Actual *actual);

/* harm.c: what the candidate's own value at `slot` does to the baseline's outputs. */
MUST_USE Status harm_measure(Search *search, int slot, double *harm);

/* rows.c */
MUST_USE Status rows_list(Search *search, const Pairs *pairs, const Actual *actual);
