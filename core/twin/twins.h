/* The twins of two models, made with regard to each other, and what they have in common. */
#pragma once

#include "twin/twin.h"

typedef struct Twins {
    Twin sides[2];
    Pairing pairing; /* of the twins' plans */
    const int *input_pairs, *output_pairs;
} Twins;

/* `setup` is about the models. Its paired inputs must have the same values, but for their rounding. */
MUST_USE Status twins_build(Ctx *cx, const PairingSetup *setup, Twins *twins);

/* Finds anew what they have in common. */
MUST_USE Status twins_pair(Ctx *cx, Twins *twins);

static inline int twins_site_count(const Twins *twins) {
    return twins->sides[BASELINE].site_count + twins->sides[CANDIDATE].site_count;
}

/* The number of stored weights that are not shown to be the other model's, rounded to the nearest. Corrected
 * biases are among them. */
int twins_unverified(const Twins *twins);

/* Whether this step of a twin is a Relu or Clip that stands for a quantiser's range. */
bool twin_step_is_bound(const Twin *twin, const Step *step);

/* The results of the steps that a converter must leave in float32 for a site to be off: the one that makes
 * its value, and those that read it. */
MUST_USE Status site_neighbours(const Twin *twin, const Topology *topology, const Site *site, IntVec *slots,
                                Error *err);

/* An unverified site's value in the twin, moved at random by as much as is uncertain about it. */
MUST_USE Status site_dither(Ctx *cx, const Twin *twin, const Site *site, uint64_t seed, Tensor **dithered);
