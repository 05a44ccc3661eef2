/* Checks of an operator's inputs, with messages for users. All accept symbolic dimensions. */
#pragma once

#include "ops/op.h"

/* Stands for any size in expect_shape. */
#define ANY DIM_UNKNOWN

/* These pass a NULL tensor, which is an omitted input. `name` is for the message. */
MUST_USE Status expect_rank(Ctx *cx, const Tensor *x, const char *name, int least, int most);
MUST_USE Status expect_shape(Ctx *cx, const Tensor *x, const char *name, const Shape *shape);

/* That x broadcasts to the shape without making it larger. */
MUST_USE Status expect_broadcast(Ctx *cx, const Tensor *x, const char *name, const Shape *shape);

/* That a number is from `least` up to SAFE_SIZE. */
MUST_USE Status expect_size(Ctx *cx, const char *name, int64_t value, int64_t least);

/* That so many `things` can be shared among a positive number of groups. */
MUST_USE Status expect_groups(Ctx *cx, const char *things, int64_t count, int64_t groups);

/* For options that are not supported: these fail if the int attribute is not 0, or the input is given. */
MUST_USE Status refuse_attribute(const Op *op, const char *name);
MUST_USE Status refuse_input(const Op *op, int index, const char *name);
