#include "harm/gains.h"

#include <math.h>

#include "align/agreement.h"
#include "base/rng.h"
#include "compare/elements.h"

/* Of a tensor's size: small enough to be linear, and large enough to stand out of float32's own noise. */
#define PROBE_SIZE 1e-3

static bool is_float32(const Value *value) {
    return value->kind == VALUE_TENSOR && value->dtype == DT_F32 && value->count;
}

typedef struct Prober {
    Ctx *cx;
    const Topology *topology;
    Store *exact;
    Experiment carried; /* each live result with its error */
    Gains *gains;
} Prober;

static void prober_close(Prober *prober) {
    experiment_close(&prober->carried);
}

/* The typical size of an element, which a mask does not sway. */
static double typical_size(const Tensor *x) {
    enum { SAMPLED = 64 };
    double squares = 0, count = 0;
    for (size_t k = 0; k < SAMPLED; k++) {
        double size = fabs(tensor_get(x, hash_mix(k, 0) % x->count));
        if (size > 0 && size < -MASK_LEVEL)
            squares += size * size, count++;
    }
    return count ? sqrt(squares / count) : 1;
}

/* `exact` with an error of the probe's size: the one that `moved` has, or else a random one. */
static Tensor *with_probe(Ctx *cx, Tensor *exact, const Tensor *moved, uint64_t seed) {
    Tensor *probed = tensor_new(cx, DT_F32, &exact->shape);
    if (!probed)
        return NULL;
    double size = PROBE_SIZE * typical_size(exact), squares = moved ? squared_difference(exact, moved) : 0;
    const LooseF32 *own = exact->data, *other = moved ? moved->data : NULL;
    float *out = probed->data;
    if (squares > 0 && isfinite(squares)) {
        float factor = (float)fmin(1e6, size * sqrt((double)exact->count / squares));
        for (size_t k = 0; k < exact->count; k++)
            out[k] = own[k] + (own[k] == other[k] ? 0 : (other[k] - own[k]) * factor);
        return probed;
    }
    Rng rng = {seed};
    for (size_t k = 0; k < exact->count; k++)
        out[k] = own[k] + (float)(rng_next(&rng) >> 63 ? size : -size);
    return probed;
}

/* Runs the step with the error in one operand. `moved` keeps the first result that this changes. */
static Status probe_operand(Prober *prober, const Step *step, Value **exact, int position, Value **moved) {
    Ctx *cx = prober->cx;
    Value **inputs = values_new(cx, step->input_count + step->output_count);
    Value *probed = prober->carried.values[step->inputs[position]], *own;
    NEED(cx, inputs);
    Value **outputs = inputs + step->input_count;
    if (!probed)
        NEED(cx, probed = with_probe(cx, exact[position], NULL, (uint64_t)step->inputs[position]));
    for (int k = 0; k < step->input_count; k++)
        inputs[k] = step->inputs[k] == step->inputs[position] ? probed : exact[k];
    Status status = step_run(cx, step, inputs, outputs);
    if (status == ERR_INVALID || status == ERR_UNSUPPORTED)
        return OK;
    TRY(status);
    double given = squared_difference(exact[position], probed), made = 0;
    EACH_OUTPUT (slot, step) {
        TRY(store_get(prober->exact, slot, &own));
        double squares = is_float32(own) ? squared_difference(own, outputs[slot_at]) : 0;
        /* A step's results share one gain: its first, or those of a Split together. */
        made += isfinite(squares) && (!slot_at || step_is(step, "Split")) ? squares : 0;
        moved[slot_at] = !moved[slot_at] && squares > 0 ? outputs[slot_at] : moved[slot_at];
    }
    prober->gains->weights[prober->gains->first[step - prober->topology->plan->steps] + position] =
        given > 0 ? made / given : 0;
    return OK;
}

static bool repeats_earlier(const Step *step, int position) {
    for (int k = 0; k < position; k++)
        if (step->inputs[k] == step->inputs[position])
            return true;
    return false;
}

