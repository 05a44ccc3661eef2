#include "harm/experiment.h"

#include "base/queue.h"

Status experiment_open(Experiment *experiment, Ctx *cx, const Twin *twin, Store *exact) {
    *experiment = (Experiment){cx, twin, exact, calloc((size_t)twin->plan->slot_count + 1, sizeof(Value *))};
    return experiment->values ? OK : FAIL_MEMORY(&cx->err);
}

static void drop(Experiment *experiment, int slot) {
    value_release(experiment->values[slot]);
    experiment->values[slot] = NULL;
}

void experiment_reset(Experiment *experiment) {
    VEC_EACH (slot, &experiment->changed)
        drop(experiment, *slot);
    experiment->changed.count = experiment->pending.count = 0;
    experiment->on = NULL;
}

void experiment_close(Experiment *experiment) {
    experiment_reset(experiment);
    free((void *)experiment->values);
    vec_free(&experiment->changed);
    vec_free(&experiment->pending);
}

Status experiment_set(Experiment *experiment, int slot, Value *value) {
    TRY(vec_push(&experiment->changed, slot, &experiment->cx->err));
    value_retain(value);
    drop(experiment, slot);
    experiment->values[slot] = value;
    EACH_READER (reader, experiment->twin->plan, slot)
        TRY(queue_push(&experiment->pending, *reader, &experiment->cx->err));
    return OK;
}

static const Site *site_on(const Experiment *experiment, int slot) {
    int index = experiment->twin->site_at[slot];
    return experiment->on && index >= 0 && experiment->on[index] ? &experiment->twin->sites[index] : NULL;
}

Status experiment_switch(Experiment *experiment, const bool *on) {
    const Twin *twin = experiment->twin;
    experiment->on = on;
    for (const Site *site = twin->sites; site < twin->sites + twin->site_count; site++) {
        int producer = twin->plan->slots[site->slot].producer;
        if (on[site - twin->sites] && producer >= 0)
            TRY(queue_push(&experiment->pending, producer, &experiment->cx->err));
        else if (on[site - twin->sites])
            EACH_READER (reader, twin->plan, site->slot)
                TRY(queue_push(&experiment->pending, *reader, &experiment->cx->err));
    }
    return OK;
}

Status experiment_value(Experiment *experiment, int slot, Value **value) {
    if (experiment->values[slot]) {
        NEED(experiment->cx, *value = ctx_hold(experiment->cx, value_retain(experiment->values[slot])));
        return OK;
    }
    TRY(store_get(experiment->exact, slot, value));
    /* Weights are rounded as they are read, so that only one is in memory twice. */
    const Site *site = experiment->twin->plan->slots[slot].producer < 0 ? site_on(experiment, slot) : NULL;
    return site ? site_round(experiment->cx, experiment->twin, site, *value, value) : OK;
}

static Status step_results(Experiment *experiment, const Step *step, Value ***results) {
    const Plan *plan = experiment->twin->plan;
    Value **inputs = values_new(experiment->cx, step->input_count + step->output_count);
    bool changed = false;
    NEED(experiment->cx, inputs);
    *results = inputs + step->input_count;
    EACH_INPUT (input, step)
        changed |=
            experiment->values[input] || (plan->slots[input].producer < 0 && site_on(experiment, input));
    if (!changed) {
        EACH_OUTPUT (slot, step)
            TRY(store_get(experiment->exact, slot, &(*results)[slot_at]));
        return OK;
    }
    for (int k = 0; k < step->input_count; k++) {
        inputs[k] = NULL;
        if (step->inputs[k] >= 0)
            TRY(experiment_value(experiment, step->inputs[k], &inputs[k]));
    }
    return step_run(experiment->cx, step, inputs, *results);
}

double step_work(const Plan *plan, const Step *step, const Value *result) {
    const double multiply_adds = 32; /* in that time */
    const Value *weight =
        step_input(step, 1) >= 0 ? plan->slots[slot_unmoved(plan, step->inputs[1])].constant : NULL;
    if (step_moves(step) || !result)
        return 0;
    if (!weight || weight->shape.rank < 2 || !weight->count)
        return (double)result->count;
    return (double)result->count *
           (1 + (double)weight->count / (double)weight->shape.dims[weight->shape.rank == 2] / multiply_adds);
}

static Status run_step(Experiment *experiment, int index, double *work) {
    CTX_SCOPE(experiment->cx);
    const Plan *plan = experiment->twin->plan;
    const Step *step = &plan->steps[index];
    Value **results, *exact;
    TRY(step_results(experiment, step, &results));
    *work -= step_output(step, 0) >= 0 ? step_work(plan, step, results[0]) : 0;
    EACH_OUTPUT (slot, step) {
        if (site_on(experiment, slot))
            TRY(site_round(experiment->cx, experiment->twin, site_on(experiment, slot), results[slot_at],
                           &results[slot_at]));
        TRY(store_kept(experiment->exact, slot, &exact));
        if (!value_identical(exact, results[slot_at])) /* errors can die out, as under a mask */
            TRY(experiment_set(experiment, slot, results[slot_at]));
    }
    EACH_INPUT (input, step)
        if (!plan->slots[input].is_output &&
            plan->slots[input].readers[plan->slots[input].reader_count - 1] == index)
            drop(experiment, input);
    return OK;
}

Status experiment_run(Experiment *experiment, int least, double work) {
    while (experiment->pending.count && (least > 0 || work > 0)) {
        int index = queue_pop(&experiment->pending);
        least -= !step_moves(&experiment->twin->plan->steps[index]);
        TRY(run_step(experiment, index, &work));
    }
    return OK;
}
