/* Moving blocks of elements between a dtype and a compute lane: widen, compute, narrow. This is
 * what keeps the evaluator at ops plus dtypes rather than ops times dtypes.
 *
 * The stored side may be misaligned; the lane side may not. Dtypes must be in TYPES_REAL. */
#pragma once

#include "tensor/dtype.h"

/* Elements in a block that is worth keeping on the stack. */
enum { LANE_BLOCK = 512 };

/* Kernels read through these, so that weights are used where they lie in the mapped file. */
typedef float __attribute__((aligned(1), may_alias)) LooseF32;
typedef double __attribute__((aligned(1), may_alias)) LooseF64;

typedef union LaneBlock {
    _Alignas(64) float f32[LANE_BLOCK];
    double f64[LANE_BLOCK];
    int64_t i64[LANE_BLOCK];
    uint64_t u64[LANE_BLOCK];
} LaneBlock;

DType lane_dtype(Lane lane);

static inline size_t lane_size(Lane lane) {
    return lane == LANE_F32 ? sizeof(float) : sizeof(double);
}

/* Widens `count` elements, `stride` elements apart (0 repeats one), into `values`. */
void lane_load(Lane lane, void *values, DType dtype, const void *stored, int64_t stride, size_t count);

/* As lane_load, but returns `stored` itself where that already is an array of the lane. */
const void *lane_view(Lane lane, void *scratch, DType dtype, const void *stored, int64_t stride,
                      size_t count);

/* Narrows as ONNX's Cast does by default. Floats round to nearest even, and 8- and 4-bit floats
 * saturate. Integers wrap. A float becomes an integer by truncation, NaN as 0. */
void lane_store(Lane lane, const void *values, DType dtype, void *stored, size_t count);
