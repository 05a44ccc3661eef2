/* The inputs of a run, read from the user's files or generated, and bound to the models. */
#pragma once

#include "setup/state.h"

/* A value for each input of each plan, until the context closes. Paired inputs of one dtype are the
 * same Value. */
typedef struct Sample {
    const char *label; /* for users: a file's name, or how it was generated */
    Value *const *baseline, *const *candidate;
} Sample;

typedef struct Samples {
    const Sample *items; /* at least one */
    int count;
    const int *input_pairs; /* for each candidate input, the baseline's; negative for none; NULL without a
                               baseline */
} Samples;

/* `baseline` is NULL in a run of one model. Records what was used under the report's "inputs", and
 * warns of conversions and of pairing by position. */
MUST_USE Status samples_prepare(Run *run, const Plan *baseline, const Plan *candidate, Samples *samples);

/* In place of a partner: none was found, or the user asked for none. */
enum { UNPAIRED = -1, KEPT_APART = -2 };

/* For each baseline output, the candidate's: as the user says, then by name, then by position, with a
 * warning. */
MUST_USE Status outputs_pair(Run *run, const Plan *baseline, const Plan *candidate, const int **pairs);
