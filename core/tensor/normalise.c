/* The normalisation of reduce.h. */
#include <math.h>

#include "base/platform.h"
#include "tensor/calc.h"
#include "tensor/move.h"
#include "tensor/reduce.h"
#include "tensor/rows.h"

typedef struct NormaliseJob {
    const Normalise *how;
    const void *scale, *bias; /* a row of the lane each, where they can be applied in the same pass */
} NormaliseJob;

/* Statistics are in float64, and from two passes: squares neither overflow nor cancel. */
#define NORMALISE_ROW(name, type)                                                                            \
    static void name(void *out, const void *in, size_t length, size_t row, const void *context) {            \
        typedef type Element;                                                                                \
        const NormaliseJob *job = context;                                                                   \
        Element *restrict y = out;                                                                           \
        const Element *restrict x = in, *restrict scale = job->scale, *restrict bias = job->bias;            \
        double mean = 0, squares = 0;                                                                        \
        if (!job->how->rms)                                                                                  \
            ROW_FOLD(mean, length, ROW_PLUS, x[k]);                                                          \
        mean /= (double)length;                                                                              \
        ROW_FOLD(squares, length, ROW_PLUS, (x[k] - mean) * (x[k] - mean));                                  \
        Element centre = (Element)mean;                                                                      \
        Element inverse = (Element)(1 / sqrt(squares / (double)length + job->how->epsilon));                 \
        for (size_t k = 0; k < length; k++) {                                                                \
            Element scaled = scale ? (x[k] - centre) * inverse * scale[k] : (x[k] - centre) * inverse;       \
            y[k] = bias ? scaled + bias[k] : scaled;                                                         \
        }                                                                                                    \
        ((Element *)job->how->mean->data)[row] = centre;                                                     \
        ((Element *)job->how->inverse_deviation->data)[row] = inverse;                                       \
    }

VECTORISED NORMALISE_ROW(normalise_f32, float);
NORMALISE_ROW(normalise_f64, double);

/* Whether `part` is absent, or is exactly one group of `x`. */
static bool is_one_group(const Tensor *part, const Tensor *x, int axis) {
    if (!part)
        return true;
    if (value_is_abstract(part) || part->shape.rank > x->shape.rank)
        return false;
    for (int k = 0; k < x->shape.rank; k++) {
        int own = k - (x->shape.rank - part->shape.rank);
        if ((own < 0 ? 1 : part->shape.dims[own]) != (k < axis ? 1 : x->shape.dims[k]))
            return false;
    }
    return true;
}

static Status lane_row(Ctx *cx, Tensor *part, DType dtype, const void **row) {
    if (part) {
        Tensor *widened = tensor_aligned(cx, tensor_cast(cx, part, dtype));
        NEED(cx, widened);
        *row = widened->data;
    }
    return OK;
}

static Tensor *scale_and_shift(Ctx *cx, Tensor *y, const Normalise *how) {
    if (how->scale && how->bias)
        return calc_mul_add(cx, y, how->scale, how->bias);
    if (how->scale)
        return calc_mul(cx, y, how->scale);
    return how->bias ? calc_add(cx, y, how->bias) : y;
}

Tensor *tensor_normalise(Ctx *cx, Tensor *x, Normalise *how) {
    if (!x)
        return NULL;
    Lane lane = dtype_info(x->dtype)->lane == LANE_F32 ? LANE_F32 : LANE_F64;
    DType dtype = lane_dtype(lane);
    Shape groups = x->shape;
    for (int k = how->axis; k < groups.rank; k++)
        groups.dims[k] = 1;
    Tensor *(*make)(Ctx *, DType, const Shape *) = value_is_abstract(x) ? tensor_abstract : tensor_zeros;
    how->mean = make(cx, dtype, &groups);
    how->inverse_deviation = make(cx, dtype, &groups);
    if (!how->mean || !how->inverse_deviation)
        return NULL;
    if (x->count == 0)
        return scale_and_shift(cx, make(cx, dtype, &x->shape), how);

    NormaliseJob job = {how};
    bool fused = is_one_group(how->scale, x, how->axis) && is_one_group(how->bias, x, how->axis);
    if (fused && (lane_row(cx, how->scale, dtype, &job.scale) != OK ||
                  lane_row(cx, how->bias, dtype, &job.bias) != OK))
        return NULL;
    int64_t count = (int64_t)how->mean->count;
    Tensor *rows = tensor_reshape(cx, x, SHAPE(count, (int64_t)x->count / count));
    rows = tensor_map_rows(cx, rows, 1, lane, dtype, lane == LANE_F32 ? normalise_f32 : normalise_f64, &job);
    Tensor *y = tensor_reshape(cx, rows, &x->shape);
    return fused ? y : scale_and_shift(cx, y, how);
}
