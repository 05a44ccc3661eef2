/* What the families of this folder share. */
#pragma once

#include <math.h>

#include "ops/op.h"
#include "tensor/activate.h"
#include "tensor/map.h"
#include "tensor/reduce.h"

/* Runs the row's MapKernel (its `data`) on all inputs. The result is bool if the signature says so. */
MUST_USE Status run_kernel(Op *op);

#define KERNEL(...) (&(const MapKernel){__VA_ARGS__})

/* Before opset 7, the second operand broadcast from an axis on. */
#define OLD_BROADCAST_ATTRS ATTRS(A_INT("broadcast", 0), A_OPTIONAL("axis", ATTR_INT))

/* Input 1, reshaped where those attributes ask, so that numpy's broadcasting does the same. */
Tensor *second_operand(const Op *op);

/* `x` with axes of 1 appended, so that it broadcasts against a tensor of this rank from `axis` on. */
Tensor *align_at_axis(Ctx *cx, Tensor *x, int axis, int rank);

/* Declares that output 0 is like input 0, and begins. */
MUST_USE Status begin_like_input(Op *op);

/* An attribute that names one of `allowed`. `*dtype` is left as it is if that is absent or 0. */
MUST_USE Status dtype_attr(const Op *op, const char *name, DTypes allowed, DType *dtype);

/* A list of axes as tensor_reduce takes it. */
MUST_USE Status axes_mask(Ctx *cx, const Ints *axes, int rank, uint32_t *mask);

/* Axis `axis` and all after it as one row, which is how the softmax family saw `x` before opset 13. */
Tensor *flatten_from(Ctx *cx, Tensor *x, int axis);

Tensor *as_doubles(Ctx *cx, Tensor *x);

/* Whether inference has put symbolic dimensions among the elements. */
bool holds_dimensions(const Op *op, const Tensor *x);

/* To an 8- or 4-bit float, heeding the node's `saturate` and `round_mode`. `x` has data. In cast.c. */
Tensor *cast_to_minifloat(const Op *op, Tensor *x, DType dtype);
