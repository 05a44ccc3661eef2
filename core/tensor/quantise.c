#include "tensor/quantise.h"

#include <math.h>

#include "base/checked.h"
#include "tensor/map.h"
#include "tensor/move.h"
#include "tensor/rows.h"

/* NaN becomes the lowest code, as in onnxruntime. */
#define TO_CODE(name, type, nearest)                                                                         \
    MAP_FUNCTION(name, type, Element code = nearest(first[k] / second[k]) + third[k];                        \
                 Element low = (Element)p[0]; Element high = (Element)p[1], MIN(MAX(code, low), high))

VECTORISED TO_CODE(to_code_f32, float, rintf);
TO_CODE(to_code_f64, double, rint);
MAP_FLOATS(MAP_TERNARY, to_float, c == 0 ? a / b : a / b + c);
MAP_FLOATS(MAP_TERNARY, from_code, (a - c) * b);

static Tensor *or_zero(Ctx *cx, Tensor *zero) {
    return zero ? zero : tensor_scalar(cx, DT_F32, 0);
}

Tensor *tensor_quantise(Ctx *cx, Tensor *x, Tensor *scale, Tensor *zero, DType dtype) {
    const MapKernel to_code = {to_code_f32, to_code_f64};
    const MapKernel to_float = {to_float_f32, to_float_f64};
    const double range[] = {dtype_info(dtype)->lowest, dtype_info(dtype)->highest};
    return tensor_map(cx, dtype_is_float(dtype) ? &to_float : &to_code, range, dtype,
                      (Tensor *[]){x, scale, or_zero(cx, zero)}, 3);
}

Tensor *tensor_dequantise(Ctx *cx, Tensor *x, Tensor *scale, Tensor *zero, DType dtype) {
    const MapKernel kernel = {from_code_f32, from_code_f64};
    return tensor_map(cx, &kernel, NULL, dtype, (Tensor *[]){x, scale, or_zero(cx, zero)}, 3);
}

/* Passes over NaN. */
VECTORISED static void find_range(const float *x, size_t count, float *low, float *high) {
#define LOWER(a, b) MIN(b, a)
#define HIGHER(a, b) MAX(b, a)
    float lowest = 0;
    float highest = 0;
    ROW_FOLD(lowest, count, LOWER, x[k]);
    ROW_FOLD(highest, count, HIGHER, x[k]);
    *low = lowest;
    *high = highest;
}

Status tensor_quantise_dynamic(Ctx *cx, Tensor *x, Quantised *result) {
    NEED(cx, x = tensor_aligned(cx, tensor_cast(cx, x, DT_F32)));
    float low = 0;
    float high = 0;
    find_range(x->data, x->count, &low, &high);
    float step = high == low ? 1 : (high - low) / UINT8_MAX;
    NEED(cx, result->scale = tensor_scalar(cx, DT_F32, step));
    NEED(cx, result->zero = tensor_scalar(cx, DT_U8, rintf(MIN(-low / step, UINT8_MAX))));
    NEED(cx, result->values = tensor_quantise(cx, x, result->scale, result->zero, DT_U8));
    return OK;
}
