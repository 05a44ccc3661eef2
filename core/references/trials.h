/* Running a model with references in place of its results. */
#pragma once

#include "eval/stepper.h"
#include "references/references.h"

/* The state of the search for faults. */
typedef struct Hunt {
    References *references;
    const Plan *plan;
    Value *const *inputs;
    int *mends;          /* by slot: the reference that takes its place, or -1 */
    int *holders;        /* by slot: a settled reference that it is, or -1 */
    double *vindication; /* by slot: the least distance of a settled result that depends on it */
    bool *suspected;     /* by slot: it lies in a bracket, and nothing speaks for it */
    int *namesakes;      /* by reference: the slot of its name, or -1 */
    int trial_steps;     /* spent so far */
    int end;             /* the slot at which the next run stops; 0 for none */
    int miss, healer;    /* within trials_search: references, or -1 */
} Hunt;

typedef Status (*HuntVisit)(Hunt *hunt, Stepper *stepper, int slot);

/* Runs the model, `mended` or as it is, and visits each value. */
MUST_USE Status hunt_run(Hunt *hunt, bool mended, HuntVisit visit);

/* A badly wrong result looks nothing like its reference. This finds such a pair by trying references
 * in place of results, until one makes a later reference agree. `*wrong` is the earliest one that is
 * merely near a result, or -1. It is replaced by an earlier one, or moved to the result that it mends. */
MUST_USE Status trials_search(Hunt *hunt, int *wrong);
