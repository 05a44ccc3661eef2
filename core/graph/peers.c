/* Pairing slots by their place in the graph. It starts from what is sure (inputs, outputs and distinctive
 * weights), and spreads along steps that have the same operator. */
#include "graph/pairing.h"

enum {
    LEAST_DISTINCTIVE = 8, /* elements of a weight */
    MOST_USERS = 32,       /* among which a peer is sought */
    SWEEPS = 2,
};

static void join(Pairing *pairing, int slot, int base) {
    if (slot < 0 || base < 0)
        return;
    slot = pairing->sides[CANDIDATE].root[slot];
    base = pairing->sides[BASELINE].root[base];
    /* Two places may share a constant in one model, and have a copy each in the other. */
    if (pairing->peer[slot] >= 0 || (pairing->peer_of[base] >= 0 && pairing->sides[BASELINE].live[base]))
        return;
    pairing->peer[slot] = base;
    pairing->peer_of[base] = slot;
}

static void join_results(Pairing *pairing, const Step *step, const Step *base_step) {
    EACH_OUTPUT (slot, step)
        join(pairing, slot, step_output(base_step, slot_at));
}

/* The only step that computes with a weight, after any moves; NULL if there are several. */
static const Step *only_user(const Topology *topology, int slot) {
    for (;;) {
        if (topology_user_count(topology, slot) != 1)
            return NULL;
        const Step *step = &topology->plan->steps[*topology_users(topology, slot)];
        if (!step_moves(step) || step->outputs[0] < 0)
            return step;
        slot = step->outputs[0];
    }
}

static int first_live_operand(const Topology *topology, const Step *step) {
    EACH_INPUT (input, step)
        if (topology->live[input])
            return input;
    return -1;
}

/* Steps that apply the same weight stand in the same place. Of a fusion and its first part, only the
 * operands do, and only those are joined if `operands` is set. */
static void join_users(Pairing *pairing, int weight, int base, bool operands) {
    const Step *step = only_user(&pairing->sides[CANDIDATE], weight);
    const Step *base_step = only_user(&pairing->sides[BASELINE], base);
    if (!step || !base_step)
        return;
    if (operands)
        join(pairing, first_live_operand(&pairing->sides[CANDIDATE], step),
             first_live_operand(&pairing->sides[BASELINE], base_step));
    else if (step_same_operator(step, base_step))
        join_results(pairing, step, base_step);
}

static Status join_weights(Ctx *cx, Pairing *pairing, const int *originals, bool operands) {
    CTX_SCOPE(cx);
    const Plan *plan = pairing->sides[CANDIDATE].plan, *base_plan = pairing->sides[BASELINE].plan;
    bool *repeated = ctx_scratch(cx, (size_t)base_plan->slot_count + 1, sizeof(bool));
    NEED(cx, repeated);
    memset(repeated, 0, (size_t)base_plan->slot_count);
    for (int base = 0; base < base_plan->slot_count; base++)
        if (base_plan->slots[base].constant && pairing->first[base] != base)
            repeated[pairing->first[base]] = repeated[base] = true;
    for (int slot = 0; slot < plan->slot_count; slot++) {
        const Value *weight = plan->slots[slot].constant;
        int base = originals && originals[slot] >= 0 ? originals[slot] : pairing->same[slot];
        if (weight && weight->count >= LEAST_DISTINCTIVE && base >= 0 && !repeated[base]) {
            join(pairing, slot, base);
            join_users(pairing, slot, base, operands);
        }
    }
    return OK;
}

static bool operands_pair(const Pairing *pairing, int slot, int base) {
    return slot >= 0 && base >= 0 && (pairing->peer[slot] == base || pairing_proves(pairing, slot, base));
}

/* How well a baseline step fits: by its operands, then its attributes, then its name. */
static int fitness(const Pairing *pairing, const Step *step, const Step *base_step) {
    int score = 0;
    bool commutes = (step_flags(step) & OP_COMMUTES) && step->input_count == 2;
    for (int k = 0; k < MIN(step->input_count, MOST_USERS); k++) {
        int slot = topology_operand(&pairing->sides[CANDIDATE], step, k);
        const Topology *base = &pairing->sides[BASELINE];
        score += 4 * (operands_pair(pairing, slot, topology_operand(base, base_step, k)) ||
                      (commutes && operands_pair(pairing, slot, topology_operand(base, base_step, 1 - k))));
    }
    return score ? score + 2 * step_same_function(step, base_step) +
                       (strcmp(step_label(step), step_label(base_step)) == 0)
                 : 0;
}

static bool operands_all_pair(const Pairing *pairing, const Step *step, const Step *base_step) {
    for (int k = 0; k < MAX(step->input_count, base_step->input_count); k++)
        if (!operands_pair(pairing, topology_operand(&pairing->sides[CANDIDATE], step, k),
                           topology_operand(&pairing->sides[BASELINE], base_step, k)))
            return false;
    return !step_moves(step) && !step_moves(base_step);
}

