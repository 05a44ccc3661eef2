/* Checks and shape arithmetic that the operators of this folder share. All accept symbolic dimensions. */
#pragma once

#include "ops/op.h"
#include "tensor/window.h"

/* Stands for any size in expect_shape. */
#define ANY DIM_UNKNOWN

/* These pass a NULL tensor, which is an omitted input. `name` is for the message. */
MUST_USE Status expect_rank(Ctx *cx, const Tensor *x, const char *name, int least, int most);
MUST_USE Status expect_shape(Ctx *cx, const Tensor *x, const char *name, const Shape *shape);

/* That x broadcasts to the shape without making it larger. */
MUST_USE Status expect_broadcast(Ctx *cx, const Tensor *x, const char *name, const Shape *shape);

/* An int attribute that counts something: from `least` up to WINDOW_LIMIT. */
MUST_USE Status op_count(const Op *op, const char *name, int64_t least, int64_t *count);

/* A float attribute that has no default in the row. */
double op_float_or(const Op *op, const char *name, double fallback);

/* A vector as [count, 1, ...], to broadcast along the channels of a tensor of this rank. */
Tensor *along_channels(Ctx *cx, Tensor *vector, int rank);

/* Between [N, ..., C] and [N, C, ...]. */
Tensor *channels_to_front(Ctx *cx, Tensor *x);
Tensor *channels_to_back(Ctx *cx, Tensor *x);

#define WINDOW_ATTRS A_STRING("auto_pad", "NOTSET"), A_FILLED("pads", 0), A_FILLED("strides", 1)

/* The window of a node over an input [N, C, ...], from whichever of kernel_shape, strides, dilations, pads,
 * auto_pad and ceil_mode it has. `weights` is the shape [M, C, kernel...], or NULL. */
MUST_USE Status window_read(const Op *op, const Shape *input, const Shape *weights, Window *window);

/* The window that takes the node's *output* to the given input. Also reads output_padding and output_shape.
 */
MUST_USE Status window_read_transposed(const Op *op, const Shape *input, const Shape *weights,
                                       Window *window);

/* [batch, channels, ...] with the window's outputs, or its inputs. */
Shape window_output_shape(const Window *window, int64_t batch, int64_t channels);
Shape window_input_shape(const Window *window, int64_t batch, int64_t channels);
