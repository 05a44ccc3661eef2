/* Rotary position embedding, on tensors in the layout of attend.h. */
#pragma once

#include "tensor/value.h"

/* With `positions` [batch, length], `cos` and `sin` are tables [position, pairs];
 * without, they are [batch, length, pairs]. A batch of 1 serves any. */
typedef struct Rotary {
    Tensor *cos, *sin, *positions;
    bool interleaved;
} Rotary;

/* Rotates the first pairs of each head, in x's lane. */
Tensor *rotary_apply(Ctx *cx, const Rotary *rotary, Tensor *x);

/* Positions [batch, length] that count on from each item's start. */
Tensor *rotary_positions(Ctx *cx, const int64_t *starts, int64_t batch, int64_t length);
