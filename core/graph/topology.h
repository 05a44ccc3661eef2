/* A plan as the search sees it: steps that only hand a value on are looked through. It lives until the
 * context closes. */
#pragma once

#include "graph/roles.h"

typedef struct Topology {
    const Plan *plan;
    int *root;   /* by slot: the slot that holds the value first */
    bool *live;  /* by slot: it depends on the inputs' values, not only on their shapes */
    bool *fixed; /* by slot: it depends on constants alone */
    int *first_user, *users;
} Topology;

MUST_USE Status topology_build(Ctx *cx, const Plan *plan, Topology *topology);

/* The root of a step's operand, or -1. */
static inline int topology_operand(const Topology *topology, const Step *step, int position) {
    int slot = step_input(step, position);
    return slot >= 0 ? topology->root[slot] : -1;
}

/* The stored value behind a slot, or NULL. */
static inline Value *topology_constant(const Topology *topology, int slot) {
    return slot >= 0 ? topology->plan->slots[topology->root[slot]].constant : NULL;
}

/* The steps that compute something from a slot's value, ascending. */
static inline int topology_user_count(const Topology *topology, int slot) {
    return topology->first_user[topology->root[slot] + 1] - topology->first_user[topology->root[slot]];
}

static inline const int *topology_users(const Topology *topology, int slot) {
    return topology->users + topology->first_user[topology->root[slot]];
}

#define EACH_USER(user, topology, slot)                                                                      \
    for (const int *user = topology_users(topology, slot),                                                   \
                   *user##_end = user + topology_user_count(topology, slot);                                 \
         user < user##_end; user++)
