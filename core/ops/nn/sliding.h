/* Reading a sliding window from a node's attributes. Dimensions may be symbolic. */
#pragma once

#include "ops/op.h"
#include "tensor/window.h"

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