/* If `lenient`, a step of another operator will do, provided that it has all the same operands. */
static void spread_forward(Pairing *pairing, const Step *step, bool lenient) {
    const Topology *base = &pairing->sides[BASELINE];
    int source = -1, best = 0;
    const Step *found = NULL;
    EACH_INPUT (input, step) {
        int peer = pairing_peer(pairing, input);
        bool tells =
            peer >= 0 && (base->live[peer] || first_live_operand(&pairing->sides[CANDIDATE], step) < 0);
        if (tells && (source < 0 || topology_user_count(base, peer) < topology_user_count(base, source)))
            source = peer;
    }
    if (source < 0 || topology_user_count(base, source) > MOST_USERS)
        return;
    EACH_USER (user, base, source) {
        const Step *base_step = &base->plan->steps[*user];
        bool taken = base_step->outputs[0] >= 0 && pairing->peer_of[base_step->outputs[0]] >= 0;
        int score = !taken && (step_same_operator(step, base_step) ||
                               (lenient && operands_all_pair(pairing, step, base_step)))
                        ? fitness(pairing, step, base_step)
                        : 0;
        found = score > best ? base_step : score == best ? NULL : found;
        best = MAX(best, score);
    }
    if (found)
        join_results(pairing, step, found);
}

/* How alike two operands look, for telling which way round a commutative step has them. */
static int resemblance(const Pairing *pairing, int slot, int base) {
    if (slot < 0 || base < 0)
        return 0;
    const Step *step = slot_step(pairing->sides[CANDIDATE].plan, slot);
    const Step *base_step = slot_step(pairing->sides[BASELINE].plan, base);
    return 4 * operands_pair(pairing, slot, base) +
           2 * (pairing->sides[CANDIDATE].live[slot] == pairing->sides[BASELINE].live[base]) +
           (step && base_step && step_same_operator(step, base_step));
}

bool pairing_crosses(const Pairing *pairing, const Step *step, const Step *base_step) {
    if (!(step_flags(step) & OP_COMMUTES) || step->input_count != 2 || base_step->input_count != 2)
        return false;
    int straight = 0, crossed = 0;
    for (int k = 0; k < 2; k++) {
        int slot = topology_operand(&pairing->sides[CANDIDATE], step, k);
        straight += resemblance(pairing, slot, topology_operand(&pairing->sides[BASELINE], base_step, k));
        crossed += resemblance(pairing, slot, topology_operand(&pairing->sides[BASELINE], base_step, 1 - k));
    }
    return crossed > straight;
}

static const Step *peer_step(const Pairing *pairing, const Step *step) {
    EACH_OUTPUT (slot, step)
        if (pairing->peer[slot] >= 0)
            return slot_step(pairing->sides[BASELINE].plan, pairing->peer[slot]);
    return NULL;
}

static void spread_backward(Pairing *pairing, const Step *step) {
    const Step *base_step = peer_step(pairing, step);
    if (!base_step || !step_same_operator(step, base_step))
        return;
    bool crossed = pairing_crosses(pairing, step, base_step);
    join_results(pairing, step, base_step);
    EACH_INPUT (input, step)
        join(pairing, input, step_input(base_step, crossed ? 1 - input_at : input_at));
}

static void sweep(Pairing *pairing, bool lenient) {
    const Plan *plan = pairing->sides[CANDIDATE].plan;
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        if (!step_hands_on(step) && !peer_step(pairing, step))
            spread_forward(pairing, step, lenient);
    for (int index = plan->step_count - 1; index >= 0; index--)
        if (!step_hands_on(&plan->steps[index]))
            spread_backward(pairing, &plan->steps[index]);
}

static Status join_namesakes(Ctx *cx, Pairing *pairing) {
    const Plan *plan = pairing->sides[CANDIDATE].plan, *base_plan = pairing->sides[BASELINE].plan;
    LOCAL_TABLE(names);
    for (int base = 0; base < base_plan->slot_count; base++)
        if (slot_step(base_plan, base))
            TRY(table_set(&names, slot_key(&base_plan->slots[base]), base, &cx->err));
    for (int slot = 0; slot < plan->slot_count; slot++) {
        int base = slot_step(plan, slot) ? table_get(&names, slot_key(&plan->slots[slot])) : -1;
        if (base >= 0 && step_same_operator(slot_step(plan, slot), slot_step(base_plan, base)))
            join(pairing, slot, base);
    }
    return OK;
}

Status pairing_build(Ctx *cx, const PairingSetup *setup, Pairing *pairing) {
    const Plan *plan = setup->plans[CANDIDATE], *base_plan = setup->plans[BASELINE];
    TRY(pairing_prove(cx, setup, pairing));
    NEED(cx, pairing->peer = indices_new(cx, plan->slot_count));
    NEED(cx, pairing->peer_of = indices_new(cx, base_plan->slot_count));
    for (int slot = 0; slot < plan->slot_count; slot++)
        if (!pairing->sides[CANDIDATE].fixed[slot])
            join(pairing, slot, pairing->same[slot]);
    for (int k = 0; k < base_plan->output_count; k++)
        if (setup->output_pairs[k] >= 0)
            join(pairing, plan->outputs[setup->output_pairs[k]].slot, base_plan->outputs[k].slot);
    TRY(join_weights(cx, pairing, setup->originals, false));
    for (int round = 0; round < SWEEPS; round++)
        sweep(pairing, false);
    TRY(join_weights(cx, pairing, setup->originals, true));
    sweep(pairing, false);
    TRY(join_namesakes(cx, pairing));
    sweep(pairing, false);
    sweep(pairing, true);
    return OK;
}
