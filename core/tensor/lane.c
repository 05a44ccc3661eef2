#include "tensor/lane.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/platform.h"
#include "tensor/minifloat.h"

#if DISPATCHES
#include <immintrin.h>
#endif

/* C leaves a float that an integer cannot hold undefined. These saturate, and NaN gives 0. */
static inline int32_t float_to_i32(float v) {
    int32_t within = (int32_t)(v > -0x1p31F && v < 0x1p31F ? v : 0);
    return v >= 0x1p31F ? INT32_MAX : v <= -0x1p31F ? INT32_MIN : within;
}

static inline int32_t double_to_i32(double v) {
    return isnan(v) ? 0 : (int32_t)MAX(MIN(v, INT32_MAX), INT32_MIN);
}

static inline int64_t double_to_i64(double v) {
    return isnan(v) ? 0 : v >= 0x1p63 ? INT64_MAX : v <= -0x1p63 ? INT64_MIN : (int64_t)v;
}

static inline uint64_t double_to_u64(double v) {
    return v >= 0x1p64 ? UINT64_MAX : v >= 0 ? (uint64_t)v : (uint64_t)double_to_i64(v);
}

// clang-format off
#define AS_I32(v) _Generic(v, float: float_to_i32((float)(v)), double: double_to_i32((double)(v)), default: (v))
#define AS_I64(v) _Generic(v, float: double_to_i64((double)(v)), double: double_to_i64((double)(v)), default: (v))
#define AS_U64(v) _Generic(v, float: double_to_u64((double)(v)), double: double_to_u64((double)(v)), default: (v))
// clang-format on

/* Converts contiguous elements; either side may be misaligned. */
typedef void (*Convert)(void *restrict to, const void *restrict from, size_t count);

#define CONVERT(name, To, From, expression)                                                                  \
    static void name(void *restrict to, const void *restrict from, size_t count) {                           \
        typedef From Source __attribute__((aligned(1), may_alias));                                          \
        typedef To Target __attribute__((aligned(1), may_alias));                                            \
        const Source *source = from;                                                                         \
        Target *target = to;                                                                                 \
        for (size_t k = 0; k < count; k++) {                                                                 \
            From v = source[k];                                                                              \
            target[k] = (To)(expression);                                                                    \
        }                                                                                                    \
    }

