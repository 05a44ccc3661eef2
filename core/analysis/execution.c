#include "analysis/execution.h"

#include <math.h>

#include "align/agreement.h"
#include "compare/metrics.h"
#include "twin/biases.h"

static const char *const roles[] = {"baseline", "candidate"};

bool output_is_cache(const char *name) {
    return strcasestr(name, "present") && !strcasestr(name, "represent");
}

bool plan_has_control_flow(const Plan *plan) {
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        if (step->body_count)
            return true;
    return false;
}

static const Step *next_random(const Plan *plan, const Step *from) {
    while (from < plan->steps + plan->step_count && !(step_flags(from) & OP_RANDOM))
        from++;
    return from < plan->steps + plan->step_count ? from : NULL;
}

bool plan_draws(const Plan *plan) {
    return next_random(plan, plan->steps);
}

/* Two models draw different numbers, unless each random step of one is told to draw those of the other's: its
 * namesake's, or else the next in order. */
static Status share_draws(Ctx *cx, const Plan *models[2]) {
    const Step *theirs = next_random(models[BASELINE], models[BASELINE]->steps);
    if (!theirs || !plan_draws(models[CANDIDATE]))
        return OK;
    LOCAL_TABLE(draws);
    for (const Step *step = theirs; step; step = next_random(models[BASELINE], step + 1))
        TRY(table_set(&draws, step_draw(step), 1, &cx->err));
    Plan *plan = ctx_copy(cx, models[CANDIDATE], 1, sizeof *plan);
    Step *steps = plan ? ctx_copy(cx, plan->steps, (size_t)plan->step_count, sizeof *steps) : NULL;
    NEED(cx, steps);
    plan->steps = steps, models[CANDIDATE] = plan;
    for (Step *step = steps; theirs && step < steps + plan->step_count; step++) {
        if (!(step_flags(step) & OP_RANDOM))
            continue;
        step->draws_like = table_get(&draws, step_draw(step)) < 0 ? theirs : NULL;
        theirs = next_random(models[BASELINE], theirs + 1);
    }
    return OK;
}

static Value **retain_all(Ctx *cx, Value *const *values, int count) {
    Value **copy = calloc((size_t)count + 1, sizeof(Value *));
    for (int k = 0; copy && k < count; k++)
        copy[k] = value_retain(values[k]);
    if (!copy)
        (void)FAIL_MEMORY(&cx->err);
    return copy;
}

static void release_all(Value **values) {
    for (Value **value = values; value && *value; value++)
        value_release(*value);
    free((void *)values);
}

static void replace(Value **place, Value *value) {
    value_retain(value);
    value_release(*place);
    *place = value;
}

/* A twin takes float32 for a narrow float, and the other model's unrounded value where that is what was
 * rounded. `pairs` gets those inputs that then are the same. */
static Status unround_inputs(Execution *execution, int *pairs) {
    Ctx *cx = execution->cx;
    CTX_SCOPE(cx);
    const Comparison *comparison = execution->comparison;
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        for (Value **input = execution->exact_inputs[side]; *input; input++) {
            Value *wide = value_is_real(*input) && dtype_is_narrow((*input)->dtype)
                              ? tensor_cast(cx, *input, DT_F32)
                              : *input;
            NEED(cx, wide);
            replace(input, wide);
        }
    }
    for (int k = 0; k < comparison->models[CANDIDATE]->input_count; k++) {
        int pair = comparison->input_pairs[k];
        pairs[k] = -1;
        if (pair < 0)
            continue;
        Value **exact[] = {&execution->exact_inputs[BASELINE][pair], &execution->exact_inputs[CANDIDATE][k]};
        Value *real[] = {execution->inputs[BASELINE][pair], execution->inputs[CANDIDATE][k]};
        for (int side = BASELINE; side <= CANDIDATE; side++)
            if (real[side] != *exact[side] && value_is_float(*exact[1 - side]) &&
                (*exact[1 - side])->dtype == DT_F32 &&
                value_identical(tensor_cast(cx, *exact[1 - side], real[side]->dtype), real[side]))
                replace(exact[side], *exact[1 - side]);
        pairs[k] = value_identical(*exact[BASELINE], *exact[CANDIDATE]) ? pair : -1;
    }
    return OK;
}

