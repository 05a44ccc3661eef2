/* Computing on quantised values: take off the zero point, multiply exactly, then scale. */
#pragma once

#include "ops/op.h"

/* The real value is (values - zero) * scale. `scale` and `zero` may be NULL, for 1 and 0. */
typedef struct Quantised {
    Tensor *values, *scale, *zero;
} Quantised;

/* As DynamicQuantizeLinear does. `x` must have data. */
MUST_USE Status quantise_dynamically(Ctx *cx, Tensor *x, Quantised *result);

/* The real matrix product, as float32. a may have parameters for each row, and b for each column. */
Tensor *quantised_matmul(Ctx *cx, Quantised a, Quantised b);

/* That each parameter is one number. */
MUST_USE Status expect_per_tensor(Ctx *cx, const Quantised *x, const char *name);

/* The three inputs from `first` on. */
static inline Quantised op_quantised(const Op *op, int first) {
    return (Quantised){op->in[first], op_input(op, first + 1), op_input(op, first + 2)};
}
