/* Proving results equal: the same function of the same operands, as in common subexpression elimination. */
#include "graph/pairing.h"

typedef struct Prover {
    Ctx *cx;
    Pairing *pairing;
    int *first[2]; /* by side and slot: the first baseline slot with that value, or -1 */
    int *next;     /* by baseline slot: the next one under the same key */
    Table keys;
} Prover;

static void prover_close(Prover *prover) {
    table_free(&prover->keys);
}

uint64_t value_sampled_hash(const Value *value) {
    enum { SAMPLES = 32 };
    uint64_t hash =
        hash_bytes(value->shape.dims, (size_t)MAX(0, value->shape.rank) * sizeof(int64_t), value->dtype);
    if (value->kind != VALUE_TENSOR || value->dtype == DT_STRING)
        return hash;
    for (size_t k = 0; k < value->count; k += (value->count / SAMPLES) | 1)
        hash = hash_bytes(tensor_at(value, k), dtype_size(value->dtype), hash);
    return hash;
}

static int operand_count(const Step *step) {
    int count = step->input_count;
    while (count && step->inputs[count - 1] < 0)
        count--;
    return count;
}

/* False if the slot cannot equal one of the baseline's. */
static bool slot_hash(const Prover *prover, int side, int slot, uint64_t *hash) {
    const Plan *plan = prover->pairing->sides[side].plan;
    const Step *step = slot_step(plan, slot);
    if (!step) {
        *hash = plan->slots[slot].constant ? value_sampled_hash(plan->slots[slot].constant) : 0;
        return plan->slots[slot].constant;
    }
    *hash = hash_mix((uintptr_t)step->def, (uint64_t)slot_position(plan, slot));
    EACH_INPUT (input, step) {
        if (prover->first[side][input] < 0)
            return false;
        *hash = hash_mix(*hash, (uint64_t)prover->first[side][input]);
    }
    const Attr *value = step->input_count ? NULL : node_attr(step->node, "value");
    if (value && value->kind == ATTR_TENSOR)
        *hash = hash_mix(*hash, value_sampled_hash(value->tensor));
    return true;
}

static bool slots_equal(const Pairing *pairing, int side, const int *same, int slot, int base) {
    const Plan *plan = pairing->sides[side].plan, *base_plan = pairing->sides[BASELINE].plan;
    const Step *step = slot_step(plan, slot), *base_step = slot_step(base_plan, base);
    if (!step || !base_step)
        return !step && !base_step &&
               value_identical(plan->slots[slot].constant, base_plan->slots[base].constant);
    if (operand_count(step) != operand_count(base_step) ||
        slot_position(plan, slot) != slot_position(base_plan, base))
        return false;
    for (int k = 0; k < operand_count(step); k++) {
        int ours = step->inputs[k], theirs = base_step->inputs[k];
        if ((ours < 0) != (theirs < 0) || (ours >= 0 && same[ours] != pairing->first[theirs]))
            return false;
    }
    return step_same_function(step, base_step);
}

bool pairing_computes_alike(const Pairing *pairing, const int *same, int slot, int base) {
    return slot_step(pairing->sides[CANDIDATE].plan, slot) &&
           slots_equal(pairing, CANDIDATE, same, slot, base);
}

static Status prove_slot(Prover *prover, int side, int slot) {
    enum { MOST_TRIED = 64 }; /* of one key; beyond that a proof is missed, which costs only time */
    int *first = &prover->first[side][slot], root = prover->pairing->sides[side].root[slot];
    uint64_t hash;
    if (root != slot) {
        *first = prover->first[side][root];
        return OK;
    }
    *first = side == BASELINE ? slot : -1;
    if (!slot_hash(prover, side, slot, &hash))
        return OK;
    int head = table_get(&prover->keys, hash);
    for (int base = head, tried = 0; base >= 0 && tried < MOST_TRIED; base = prover->next[base], tried++) {
        if (slots_equal(prover->pairing, side, prover->first[side], slot, base)) {
            *first = base;
            return OK;
        }
    }
    if (side != BASELINE)
        return OK;
    prover->next[slot] = head;
    return table_set(&prover->keys, hash, slot, &prover->cx->err);
}

static Status prove_side(Prover *prover, int side, const int *input_pairs) {
    const Plan *plan = prover->pairing->sides[side].plan;
    for (int slot = 0; slot < plan->slot_count; slot++)
        if (plan->slots[slot].producer < 0)
            TRY(prove_slot(prover, side, slot));
    for (int k = 0; input_pairs && k < plan->input_count; k++)
        if (input_pairs[k] >= 0)
            prover->first[side][plan->inputs[k]] =
                prover->pairing->sides[BASELINE].plan->inputs[input_pairs[k]];
    for (int index = 0; index < plan->step_count; index++)
        EACH_OUTPUT (slot, &plan->steps[index])
            TRY(prove_slot(prover, side, slot));
    return OK;
}

Status pairing_prove(Ctx *cx, const PairingSetup *setup, Pairing *pairing) {
    CLEANUP(prover_close)
    Prover prover = {cx, pairing, .next = indices_new(cx, setup->plans[BASELINE]->slot_count)};
    pairing->first = prover.first[BASELINE] = indices_new(cx, setup->plans[BASELINE]->slot_count);
    pairing->same = prover.first[CANDIDATE] = indices_new(cx, setup->plans[CANDIDATE]->slot_count);
    NEED(cx, prover.next && pairing->first && pairing->same);
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        TRY(topology_build(cx, setup->plans[side], &pairing->sides[side]));
        TRY(prove_side(&prover, side, side == CANDIDATE ? setup->input_pairs : NULL));
    }
    return OK;
}
