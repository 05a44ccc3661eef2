/* What two plans have in common, found without running them. It lives until the context closes. */
#pragma once

#include "graph/topology.h"

typedef struct Pairing {
    Topology sides[2];

    /* By candidate slot: a baseline slot that has the same bits on any input, or -1. This is a proof. */
    int *same;
    int *first; /* by baseline slot: the first with the same bits, which is the one that `same` names */

    /* By candidate root: the baseline root that stands in the same place, or -1. This is only a guess. */
    int *peer;
    int *peer_of; /* the reverse, by baseline root */
} Pairing;

typedef struct PairingSetup {
    const Plan *plans[2];
    const int *input_pairs;  /* for each candidate input, the baseline's; negative for none */
    const int *output_pairs; /* for each baseline output, the candidate's; negative for none */
    const int *originals;    /* by candidate constant: the baseline's that it resembles, or -1; may be NULL */
} PairingSetup;

/* Fills `sides` and `same`. Paired inputs count as the same. */
MUST_USE Status pairing_prove(Ctx *cx, const PairingSetup *setup, Pairing *pairing);

/* The same, and then the peers. */
MUST_USE Status pairing_build(Ctx *cx, const PairingSetup *setup, Pairing *pairing);

static inline int pairing_peer(const Pairing *pairing, int slot) {
    return pairing->peer[pairing->sides[CANDIDATE].root[slot]];
}

static inline bool pairing_proves(const Pairing *pairing, int slot, int base) {
    return pairing->same[slot] == pairing->first[base];
}

/* Whether two results are the same function of operands that `same` equates. */
bool pairing_computes_alike(const Pairing *pairing, const int *same, int slot, int base);

/* A hash of a value's type and shape and of some of its elements. Equal values have equal ones. */
uint64_t value_sampled_hash(const Value *value);

/* Whether a commutative step has its two operands the other way round than the baseline's. */
bool pairing_crosses(const Pairing *pairing, const Step *step, const Step *base_step);
