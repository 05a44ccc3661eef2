/* Shared by the files of this folder. */
#pragma once

#include <math.h>

#include "references/references.h"

/* At a slot, or nowhere with -1, and not yet measured. */
static inline Placement placement_at(int slot) {
    return (Placement){.slot = slot, .likeness.distance = INFINITY};
}

/* The distance within which a reference agrees. */
double reference_limit(const References *references, int reference);

/* Whether the placement is within the reference's tolerance. */
bool placement_agrees(const References *references, int reference, const Placement *placement);

/* Makes the value the reference's placement if it is within `reach` and better than the one it has. */
MUST_USE Status placement_offer(References *references, int reference, int slot, const char *name,
                                Value *value, double reach);

/* Offers the value to each unmatched reference that the index finds within `reach`, or with a `reach`
 * of 0 within its own limit. */
MUST_USE Status placements_offer(References *references, int slot, const char *name, Value *value,
                                 double reach);

/* Fills the placement's metrics for this value, under its layout. */
MUST_USE Status placement_measure(const References *references, int reference, Value *value,
                                  Placement *placement);

/* Whether the value is a tensor with as many elements as some reference. */
bool references_may_match(const References *references, const Value *value);

MUST_USE Status pairs_index(References *references);
MUST_USE Status pairs_measure(References *references, int slot, Tensor *result);

MUST_USE Status faults_bracket(References *references, const Plan *plan, Value *const *inputs);
