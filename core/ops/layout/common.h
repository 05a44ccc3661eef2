/* What the layout operators share. */
#pragma once

#include <inttypes.h>

#include "ops/op.h"

/* A tensor seen as [outer, length, inner] around one axis. */
typedef struct AxisView {
    size_t outer, length, inner;
} AxisView;

AxisView axis_view(const Shape *shape, int axis);

static inline char *tensor_at(const Tensor *x, size_t index) {
    return (char *)x->data + index * dtype_size(x->dtype);
}

Shape shape_of_unknowns(int rank);

/* Puts `middle` in the place of the axes from `from` up to but not including `to`. */
MUST_USE Status shape_splice(Ctx *cx, Shape *shape, int from, int to, const Shape *middle);

/* Checks an index against a length, and counts a negative one from the end. */
MUST_USE Status index_resolve(Ctx *cx, int64_t index, int64_t length, int64_t *resolved);

/* An input that holds a shape, as far as inference knows it. Its values are not checked. */
MUST_USE Status op_dims(const Op *op, int index, Shape *dims);

/* Distinct axes of a tensor of some rank. */
typedef struct Axes {
    int of[MAX_RANK];
    int count;
    uint32_t mask;
} Axes;

/* A list that is not given means every axis. */
MUST_USE Status axes_resolve(Ctx *cx, const Ints *list, int rank, Axes *axes);

/* An ONNX dtype number given by an optional attribute; `*dtype` is left as it is without that. */
MUST_USE Status op_dtype_attr(const Op *op, const char *name, DType *dtype);

/* Any attribute of numbers or strings as a tensor: a scalar, or of rank 1 for a list. */
Tensor *tensor_from_attr(Ctx *cx, const Attr *attr);

/* The slices of `x` at these valid places along an axis. */
Tensor *tensor_take(Ctx *cx, const Tensor *x, int axis, const int64_t *places, size_t count);

/* A new tensor, which the caller may write to, full of the only element of `value`. */
Tensor *tensor_full(Ctx *cx, const Tensor *value, const Shape *shape);

/* For each element of a real tensor, a number that sorts as it does. NaN comes last. */
uint64_t *tensor_order_keys(Ctx *cx, Tensor *x);

/* Elements of one dtype get the same hash if they are equal or both NaN. */
uint64_t *tensor_hashes(Ctx *cx, Tensor *x);
