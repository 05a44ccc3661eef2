/* 3 by 3 convolutions with Winograd's F(2x2, 3x3), which takes 16 products for four outputs instead of 36.
 * Larger tiles would save more, but they round worse, and mix inputs from outside an output's window. */
#pragma once

#include "ops/nn/conv.h"

/* Whether it applies, and is faster. `x` and `w` are in their lane. */
bool winograd_suits(const Conv *conv, const Tensor *x, const Tensor *w);

/* Fills `y`. Its differences turn infinities into NaN, so a result that is not `finite` is to be dropped. */
MUST_USE Status winograd_run(Ctx *cx, const Conv *conv, const Tensor *x, const Tensor *w, const Tensor *bias,
                             Tensor *y, bool *finite);
