#include "graph/topology.h"

static void assign_step(Topology *topology, const Step *step) {
    bool random = step_flags(step) & OP_RANDOM, live = false, fixed = !random;
    EACH_INPUT (input, step) {
        live |= topology->live[input] && !(step_flags(step) & OP_SHAPE_ONLY);
        fixed &= topology->fixed[input];
    }
    EACH_OUTPUT (slot, step) {
        int source = step_hands_on(step) ? step_input(step, slot_at) : -1;
        topology->root[slot] = source >= 0 ? topology->root[source] : slot;
        topology->live[slot] = source >= 0 ? topology->live[source] : live || random;
        topology->fixed[slot] = source >= 0 ? topology->fixed[source] : fixed;
    }
}

/* Counts each root's users into `ends`, and lists them too once there is room. */
static void list_users(const Topology *topology, int *ends, int *last) {
    const Plan *plan = topology->plan;
    memset(last, -1, (size_t)plan->slot_count * sizeof *last);
    for (int index = 0; index < plan->step_count; index++) {
        if (step_hands_on(&plan->steps[index]))
            continue;
        EACH_INPUT (input, &plan->steps[index]) {
            int root = topology->root[input];
            if (last[root] == index)
                continue;
            last[root] = index;
            if (topology->users)
                topology->users[ends[root]] = index;
            ends[root]++;
        }
    }
}

Status topology_build(Ctx *cx, const Plan *plan, Topology *topology) {
    CTX_SCOPE(cx);
    size_t count = (size_t)plan->slot_count;
    *topology = (Topology){plan, CTX_NEW(cx, int, count + 1), CTX_NEW(cx, bool, count + 1),
                           CTX_NEW(cx, bool, count + 1), CTX_NEW(cx, int, count + 1)};
    int *ends = ctx_scratch(cx, 2 * count + 1, sizeof(int));
    NEED(cx, topology->root && topology->live && topology->fixed && topology->first_user && ends);
    for (int slot = 0; slot < plan->slot_count; slot++) {
        topology->root[slot] = slot;
        topology->live[slot] = plan->slots[slot].kind == SLOT_INPUT;
        topology->fixed[slot] = !topology->live[slot];
        ends[slot] = 0;
    }
    for (int index = 0; index < plan->step_count; index++)
        assign_step(topology, &plan->steps[index]);
    list_users(topology, ends, ends + count);
    for (size_t slot = 0; slot < count; slot++) {
        topology->first_user[slot + 1] = topology->first_user[slot] + ends[slot];
        ends[slot] = topology->first_user[slot];
    }
    NEED(cx, topology->users = CTX_NEW(cx, int, (size_t)topology->first_user[count] + 1));
    list_users(topology, ends, ends + count);
    return OK;
}
