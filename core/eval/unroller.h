/* What unroll.c and unroll_loop.c share. */
#pragma once

#include "eval/builder.h"
#include "eval/control.h"
#include "eval/unroll.h"

typedef struct Unroller {
    Ctx *cx;
    PlanBuilder builder;
    OpList ops;
    Table constants; /* a body's first initializer in the new plan: all its copies share them */
    Table bodies_run;
    Decisions *decisions;
    const Table *cuts;
    size_t loop_steps;
    int loop_depth;
    bool failed; /* the model did, so no more values are known */
} Unroller;

/* Values in the old plan with their slots in the new. A value is NULL where it was not needed. */
typedef struct Bound {
    Value **values;
    int *slots;
} Bound;

/* Where a copy stands: `path` has the iterations, and `site` is the same without them. */
typedef struct Place {
    const char *path, *site;
    uint64_t key; /* the same by numbers, which survive renaming */
} Place;

MUST_USE Status bound_new(Ctx *cx, int count, Bound *bound);
MUST_USE Status place_of_body(Ctx *cx, Place place, const Step *step, const char *attribute, Place *inner);

/* A failure of the model's own ends the running but not the copying, and the real run reports it. */
MUST_USE Status unroller_absorb(Unroller *unroller, Status status);

MUST_USE Status unroller_add(Unroller *unroller, const Step *step);
bool plan_has_bodies(const Plan *plan, int from);
void outer_slots_copy(const Step *step, const Plan *body, int *slots);

/* Steps run only as far as something depends on them: control flow, or outputs that are `wanted`. */
MUST_USE Status unroller_copy(Unroller *unroller, const Plan *plan, Place place, Bound in, bool wanted,
                              Bound *out);

/* Takes a step whose inputs are slots of the new plan, and gives what the step's results would be. It
 * gives no slots if the step is to stay as it is. */
MUST_USE Status loop_unroll(Unroller *unroller, const Step *step, Place place, Value *const *in, bool wanted,
                            Bound *out);
