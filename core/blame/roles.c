#include "blame/roles.h"

int slot_position(const Plan *plan, int slot) {
    const Step *step = slot_step(plan, slot);
    int position = 0;
    while (step->outputs[position] != slot)
        position++;
    return position;
}

int slot_moved_from(const Plan *plan, int slot) {
    const Step *step = slot_step(plan, slot);
    if (!step || !step_moves(step))
        return -1;
    if (step->forwards)
        return step->inputs[slot_position(plan, slot)];
    return step->outputs[0] == slot ? step->inputs[0] : -1;
}

int slot_unmoved(const Plan *plan, int slot) {
    for (int source; (source = slot_moved_from(plan, slot)) >= 0;)
        slot = source;
    return slot;
}

static bool step_is_live(const Step *step, const Role *roles) {
    bool live = false;
    EACH_INPUT (input, step)
        live |= roles[input].live;
    return (step_flags(step) & OP_RANDOM) || (live && !(step_flags(step) & OP_SHAPE_ONLY));
}

Role *roles_assign(Ctx *cx, const Plan *plan) {
    Role *roles = CTX_NEW(cx, Role, (size_t)plan->slot_count);
    for (int slot = 0; roles && slot < plan->slot_count; slot++)
        roles[slot] = (Role){plan->slots[slot].kind == SLOT_INPUT, plan->slots[slot].constant ? slot : -1};
    for (const Step *step = plan->steps; roles && step < plan->steps + plan->step_count; step++) {
        bool live = step_is_live(step, roles);
        EACH_OUTPUT (slot, step) {
            int source = slot_moved_from(plan, slot);
            roles[slot] = source >= 0 && (step->forwards || !live || roles[source].live)
                              ? roles[source]
                              : (Role){live, !live && !step->input_count ? slot : -1};
        }
    }
    return roles;
}

bool step_same_operator(const Step *a, const Step *b) {
    return a->forwards == b->forwards && strcmp(a->node->op_type, b->node->op_type) == 0 &&
           strcmp(a->node->domain, b->node->domain) == 0;
}

bool step_same_function(const Step *a, const Step *b) {
    int cursor = 0;
    if (!a->def || a->def != b->def || (a->def->flags & OP_RANDOM) || a->input_count != b->input_count ||
        !step_same_bodies(a, b))
        return false;
    return !op_next_differing_attr(a->def, a->node, b->def, b->node, &cursor);
}
