/* Reading a tensor at indices. Inputs have data, which may be misaligned. */
#pragma once

#include "tensor/value.h"

/* Checks an index against a length, and counts a negative one from the end. */
MUST_USE Status index_resolve(Ctx *cx, int64_t index, int64_t length, int64_t *resolved);

/* The slices of `x` at these valid places along an axis. */
Tensor *tensor_take(Ctx *cx, const Tensor *x, int axis, const int64_t *places, size_t count);

/* Each slice along an axis `block` times over, cut to `length`, which must leave some of the last.
 * `x` may be abstract. */
Tensor *tensor_repeat_blocks(Ctx *cx, Tensor *x, int axis, int64_t block, int64_t length);

/* The rows of a matrix for a matrix of ids, which are checked and may not be negative. `what` names an id
 * in errors. */
Tensor *tensor_look_up(Ctx *cx, const Tensor *table, Tensor *ids, const char *what);

/* The int64 vector 0, 1, ..., count - 1. */
Tensor *tensor_counting(Ctx *cx, int64_t count);
