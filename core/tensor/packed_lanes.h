/* Products straight from codes of 4 bits, with AVX2: of int8 activations, or of a few tokens of floats.
 * Private to packed.c. */
#pragma once

#include "tensor/packed.h"

/* The distance between the int8 values of a block of activations, and the factor that gives their codes. A
 * block that is not all finite has a step of NaN. */
void block_step(const float *x, size_t count, float *step, float *inverse);

bool packed_lanes_suit(const Packed *w, size_t tokens, bool in_bytes);

/* Fills `c`. `a` is aligned float32 that is not rounded yet, and the scales are float32. */
MUST_USE Status packed_lanes_multiply(Ctx *cx, const Tensor *a, const Packed *w, bool in_bytes, Tensor *c);
