/* The inputs of one or two models as one list, in which a pair of inputs stands once. */
#pragma once

#include "inputs/binding.h"

enum { BASELINE, CANDIDATE, SIDES };

typedef struct Inlet {
    int input[SIDES]; /* its place among that plan's inputs, or -1 */
} Inlet;

typedef struct Inlets {
    const Plan *plans[SIDES]; /* the baseline's is NULL in a run of one model */
    const Inlet *items;       /* the baseline's inputs, then those of the candidate alone */
    const Port *ports;        /* likewise; a pair goes by the baseline's name and type */
    int count;
    const int *input_pairs; /* as in Samples */
} Inlets;

MUST_USE Status inlets_pair(Run *run, const Plan *baseline, const Plan *candidate, Inlets *inlets);

/* A plan's own inputs or outputs, until the context closes. */
Port *plan_ports(Ctx *cx, const Plan *plan, DataRole role);
