#include "tensor/quantise.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "tensor/map.h"
#include "tensor/move.h"
#include "tensor/rows.h"

#if DISPATCHES
#include <immintrin.h>
#endif

/* NaN becomes the lowest code, as in onnxruntime. */
#define TO_CODE(name, type, nearest)                                                                         \
    MAP_FUNCTION(name, type, Element code = nearest(first[k] / second[k]) + third[k];                        \
                 Element low = (Element)p[0]; Element high = (Element)p[1], MIN(MAX(code, low), high))

VECTORISED TO_CODE(to_code_f32, float, rintf);
TO_CODE(to_code_f64, double, rint);
MAP_FLOATS(MAP_TERNARY, to_float, c == 0 ? a / b : a / b + c);
MAP_FLOATS(MAP_TERNARY, from_code, (a - c) * b);

#define FROM_BYTES(name, type)                                                                               \
    static void name(void *out, const void *in, size_t count, float scale, float zero) {                     \
        float *restrict y = out;                                                                             \
        for (size_t k = 0; k < count; k++)                                                                   \
            y[k] = ((float)((const type *)in)[k] - zero) * scale;                                            \
    }

VECTORISED FROM_BYTES(from_u8, uint8_t);
VECTORISED FROM_BYTES(from_i8, int8_t);

#if DISPATCHES
/* Written out, since GCC narrows floats to bytes badly. `low` is the lowest code. */
__attribute__((target("avx2"))) static void to_bytes(uint8_t *out, const char *in, size_t count, float scale,
                                                     float zero, int low) {
    enum { RUN = 32 };
    __m256 lowest = _mm256_set1_ps((float)low), highest = lowest + UINT8_MAX;
    size_t k = 0;
    for (; k + RUN <= count; k += RUN) {
        __m256i parts[4];
        _Pragma("GCC unroll 4") for (size_t j = 0; j < 4; j++) {
            __m256 x = _mm256_loadu_ps((const float *)(in + (k + 8 * j) * sizeof(float)));
            __m256 code = _mm256_round_ps(x / scale, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC) + zero;
            parts[j] = _mm256_cvttps_epi32(_mm256_min_ps(_mm256_max_ps(code, lowest), highest));
        }
        __m256i first = _mm256_packs_epi32(parts[0], parts[1]),
                second = _mm256_packs_epi32(parts[2], parts[3]);
        __m256i bytes = low ? _mm256_packs_epi16(first, second) : _mm256_packus_epi16(first, second);
        _mm256_storeu_si256((__m256i *)(out + k),
                            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    }
    for (; k < count; k++) {
        float x;
        memcpy(&x, in + k * sizeof x, sizeof x);
        out[k] = (uint8_t)(int32_t)MIN(MAX(rintf(x / scale) + zero, lowest[0]), highest[0]);
    }
}

static void to_u8(void *out, const void *in, size_t count, float scale, float zero) {
    to_bytes(out, in, count, scale, zero, 0);
}

static void to_i8(void *out, const void *in, size_t count, float scale, float zero) {
    to_bytes(out, in, count, scale, zero, INT8_MIN);
}
#endif

static MapShortcut quantising_shortcut(const Tensor *x, DType dtype) {
#if DISPATCHES
    if (x && x->dtype == DT_F32 && __builtin_cpu_supports("avx2"))
        return dtype == DT_U8 ? to_u8 : dtype == DT_I8 ? to_i8 : NULL;
#endif
    (void)x, (void)dtype;
    return NULL;
}

static MapShortcut dequantising_shortcut(const Tensor *x, DType dtype) {
    return !x || dtype != DT_F32 ? NULL : x->dtype == DT_U8 ? from_u8 : x->dtype == DT_I8 ? from_i8 : NULL;
}

static Tensor *or_zero(Ctx *cx, Tensor *zero) {
    return zero ? zero : tensor_scalar(cx, DT_F32, 0);
}

Tensor *tensor_quantise(Ctx *cx, Tensor *x, Tensor *scale, Tensor *zero, DType dtype) {
    const MapKernel to_code = {to_code_f32, to_code_f64, .shortcut = quantising_shortcut(x, dtype)};
    const MapKernel to_float = {to_float_f32, to_float_f64};
    const double range[] = {dtype_info(dtype)->lowest, dtype_info(dtype)->highest};
    return tensor_map(cx, dtype_is_float(dtype) ? &to_float : &to_code, range, dtype,
                      (Tensor *[]){x, scale, or_zero(cx, zero)}, 3);
}

Tensor *tensor_dequantise(Ctx *cx, Tensor *x, Tensor *scale, Tensor *zero, DType dtype) {
    const MapKernel kernel = {from_code_f32, from_code_f64, .shortcut = dequantising_shortcut(x, dtype)};
    return tensor_map(cx, &kernel, NULL, dtype, (Tensor *[]){x, scale, or_zero(cx, zero)}, 3);
}

/* Passes over NaN. */
VECTORISED static void find_range(const float *x, size_t count, float *low, float *high) {
#define LOWER(a, b) MIN(b, a)
#define HIGHER(a, b) MAX(b, a)
    enum { BLOCK = 4096 }; /* which stays in the cache for the second pass */
    float lowest = 0;
    float highest = 0;
    for (size_t length; count; count -= length, x += length) {
        length = MIN(count, BLOCK);
        ROW_FOLD(lowest, length, LOWER, x[k]);
        ROW_FOLD(highest, length, HIGHER, x[k]);
    }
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
