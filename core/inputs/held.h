/* Reading a check's reference tensors from the user's files. */
#pragma once

#include "references/references.h"
#include "setup/state.h"

/* The references of one sample. */
typedef struct Held {
    const Reference *items;
    int count;
} Held;

/* One for each sample, until the context closes. NULL if no references were given. */
MUST_USE Status held_load(Run *run, const Plan *plan, int sample_count, const Held **held);
