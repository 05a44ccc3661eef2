/* Products of quantised values: take off the zero point, multiply exactly, then scale. */
#pragma once

#include "ops/op.h"
#include "tensor/quantise.h"

/* The real matrix product, as float32. a may have parameters for each row, and b for each column. A zero
 * point may be NULL. */
Tensor *quantised_matmul(Ctx *cx, Quantised a, Quantised b);

/* For an operator whose result is a matrix product plus a bias, which may be NULL. */
MUST_USE Status product_begin(Op *op, const Tensor *a, const Tensor *b, const Tensor *bias, DType dtype);
MUST_USE Status product_yield(Op *op, Tensor *y, Tensor *bias);
