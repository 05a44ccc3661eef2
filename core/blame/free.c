/* The free-running pass: the candidate on its own values, which gives the cumulative errors and the
 * outputs. While those values are the resynchronised pass's, nothing is computed again. */
#include "blame/results.h"

typedef struct Runner {
    Search *search;
    const Pairs *pairs;
    Actual *actual;
    bool *shared; /* by slot: its value is the resynchronised one */
    Stepper stepper;
} Runner;

static void runner_close(Runner *runner) {
    stepper_close(&runner->stepper);
}

static Status within_tolerance(Search *search, Value *expected, Value *got, int base, Actual *actual) {
    const Tolerance *tolerance = &search->comparison->tolerance;
    const Sketch *sketch = &search->baseline.sketches[base];
    const Metrics *metrics = actual->metrics;
    bool floats = got->kind != VALUE_TENSOR || dtype_is_float(got->dtype);
    actual->agrees = !metrics->dnan && metrics->abs <= (floats ? tolerance->atol : 0);
    if (actual->agrees || metrics->dnan || !floats ||
        metrics->abs > tolerance->atol + tolerance->rtol * fmax(sketch->highest, -sketch->lowest))
        return OK;
    Judgement judgement;
    if (got->kind == VALUE_TENSOR && dtype_in(expected->dtype, TYPES_REAL))
        NEED(search->cx, got = tensor_cast(search->cx, got, expected->dtype));
    TRY(judge_values(search->cx, expected, got, &(Tolerance){tolerance->atol, tolerance->rtol}, &judgement));
    actual->agrees = judgement.outcome == OUTCOME_SUCCESS;
    return OK;
}

static Status expected_for(Runner *runner, int slot, const Value *got, Value **expected) {
    Search *search = runner->search;
    const Link *link = &search->links[slot];
    int base = runner->pairs->base[slot];
    if (link_matched(link) && link_root(search, slot) == baseline_root(&search->baseline, base))
        return link_expected(search, link, expected);
    TRY(store_get(search->baseline.store, base, expected));
    if (got->kind == VALUE_TENSOR && (*expected)->kind == VALUE_TENSOR && got->count == (*expected)->count)
        NEED(search->cx, *expected = tensor_reshape(search->cx, *expected, &got->shape));
    return OK;
}

static Status measure(Runner *runner, int slot, Value *value, const Sketch *sketch) {
    Search *search = runner->search;
    Ctx *cx = search->cx;
    Actual *actual = &runner->actual[slot];
    int base = runner->pairs->base[slot];
    Value *expected;
    TRY(expected_for(runner, slot, value, &expected));
    NEED(cx, value = link_real_value(cx, &search->links[slot], value));
    if (!metrics_possible(expected, value))
        return OK;
    Metrics *metrics = CTX_NEW(cx, Metrics, 1);
    NEED(cx, actual->metrics = metrics);
    TRY(metrics_measure(cx, expected, value, metrics));
    const Sketch *base_sketch = &search->baseline.sketches[base];
    if (metrics->dnan)
        actual->ruin = RUIN_NAN;
    else if (sketch->zeros == sketch->count && base_sketch->zeros < base_sketch->count)
        actual->ruin = RUIN_ZERO;
    else if (sketch->special > base_sketch->special)
        actual->ruin = RUIN_INFINITE;
    return within_tolerance(search, expected, value, base, actual);
}

static Status record_own(Runner *runner, int slot, Value *value) {
    Search *search = runner->search;
    CTX_SCOPE(search->cx);
    const Link *link = &search->links[slot];
    Sketch sketch = link->sketch;
    if (!runner->shared[slot] || link->quantisation.scale)
        TRY(sketch_take(search->cx, value, &sketch));
    NEED(search->cx,
         runner->actual[slot].side = side_of_slot(search->cx, search->plan, slot, value, sketch.summary));
    if (runner->pairs->base[slot] >= 0)
        TRY(measure(runner, slot, value, &sketch));
    const Metrics *metrics = runner->actual[slot].metrics;
    /* Errors can die out, as after an ArgMax. */
    if (!runner->shared[slot] && link->like >= 0 && metrics && metrics->abs == 0 &&
        runner->pairs->ways[slot] == WAY_VALUE) {
        Value *synced;
        TRY(store_get(search->store, slot, &synced));
        runner->shared[slot] = value_identical(synced, value);
    }
    return OK;
}