/* `built` gets them if they are new. */
static Status find_twins(Execution *execution, Twins **built) {
    Ctx *cx = execution->cx;
    CTX_SCOPE(cx);
    Comparison *comparison = execution->comparison;
    size_t count = (size_t)comparison->models[CANDIDATE]->input_count;
    int *pairs = ctx_scratch(cx, count + 1, sizeof(int));
    bool flat = !plan_has_control_flow(comparison->models[BASELINE]) &&
                !plan_has_control_flow(comparison->models[CANDIDATE]);
    NEED(cx, pairs);
    TRY(unround_inputs(execution, pairs));
    execution->twins = comparison->twins;
    if (flat && comparison->twins && memcmp(pairs, comparison->twins->input_pairs, count * sizeof(int)) == 0)
        return OK;
    Unrolled unrolled[2];
    TRY(plan_unroll_pair(cx, comparison->models,
                         (Value *const *[]){execution->inputs[BASELINE], execution->inputs[CANDIDATE]},
                         unrolled));
    PairingSetup setup = {{unrolled[BASELINE].plan, unrolled[CANDIDATE].plan},
                          ctx_copy(cx, pairs, count + 1, sizeof(int)),
                          comparison->output_pairs};
    Twins *twins = CTX_NEW(cx, Twins, 1);
    NEED(cx, twins && setup.input_pairs);
    TRY(share_draws(cx, setup.plans));
    TRY(twins_build(cx, &setup, twins));
    execution->twins = comparison->twins = *built = twins;
    return OK;
}

static Status supply_same(void *owner, int slot, Value **value) {
    const Execution *execution = owner;
    int same = execution->same[slot];
    return same >= 0 ? store_get(execution->exact[BASELINE], same, value) : OK;
}

/* A mask of the usual name and form, if it leaves anything out. */
static Tensor *padding_mask(const Plan *plan, Value *const *inputs) {
    for (int k = 0; k < plan->input_count; k++) {
        Tensor *mask = inputs[k];
        if (!strstr(plan->slots[plan->inputs[k]].name, "attention_mask") || !value_is_real(mask) ||
            mask->shape.rank != 2)
            continue;
        size_t kept = 0;
        for (size_t at = 0; at < mask->count; at++)
            kept += tensor_get(mask, at) != 0;
        return kept && kept < mask->count ? mask : NULL;
    }
    return NULL;
}

static bool execution_rounds(const Execution *execution) {
    return execution->real[BASELINE] || execution->real[CANDIDATE];
}

Status execution_open(Execution *execution, Comparison *comparison, Value *const *const inputs[2],
                      Purpose purpose) {
    Ctx *cx = comparison->cx;
    *execution = (Execution){cx, comparison, .purpose = purpose};
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        NEED(cx,
             execution->inputs[side] = retain_all(cx, inputs[side], comparison->models[side]->input_count));
        NEED(cx, execution->exact_inputs[side] =
                     retain_all(cx, inputs[side], comparison->models[side]->input_count));
    }
    Twins *built = NULL;
    TRY(find_twins(execution, &built));
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        const Twin *twin = &execution->twins->sides[side];
        if (side == CANDIDATE && built && twins_site_count(built))
            TRY(twins_uncorrect_biases(cx, built, execution->exact[BASELINE]));
        TRY(store_open(cx, twin->plan, execution->exact_inputs[side], store_budget(cx),
                       &execution->exact[side]));
        if (!twin->is_model)
            TRY(store_open(cx, twin->model, execution->inputs[side], store_budget(cx) / 2,
                           &execution->real[side]));
    }
    size_t bytes = (size_t)execution->twins->sides[CANDIDATE].plan->slot_count * sizeof(int);
    if (!(execution->same = malloc(bytes + 1)))
        return FAIL_MEMORY(&cx->err);
    memcpy(execution->same, execution->twins->pairing.same, bytes);
    store_set_supplier(execution->exact[CANDIDATE], supply_same, execution);
    execution->mask = padding_mask(comparison->models[BASELINE], execution->inputs[BASELINE]);
    execution->streams =
        execution_is_proven(execution) &&
        (purpose == PURPOSE_OUTPUTS || (purpose == PURPOSE_ANALYSIS && !execution_rounds(execution)));
    return purpose == PURPOSE_ANALYSIS ? oracle_open(cx, execution->twins->sides[BASELINE].plan,
                                                     execution->exact[BASELINE], &execution->oracle)
                                       : OK;
}

void execution_close(Execution *execution) {
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        store_close(&execution->real[side]);
        store_close(&execution->exact[side]);
        release_all(execution->inputs[side]);
        release_all(execution->exact_inputs[side]);
    }
    free(execution->same);
    *execution = (Execution){0};
}

Status execution_value(const Execution *execution, int side, int slot, Value **value) {
    if (execution->real[side])
        return store_get(execution->real[side], slot, value);
    return store_get(execution->exact[side], execution->twins->sides[side].slot_of[slot], value);
}

/* Computes a result of the candidate's twin, unless the baseline has done the same work. One that comes out
 * as its peer's is noted, so that a shape which is merely computed otherwise does not end the sharing. */
static Status compute_or_share(Execution *execution, int slot) {
    const Pairing *pairing = &execution->twins->pairing;
    int *same = execution->same, peer = pairing_peer(pairing, slot);
    Value *own, *theirs = NULL;
    if (same[slot] >= 0 || (same[slot] = same[pairing->sides[CANDIDATE].root[slot]]) >= 0)
        return OK;
    if (peer < 0 || !pairing_computes_alike(pairing, same, slot, peer)) {
        TRY(store_get(execution->exact[CANDIDATE], slot, &own));
        if (peer >= 0)
            TRY(store_kept(execution->exact[BASELINE], peer, &theirs));
        if (!value_identical(own, theirs))
            return OK;
    }
    same[slot] = pairing->first[peer];
    store_forget(execution->exact[CANDIDATE], slot);
    return OK;
}

