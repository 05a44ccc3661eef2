/* Inputs that come with a scale and a zero point. */
#pragma once

#include "ops/op.h"
#include "tensor/quantise.h"

/* The three inputs from `first` on. */
static inline Quantised op_quantised(const Op *op, int first) {
    return (Quantised){op->in[first], op_input(op, first + 1), op_input(op, first + 2)};
}

/* Checks that each parameter, if given, is one number, and makes it a scalar so that it adds no axes to what
 * it is broadcast against. `name` is for the message. */
MUST_USE Status quantised_per_tensor(Ctx *cx, Quantised *x, const char *name);

/* The input at `index` as float32, dequantised by the two numbers after it. */
Tensor *qlinear_input(const Op *op, int index);

/* Yields `y`, quantised by the input at `index` and the one after it. */
MUST_USE Status qlinear_yield(Op *op, Tensor *y, int index);
