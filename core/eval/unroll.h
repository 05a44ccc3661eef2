/* Unrolling, as the unrolling of a pair needs it. */
#pragma once

#include "eval/plan.h"

/* What one execution of a control node did. Two models' have the same key if they are in the same place. */
typedef struct Decision {
    uint64_t key;
    uint64_t form; /* a Scan's axes and directions */
    int count;     /* of iterations laid flat; 1 for an If */
    bool which;    /* the branch; for a loop, whether it goes on after those */
} Decision;

typedef VEC(Decision) Decisions;

/* As plan_unroll, and appends the decisions. `cuts` has, by a decision's key, the most to lay flat. */
MUST_USE Status unroll_with_cuts(Ctx *cx, const Plan *plan, Value *const *inputs, const Table *cuts,
                                 Decisions *decisions, Unrolled *unrolled);
