/* Rounding a weight so that its errors cancel. Neighbouring pixels are alike, and most activations have a
 * mean, so a product feels mostly the sums of the errors: over each kernel, and over each output channel.
 * Rounding a few near ties the other way brings those sums within half a step (Guo et al., SQuant, 2022). */
#pragma once

#include "tensor/quantise.h"

/* Other codes for `weight`, on the grid of `rounded` and within the span of its codes. `axis` is that of the
 * output channels: the first, or the last of two. They belong to the current scope. */
Tensor *balance_codes(Ctx *cx, const Quantised *rounded, Tensor *weight, int axis);