/* Each stored type to and from each lane. `widened` and `narrowed` are expressions of `v`. */
// clang-format off
#define CONVERSIONS(name, Stored, widened, narrowed) \
    VECTORISED CONVERT(name##_to_lane_f32, float, Stored, widened) \
    VECTORISED CONVERT(name##_to_lane_f64, double, Stored, widened) \
    VECTORISED CONVERT(name##_to_lane_i64, int64_t, Stored, AS_I64(widened)) \
    CONVERT(name##_to_lane_u64, uint64_t, Stored, AS_U64(widened)) \
    VECTORISED CONVERT(name##_from_lane_f32, Stored, float, narrowed) \
    VECTORISED CONVERT(name##_from_lane_f64, Stored, double, narrowed) \
    VECTORISED CONVERT(name##_from_lane_i64, Stored, int64_t, narrowed) \
    CONVERT(name##_from_lane_u64, Stored, uint64_t, narrowed) \
    static const Conversions name##_conversions = { \
        {name##_to_lane_f32, name##_to_lane_f64, name##_to_lane_i64, name##_to_lane_u64}, \
        {name##_from_lane_f32, name##_from_lane_f64, name##_from_lane_i64, name##_from_lane_u64}}
// clang-format on

typedef struct Conversions {
    Convert load[LANE_NONE], store[LANE_NONE];
} Conversions;

// NOLINTBEGIN(bugprone-signed-char-misuse,cert-str34-c): int8_t is a number here
CONVERSIONS(flag, uint8_t, (uint8_t)(v != 0), v != 0);
CONVERSIONS(i8, int8_t, v, AS_I32(v));
CONVERSIONS(u8, uint8_t, v, AS_I32(v));
CONVERSIONS(i16, int16_t, v, AS_I32(v));
CONVERSIONS(u16, uint16_t, v, AS_I32(v));
CONVERSIONS(i32, int32_t, v, AS_I32(v));
CONVERSIONS(u32, uint32_t, v, AS_I64(v));
CONVERSIONS(i64, int64_t, v, AS_I64(v));
CONVERSIONS(u64, uint64_t, v, AS_U64(v));
CONVERSIONS(f32, float, v, v);
CONVERSIONS(f64, double, v, v);
// NOLINTEND(bugprone-signed-char-misuse,cert-str34-c)

/* NULL for the floats that C has no type for. */
static const Conversions *const native[DT_COUNT] = {
    [DT_BOOL] = &flag_conversions, [DT_I2] = &i8_conversions,   [DT_I4] = &i8_conversions,
    [DT_I8] = &i8_conversions,     [DT_U2] = &u8_conversions,   [DT_U4] = &u8_conversions,
    [DT_U8] = &u8_conversions,     [DT_I16] = &i16_conversions, [DT_U16] = &u16_conversions,
    [DT_I32] = &i32_conversions,   [DT_U32] = &u32_conversions, [DT_I64] = &i64_conversions,
    [DT_U64] = &u64_conversions,   [DT_F32] = &f32_conversions, [DT_F64] = &f64_conversions,
};

DType lane_dtype(Lane lane) {
    static const DType dtypes[] = {DT_F32, DT_F64, DT_I64, DT_U64, DT_UNKNOWN};
    return dtypes[lane];
}

static void load_contiguous(Lane lane, void *values, DType dtype, const char *stored, size_t count) {
    if (native[dtype]) {
        native[dtype]->load[lane](values, stored, count);
    } else if (lane == LANE_F32) {
        narrow_floats_load(values, dtype, stored, count);
    } else {
        float block[LANE_BLOCK];
        for (size_t at = 0; at < count; at += LANE_BLOCK) {
            size_t length = MIN(count - at, LANE_BLOCK);
            narrow_floats_load(block, dtype, stored + at * dtype_size(dtype), length);
            f32_conversions.load[lane]((char *)values + at * lane_size(lane), block, length);
        }
    }
}

/* Copies the first element over the rest. */
VECTORISED static void repeat_first(Lane lane, void *values, size_t count) {
    if (lane == LANE_F32) {
        float *floats = values;
        float first = floats[0];
        for (size_t k = 0; k < count; k++)
            floats[k] = first;
    } else {
        uint64_t first;
        memcpy(&first, values, 8);
        for (size_t k = 0; k < count; k++)
            memcpy((char *)values + 8 * k, &first, 8);
    }
}

static inline void gather_sized(char *to, const char *from, int64_t stride, size_t count, size_t size) {
    for (size_t k = 0; k < count; k++)
        memcpy(to + k * size, from + (int64_t)k * stride * (int64_t)size, size);
}

static void gather(void *to, const char *from, int64_t stride, size_t count, size_t size) {
    if (size == 1)
        gather_sized(to, from, stride, count, 1);
    else if (size == 2)
        gather_sized(to, from, stride, count, 2);
    else if (size == 4)
        gather_sized(to, from, stride, count, 4);
    else
        gather_sized(to, from, stride, count, 8);
}

void lane_load(Lane lane, void *values, DType dtype, const void *stored, int64_t stride, size_t count) {
    if (count == 0)
        return;
    if (stride == 1 || count == 1) {
        load_contiguous(lane, values, dtype, stored, count);
    } else if (stride == 0) {
        load_contiguous(lane, values, dtype, stored, 1);
        repeat_first(lane, values, count);
    } else {
        size_t size = dtype_size(dtype);
        LaneBlock packed;
        for (size_t at = 0; at < count; at += LANE_BLOCK) {
            size_t length = MIN(count - at, LANE_BLOCK);
            gather(&packed, (const char *)stored + (int64_t)(at * size) * stride, stride, length, size);
            load_contiguous(lane, (char *)values + at * lane_size(lane), dtype, (char *)&packed, length);
        }
    }
}

const void *lane_view(Lane lane, void *scratch, DType dtype, const void *stored, int64_t stride,
                      size_t count) {
    if (dtype == lane_dtype(lane) && stride == 1 && ((uintptr_t)stored & (lane_size(lane) - 1)) == 0)
        return stored;
    lane_load(lane, scratch, dtype, stored, stride, count);
    return scratch;
}

/* Keeps the low bits of each byte, and extends the sign of a signed dtype. */
static void wrap_sub_byte(DType dtype, uint8_t *stored, size_t count) {
    unsigned mask = (1U << dtype_info(dtype)->bits) - 1;
    unsigned sign = dtype_in(dtype, TYPES_SIGNED) ? (mask + 1) / 2 : 0;
    for (size_t k = 0; k < count; k++)
        stored[k] = (uint8_t)(((stored[k] & mask) ^ sign) - sign);
}

/* Rounds to odd: an inexact result keeps its last bit set, so that rounding it again to a narrower
 * float gives what rounding once would have. */
static float narrow_to_odd(double value) {
    float rounded = (float)value;
    if (rounded == value || isnan(value))
        return rounded;
    uint32_t bits;
    memcpy(&bits, &rounded, 4);
    bits = (bits - (fabsf(rounded) > fabs(value))) | 1;
    memcpy(&rounded, &bits, 4);
    return rounded;
}

static void store_narrow_floats(Lane lane, const char *values, DType dtype, char *stored, size_t count) {
    double wide[LANE_BLOCK];
    float block[LANE_BLOCK];
    for (size_t at = 0; at < count; at += LANE_BLOCK) {
        size_t length = MIN(count - at, LANE_BLOCK);
        f64_conversions.store[lane](wide, values + at * lane_size(lane), length);
        for (size_t k = 0; k < length; k++)
            block[k] = narrow_to_odd(wide[k]);
        narrow_floats_store(block, dtype, stored + at * dtype_size(dtype), length);
    }
}

#if DISPATCHES
/* Quantising ends in this conversion, which GCC vectorises badly. Returns how many elements it did. */
__attribute__((target("avx2"))) static size_t floats_to_bytes(const float *values, uint8_t *stored,
                                                              size_t count) {
    size_t k = 0;
    for (; k + 32 <= count; k += 32) {
        __m256i parts[4];
        _Pragma("GCC unroll 4") for (size_t j = 0; j < 4; j++) {
            __m256 v = _mm256_loadu_ps(values + k + 8 * j);
            __m256i over = _mm256_castps_si256(_mm256_cmp_ps(v, _mm256_set1_ps(0x1p31F), _CMP_GE_OQ));
            parts[j] = (_mm256_cvttps_epi32(v) ^ over) & _mm256_set1_epi32(UINT8_MAX);
        }
        __m256i bytes = _mm256_packus_epi16(_mm256_packus_epi32(parts[0], parts[1]),
                                            _mm256_packus_epi32(parts[2], parts[3]));
        _mm256_storeu_si256((__m256i *)(stored + k),
                            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    }
    return k;
}
#endif

void lane_store(Lane lane, const void *values, DType dtype, void *stored, size_t count) {
    if (native[dtype]) {
        size_t done = 0;
#if DISPATCHES
        if (lane == LANE_F32 && count >= 32 && dtype != DT_BOOL && dtype_size(dtype) == 1 &&
            __builtin_cpu_supports("avx2"))
            done = floats_to_bytes(values, stored, count);
#endif
        native[dtype]->store[lane]((char *)stored + done, (const float *)values + done, count - done);
        if (dtype_info(dtype)->bits < 8)
            wrap_sub_byte(dtype, stored, count);
    } else if (lane == LANE_F32) {
        narrow_floats_store(values, dtype, stored, count);
    } else {
        store_narrow_floats(lane, values, dtype, stored, count);
    }
}
