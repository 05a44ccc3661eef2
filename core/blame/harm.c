/* Measures harm by experiment: the baseline runs on from one of the candidate's results. */
#include "blame/results.h"

/* The candidate's own value in the form of `base`. */
static Status own_as_baseline(Search *search, int slot, Value **value) {
    const Link *link = &search->links[slot];
    const Side *side = search->baseline.sides[link->base];
    Ctx *cx = search->cx;
    TRY(link_own_value(search, slot, value));
    if ((*value)->kind != VALUE_TENSOR || !dtype_in((*value)->dtype, TYPES_REAL))
        return OK;
    Tensor *own = tensor_cast(cx, link_real_value(cx, link, *value), side->dtype);
    const Swap swap = link_swap(search, slot);
    NEED(cx, *value = layout_undo(cx, &swap.layout, own, &side->shape));
    return OK;
}

static Status run_on_from(Stepper *stepper, Store *store, bool *changed) {
    while (!stepper_done(stepper)) {
        const Step *step = &stepper->plan->steps[stepper->next];
        bool affected = false;
        EACH_INPUT (input, step)
            affected |= changed[input] && !(step_flags(step) & OP_SHAPE_ONLY);
        if (!affected) {
            stepper_skip(stepper);
            continue;
        }
        TRY(store_step(store, stepper));
        EACH_OUTPUT (output, step)
            changed[output] = true;
    }
    return OK;
}

Status harm_measure(Search *search, int slot, double *harm) {
    Ctx *cx = search->cx;
    CTX_SCOPE(cx);
    Baseline *baseline = &search->baseline;
    const Plan *plan = baseline->plan;
    int base = search->links[slot].base;
    bool *changed = ctx_scratch(cx, (size_t)plan->slot_count, sizeof(bool));
    NEED(cx, changed);
    memset(changed, 0, (size_t)plan->slot_count * sizeof(bool));
    LOCAL_STEPPER(stepper);
    Value *own;
    TRY(own_as_baseline(search, slot, &own));
    TRY(stepper_open(&stepper, cx, plan, search->comparison->baseline_inputs));
    stepper_replace(&stepper, base, own);
    changed[base] = true;
    while (stepper.next <= plan->slots[base].producer)
        stepper_skip(&stepper);
    Status status = run_on_from(&stepper, baseline->store, changed);
    *harm = status_is_refusal(status) ? INFINITY : 0;
    if (status != OK)
        return status_is_refusal(status) ? OK : status;
    for (int k = 0; k < plan->output_count; k++) {
        int output = plan->outputs[k].slot;
        double distance = 0;
        if (changed[output])
            TRY(likeness_distance(cx, search->findings->baseline_outputs[k], &baseline->sketches[output],
                                  stepper_value(&stepper, output), INFINITY, &distance));
        *harm = fmax(*harm, distance);
    }
    return OK;
}
