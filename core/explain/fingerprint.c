/* What tells one culprit from another, whatever the names, the order of the nodes and the inputs. */
#include "explain/culprit.h"

Status place_hashes(Ctx *cx, const Topology *topology, uint64_t **result) {
    const Plan *plan = topology->plan;
    uint64_t *hashes = *result = CTX_NEW(cx, uint64_t, (size_t)plan->slot_count + 1);
    NEED(cx, hashes);
    for (int slot = 0; slot < plan->slot_count; slot++)
        if (plan->slots[slot].constant)
            hashes[slot] = value_sampled_hash(plan->slots[slot].constant);
    for (int k = 0; k < plan->input_count; k++)
        hashes[plan->inputs[k]] = hash_mix(1, (uint64_t)k);
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        uint64_t hash = hash_text(step->node->op_type, 0);
        EACH_INPUT (input, step)
            hash = hash_mix(hash, hashes[input]);
        EACH_OUTPUT (slot, step)
            hashes[slot] = topology->root[slot] != slot ? hashes[topology->root[slot]]
                                                        : hash_mix(hash, (uint64_t)slot_at);
    }
    return OK;
}

static uint64_t value_hash(const Value *value) {
    return value_is_real(value) ? hash_bytes(value->data, tensor_bytes(value), 0) : 0;
}

static uint64_t attr_hash(const Attr *attr, uint64_t hash) {
    switch (attr ? attr->kind : ATTR_ABSENT) {
    case ATTR_FLOAT:
        return hash_bytes(&attr->f, sizeof attr->f, hash);
    case ATTR_INT:
        return hash_mix(hash, (uint64_t)attr->i);
    case ATTR_STRING:
        return hash_bytes(attr->s.bytes, attr->s.length, hash);
    case ATTR_TENSOR:
        return hash_mix(hash, value_hash(attr->tensor));
    case ATTR_FLOATS:
        return hash_bytes(attr->floats, attr->count * sizeof(float), hash);
    case ATTR_INTS:
        return hash_bytes(attr->ints, attr->count * sizeof(int64_t), hash);
    case ATTR_STRINGS:
        for (size_t k = 0; k < attr->count; k++)
            hash = hash_bytes(attr->strings[k].bytes, attr->strings[k].length, hash);
        return hash;
    default:
        return hash_mix(hash, 0);
    }
}

static uint64_t step_hash(const Step *step) {
    uint64_t hash = hash_text(step->node->op_type, 0);
    for (const AttrSpec *spec = step->def ? step->def->attrs : NULL; spec && spec->fallback.name; spec++)
        hash = attr_hash(op_effective_attr(step->def, step->node, spec->fallback.name), hash);
    for (int k = 0; k < step->body_count; k++) {
        const Plan *body = step->bodies[k];
        for (const Step *inner = body->steps; inner < body->steps + body->step_count; inner++)
            hash += step_hash(inner);
        for (const Slot *slot = body->slots; slot < body->slots + body->slot_count; slot++)
            hash += slot->constant ? value_hash(slot->constant) : 0;
    }
    return hash;
}

uint64_t content_hash(const Alignment *al, const IntVec *steps, const Step *edited, const uint64_t *places) {
    uint64_t sum = 0; /* so that the order of the nodes does not matter */
    VEC_EACH (index, steps) {
        const Step *step = &al->plan->steps[*index];
        if (step_moves(step) && step != edited)
            continue;
        uint64_t hash = step_hash(step);
        EACH_INPUT (input, step) {
            const Value *constant = topology_constant(al->ours, input);
            const Link *link = align_link(al, input);
            hash = hash_mix(hash, constant                              ? value_hash(constant)
                                  : link->bond && al->ours->live[input] ? places[link->to.base]
                                                                        : 0);
        }
        sum += hash;
    }
    return sum;
}
