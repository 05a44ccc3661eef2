/* What choosing cures needs to know of the candidate as it runs. */
#include <math.h>

#include "align/agreement.h"
#include "analysis/execution.h"
#include "fix/cures.h"

void patient_close(Patient *patient) {
    for (int k = 0; patient->observed && k < patient->twin->site_count; k++)
        vec_free(&patient->observed[k].values);
}

static Status count_multiply_adds(Ctx *cx, Store *store, const Step *step, double *count) {
    CTX_SCOPE(cx);
    const char *op_type = step->node->op_type;
    bool convolves = strstr(op_type, "Conv"), projects = step_is(step, "Attention") && *step->node->domain;
    Value *x, *w, *y;
    if (step->forwards || !(convolves || projects || strstr(op_type, "MatMul") || strstr(op_type, "Gemm")) ||
        step_input(step, 1) < 0)
        return OK;
    TRY(store_get(store, step->inputs[0], &x));
    TRY(store_get(store, step->inputs[1], &w));
    TRY(store_get(store, step->outputs[0], &y));
    if (!y->count || !w->count || !x->shape.rank || !y->shape.rank)
        return OK;
    if (convolves)
        *count = (double)(step_is(step, "ConvTranspose") ? x : y)->count * (double)w->count /
                 (double)w->shape.dims[0];
    else if (w->shape.rank == 2)
        *count = (double)y->count / (double)y->shape.dims[y->shape.rank - 1] * (double)w->count;
    else
        *count = (double)y->count * (double)x->shape.dims[x->shape.rank - 1];
    return OK;
}

static Status observe(Ctx *cx, Store *store, const Site *site, Observed *observed) {
    enum { TAKEN = 2048 };
    CTX_SCOPE(cx);
    Value *value;
    Sketch sketch;
    TRY(store_get(store, site->slot, &value));
    TRY(sketch_take(cx, value, &sketch));
    if (!value_is_float(value))
        return OK;
    observed->low = fmin(observed->low, sketch.lowest), observed->high = fmax(observed->high, sketch.highest);
    for (size_t k = 0; site->grid == GRID_LINEAR && k < MIN(value->count, (size_t)TAKEN); k++) {
        double one =
            tensor_get(value, value->count > TAKEN ? hash_mix(k, observed->values.count) % value->count : k);
        if (one >= sketch.lowest && one <= sketch.highest) /* so neither NaN nor a mask */
            TRY(vec_push(&observed->values, (float)one, &cx->err));
    }
    return OK;
}

static Status survey_once(Patient *patient, const Execution *execution) {
    Ctx *cx = patient->cx;
    const Twin *twin = patient->twin = &execution->twins->sides[CANDIDATE];
    patient->topology = &execution->twins->pairing.sides[CANDIDATE];
    NEED(cx, patient->dtypes = CTX_NEW(cx, DType, (size_t)twin->model->slot_count + 1));
    NEED(cx, patient->multiply_adds = CTX_NEW(cx, double, (size_t)twin->plan->step_count + 1));
    NEED(cx, patient->observed = CTX_NEW(cx, Observed, (size_t)twin->site_count + 1));
    for (int slot = 0; slot < twin->model->slot_count; slot++) {
        CTX_SCOPE(cx);
        Value *value;
        TRY(execution_value(execution, CANDIDATE, slot, &value));
        patient->dtypes[slot] = value->dtype;
    }
    for (int index = 0; index < twin->plan->step_count; index++)
        TRY(count_multiply_adds(cx, execution->exact[CANDIDATE], &twin->plan->steps[index],
                                &patient->multiply_adds[index]));
    return OK;
}

Status patient_survey(Patient *patient, const Execution *execution) {
    if (!patient->twin)
        TRY(survey_once(patient, execution));
    const Twin *twin = patient->twin;
    for (int k = 0; twin == &execution->twins->sides[CANDIDATE] && k < twin->site_count; k++)
        if ((twin->sites[k].grid == GRID_LINEAR || twin->sites[k].grid == GRID_FLOAT) &&
            twin->sites[k].kind == SITE_ACTIVATION)
            TRY(observe(patient->cx, execution->exact[CANDIDATE], &twin->sites[k], &patient->observed[k]));
    return OK;
}

/* The site at which an operand was last rounded, or -1. */
static int operand_site(const Twin *twin, int slot) {
    for (const Step *step;
         twin->site_at[slot] < 0 && (step = slot_step(twin->plan, slot)) && step_carries(step);)
        slot = step->inputs[step->forwards ? slot_position(twin->plan, slot) : 0];
    return twin->site_at[slot];
}

/* A product is in low precision if its second operand is rounded, and no rounding of its operands is off.
 * Packed weights stay so whatever they multiply. */
static bool is_low(const Patient *patient, const Step *step, const bool *off) {
    const Twin *twin = patient->twin;
    int first = operand_site(twin, step->inputs[0]), second = operand_site(twin, step->inputs[1]);
    const Step *source = twin_source(twin, step);
    int own = (step_flags(source) & OP_QUANTISED) || dtype_is_narrow(patient->dtypes[source->outputs[0]])
                  ? twin->site_at[twin->slot_of[twin->named[step->outputs[0]]]]
                  : -1;
    if (second < 0 || !off)
        return second >= 0;
    return !off[second] && (twin->sites[second].grid == GRID_PACKED ||
                            !((first >= 0 && off[first]) || (own >= 0 && off[own])));
}

double patient_low_share(const Patient *patient, const bool *off) {
    double low = 0, all = 0;
    for (int index = 0; index < patient->twin->plan->step_count; index++) {
        double count = patient->multiply_adds[index];
        all += count;
        low += count > 0 && is_low(patient, &patient->twin->plan->steps[index], off) ? count : 0;
    }
    return all > 0 ? low / all : 0;
}
