/* The part of Cast that QuantizeLinear shares. */
#pragma once

#include "ops/op.h"

/* To an 8- or 4-bit float, heeding the node's `saturate` and `round_mode`. `x` has data. */
Tensor *cast_to_minifloat(const Op *op, Tensor *x, DType dtype);
