/* Linear quantisation. Scales and zero points broadcast against `x`, and a zero point may be NULL.
 * Inputs may be misaligned or abstract. */
#pragma once

#include "tensor/value.h"

/* The real value is (values - zero) * scale. */
typedef struct Quantised {
    Tensor *values, *scale, *zero;
} Quantised;

/* x / scale + zero as `dtype`. For an integer type the quotient is rounded to even, and the sum clamped. */
Tensor *tensor_quantise(Ctx *cx, Tensor *x, Tensor *scale, Tensor *zero, DType dtype);

/* (x - zero) * scale as `dtype`. */
Tensor *tensor_dequantise(Ctx *cx, Tensor *x, Tensor *scale, Tensor *zero, DType dtype);

/* To uint8 over x's own range, widened to include 0, as DynamicQuantizeLinear does. `x` has data. */
MUST_USE Status tensor_quantise_dynamic(Ctx *cx, Tensor *x, Quantised *result);
