/* The softmax of activate.h. */
#include <math.h>

#include "base/checked.h"
#include "base/platform.h"
#include "tensor/activate.h"
#include "tensor/rows.h"
#include "tensor/vector.h"

static void doubles_exp(double *out, const double *in, size_t count) {
    for (size_t k = 0; k < count; k++)
        out[k] = exp(in[k]);
}

/* The maximum may pass over a NaN, since the sum then spreads it. */
#define SOFTMAX_ROW(name, type, exponentiate)                                                                \
    static void name(void *out, const void *in, size_t length, size_t row, const void *logarithm) {          \
        (void)row;                                                                                           \
        typedef type Element;                                                                                \
        Element *restrict y = out;                                                                           \
        const Element *restrict x = in;                                                                      \
        Element largest = -INFINITY, sum = 0;                                                                \
        ROW_FOLD(largest, length, MAX, x[k]);                                                                \
        for (size_t k = 0; k < length; k++)                                                                  \
            y[k] = x[k] - largest;                                                                           \
        exponentiate(y, y, length);                                                                          \
        if (*(const bool *)logarithm) {                                                                      \
            /* The largest term is 1. Summing the others apart keeps a probability near 1 from rounding to   \
             * it. */                                                                                        \
            Element ones = 0;                                                                                \
            ROW_FOLD(ones, length, ROW_PLUS, (Element)(y[k] == 1));                                          \
            ROW_FOLD(sum, length, ROW_PLUS, y[k] == 1 ? 0 : y[k]);                                           \
            Element log_sum = (Element)log1p((double)sum + (ones - 1));                                      \
            for (size_t k = 0; k < length; k++)                                                              \
                y[k] = x[k] - largest - log_sum;                                                             \
        } else {                                                                                             \
            ROW_FOLD(sum, length, ROW_PLUS, y[k]);                                                           \
            Element inverse = 1 / sum;                                                                       \
            for (size_t k = 0; k < length; k++)                                                              \
                y[k] *= inverse;                                                                             \
        }                                                                                                    \
    }

VECTORISED SOFTMAX_ROW(softmax_f32, float, vector_exp);
SOFTMAX_ROW(softmax_f64, double, doubles_exp);

Tensor *calc_softmax(Ctx *cx, Tensor *x, int axis, bool logarithm) {
    if (!x)
        return NULL;
    bool single = dtype_info(x->dtype)->lane == LANE_F32;
    return tensor_map_rows(cx, x, axis, single ? LANE_F32 : LANE_F64, x->dtype,
                           single ? softmax_f32 : softmax_f64, &logarithm);
}