static Status record_shared(Runner *runner, int slot) {
    Search *search = runner->search;
    const Link *link = &search->links[slot];
    Actual *actual = &runner->actual[slot];
    int base = runner->pairs->base[slot];
    runner->shared[slot] = true;
    if (base >= 0 && !(link->exact && link_root(search, slot) == baseline_root(&search->baseline, base))) {
        CTX_SCOPE(search->cx);
        Value *value;
        TRY(store_get(search->store, slot, &value));
        return record_own(runner, slot, value);
    }
    const Value outline = {link->kind, link->dtype, link->shape};
    NEED(search->cx,
         actual->side = side_of_slot(search->cx, search->plan, slot, &outline, link->sketch.summary));
    if (base >= 0) {
        NEED(search->cx, actual->metrics = metrics_of_equals(search->cx, link->sketch.count));
        actual->agrees = true;
    }
    return OK;
}

const Metrics *metrics_of_equals(Ctx *cx, size_t count) {
    Metrics *metrics = CTX_NEW(cx, Metrics, 1);
    if (metrics)
        *metrics = (Metrics){.n = count, .cosine = 1, .snr_db = INFINITY};
    return metrics;
}

static bool step_is_shared(const Runner *runner, const Step *step) {
    EACH_INPUT (input, step)
        if (!runner->shared[input])
            return false;
    EACH_OUTPUT (slot, step) {
        const Link *link = &runner->search->links[slot];
        if (!link->done || (link_matched(link) && !link->exact))
            return false;
    }
    return true;
}

/* Random numbers are not comparable, so the candidate goes on from the baseline's, unless it draws with
 * other probabilities. */
static bool draws_like_baseline(const Runner *runner, const Step *step) {
    const Search *search = runner->search;
    if (!(step_flags(step) & OP_RANDOM) || step->outputs[0] < 0)
        return false;
    EACH_INPUT (input, step)
        if (!(step_flags(step) & OP_SHAPE_ONLY) && !runner->shared[input] && !runner->actual[input].agrees)
            return false;
    const Link *link = &search->links[step->outputs[0]];
    return link_matched(link) && link->match != MATCH_SUBSTITUTE;
}

static Status runner_step(Runner *runner) {
    Stepper *stepper = &runner->stepper;
    const Step *step = &stepper->plan->steps[stepper->next];
    if (step_is_shared(runner, step) || draws_like_baseline(runner, step)) {
        stepper_skip(stepper);
        EACH_OUTPUT (slot, step)
            TRY(record_shared(runner, slot));
        return OK;
    }
    TRY(store_step(runner->search->store, stepper));
    EACH_OUTPUT (slot, step)
        TRY(record_own(runner, slot, stepper_value(stepper, slot)));
    return OK;
}

static Status keep_outputs(Runner *runner) {
    Search *search = runner->search;
    Value **outputs = CTX_NEW(search->cx, Value *, (size_t)search->plan->output_count);
    NEED(search->cx, outputs);
    for (int k = 0; k < search->plan->output_count; k++) {
        CTX_SCOPE(search->cx);
        int slot = search->plan->outputs[k].slot;
        outputs[k] = stepper_value(&runner->stepper, slot);
        if (!outputs[k])
            TRY(store_get(search->store, slot, &outputs[k]));
        NEED(search->cx, ctx_keep(search->cx, outputs[k]));
    }
    search->findings->candidate_outputs = outputs;
    return OK;
}

Status free_run(Search *search, const Pairs *pairs, Actual *actual) {
    const Plan *plan = search->plan;
    CLEANUP(runner_close)
    Runner runner = {search, pairs, actual, CTX_NEW(search->cx, bool, (size_t)plan->slot_count)};
    NEED(search->cx, runner.shared);
    TRY(stepper_open(&runner.stepper, search->cx, plan, search->comparison->candidate_inputs));
    for (int slot = 0; slot < plan->slot_count; slot++) {
        const Link *link = &search->links[slot];
        if (plan->slots[slot].producer < 0)
            TRY(link_matched(link) && !link->exact
                    ? record_own(&runner, slot, stepper_value(&runner.stepper, slot))
                    : record_shared(&runner, slot));
    }
    while (!stepper_done(&runner.stepper)) {
        search->comparison->tell(search->comparison->listener, "candidate",
                                 (double)runner.stepper.next / plan->step_count);
        TRY(runner_step(&runner));
    }
    return keep_outputs(&runner);
}
