/* Data movement, for every dtype: it depends on the element's size alone. Inputs may be misaligned.
 * Where noted, an abstract input gives an abstract result. */
#pragma once

#include "tensor/value.h"
#include "tensor/walk.h"

/* Copies the index space `shape` between two strided arrays. The caller checks the bounds. */
void move_strided(Ctx *cx, size_t element_size, const Shape *shape, void *to, const Strides *to_strides,
                  const void *from, const Strides *from_strides);

/* A new tensor read from `x` at `offset` with `strides`: slices, tiles, diagonals. The caller checks the
 * bounds. */
Tensor *tensor_strided(Ctx *cx, Tensor *x, const Shape *shape, int64_t offset, const Strides *strides);

/* A new tensor, which the caller may write to, full of the only element of `value`. */
Tensor *tensor_full(Ctx *cx, const Tensor *value, const Shape *shape);

/* These accept abstract inputs. */
Tensor *tensor_transpose(Ctx *cx, Tensor *x, const int *perm); /* a valid permutation of x's axes */
Tensor *tensor_expand(Ctx *cx, Tensor *x, const Shape *shape); /* x must broadcast to the shape */
Tensor *tensor_narrow(Ctx *cx, Tensor *x, int axis, int64_t start, int64_t length);
Tensor *tensor_concat(Ctx *cx, Tensor *const *parts, size_t count, int axis);

/* Between dtypes in TYPES_REAL, as lane_store narrows. `x` itself if it has the dtype. */
Tensor *tensor_cast(Ctx *cx, Tensor *x, DType dtype);

/* To the dtype's lane, aligned: how a composite op starts. */
Tensor *tensor_widen(Ctx *cx, Tensor *x);
