/* The remedies that keep a site in low precision: they give its nodes other codes, scales and zero points. */
#include <math.h>

#include "fix/cures.h"
#include "harm/gains.h"
#include "tensor/axes.h"
#include "tensor/quantise.h"
#include "tensor/reduce.h"
#include "twin/stored.h"

static bool is_symmetric(const Patient *patient, const Site *site) {
    const Tensor *zero =
        site->encoding.zero >= 0 ? patient->twin->model->slots[site->encoding.zero].constant : NULL;
    return dtype_in(site->dtype, TYPES_SIGNED) && (!zero || tensor_get(zero, 0) == 0);
}

/* The scale and zero point that cover a range. */
static void range_parameters(const Patient *patient, const Site *site, double low, double high, double *scale,
                             double *zero) {
    const DTypeInfo *info = dtype_info(site->dtype);
    bool symmetric = is_symmetric(patient, site);
    *scale =
        (float)(symmetric ? fmax(-low, high) / info->highest : (high - low) / (info->highest - info->lowest));
    *zero = symmetric ? 0 : nearbyint(info->lowest - low / *scale);
}

static double range_error(const Observed *observed, double low, double high, double steps) {
    double squares = 0, step = (high - low) / steps;
    VEC_EACH (value, &observed->values) {
        double gap = *value - fmin(fmax(nearbyint(*value / step) * step, low), high);
        squares += gap * gap;
    }
    return squares;
}

/* Only a QuantizeLinear whose codes go straight into DequantizeLinear nodes can change its range alone. */
static Status plan_range(const Patient *patient, Cure *cure, bool *possible, double *left) {
    static const double shares[] = {1.1, 0.8, 0.6, 0.45};
    const Site *site = cure->site;
    const Plan *model = patient->twin->model;
    const Observed *observed = &patient->observed[site - patient->twin->sites];
    double low, high, steps = dtype_info(site->dtype)->highest - dtype_info(site->dtype)->lowest;
    TRY(site_range(patient->cx, patient->twin, site, &low, &high));
    *possible = step_is(site->step, "QuantizeLinear") && isfinite(low) && site->encoding.zero >= 0 &&
                dtype_in(site->dtype, TYPES_INTEGER) && observed->high > observed->low &&
                !model->slots[site->name].is_output && model->slots[site->encoding.scale].constant;
    EACH_READER (reader, model, site->name)
        *possible &= step_is(&model->steps[*reader], "DequantizeLinear") && !*model->steps[*reader].path;
    double now = *possible ? range_error(observed, low, high, steps) : 0;
    for (size_t k = 0; *possible && k < COUNT_OF(shares); k++) {
        double from = observed->low * shares[k], to = observed->high * shares[k], largest = fmax(-from, to);
        bool symmetric = is_symmetric(patient, site);
        /* The sample may hold none of the largest values, so each of the two ends stands in for its tail. */
        double tail = pow(fmax(0, largest / shares[k] - largest), 2) / 16;
        double error =
            range_error(observed, symmetric ? -largest : from, symmetric ? largest : to, steps) + tail;
        if (error < *left * now)
            *left = error / now, cure->low = from, cure->high = to;
    }
    return OK;
}

static void apply_range(const Patient *patient, const Cure *cure, Draft *draft) {
    const Site *site = cure->site;
    const Plan *model = patient->twin->model;
    const Slot *own = &model->slots[site->encoding.scale];
    double scale, zero;
    range_parameters(patient, site, cure->low, cure->high, &scale, &zero);
    const char *names[] = {
        draft_constant(draft, own->name, tensor_scalar(draft->cx, own->constant->dtype, scale)),
        draft_constant(draft, model->slots[site->encoding.zero].name,
                       tensor_scalar(draft->cx, site->dtype, zero))};
    for (int k = 0; k < 2; k++) {
        draft_set_input(draft, site->step, 1 + k, names[k]);
        EACH_READER (reader, model, site->name)
            draft_set_input(draft, &model->steps[*reader], 1 + k, names[k]);
    }
}

const Step *weight_product(const Patient *patient, const Site *site, int *axis) {
    const Tensor *weight = patient->twin->plan->slots[site->slot].constant;
    if (topology_user_count(patient->topology, site->slot) != 1 || weight->shape.rank < 2)
        return NULL;
    const Step *step = &patient->twin->plan->steps[*topology_users(patient->topology, site->slot)];
    const Attr *turned = node_attr(step->node, "transB");
    *axis = step_is(step, "Conv") || (turned && turned->i) ? 0 : 1;
    bool multiplies = step_is(step, "Conv") ||
                      ((step_is(step, "MatMul") || step_is(step, "Gemm")) && weight->shape.rank == 2);
    return multiplies && topology_operand(patient->topology, step, 1) == site->slot ? step : NULL;
}

/* On many processors the sum of two products of uint8 and int8 saturates, and a scale for each channel makes
 * large codes common. So a weight that meets uint8 is uint8 too. */