static Status compute_result(Execution *execution, int side, int slot) {
    Value *value;
    if (side == CANDIDATE && !execution_rounds(execution))
        return compute_or_share(execution, execution->twins->sides[side].slot_of[slot]);
    return execution_value(execution, side, slot, &value);
}

Status execution_step(Execution *execution, int side) {
    CTX_SCOPE(execution->cx);
    const Comparison *comparison = execution->comparison;
    const Twin *twin = &execution->twins->sides[side];
    comparison->tell(comparison->listener, roles[side],
                     (double)execution->steps_run[side] / twin->model->step_count);
    EACH_OUTPUT (slot, &twin->model->steps[execution->steps_run[side]]) {
        TRY_IN(&execution->cx->err, compute_result(execution, side, slot), "the %s stopped", roles[side]);
        if (side == BASELINE && execution->purpose == PURPOSE_ANALYSIS && twin->is_model)
            TRY(oracle_survey(execution->cx, &execution->oracle, twin->slot_of[slot] + 1));
    }
    execution->steps_run[side]++;
    return OK;
}

void execution_forget(Execution *execution, int side, const Step *step) {
    const Twin *twin = &execution->twins->sides[side];
    EACH_INPUT (input, step) {
        const Slot *slot = &twin->model->slots[input];
        if (slot->is_output || &twin->model->steps[slot->readers[slot->reader_count - 1]] != step)
            continue;
        if (execution->real[side])
            store_release(execution->real[side], input);
        else
            store_release(execution->exact[side], twin->slot_of[input]);
    }
}

bool execution_is_proven(const Execution *execution) {
    const Pairing *pairing = &execution->twins->pairing;
    const Plan *base_plan = pairing->sides[BASELINE].plan, *plan = pairing->sides[CANDIDATE].plan;
    for (int k = 0; k < base_plan->output_count; k++) {
        int pair = execution->comparison->output_pairs[k];
        if (pair < 0 || !pairing_proves(pairing, plan->outputs[pair].slot, base_plan->outputs[k].slot))
            return false;
    }
    return true;
}

Status execution_run(Execution *execution, int side, Value **outputs) {
    const Plan *model = execution->twins->sides[side].model;
    while (execution->steps_run[side] < model->step_count) {
        TRY(execution_step(execution, side));
        if (side == BASELINE ? execution->streams : execution->purpose == PURPOSE_OUTPUTS)
            execution_forget(execution, side, &model->steps[execution->steps_run[side] - 1]);
    }
    for (int k = 0; outputs && k < model->output_count; k++)
        TRY(execution_value(execution, side, model->outputs[k].slot, &outputs[k]));
    return OK;
}

static Status gap_add(Execution *execution, int base, int slot, TwinGap *gap) {
    Ctx *cx = execution->cx;
    CTX_SCOPE(cx);
    Value *expected, *got, *patched = NULL;
    Metrics metrics = {0};
    Sketch sketch;
    double distance;
    TRY(store_get(execution->exact[BASELINE], base, &expected));
    TRY(store_get(execution->exact[CANDIDATE], slot, &got));
    gap->identical &= value_identical(expected, got);
    if (execution->mask && got != expected)
        TRY(agreement_skip_padding(cx, execution->mask, expected, got, &patched));
    TRY(agreement_distance(cx, expected, got = patched ? patched : got, &distance));
    gap->distance = fmax(gap->distance, shape_equal(&expected->shape, &got->shape) ? distance : INFINITY);
    if (!twins_site_count(execution->twins))
        return OK;
    TRY(sketch_take(cx, expected, &sketch));
    if (distance > 0 && metrics_possible(expected, got))
        TRY(metrics_measure(cx, expected, got, &metrics));
    gap->whole += sketch.norm * sketch.norm;
    gap->squares += isinf(distance) ? INFINITY : metrics.l2 * metrics.l2 * sketch.norm * sketch.norm;
    return OK;
}

Status execution_twin_gap(Execution *execution, TwinGap *gap) {
    const Plan *base_plan = execution->twins->sides[BASELINE].plan,
               *plan = execution->twins->sides[CANDIDATE].plan;
    *gap = (TwinGap){.identical = true};
    for (int k = 0; k < base_plan->output_count; k++) {
        int pair = execution->comparison->output_pairs[k];
        Status status =
            pair >= 0 ? gap_add(execution, base_plan->outputs[k].slot, plan->outputs[pair].slot, gap) : OK;
        if (status == ERR_INVALID || status == ERR_UNSUPPORTED)
            *gap = (TwinGap){false, INFINITY, INFINITY, 1};
        else
            TRY(status);
    }
    return OK;
}
