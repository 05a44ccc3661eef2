/* Ranking rounding sites by the harm that they do: the error of the outputs with that site alone switched on.
 */
#pragma once

#include "harm/gains.h"
#include "structure/cause.h"

typedef struct Loss {
    int side;
    const Site *site;
    Cause cause;        /* what most of its own error is */
    double local_error; /* relative L2 */
    double harm;        /* relative L2 of the worst output; NaN if it was not even estimated */
    bool measured;
    bool shared;           /* the other model rounds the same value alike, so it explains no difference */
    double largest;        /* magnitude among its exact values, or among those that it clips */
    size_t count;          /* of those */
    double unmasked_error; /* the local error of the rest, if only a mask's values are out of range; else 0 */
    size_t affected;       /* how many overflow, underflow or are clipped, whichever is the cause */
} Loss;

typedef VEC(Loss) Losses;

typedef struct HarmSetup {
    Ctx *cx;
    int side;
    const Twin *twin;
    const Topology *topology;
    Store *exact;
    const bool *counted; /* by output */
    const Tensor *mask;  /* of padded positions, or NULL */
    int trials;          /* the most sites to measure */
    int least_trials;    /* after these it stops, once the worst sites are sure */
    void (*tell)(const void *listener, const char *phase, double share);
    const void *listener;
    const bool *shared; /* by site, or NULL: those are only estimated */
} HarmSetup;

/* Appends a loss for each of the twin's sites. */
MUST_USE Status harm_rank(const HarmSetup *setup, Losses *losses);

/* The worst first. */
void losses_sort(Losses *losses);

/* The error of an experiment's outputs, once it has run. A channel that is wiped out counts however small it
 * is. */
MUST_USE Status harm_of(const HarmSetup *setup, Experiment *experiment, double *harm);
