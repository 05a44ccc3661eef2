/* The twin is only as good as its lowerings. So one node of each kind is computed again from its real
 * operands, in its real-valued form with its sites on, and must give what the node itself gave. */
#include <math.h>

#include "analysis/parts.h"
#include "twin/stored.h"

/* Of the largest value. It allows for float16, and for an activation that a tie rounds the other way. */
#define SLACK 0.02

typedef struct Checker {
    const Execution *execution;
    int side;
    const Twin *twin;
    int lowered; /* the model's step */
} Checker;

/* A slot of the model as real values; NULL if it cannot be decoded. */
static Status real_value(const Checker *checker, int slot, Value **value) {
    Ctx *cx = checker->execution->cx;
    Encoding encoding = checker->twin->encodings[slot];
    Tensor *scale, *zero = NULL;
    TRY(execution_value(checker->execution, checker->side, slot, value));
    if (encoding.scale < 0) {
        NEED(cx, *value = value_is_float(*value) && dtype_is_narrow((*value)->dtype)
                              ? tensor_cast(cx, *value, DT_F32)
                              : *value);
        return OK;
    }
    TRY(execution_value(checker->execution, checker->side, encoding.scale, &scale));
    if (encoding.zero >= 0)
        TRY(execution_value(checker->execution, checker->side, encoding.zero, &zero));
    if (scale->count != 1 || encoding.times >= 0)
        return twin_decode(cx, checker->twin, encoding, *value, value);
    NEED(cx, *value = tensor_dequantise(cx, *value, tensor_reshape(cx, scale, SHAPE_SCALAR),
                                        zero ? tensor_reshape(cx, zero, SHAPE_SCALAR) : NULL, DT_F32));
    return OK;
}

static Status evaluate(const Checker *checker, int slot, Value **value) {
    Ctx *cx = checker->execution->cx;
    const Twin *twin = checker->twin;
    const Step *step = slot_step(twin->plan, slot);
    const Site *site = twin_site(twin, slot);
    *value = twin->plan->slots[slot].constant;
    if (site && site->stored)
        return site_stored(cx, twin, site, value);
    if (!step || twin->lowered[step - twin->plan->steps] != checker->lowered)
        return *value || twin->slot_of[twin->named[slot]] != slot
                   ? OK
                   : real_value(checker, twin->named[slot], value);
    Value **inputs = values_new(cx, step->input_count + step->output_count);
    NEED(cx, inputs);
    for (int k = 0; k < step->input_count; k++) {
        inputs[k] = NULL;
        if (step->inputs[k] >= 0)
            TRY(evaluate(checker, step->inputs[k], &inputs[k]));
        if (step->inputs[k] >= 0 && !inputs[k])
            return OK;
    }
    TRY(step_run(cx, step, inputs, inputs + step->input_count));
    *value = inputs[step->input_count + slot_position(twin->plan, slot)];
    return site ? site_round(cx, twin, site, *value, value) : OK;
}

static Status reproduces(const Checker *checker, int slot, bool *checked, bool *does) {
    Ctx *cx = checker->execution->cx;
    CTX_SCOPE(cx);
    const Twin *twin = checker->twin;
    const Site *site = twin_site(twin, slot);
    Value *lowered, *real;
    Metrics metrics;
    Sketch sketch;
    double low = 0, high = 0;
    TRY(evaluate(checker, slot, &lowered));
    TRY(real_value(checker, twin->named[slot], &real));
    if (!(*checked = lowered && real))
        return OK;
    *does = shape_equal(&lowered->shape, &real->shape);
    if (!*does || !real->count)
        return OK;
    TRY(metrics_measure(cx, real, lowered, &metrics));
    TRY(sketch_take(cx, real, &sketch));
    if (site && site->grid == GRID_LINEAR)
        TRY(site_range(cx, twin, site, &low, &high));
    double step =
        high > low ? (high - low) / (dtype_info(site->dtype)->highest - dtype_info(site->dtype)->lowest) : 0;
    *does = sketch.special || metrics.abs <= 1.01 * step + SLACK * fmax(sketch.highest, -sketch.lowest);
    return OK;
}

Status lowerings_check(const Execution *execution, int side, const char **doubt) {
    Ctx *cx = execution->cx;
    const Twin *twin = &execution->twins->sides[side];
    LOCAL_TABLE(kinds);
    for (int slot = 0; slot < twin->plan->slot_count && !twin->is_model && !*doubt; slot++) {
        const Step *step = slot_step(twin->plan, slot), *source = step ? twin_source(twin, step) : NULL;
        bool checked = false, agrees = true;
        if (!source || !(step_flags(source) & OP_QUANTISED) || step_moves(source) ||
            twin->slot_of[twin->named[slot]] != slot ||
            twin->model->slots[twin->named[slot]].producer >= execution->steps_run[side] ||
            table_get(&kinds, (uintptr_t)source->def) >= 0)
            continue;
        Status status = reproduces(&(Checker){execution, side, twin, twin->lowered[step - twin->plan->steps]},
                                   slot, &checked, &agrees);
        TRY(status_is_refusal(status) ? OK : status);
        if (checked)
            TRY(table_set(&kinds, (uintptr_t)source->def, 1, &cx->err));
        if (status != OK || !agrees)
            NEED(cx, *doubt = ctx_printf(cx,
                                         "Lockstep's exact form of %s '%s' does not give what that node "
                                         "gives, so its rounding cannot be switched off.",
                                         source->node->op_type, step_label(source)));
    }
    return OK;
}

Status lowerings_near(Ctx *cx, const Plan *model, bool **near) {
    enum { REACH = 12 }; /* steps */
    LOCAL_TABLE(kinds);
    NEED(cx, *near = CTX_NEW(cx, bool, (size_t)model->step_count + 1));
    for (int index = 0; index < model->step_count; index++) {
        const Step *step = &model->steps[index];
        if (!(step_flags(step) & OP_QUANTISED) || table_get(&kinds, (uintptr_t)step->def) >= 0)
            continue;
        TRY(table_set(&kinds, (uintptr_t)step->def, 1, &cx->err));
        for (int other = MAX(0, index - REACH); other < MIN(model->step_count, index + REACH); other++)
            (*near)[other] = true;
    }
    return OK;
}
