#include "twin/stored.h"

#include <math.h>

#include "base/platform.h"
#include "tensor/map.h"
#include "tensor/move.h"

static inline float power_of_two_below(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits &= 0x7F800000U;
    memcpy(&x, &bits, sizeof bits);
    return x;
}

VECTORISED static void space_floats(const float *in, size_t count, const DTypeInfo *info,
                                    float *restrict out) {
    float unit = ldexpf(1, -info->mantissa), least_normal = 2 / power_of_two_below((float)info->highest);
    for (size_t k = 0; k < count; k++) {
        float power = power_of_two_below(in[k]);
        out[k] = unit * (power > least_normal ? power : least_normal);
    }
}

/* The gap above each element of `x` among the values of a narrow float. */
static Tensor *float_spacing(Ctx *cx, Tensor *x, DType dtype) {
    Tensor *steps = (x = tensor_widen(cx, x)) ? tensor_new(cx, DT_F32, &x->shape) : NULL;
    if (steps)
        space_floats(x->data, x->count, dtype_info(dtype), steps->data);
    return steps;
}

static Status packed_open(Ctx *cx, const Twin *twin, Stored *stored) {
    const Step *step = stored->site->step;
    const Packed *matrix = &stored->packed.matrix;
    Value **inputs = values_new(cx, step->input_count);
    NEED(cx, inputs);
    for (int k = 0; k < step->input_count; k++) {
        TRY(model_constant(cx, twin->model, step->inputs[k], &inputs[k]));
        if (!inputs[k] && step->inputs[k] >= 0)
            NEED(cx, inputs[k] = tensor_abstract(cx, DT_UNKNOWN, SHAPE_UNKNOWN));
    }
    TRY(packed_weight_open(cx, step, inputs, stored->site->input, &stored->packed));
    stored->shape = stored->packed.values ? stored->packed.values->shape
                                          : *SHAPE((int64_t)matrix->depth, (int64_t)matrix->rows);
    return OK;
}

Status weight_open(Ctx *cx, const Twin *twin, const Site *site, Stored *stored) {
    Tensor *codes;
    *stored = (Stored){site};
    if (site->grid == GRID_PACKED)
        return packed_open(cx, twin, stored);
    TRY(model_constant(cx, twin->model, site->name, &codes));
    NEED(cx, codes);
    if (site->grid != GRID_FLOAT)
        TRY(encoding_parameters(cx, twin->model, site->encoding, &codes->shape, &stored->codes));
    stored->codes.values = codes, stored->shape = codes->shape;
    return OK;
}

/* Of a tensor that broadcasts to the weight. */
static Tensor *rows_of(Ctx *cx, const Stored *stored, Tensor *x, int64_t first, int64_t count) {
    if (!x || !x->shape.rank || x->shape.rank != stored->shape.rank ||
        x->shape.dims[0] != stored->shape.dims[0])
        return x;
    Shape shape = x->shape;
    shape.dims[0] = count;
    return tensor_window(cx, x, (size_t)(first * shape_product(&shape, 1, shape.rank)), &shape);
}

static Status decode_packed(Ctx *cx, const Stored *stored, int64_t first, int64_t count, Tensor **values,
                            Tensor **steps) {
    if (!stored->packed.values)
        return packed_transposed(cx, &stored->packed.matrix, (size_t)first, (size_t)count, values, steps);
    NEED(cx, *values = rows_of(cx, stored, stored->packed.values, first, count));
    if (steps)
        NEED(cx, *steps = rows_of(cx, stored, stored->packed.steps, first, count));
    return OK;
}

static Status decode(Ctx *cx, const Stored *stored, int64_t first, int64_t count, Tensor **values,
                     Tensor **steps) {
    if (stored->site->grid == GRID_PACKED)
        return decode_packed(cx, stored, first, count, values, steps);
    Tensor *codes = rows_of(cx, stored, stored->codes.values, first, count);
    Tensor *scale = rows_of(cx, stored, stored->codes.scale, first, count),
           *zero = rows_of(cx, stored, stored->codes.zero, first, count);
    NEED(cx, codes && (zero || !stored->codes.zero));
    NEED(cx, *values = stored->site->grid == GRID_FLOAT ? tensor_cast(cx, codes, DT_F32)
                                                        : tensor_dequantise(cx, codes, scale, zero, DT_F32));
    if (!steps)
        return OK;
    if (stored->site->grid == GRID_FLOAT)
        *steps = float_spacing(cx, *values, stored->site->dtype);
    else
        *steps = calc_abs(cx, dtype_is_float(codes->dtype)
                                  ? calc_mul(cx, float_spacing(cx, codes, codes->dtype), scale)
                                  : scale);
    NEED(cx, *steps = tensor_expand(cx, *steps, &(*values)->shape));
    return OK;
}

Status weight_rows(Ctx *cx, const Stored *stored, int64_t first, int64_t count, Rounded *rounded) {
    *rounded = (Rounded){.narrow = stored->site->grid == GRID_FLOAT ? stored->site->dtype : DT_UNKNOWN};
    return decode(cx, stored, first, count, &rounded->values, &rounded->steps);
}

Status site_rounded(Ctx *cx, const Twin *twin, const Site *site, Rounded *rounded) {
    Stored stored;
    TRY(weight_open(cx, twin, site, &stored));
    return weight_rows(cx, &stored, 0, stored.shape.dims[0], rounded);
}

Status site_stored(Ctx *cx, const Twin *twin, const Site *site, Tensor **values) {
    Stored stored;
    TRY(weight_open(cx, twin, site, &stored));
    return decode(cx, &stored, 0, stored.shape.dims[0], values, NULL);
}

Status site_set(Ctx *cx, Twin *twin, const Site *site, Tensor *values) {
    NEED(cx, ((Slot *)twin->plan->slots)[site->slot].constant = ctx_keep(cx, values));
    return OK;
}

Status twin_keep_stored(Ctx *cx, Twin *twin, int least_bits) {
    for (const Site *site = twin->sites; site < twin->sites + twin->site_count; site++) {
        CTX_SCOPE(cx);
        Tensor *values;
        if (!site->stored || twin->plan->slots[site->slot].constant ||
            dtype_info(site->dtype)->bits < least_bits)
            continue;
        TRY(site_stored(cx, twin, site, &values));
        TRY(site_set(cx, twin, site, values));
    }
    return OK;
}
