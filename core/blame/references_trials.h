/* Running a model with references in place of its results. */
#pragma once

#include "blame/references.h"
#include "eval/stepper.h"

/* The state of the search for faults. */
typedef struct Hunt {
    References *references;
    const Plan *plan;
    Value *const *inputs;
    int *mends;          /* by slot: the reference that takes its place, or -1 */
    int *holders;        /* by slot: a settled reference that it is, or -1 */
    double *vindication; /* by slot: the least distance of a settled result that depends on it */
    int *namesakes;      /* by reference: the slot of its name, or -1 */
    int trial_steps;     /* spent so far */
    int suspect, end;    /* for trials_search: the reference that healed, and the slot to stop at */
} Hunt;

typedef Status (*HuntVisit)(Hunt *hunt, Stepper *stepper, int slot);

/* Runs the model, `mended` or as it is, and visits each value. */
MUST_USE Status hunt_run(Hunt *hunt, bool mended, HuntVisit visit);

/* A badly wrong result looks nothing like its reference. This finds such a pair by trying references
 * in place of results, until one makes a later reference agree. It looks only before the result of
 * `*wrong` (unless that is -1), and replaces `*wrong` if it finds one. */
MUST_USE Status trials_search(Hunt *hunt, int *wrong);
