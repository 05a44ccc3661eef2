/* What a rounding site does to values. */
#include <math.h>

#include "ops/packed_weights.h"
#include "tensor/axes.h"
#include "tensor/map.h"
#include "tensor/take.h"
#include "twin/stored.h"

enum { DEEPEST_CONSTANT = 6 }; /* steps between a parameter and the initializers that it is computed from */

static Status constant_within(Ctx *cx, const Plan *model, int slot, int depth, Tensor **value) {
    enum { MOST_OPERANDS = 5 };
    const Step *step = slot >= 0 ? slot_step(model, slot) : NULL;
    *value = slot >= 0 ? model->slots[slot].constant : NULL;
    if (!step || !depth || step->input_count > MOST_OPERANDS || step->output_count != 1 || step->body_count ||
        (step_flags(step) & OP_RANDOM))
        return OK;
    Value *inputs[MOST_OPERANDS] = {0};
    EACH_INPUT (input, step) {
        TRY(constant_within(cx, model, input, depth - 1, &inputs[input_at]));
        if (!inputs[input_at])
            return OK;
    }
    return step_run(cx, step, inputs, value);
}

Status model_constant(Ctx *cx, const Plan *model, int slot, Tensor **value) {
    TRY(constant_within(cx, model, slot, DEEPEST_CONSTANT, value));
    if (*value && ((*value)->kind != VALUE_TENSOR || value_is_abstract(*value)))
        *value = NULL;
    return OK;
}

Tensor *parameter_broadcast(Ctx *cx, Tensor *parameter, int axis, int64_t block, const Shape *shape) {
    if (!parameter || parameter->count == 1)
        return tensor_reshape(cx, parameter, SHAPE_SCALAR);
    if (shape_axis(shape->rank, axis, &axis, &cx->err) != OK)
        return NULL;
    if (block > 0 && parameter->shape.rank == shape->rank) {
        if (parameter->shape.dims[axis] == (shape->dims[axis] + block - 1) / block)
            parameter = tensor_repeat_blocks(cx, parameter, axis, block, shape->dims[axis]);
    } else if (parameter->shape.rank == 2 && shape->rank == 3 && axis == 0) { /* by direction and gate */
        parameter =
            tensor_reshape(cx, parameter, SHAPE(parameter->shape.dims[0], 1, parameter->shape.dims[1]));
    } else if ((int64_t)parameter->count == shape->dims[axis]) {
        parameter =
            align_at_axis(cx, tensor_reshape(cx, parameter, SHAPE(shape->dims[axis])), axis, shape->rank);
    }
    return parameter;
}

Status encoding_parameters(Ctx *cx, const Plan *model, Encoding encoding, const Shape *shape,
                           Quantised *found) {
    const int slots[] = {encoding.scale, encoding.zero, encoding.times};
    Tensor *parts[3];
    *found = (Quantised){0};
    for (int k = 0; k < 3; k++) {
        TRY(model_constant(cx, model, slots[k], &parts[k]));
        if (slots[k] >= 0 && !parts[k])
            return OK;
        if (parts[k])
            NEED(cx, parts[k] = parameter_broadcast(cx, parts[k], encoding.axis, encoding.block, shape));
    }
    Tensor *scale = parts[0] ? tensor_cast(cx, parts[0], DT_F32) : tensor_scalar(cx, DT_F32, 1);
    NEED(cx, found->scale = parts[2] ? calc_mul(cx, scale, tensor_cast(cx, parts[2], DT_F32)) : scale);
    found->zero = parts[1];
    return OK;
}

Status twin_decode(Ctx *cx, const Twin *twin, Encoding encoding, Tensor *codes, Tensor **real) {
    Quantised by;
    *real = NULL;
    TRY(encoding_parameters(cx, twin->model, encoding, &codes->shape, &by));
    if (by.scale)
        NEED(cx, *real = tensor_dequantise(cx, codes, by.scale, by.zero, DT_F32));
    return OK;
}

MAP_UNARY(nearest_whole, float, nearbyintf(a));

static Status round_linear(Ctx *cx, const Twin *twin, const Site *site, Tensor *x, Tensor **rounded) {
    Quantised by = {0};
    if (site->grid == GRID_LINEAR)
        TRY(encoding_parameters(cx, twin->model, site->encoding, &x->shape, &by));
    /* Parameters that the model computes as it runs can only come from the tensor's own range. */
    if (!by.scale)
        TRY(tensor_quantise_dynamic(cx, x, &by));
    else
        by.values = tensor_quantise(cx, x, by.scale, by.zero, site->dtype);
    NEED(cx, *rounded = tensor_dequantise(cx, by.values, by.scale, by.zero, DT_F32));
    return OK;
}

Status site_round(Ctx *cx, const Twin *twin, const Site *site, Tensor *x, Tensor **rounded) {
    *rounded = x;
    if (site->stored)
        return site_stored(cx, twin, site, rounded);
    if (x->kind != VALUE_TENSOR || x->dtype != DT_F32 || !x->count)
        return OK;
    if (site->grid == GRID_LINEAR || site->grid == GRID_DYNAMIC)
        return round_linear(cx, twin, site, x, rounded);
    NEED(cx, *rounded = site->grid == GRID_FLOAT    ? tensor_cast(cx, tensor_cast(cx, x, site->dtype), DT_F32)
                        : site->grid == GRID_PACKED ? packed_round_activation(cx, site->step, x)
                                                    : map_unary(cx, KERNEL(.f32 = nearest_whole), NULL, x));
    return OK;
}

Status site_range(Ctx *cx, const Twin *twin, const Site *site, double *low, double *high) {
    CTX_SCOPE(cx);
    const DTypeInfo *info = dtype_info(site->dtype);
    Tensor *scale, *zero;
    *low = site->grid == GRID_FLOAT ? info->lowest : -INFINITY;
    *high = site->grid == GRID_FLOAT ? info->highest : INFINITY;
    if (site->grid != GRID_LINEAR)
        return OK;
    TRY(model_constant(cx, twin->model, site->encoding.scale, &scale));
    TRY(model_constant(cx, twin->model, site->encoding.zero, &zero));
    if (!scale || scale->count != 1 || !(tensor_get(scale, 0) > 0) ||
        (site->encoding.zero >= 0 && (!zero || zero->count != 1)))
        return OK;
    double centre = zero ? tensor_get(zero, 0) : 0;
    *low = (info->lowest - centre) * tensor_get(scale, 0);
    *high = (info->highest - centre) * tensor_get(scale, 0);
    return OK;
}
