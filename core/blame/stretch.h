/* Stretches: the steps between a result and the matches that it descends from. */
#pragma once

#include "blame/search.h"

/* A stretch of each model, ending in results that should agree. */
typedef struct Stretch {
    int end;
    IntVec steps;  /* ascending */
    IntVec starts; /* the live values that it reads from outside */
} Stretch;

typedef struct Stretches {
    Stretch baseline, candidate;
} Stretches;

/* With `wide`, a stretch also goes through results that match only in another layout. */
MUST_USE Status stretches_collect(Search *search, int slot, int base, bool wide, Stretches *stretches);
void stretches_close(Stretches *stretches);
#define LOCAL_STRETCHES(name) CLEANUP(stretches_close) Stretches name = {0}
bool list_holds(const IntVec *list, int item);
MUST_USE Status list_add(Ctx *cx, IntVec *list, int item); /* unless it is there */

/* The steps that do arithmetic on the way to the end, or the moves if there are none. */
MUST_USE Status stretch_core(Ctx *cx, const Plan *plan, const Role *roles, const Stretch *stretch,
                             IntVec *core);

/* The coarsest precision in the candidate's stretch. */
double stretches_tolerance(const Search *search, const Stretches *stretches);

/* replay.c. One experiment: a stretch run again with a change. */
typedef struct Replay {
    bool of_baseline;
    const Step *original, *edited; /* a step and what runs in its place; may be NULL */
    int operand;                   /* of `edited`, whose value is `value`; or -1 */
    int slot;                      /* else this slot's value is `value`, if that is not NULL */
    Value *value;
    bool widen;      /* 16-bit floats become float32 */
    double dither;   /* noise on every float operand, relative to each element */
    int dither_bits; /* or as from quantising to this many bits */
} Replay;

/* The distance of the replayed end from `swap`'s value; infinite if the change is refused. */
MUST_USE Status stretches_replay(Search *search, const Stretches *stretches, const Swap *swap,
                                 const Replay *replay, double *distance);

/* departure.c. If the two stretches have the same form, the pairs of steps in them that differ. */
typedef struct Departure {
    int count;      /* -1 if they have not the same form */
    int slot, base; /* results of the earliest pair */
} Departure;
MUST_USE Status stretches_departure(Search *search, int slot, int base, Departure *departure);
