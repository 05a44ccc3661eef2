/* A region: the steps of both twins that lead from linked values to a pair of results that disagree. */
#pragma once

#include "align/alignment.h"

typedef struct Region {
    Alignment *al;
    int slot; /* the candidate's end */
    Counterpart to;
    double distance;
    IntVec steps[2];  /* by side, ascending. The candidate's include those that only hand a value on. */
    IntVec starts[2]; /* the live roots that they read from outside */
} Region;

MUST_USE Status region_collect(Alignment *al, int slot, const Counterpart *to, Region *region);
void region_close(Region *region);
#define LOCAL_REGION(name) CLEANUP(region_close) Region name = {0}

static inline const Topology *region_side(const Region *region, int side) {
    return &region->al->twins->pairing.sides[side];
}

/* Within the loop, `NAME_index` points to the index of the step `NAME`. */
#define EACH_STEP(step, region, side)                                                                        \
    for (const Step *step = region_side(region, side)->plan->steps, *step##_all = step; step; step = NULL)   \
        VEC_EACH (step##_index, &(region)->steps[side])                                                      \
            if ((step = &step##_all[*step##_index]))

/* Whether a step computes, rather than moves, values that depend on the inputs. */
bool step_is_arithmetic(const Topology *topology, const Step *step);
int region_width(const Region *region, int side);

/* How a replay departs from the twin. */
typedef struct Variation {
    const Step *step,
        *edited;          /* `edited` runs in the place of `step`; it may read any slot that is not later */
    Value *const *values; /* by input of `edited`: what it takes instead, where that is not NULL */
    bool float64;
    uint64_t dither; /* a seed with which unverified weights are dithered, or 0 */
} Variation;

/* One side's end, computed again. It belongs to the current scope, and is NULL if a step refuses. */
MUST_USE Status region_replay(const Region *region, int side, const Variation *variation, Value **result);
