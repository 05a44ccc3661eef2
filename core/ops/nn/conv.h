/* The convolution core, which the float, fused and quantised operators share. */
#pragma once

#include "ops/nn/sliding.h"

#define CONV_ATTRS                                                                                           \
    WINDOW_ATTRS, A_FILLED("dilations", 1), A_INT("group", 1), A_IMPLIED("kernel_shape", ATTR_INTS)

typedef struct Conv {
    Window window;
    int64_t groups;
    Shape shape;     /* of the result */
    bool exact;      /* as in Gemm: the operands are small integers, and the result is int32 */
    int weight_zero; /* where gemm_takes_bytes, exact weights of several channels may be bytes, less this */
} Conv;

/* Checks a node's operands against its attributes, and finds the result's shape. `bias` may be NULL. */
MUST_USE Status conv_read(const Op *op, const Tensor *x, const Tensor *w, const Tensor *bias, Conv *conv);

/* The result in x's lane. The weights may be misaligned. `bias` may be NULL. */
Tensor *conv_run(Ctx *cx, Conv *conv, Tensor *x, Tensor *w, Tensor *bias);