static Status probe_step(Prober *prober, int index) {
    enum { MOST_PROBED = 8 }; /* operands; a wide Concat or Sum passes errors on as they are */
    Ctx *cx = prober->cx;
    CTX_SCOPE(cx);
    const Plan *plan = prober->topology->plan;
    const Step *step = &plan->steps[index];
    Value **exact = values_new(cx, step->input_count + step->output_count);
    NEED(cx, exact);
    Value **moved = exact + step->input_count;
    memset((void *)exact, 0, (size_t)(step->input_count + step->output_count) * sizeof(Value *));
    EACH_INPUT (input, step)
        TRY(store_get(prober->exact, input, &exact[input_at]));
    EACH_INPUT (input, step) {
        double *gain = &prober->gains->weights[prober->gains->first[index] + input_at];
        if (step_hands_on(step) && step_output(step, input_at) >= 0)
            *gain = 1, moved[input_at] = prober->carried.values[input];
        else if (step->input_count > MOST_PROBED && step->output_count == 1)
            *gain = 1;
        else if (prober->topology->live[input] && is_float32(exact[input_at]) &&
                 !(step_flags(step) & OP_SHAPE_ONLY) && !repeats_earlier(step, input_at))
            TRY(probe_operand(prober, step, exact, input_at, moved));
    }
    EACH_OUTPUT (slot, step) {
        Value *own;
        if (!moved[slot_at])
            continue;
        TRY(store_get(prober->exact, slot, &own));
        prober->gains->work += slot_at ? 0 : step_work(plan, step, own);
        NEED(cx,
             own = step_moves(step) ? moved[slot_at] : with_probe(cx, own, moved[slot_at], (uint64_t)slot));
        TRY(experiment_set(&prober->carried, slot, own));
    }
    EACH_INPUT (input, step)
        if (plan->slots[input].readers[plan->slots[input].reader_count - 1] == index) {
            value_release(prober->carried.values[input]);
            prober->carried.values[input] = NULL;
        }
    return OK;
}

static Status multiply_backwards(Ctx *cx, const Plan *plan, Gains *gains) {
    CTX_SCOPE(cx);
    double *total = ctx_scratch(cx, (size_t)plan->slot_count + 1, sizeof(double));
    NEED(cx, total);
    memcpy(total, gains->direct, (size_t)plan->slot_count * sizeof(double));
    for (int index = plan->step_count - 1; index >= 0; index--) {
        const Step *step = &plan->steps[index];
        double after = 0, beside = 0;
        EACH_OUTPUT (slot, step) {
            if (!slot_at || step_is(step, "Split"))
                after += total[slot] / (step_is(step, "Split") ? step->output_count : 1);
            else /* such as the sum beside a fused normalisation */
                beside += total[slot];
        }
        EACH_INPUT (input, step) {
            double *weight = &gains->weights[gains->first[index] + input_at];
            *weight = step->forwards ? (step_output(step, input_at) >= 0 ? total[step->outputs[input_at]] : 0)
                                     : *weight * after + (*weight > 0) * beside;
            total[input] += *weight;
        }
    }
    return OK;
}

Status gains_measure(Ctx *cx, const Twin *twin, const Topology *topology, Store *exact, const bool *counted,
                     Gains *gains) {
    const Plan *plan = twin->plan;
    CLEANUP(prober_close) Prober prober = {cx, topology, exact, .gains = gains};
    *gains = (Gains){0};
    NEED(cx, gains->first = CTX_NEW(cx, int, (size_t)plan->step_count + 1));
    for (int index = 0; index < plan->step_count; index++)
        gains->first[index + 1] = gains->first[index] + plan->steps[index].input_count;
    NEED(cx, gains->weights = CTX_NEW(cx, double, (size_t)gains->first[plan->step_count] + 1));
    NEED(cx, gains->direct = CTX_NEW(cx, double, (size_t)plan->slot_count + 1));
    TRY(experiment_open(&prober.carried, cx, twin, exact));
    for (int index = 0; index < plan->step_count; index++)
        if (step_output(&plan->steps[index], 0) < 0 || topology->live[plan->steps[index].outputs[0]] ||
            step_hands_on(&plan->steps[index]))
            TRY(probe_step(&prober, index));
    for (int k = 0; k < plan->output_count; k++) {
        CTX_SCOPE(cx);
        Value *output;
        Sketch sketch;
        TRY(store_get(exact, plan->outputs[k].slot, &output));
        TRY(sketch_take(cx, output, &sketch));
        gains->direct[plan->outputs[k].slot] +=
            counted[k] && sketch.norm > 0 ? 1 / (sketch.norm * sketch.norm) : 0;
    }
    return multiply_backwards(cx, plan, gains);
}

Status gains_estimate(const Gains *gains, Experiment *experiment, double *harm) {
    const Plan *plan = experiment->twin->plan;
    int next = experiment->pending.count ? experiment->pending.items[0] : plan->step_count;
    double squares = 0;
    VEC_EACH (slot, &experiment->changed) {
        CTX_SCOPE(experiment->cx);
        double weight = gains->direct[*slot];
        Value *exact;
        if (!experiment->values[*slot])
            continue;
        EACH_READER (reader, plan, *slot)
            EACH_INPUT (input, &plan->steps[*reader])
                weight +=
                    *reader >= next && input == *slot ? gains->weights[gains->first[*reader] + input_at] : 0;
        TRY(store_get(experiment->exact, *slot, &exact));
        double own = squared_difference(exact, experiment->values[*slot]);
        squares += isinf(own) ? INFINITY : own * weight;
    }
    *harm = sqrt(squares);
    return OK;
}
