/* The batched GEMM driver, over OpenBLAS. Inputs may be misaligned. */
#pragma once

#include "tensor/lane.h"
#include "tensor/value.h"

/* c = a * b (+ c), row-major. `lda`, `ldb` and `ldc` are the distances between stored rows. */
typedef struct Gemm {
    Lane lane;
    size_t m, n, k;
    bool transpose_a, transpose_b, accumulate;
    const void *a, *b;
    void *c;
    size_t lda, ldb, ldc;

    /* For quantised products, in LANE_F32: a and b, aligned, hold integers from -255 to 255, and c is their
     * exact product as int32, which wraps. */
    bool exact;

    /* In LANE_F32, b may be of a narrower dtype; DT_UNKNOWN means the lane's. It is then widened a tile at
     * a time, which spares a copy of the weights, and `b_zeros` (one for each column, or NULL) taken off. */
    DType b_dtype;
    const float *b_zeros;

    /* Where gemm_takes_bytes, a of an exact product may be int8 or uint8, from which `a_zero` is taken. */
    DType a_dtype;
    int a_zero;
} Gemm;

/* A float32 b of this many columns, contiguous and aligned to a row, is used without being copied. */
enum { GEMM_PANEL = 16 };

bool gemm_takes_bytes(void);

/* On the calling thread, so a pool task may use it. Sizes must fit an int. */
void gemm_serial(const Gemm *gemm);

/* Split over the pool in a way that depends on the sizes alone. */
MUST_USE Status gemm_run(Ctx *cx, const Gemm *gemm);

/* numpy's matmul, with the last two axes of either side optionally swapped. The result is in the
 * operands' lane, not narrowed. Inputs may be abstract. */
Tensor *tensor_matmul(Ctx *cx, Tensor *a, Tensor *b, bool transpose_a, bool transpose_b);

/* The same for operands that Gemm.exact allows, once the zeros are taken off. `b_zeros` is NULL, or
 * broadcasts to a row of b. The result is int32. */
Tensor *tensor_matmul_exact(Ctx *cx, Tensor *a, int a_zero, Tensor *b, Tensor *b_zeros);

/* The shape of those results. */
MUST_USE Status matmul_shape(Ctx *cx, const Shape *a, const Shape *b, bool transpose_a, bool transpose_b,
                             Shape *result);

/* Makes OpenBLAS take its buffers now: it spins for ever if a memory limit denies them later. */
void gemm_warm_up(Ctx *cx);
