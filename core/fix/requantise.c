/* The remedies that keep a weight in low precision: they give it other codes, scales and zero points. */
#include <math.h>

#include "fix/balance.h"
#include "fix/cures.h"
#include "harm/gains.h"
#include "tensor/axes.h"
#include "tensor/quantise.h"
#include "tensor/reduce.h"
#include "twin/biases.h"
#include "twin/residual.h"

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

static Status apply_channels(const Patient *patient, const Site *site, bool balanced, Draft *draft,
                             const char *names[3]) {
    Ctx *cx = patient->cx;
    const Slot *slots = patient->twin->model->slots;
    Quantised better;
    int axis = 0, position = 0;
    weight_product(patient, site, &axis);
    TRY(quantise_channels(patient, site, &better));
    if (balanced)
        NEED(cx, better.values =
                     balance_codes(cx, &better, patient->twin->plan->slots[site->slot].constant, axis));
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

/* The weight's codes, balanced on the grid that it has. */
static Status balanced_codes(const Patient *patient, const Site *site, Quantised *result) {
    Stored stored;
    int axis = 0;
    weight_product(patient, site, &axis);
    TRY(weight_open(patient->cx, patient->twin, site, &stored));
    *result = stored.codes;
    NEED(patient->cx, result->values = balance_codes(patient->cx, &stored.codes,
                                                     patient->twin->plan->slots[site->slot].constant, axis));
    return OK;
}

/* The square of what rounding its weight to `values` adds to a product. */
static Status squared_error(Ctx *cx, Store *exact, const Step *product, Tensor *values, double *squares) {
    Value *weight, *error;
    TRY(store_get(exact, product->inputs[1], &weight));
    TRY(product_error(cx, exact, product, calc_sub(cx, values, weight), &error));
    *squares = squared_norm(error);
    return OK;
}

Status balance_measure(const Patient *patient, Store *exact, const Site *site, double *gain) {
    Ctx *cx = patient->cx;
    CTX_SCOPE(cx);
    const Step *product = site->stored && site->grid == GRID_LINEAR && site->origin == ORIGIN_EXACT &&
                                  dtype_in(site->dtype, TYPES_BYTE) &&
                                  patient->twin->model->slots[site->name].kind == SLOT_INITIALIZER
                              ? weight_product(patient, site, &(int){0})
                              : NULL;
    Rounded rounded;
    Quantised better;
    double before, after;
    if (!product || !patient->twin->plan->slots[site->slot].constant->count)
        return OK;
    TRY(site_rounded(cx, patient->twin, site, &rounded));
    TRY(squared_error(cx, exact, product, rounded.values, &before));
    TRY(balanced_codes(patient, site, &better));
    NEED(cx, rounded.values = tensor_dequantise(cx, better.values, better.scale, better.zero, DT_F32));
    TRY(squared_error(cx, exact, product, rounded.values, &after));
    /* A later comparison must still see what it is a rounding of. */
    Tensor *original = tensor_aligned(cx, patient->twin->plan->slots[site->slot].constant);
    NEED(cx, original);
    *gain = after < before && residual_grade(&rounded, original) ? 1 - after / before : 0;
    return OK;
}

static Status apply_balance(const Patient *patient, const Site *site, Draft *draft) {
    Quantised better;
    TRY(balanced_codes(patient, site, &better));
    draft_replace_constant(draft, patient->twin->model->slots[site->name].name, better.values);
    return OK;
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
        return range_plan(patient, cure, possible, left);
    if (cure->remedy == REMEDY_BALANCE) {
        *left = 1 - patient->observed[site - patient->twin->sites].balance_gain;
        return *possible = *left < 1, OK;
    }
    if (cure->remedy == REMEDY_CHANNELS)
        return plan_channels(patient, cure, possible, left);
    *possible = site->stored && step_is(site->step, "MatMulNBits") && site->dtype != DT_U8 &&
                site->origin >= ORIGIN_NEAR && step_input(site->step, 4) < 0;
    *left = ldexp(1, 2 * (dtype_info(site->dtype)->bits - 8));
    return OK;
}

Status requantise_apply(const Patient *patient, const Cure *cure, unsigned remedies, Draft *draft,
                        const char *names[3]) {
    CTX_SCOPE(patient->cx);
    if (cure->remedy == REMEDY_RANGE)
        range_apply(patient, cure, draft);
    else if (cure->remedy == REMEDY_BITS)
        TRY(apply_bits(patient, cure, draft));
    else if (cure->remedy == REMEDY_CHANNELS)
        TRY(apply_channels(patient, cure->site, remedies >> REMEDY_BALANCE & 1, draft, names));
    else if (!(remedies >> REMEDY_CHANNELS & 1))
        TRY(apply_balance(patient, cure->site, draft));
    return draft->status;
}
