#include "eval/stepper.h"

static Status stepper_start(Stepper *stepper, Ctx *cx, const Plan *plan) {
    *stepper = (Stepper){cx, plan, .values = calloc((size_t)plan->slot_count + 1, sizeof(Value *))};
    return stepper->values ? OK : FAIL_MEMORY(&cx->err);
}

Status stepper_open(Stepper *stepper, Ctx *cx, const Plan *plan, Value *const *inputs) {
    TRY(stepper_start(stepper, cx, plan));
    for (int slot = 0; slot < plan->slot_count; slot++)
        stepper->values[slot] = value_retain(plan->slots[slot].constant);
    for (int k = 0; k < plan->input_count; k++)
        stepper_replace(stepper, plan->inputs[k], inputs[k]);
    return OK;
}

void stepper_close(Stepper *stepper) {
    for (int slot = 0; stepper->values && slot < stepper->plan->slot_count; slot++)
        value_release(stepper->values[slot]);
    free(stepper->values);
    stepper->values = NULL;
}

void stepper_replace(Stepper *stepper, int slot, Value *value) {
    value_retain(value);
    value_release(stepper->values[slot]);
    stepper->values[slot] = value;
}

static void release_unread(Stepper *stepper, const int *slots, int count) {
    for (int k = 0; k < count; k++) {
        const Slot *slot = slots[k] >= 0 ? &stepper->plan->slots[slots[k]] : NULL;
        if (slot && !slot->is_output &&
            (!slot->reader_count || slot->readers[slot->reader_count - 1] < stepper->next))
            stepper_replace(stepper, slots[k], NULL);
    }
}

static void release_after_last_step(Stepper *stepper) {
    if (!stepper->next)
        return;
    const Step *last = &stepper->plan->steps[stepper->next - 1];
    release_unread(stepper, last->inputs, last->input_count);
    release_unread(stepper, last->outputs, last->output_count);
}

void stepper_skip(Stepper *stepper) {
    release_after_last_step(stepper);
    stepper->next++;
}

Status stepper_step(Stepper *stepper) {
    Ctx *cx = stepper->cx;
    CTX_SCOPE(cx);
    const Step *step = &stepper->plan->steps[stepper->next];
    release_after_last_step(stepper);
    Value **inputs = values_new(cx, step->input_count + step->output_count);
    NEED(cx, inputs);
    Value **outputs = inputs + step->input_count;
    for (int k = 0; k < step->input_count; k++)
        inputs[k] = step->inputs[k] >= 0 ? stepper->values[step->inputs[k]] : NULL;
    TRY(step_run(cx, step, inputs, outputs));
    for (int k = 0; k < step->output_count; k++)
        if (step->outputs[k] >= 0)
            stepper_replace(stepper, step->outputs[k], outputs[k]);
    stepper->next++;
    return OK;
}

Status plan_run(Ctx *cx, const Plan *plan, Value *const *inputs, Value **outputs) {
    LOCAL_STEPPER(stepper);
    TRY(stepper_open(&stepper, cx, plan, inputs));
    while (!stepper_done(&stepper))
        TRY(stepper_step(&stepper));
    for (int k = 0; k < plan->output_count; k++) {
        Value *output = stepper.values[plan->outputs[k].slot];
        outputs[k] = ctx_hold(cx, value_retain(output));
        if (output)
            NEED(cx, outputs[k]);
    }
    return OK;
}
