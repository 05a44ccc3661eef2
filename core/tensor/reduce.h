/* The reduce driver, and the normalisation built on it. Inputs may be abstract. */
#pragma once

#include "tensor/value.h"

typedef enum Reduction { REDUCE_SUM, REDUCE_MEAN, REDUCE_PRODUCT, REDUCE_MIN, REDUCE_MAX } Reduction;

/* Bit k of `axes` reduces axis k. The result has x's dtype. */
Tensor *tensor_reduce(Ctx *cx, Tensor *x, Reduction reduction, uint32_t axes, bool keep_dims);

typedef struct Normalise {
    int axis; /* this axis and all after it form one group */
    double epsilon;
    bool rms;             /* no mean is subtracted */
    Tensor *scale, *bias; /* broadcast against x; either may be NULL */

    Tensor *mean, *inverse_deviation; /* set by the call, in x's lane, with the group's axes kept as 1 */
} Normalise;

/* (x - mean) / sqrt(variance + epsilon) * scale + bias, in x's lane. */
Tensor *tensor_normalise(Ctx *cx, Tensor *x, Normalise *how);
