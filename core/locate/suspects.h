/* Suspects, and the trials that convict them, whatever the oracle. A result is a suspect if it agrees with
 * nothing, and no later match vindicates it before an output. A trial puts one of the oracle's values in its
 * place, and sees whether that heals what follows. */
#pragma once

#include "align/alignment.h"

typedef struct Suspects {
    Alignment *al;
    bool *doomed; /* by slot: it is a suspect */
    int *goals;   /* by slot: for an output the oracle's slot, or UNKNOWN_GOAL; otherwise -1 */
    int settled;  /* the last step that `doomed` is known for */
} Suspects;

enum { UNKNOWN_GOAL = INT32_MAX };

/* The twins' `output_pairs` give the goals; without any, each output's is unknown. */
MUST_USE Status suspects_open(Suspects *suspects, Alignment *al);

/* Walks on to step `until`, and finds the suspects from step `from` to there. */
MUST_USE Status suspects_find(Suspects *suspects, int from, int until);

/* Tries the counterpart in the place of the slot's value, and undoes that. */
MUST_USE Status suspects_try(Suspects *suspects, int slot, const Counterpart *to, bool *heals);