static DType channel_dtype(const Patient *patient, const Site *site, const Step *product) {
    const Plan *plan = patient->twin->plan;
    for (int slot = product->inputs[0]; slot_step(plan, slot); slot = slot_step(plan, slot)->inputs[0]) {
        if (twin_site(patient->twin, slot))
            return twin_site(patient->twin, slot)->dtype == DT_U8 ? DT_U8 : site->dtype;
        if (!step_carries(slot_step(plan, slot)))
            break;
    }
    return site->dtype;
}

/* The least magnitude that each channel must cover, so that a bias in its steps fits int32. */
static Status least_magnitudes(const Patient *patient, const Step *product, const Shape *shape,
                               Tensor **least) {
    Ctx *cx = patient->cx;
    const Site *bias = twin_site(patient->twin, step_input(product, 2));
    Tensor *times = NULL,
           *values = bias && bias->stored ? patient->twin->plan->slots[bias->slot].constant : NULL;
    if (values && (int64_t)values->count == shape_product(shape, 0, shape->rank))
        TRY(model_constant(cx, patient->twin->model, bias->encoding.times, &times));
    NEED(cx, *least = tensor_scalar(cx, DT_F32, 1e-12));
    if (times && times->count == 1)
        NEED(cx, *least = calc_affine(cx, calc_abs(cx, tensor_reshape(cx, values, shape)),
                                      127 / (0x1p30 * tensor_get(times, 0)), 1e-12));
    return OK;
}

/* Symmetric, in int8 or about the middle of uint8. */
static Status quantise_channels(const Patient *patient, const Site *site, Quantised *result) {
    Ctx *cx = patient->cx;
    int axis = 0;
    const Step *product = weight_product(patient, site, &axis);
    DType dtype = channel_dtype(patient, site, product);
    Tensor *weight = patient->twin->plan->slots[site->slot].constant, *least;
    Tensor *largest = tensor_reduce(cx, calc_abs(cx, weight), REDUCE_MAX,
                                    ((1U << weight->shape.rank) - 1) & ~(1U << axis), true);
    NEED(cx, largest);
    TRY(least_magnitudes(patient, product, &largest->shape, &least));
    NEED(cx, result->scale = calc_affine(cx, calc_max(cx, largest, least), 1.0 / 127, 0));
    NEED(cx, result->zero =
                 tensor_full(cx, tensor_scalar(cx, dtype, dtype == DT_U8 ? 128 : 0), &result->scale->shape));
    NEED(cx, result->values = tensor_quantise(cx, weight, result->scale, result->zero, dtype));
    return OK;
}

/* The node that holds the weight's scale, and where: its own, or for an integer product the Mul of the two
 * scales. */
static const Step *scale_holder(const Patient *patient, const Site *site, int *position) {
    const Plan *model = patient->twin->model;
    const Slot *scale = &model->slots[site->encoding.scale];
    const Step *step = step_is(site->step, "MatMulInteger") && scale->reader_count == 1
                           ? &model->steps[scale->readers[0]]
                           : site->step;
    EACH_INPUT (input, step)
        if (input == site->encoding.scale)
            return *position = input_at, step;
    return NULL;
}

static int position_of(const Step *step, int slot) {
    EACH_INPUT (input, step)
        if (input == slot)
            return input_at;
    return -1;
}

static Status plan_channels(const Patient *patient, const Cure *cure, bool *possible, double *left) {
    enum { PER_AXIS_OPSET = 13 };
    const Site *site = cure->site;
    const Plan *model = patient->twin->model;
    const Tensor *scale = site->grid == GRID_LINEAR && site->encoding.scale >= 0
                              ? model->slots[site->encoding.scale].constant
                              : NULL;
    Tensor *weight = patient->twin->plan->slots[site->slot].constant, *stored;
    Quantised better;
    int axis, position;
    *possible = scale && scale->count == 1 && scale->dtype == DT_F32 && dtype_in(site->dtype, TYPES_BYTE) &&
                site->origin >= ORIGIN_NEAR && weight_product(patient, site, &axis) &&
                scale_holder(patient, site, &position) && position_of(site->step, site->name) >= 0 &&
                position_of(site->step, site->encoding.zero) >= 0 && !step_is(site->step, "ConvInteger") &&
                (!step_is(site->step, "DequantizeLinear") || site->step->opset >= PER_AXIS_OPSET);
    if (!*possible)
        return OK;
    TRY(site_stored(patient->cx, patient->twin, site, &stored));
    TRY(quantise_channels(patient, site, &better));
    Tensor *real = tensor_dequantise(patient->cx, better.values, better.scale, better.zero, DT_F32);
    NEED(patient->cx, real);
    *left = squared_difference(weight, real) / squared_difference(weight, stored);
    return OK;
}

