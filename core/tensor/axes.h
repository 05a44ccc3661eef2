/* Seeing a tensor about one of its axes. Inputs may be abstract, except where noted. */
#pragma once

#include "tensor/value.h"

/* A known shape as [outer, length, inner] around one axis. */
typedef struct AxisView {
    size_t outer, length, inner;
} AxisView;

AxisView axis_view(const Shape *shape, int axis);

/* A matrix whose rows are `axis` and all after it. `x` has data. */
Tensor *flatten_from(Ctx *cx, Tensor *x, int axis);

/* `x` with axes of 1 appended, so that it broadcasts against a tensor of this rank from `axis` on. */
Tensor *align_at_axis(Ctx *cx, Tensor *x, int axis, int rank);

/* Between [N, ..., C] and [N, C, ...]. */
Tensor *channels_to_front(Ctx *cx, Tensor *x);
Tensor *channels_to_back(Ctx *cx, Tensor *x);
