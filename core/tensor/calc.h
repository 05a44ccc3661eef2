/* Arithmetic on whole tensors, so that a composite op reads like its definition:
 *
 *     calc_add(cx, calc_mul(cx, x, scale), bias)
 *
 * Operands broadcast, and may be abstract. The result has the first operand's dtype, so widen that
 * one first (tensor_widen) to round only once. */
#pragma once

#include "tensor/value.h"

/* Integers wrap. Integer division truncates, and by zero gives 0. Min and max propagate NaN. */
Tensor *calc_add(Ctx *cx, Tensor *a, Tensor *b);
Tensor *calc_sub(Ctx *cx, Tensor *a, Tensor *b);
Tensor *calc_mul(Ctx *cx, Tensor *a, Tensor *b);
Tensor *calc_div(Ctx *cx, Tensor *a, Tensor *b);
Tensor *calc_min(Ctx *cx, Tensor *a, Tensor *b);
Tensor *calc_max(Ctx *cx, Tensor *a, Tensor *b);

/* x * scale + shift, in floating point. */
Tensor *calc_affine(Ctx *cx, Tensor *x, double scale, double shift);

Tensor *calc_abs(Ctx *cx, Tensor *x);
Tensor *calc_sqrt(Ctx *cx, Tensor *x);

/* x * scale + shift, where all three are tensors of floats. */
Tensor *calc_mul_add(Ctx *cx, Tensor *x, Tensor *scale, Tensor *shift);