/* A bias in int32 counts in steps of the weight's scale, so it changes with that. */
static Status apply_bias(const Patient *patient, const Site *weight, Tensor *scale, Draft *draft) {
    Ctx *cx = patient->cx;
    const Twin *twin = patient->twin;
    const Site *bias = twin_site(twin, step_input(weight_product(patient, weight, &(int){0}), 2));
    Tensor *times;
    if (!bias || bias->step != weight->step || !bias->stored)
        return OK;
    TRY(model_constant(cx, twin->model, bias->encoding.times, &times));
    Tensor *codes =
        tensor_quantise(cx, twin->plan->slots[bias->slot].constant, calc_mul(cx, scale, times), NULL, DT_I32);
    draft_set_input(draft, bias->step, position_of(bias->step, bias->name),
                    draft_constant(draft, twin->model->slots[bias->name].name, codes));
    return OK;
}

static Status apply_channels(const Patient *patient, const Cure *cure, Draft *draft, const char *names[3]) {
    Ctx *cx = patient->cx;
    const Site *site = cure->site;
    const Slot *slots = patient->twin->model->slots;
    Quantised better;
    int axis = 0, position = 0;
    weight_product(patient, site, &axis);
    TRY(quantise_channels(patient, site, &better));
    const Shape *flat = SHAPE((int64_t)better.scale->count);
    const Step *holder = scale_holder(patient, site, &position);
    NEED(cx, better.scale = tensor_reshape(cx, better.scale, flat));
    draft_set_input(draft, site->step, position_of(site->step, site->name),
                    names[0] = draft_constant(draft, slots[site->name].name, better.values));
    draft_set_input(draft, holder, position,
                    names[1] = draft_constant(draft, slots[site->encoding.scale].name, better.scale));
    draft_set_input(draft, site->step, position_of(site->step, site->encoding.zero),
                    names[2] = draft_constant(draft, slots[site->encoding.zero].name,
                                              tensor_reshape(cx, better.zero, flat)));
    if (step_is(site->step, "DequantizeLinear"))
        draft_set_attr(draft, site->step, attr_of_int("axis", axis));
    draft->reshapes |= holder != site->step;
    return apply_bias(patient, site, better.scale, draft);
}

/* MatMulNBits holds a [K, N] weight as [N, blocks, block], about the code 128. */
static Status apply_bits(const Patient *patient, const Cure *cure, Draft *draft) {
    Ctx *cx = patient->cx;
    const Site *site = cure->site;
    const Step *step = site->step;
    const Slot *slots = patient->twin->model->slots;
    Tensor *weight = tensor_transpose(cx, patient->twin->plan->slots[site->slot].constant, (int[]){1, 0});
    NEED(cx, weight);
    int64_t block = node_attr(step->node, "block_size")->i, columns = weight->shape.dims[0],
            rows = weight->shape.dims[1];
    if (rows % block)
        weight = tensor_concat(
            cx, (Tensor *[]){weight, tensor_zeros(cx, DT_F32, SHAPE(columns, block - rows % block))}, 2, 1);
    weight = tensor_reshape(cx, weight, SHAPE(columns, (rows + block - 1) / block, block));
    Tensor *largest = calc_max(cx, tensor_reduce(cx, calc_abs(cx, weight), REDUCE_MAX, 1U << 2, true),
                               tensor_scalar(cx, DT_F32, 1e-5));
    Tensor *scales =
        tensor_cast(cx, calc_affine(cx, largest, 1.0 / 127, 0), patient->dtypes[step->inputs[2]]);
    NEED(cx, scales);
    Tensor *codes =
        tensor_quantise(cx, weight, tensor_cast(cx, scales, DT_F32), tensor_scalar(cx, DT_U8, 128), DT_U8);
    draft_set_input(draft, step, 1, draft_constant(draft, slots[step->inputs[1]].name, codes));
    draft_set_input(draft, step, 2,
                    draft_constant(draft, slots[step->inputs[2]].name,
                                   tensor_reshape(cx, scales, SHAPE(columns, scales->shape.dims[1]))));
    draft_set_input(draft, step, 3, "");
    draft_set_attr(draft, step, attr_of_int("bits", 8));
    return OK;
}

Status requantise_plan(const Patient *patient, Cure *cure, bool *possible, double *left) {
    const Site *site = cure->site;
    if (cure->remedy == REMEDY_RANGE)
        return plan_range(patient, cure, possible, left);
    if (cure->remedy == REMEDY_CHANNELS)
        return plan_channels(patient, cure, possible, left);
    *possible = site->stored && step_is(site->step, "MatMulNBits") && site->dtype != DT_U8 &&
                site->origin >= ORIGIN_NEAR && step_input(site->step, 4) < 0;
    *left = ldexp(1, 2 * (dtype_info(site->dtype)->bits - 8));
    return OK;
}

Status requantise_apply(const Patient *patient, const Cure *cure, Draft *draft, const char *names[3]) {
    CTX_SCOPE(patient->cx);
    if (cure->remedy == REMEDY_RANGE)
        apply_range(patient, cure, draft);
    else
        TRY(cure->remedy == REMEDY_CHANNELS ? apply_channels(patient, cure, draft, names)
                                            : apply_bits(patient, cure, draft));
    return draft->status;
}
