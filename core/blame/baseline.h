/* The baseline, run once and indexed, so that its results can be found by value and by topology. */
#pragma once

#include "blame/roles.h"
#include "compare/row.h"
#include "eval/store.h"

typedef struct Known {
    int same;      /* the first slot with this dtype, shape and bits */
    int next_same; /* another such slot, or -1; the list starts at `same` */
    int next_key;  /* the previous distinct value with this content key, or -1 */
    int root;      /* the first slot with these values in any shape, order or width */
    int coarse;    /* for how many more steps a quantisation's error is expected to show */
    bool spare;    /* set before it is computed: its value need not be kept after its last reader */
    bool dropped;
} Known;

typedef struct Baseline {
    Ctx *cx;
    const Plan *plan;
    const Role *roles;
    Store *store;
    Known *known;
    Sketch *sketches;
    const Side **sides; /* NULL for what a failure left uncomputed */
    SketchIndex index;
    Table by_content, by_step;
    int *next_twin; /* by step: the previous one with the same key in by_step, or -1 */
    int *visited, visit;
} Baseline;

/* Close the baseline even if this fails. */
MUST_USE Status baseline_open(Baseline *baseline, Ctx *cx, const Plan *plan, Value *const *inputs,
                              size_t budget);
void baseline_close(Baseline *baseline);

/* Runs one step; steps go in order. After the last comes baseline_index. */
MUST_USE Status baseline_step(Baseline *baseline, int index);
MUST_USE Status baseline_index(Baseline *baseline);

/* The first slot with this dtype, shape and bits, or -1. */
MUST_USE Status baseline_find_identical(Baseline *baseline, Value *value, int *slot);

/* A step that computes the same function of these slots, each a `same` or -1. NULL if there is none. */
const Step *baseline_find_twin(const Baseline *baseline, const Step *step, const int *inputs);

/* The slot's copies and its nearest live descendants, nearest first. Returns how many. */
int baseline_near(Baseline *baseline, int slot, int *near, int most);

static inline int baseline_root(const Baseline *baseline, int slot) {
    return baseline->known[slot].root;
}
