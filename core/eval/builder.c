#include "eval/builder.h"

void builder_close(PlanBuilder *builder) {
    vec_free(&builder->slots);
    vec_free(&builder->steps);
    vec_free(&builder->inputs);
    vec_free(&builder->outputs);
}

Status builder_add_slot(PlanBuilder *builder, Slot slot, int *index) {
    *index = (int)builder->slots.count;
    slot = (Slot){slot.kind, slot.name, slot.path, slot.constant, slot.type, .producer = -1};
    TRY(vec_push(&builder->slots, slot, &builder->cx->err));
    return slot.kind == SLOT_INPUT ? vec_push(&builder->inputs, *index, &builder->cx->err) : OK;
}

static void slots_renumber(int *slots, size_t count, const int *numbers) {
    for (size_t k = 0; k < count; k++)
        slots[k] = slots[k] >= 0 ? numbers[slots[k]] : -1;
}

Status builder_sort_slots(PlanBuilder *builder) {
    Ctx *cx = builder->cx;
    CTX_SCOPE(cx);
    size_t count = builder->slots.count;
    int *numbers = ctx_scratch(cx, count, sizeof(int)), next = 0;
    Slot *sorted = ctx_scratch(cx, count, sizeof(Slot));
    NEED(cx, numbers && sorted);
    for (SlotKind kind = SLOT_INITIALIZER; kind <= SLOT_RESULT; kind++)
        for (size_t k = 0; k < count; k++)
            if (builder->slots.items[k].kind == kind)
                sorted[numbers[k] = next++] = builder->slots.items[k];
    for (size_t k = 0; k < count; k++)
        builder->slots.items[k] = sorted[k];
    VEC_EACH (step, &builder->steps) {
        slots_renumber((int *)step->inputs, (size_t)step->input_count, numbers);
        slots_renumber((int *)step->outputs, (size_t)step->output_count, numbers);
    }
    slots_renumber(builder->inputs.items, builder->inputs.count, numbers);
    VEC_EACH (output, &builder->outputs)
        output->slot = numbers[output->slot];
    return OK;
}

static Status link_readers(Ctx *cx, const Plan *plan, Slot *slots) {
    size_t reads = 0;
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        for (int k = 0; k < step->input_count; k++, reads++)
            if (step->inputs[k] >= 0)
                slots[step->inputs[k]].reader_count++;
    int *room = CTX_NEW(cx, int, reads);
    NEED(cx, room);
    for (Slot *slot = slots; slot < slots + plan->slot_count; slot++) {
        slot->readers = room;
        room += slot->reader_count;
        slot->reader_count = 0;
    }
    for (int index = 0; index < plan->step_count; index++) {
        const Step *step = &plan->steps[index];
        for (int k = 0; k < step->input_count; k++) {
            Slot *slot = step->inputs[k] >= 0 ? &slots[step->inputs[k]] : NULL;
            if (slot && (!slot->reader_count || slot->readers[slot->reader_count - 1] != index))
                ((int *)slot->readers)[slot->reader_count++] = index;
        }
        for (int k = 0; k < step->output_count; k++)
            if (step->outputs[k] >= 0)
                slots[step->outputs[k]].producer = index;
    }
    return OK;
}

Status builder_finish(PlanBuilder *builder, const Model *model, Plan **result) {
    Ctx *cx = builder->cx;
    Plan *plan = *result = CTX_NEW(cx, Plan, 1);
    Slot *slots = CTX_COPY(cx, &builder->slots);
    NEED(cx, plan && slots);
    *plan = (Plan){model,
                   slots,
                   CTX_COPY(cx, &builder->steps),
                   CTX_COPY(cx, &builder->inputs),
                   CTX_COPY(cx, &builder->outputs),
                   (int)builder->slots.count,
                   (int)builder->steps.count,
                   (int)builder->inputs.count,
                   (int)builder->outputs.count};
    NEED(cx, plan->steps && plan->inputs && plan->outputs);
    VEC_EACH (output, &builder->outputs)
        slots[output->slot].is_output = true;
    return link_readers(cx, plan, slots);
}
