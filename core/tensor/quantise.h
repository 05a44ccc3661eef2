/* Linear quantisation. Scales and zero points broadcast against `x`, and a zero point may be NULL.
 * Inputs may be misaligned or abstract. */
#pragma once

#include "tensor/value.h"

/* x / scale + zero as `dtype`. For an integer type the quotient is rounded to even, and the sum clamped. */
Tensor *tensor_quantise(Ctx *cx, Tensor *x, Tensor *scale, Tensor *zero, DType dtype);

/* (x - zero) * scale as `dtype`. */
Tensor *tensor_dequantise(Ctx *cx, Tensor *x, Tensor *scale, Tensor *zero, DType dtype);

/* To uint8 over x's own range, widened to include 0. Sets the scalars that it chose. `x` has data. */
Tensor *tensor_quantise_dynamic(Ctx *cx, Tensor *x, Tensor **scale, Tensor **zero);
