#include "tensor/minifloat.h"

#include <math.h>
#include <string.h>

#include "base/platform.h"

#if DISPATCHES
#include <immintrin.h>
#endif

/* What the dtype table does not say. Codes are of the magnitude, without the sign. */
typedef struct Format {
    int bias;
    uint16_t sign;     /* its bit */
    uint16_t largest;  /* finite */
    uint16_t infinity; /* 0 if there is none */
    uint16_t nan;      /* where this is the sign bit, NaN has taken the place of negative zero */
    bool finite;       /* there is no NaN either */
} Format;

static const Format formats[DT_COUNT] = {
    [DT_F16] = {15, 0x8000, 0x7BFF, 0x7C00, 0x7E00},
    [DT_BF16] = {127, 0x8000, 0x7F7F, 0x7F80, 0x7FC0},
    [DT_F8E4M3FN] = {7, 0x80, 0x7E, 0, 0x7F},
    [DT_F8E4M3FNUZ] = {8, 0x80, 0x7F, 0, 0x80},
    [DT_F8E5M2] = {15, 0x80, 0x7B, 0x7C, 0x7E},
    [DT_F8E5M2FNUZ] = {16, 0x80, 0x7F, 0, 0x80},
    [DT_F4E2M1] = {1, 0x8, 0x7, 0, 0, .finite = true},
    [DT_F8E8M0] = {127, 0, 0xFE, 0, 0xFF},
    [DT_F6E2M3] = {1, 0x20, 0x1F, 0, 0, .finite = true},
    [DT_F6E3M2] = {3, 0x20, 0x1F, 0, 0, .finite = true},
};

/* E8M0 is a bare exponent, with no sign, zero or subnormals, and Cast rounds it up. */
static uint16_t exponent_encode(const Format *format, double magnitude, bool saturate) {
    if (magnitude > 0x1p127)
        return saturate ? format->largest : format->nan;
    if (magnitude < 0x1p-127)
        return saturate ? 0 : format->nan;
    int exponent = 0;
    double fraction = frexp(magnitude, &exponent);
    return (uint16_t)(exponent + format->bias - (fraction == 0.5));
}

/* Codes count the representable magnitudes, so a fraction that rounds up carries into the exponent. */
static double magnitude_code(const Format *format, int mantissa, double magnitude) {
    int least = 1 - format->bias;
    int exponent = magnitude < ldexp(1, least) ? least : ilogb(magnitude);
    return ldexp(exponent - least, mantissa) + rint(ldexp(magnitude, mantissa - exponent));
}

uint16_t narrow_float_encode(DType dtype, double value, bool saturate) {
    const Format *format = &formats[dtype];
    uint16_t sign = signbit(value) ? format->sign : 0;
    if (isnan(value))
        return format->finite ? sign ^ format->sign : sign | format->nan; /* a zero, as in ml_dtypes */
    if (dtype == DT_F8E8M0)
        return exponent_encode(format, fabs(value), saturate);
    double code = isinf(value) ? INFINITY : magnitude_code(format, dtype_info(dtype)->mantissa, fabs(value));
    if (code > format->largest) {
        if (saturate || format->finite)
            return sign | format->largest;
        return sign | (format->infinity ? format->infinity : format->nan);
    }
    return code == 0 && format->nan == format->sign ? 0 : sign | (uint16_t)code;
}

float narrow_float_decode(DType dtype, uint16_t code) {
    const Format *format = &formats[dtype];
    if (dtype == DT_F8E8M0)
        return code == format->nan ? NAN : ldexpf(1, code - format->bias);
    if (code == format->sign && format->nan == format->sign)
        return NAN;
    float sign = code & format->sign ? -1.0F : 1.0F;
    int magnitude = code & (format->sign - 1);
    if (magnitude > format->largest)
        return copysignf(magnitude == format->infinity ? INFINITY : NAN, sign);
    int mantissa = dtype_info(dtype)->mantissa;
    int exponent = magnitude >> mantissa;
    int fraction = magnitude & ((1 << mantissa) - 1);
    if (exponent == 0)
        return sign * ldexpf((float)fraction, 1 - format->bias - mantissa);
    return sign * ldexpf((float)(fraction + (1 << mantissa)), exponent - format->bias - mantissa);
}

VECTORISED static void bfloats_load(float *restrict values, const uint8_t *restrict stored, size_t count) {
    for (size_t k = 0; k < count; k++) {
        uint16_t code;
        memcpy(&code, stored + 2 * k, 2);
        uint32_t bits = (uint32_t)code << 16;
        memcpy(&values[k], &bits, 4);
    }
}

VECTORISED static void bfloats_store(const float *restrict values, uint8_t *restrict stored, size_t count) {
    for (size_t k = 0; k < count; k++) {
        uint32_t bits;
        memcpy(&bits, &values[k], 4);
        uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
        uint16_t code = (isnan(values[k]) ? bits | 0x400000 : rounded) >> 16;
        memcpy(stored + 2 * k, &code, 2);
    }
}

#if DISPATCHES
__attribute__((target("avx,f16c"))) static void halves_load(float *values, const uint8_t *stored,
                                                            size_t count) {
    size_t k = 0;
    for (; k + 8 <= count; k += 8)
        _mm256_storeu_ps(values + k, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(stored + 2 * k))));
    for (; k < count; k++) {
        uint16_t code;
        memcpy(&code, stored + 2 * k, 2);
        values[k] = _cvtsh_ss(code);
    }
}

__attribute__((target("avx,f16c"))) static void halves_store(const float *values, uint8_t *stored,
                                                             size_t count) {
    size_t k = 0;
    for (; k + 8 <= count; k += 8)
        _mm_storeu_si128((void *)(stored + 2 * k),
                         _mm256_cvtps_ph(_mm256_loadu_ps(values + k), _MM_FROUND_TO_NEAREST_INT));
    for (; k < count; k++) {
        uint16_t code = _cvtss_sh(values[k], _MM_FROUND_TO_NEAREST_INT);
        memcpy(stored + 2 * k, &code, 2);
    }
}
#endif

void narrow_floats_load(float *values, DType dtype, const void *stored, size_t count) {
    const uint8_t *bytes = stored;
#if DISPATCHES
    if (dtype == DT_F16 && __builtin_cpu_supports("f16c")) {
        halves_load(values, bytes, count);
        return;
    }
#endif
    if (dtype == DT_BF16) {
        bfloats_load(values, bytes, count);
        return;
    }
    for (size_t k = 0; k < count; k++) {
        uint16_t code = bytes[k];
        if (dtype == DT_F16)
            memcpy(&code, bytes + 2 * k, 2);
        values[k] = narrow_float_decode(dtype, code);
    }
}

void narrow_floats_store(const float *values, DType dtype, void *stored, size_t count) {
    uint8_t *bytes = stored;
#if DISPATCHES
    if (dtype == DT_F16 && __builtin_cpu_supports("f16c")) {
        halves_store(values, bytes, count);
        return;
    }
#endif
    if (dtype == DT_BF16) {
        bfloats_store(values, bytes, count);
        return;
    }
    for (size_t k = 0; k < count; k++) {
        uint16_t code = narrow_float_encode(dtype, values[k], dtype != DT_F16);
        if (dtype == DT_F16)
            memcpy(bytes + 2 * k, &code, 2);
        else
            bytes[k] = (uint8_t)code;
    }
}
