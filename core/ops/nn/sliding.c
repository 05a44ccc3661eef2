#include "ops/nn/sliding.h"

#include <inttypes.h>

#include "ops/expect.h"

typedef enum AutoPad { PAD_NOTSET, PAD_SAME_UPPER, PAD_SAME_LOWER, PAD_VALID } AutoPad;

static Status read_auto_pad(const Op *op, int *mode) {
    static const char *const modes[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
    *mode = PAD_NOTSET;
    return op_string(op, "auto_pad")[0] ? op_choice(op, "auto_pad", modes, mode) : OK;
}

static Ints attr_list(const Op *op, const char *name) {
    const Attr *attr = op_attr(op, name);
    return attr && attr->count ? (Ints){attr->ints, attr->count, true} : (Ints){0};
}

/* Where the attribute is absent, every value is `least`. */
static Status read_sizes(const Op *op, const char *name, int count, int64_t least, int64_t *values) {
    Ints list = attr_list(op, name);
    if (list.given && list.count != (size_t)count)
        return INVALID(op->cx, "%s must have %d values, not %zu", name, count, list.count);
    for (int k = 0; k < count; k++) {
        values[k] = list.given ? list.items[k] : least;
        TRY(expect_size(op->cx, name, values[k], least));
    }
    return OK;
}

static Status read_kernel(const Op *op, int rank, const Shape *weights, int64_t *kernel) {
    bool given = attr_list(op, "kernel_shape").given;
    if (!given && !weights)
        return INVALID(op->cx, "kernel_shape must not be empty");
    if (weights && weights->rank != rank + 2)
        return INVALID(op->cx, "the weights must have the input's rank, %d, not %d", rank + 2, weights->rank);
    TRY(read_sizes(op, "kernel_shape", rank, 1, kernel));
    for (int k = 0; weights && k < rank; k++) {
        int64_t size = weights->dims[2 + k];
        if (given && !dim_compatible(size, kernel[k]))
            return INVALID(op->cx, "kernel_shape disagrees with the weights' shape %s",
                           shape_text(weights).text);
        if (!given)
            kernel[k] = size;
        if (dim_known(kernel[k]))
            TRY(expect_size(op->cx, "the kernel's size", kernel[k], 1));
    }
    return OK;
}

/* All but the outputs' sizes and automatic padding. */
static Status read_axes(const Op *op, const Shape *input, const Shape *weights, Window *window,
                        int *auto_pad) {
    int rank = input->rank - 2;
    if (rank < 1)
        return INVALID(op->cx, "the input must have a batch, channels and at least one more axis");
    int64_t kernel[WINDOW_RANK], strides[WINDOW_RANK], dilations[WINDOW_RANK], pads[2 * WINDOW_RANK] = {0};
    TRY(read_auto_pad(op, auto_pad));
    TRY(read_kernel(op, rank, weights, kernel));
    TRY(read_sizes(op, "strides", rank, 1, strides));
    TRY(read_sizes(op, "dilations", rank, 1, dilations));
    if (*auto_pad == PAD_NOTSET)
        TRY(read_sizes(op, "pads", 2 * rank, 0, pads));
    *window = (Window){.rank = rank};
    for (int k = 0; k < rank; k++) {
        int64_t size = input->dims[2 + k];
        if (dim_known(size))
            TRY(expect_size(op->cx, "a spatial dimension", size, 0));
        window->axes[k] =
            (WindowAxis){size, DIM_UNKNOWN, kernel[k], strides[k], dilations[k], pads[k], pads[rank + k]};
    }
    return OK;
}

static void share_padding(WindowAxis *axis, int64_t total, bool odd_one_after) {
    axis->before = odd_one_after ? total / 2 : total - total / 2;
    axis->after = total - axis->before;
}

static Status slide(Ctx *cx, WindowAxis *axis, int auto_pad, bool ceil_mode) {
    int64_t span = window_span(axis), stride = axis->stride;
    if (auto_pad == PAD_SAME_UPPER || auto_pad == PAD_SAME_LOWER) {
        axis->output = (axis->input + stride - 1) / stride;
        share_padding(axis, MAX(0, (axis->output - 1) * stride + span - axis->input),
                      auto_pad == PAD_SAME_UPPER);
        return OK;
    }
    int64_t padded = axis->input + axis->before + axis->after;
    int64_t room = padded - span + (ceil_mode ? stride - 1 : 0);
    if (room < -stride)
        return INVALID(cx, "the kernel spans %" PRId64 " elements, but the padded input has only %" PRId64,
                       span, padded);
    axis->output = (room + stride) / stride;
    /* Rounding up may not add a window that starts in the padding. */
    if (ceil_mode && axis->output && (axis->output - 1) * stride >= axis->input + axis->before)
        axis->output--;
    return OK;
}

Status window_read(const Op *op, const Shape *input, const Shape *weights, Window *window) {
    int auto_pad;
    TRY(read_axes(op, input, weights, window, &auto_pad));
    for (int k = 0; k < window->rank; k++) {
        WindowAxis *axis = &window->axes[k];
        if (dim_known(axis->input) && dim_known(axis->kernel))
            TRY(slide(op->cx, axis, auto_pad, op_int(op, "ceil_mode") != 0));
    }
    return OK;
}

/* Finds the axis's input, which is the transposed operator's result, unless it is given. */
static Status slide_back(Ctx *cx, WindowAxis *axis, int auto_pad, int64_t extra) {
    int64_t full = (axis->output - 1) * axis->stride + window_span(axis) + extra;
    if (dim_known(axis->input))
        share_padding(axis, MAX(0, full - axis->input), auto_pad == PAD_SAME_UPPER);
    else if (auto_pad == PAD_SAME_UPPER || auto_pad == PAD_SAME_LOWER)
        share_padding(axis, MAX(0, full - axis->output * axis->stride), auto_pad == PAD_SAME_UPPER);
    if (!dim_known(axis->input))
        axis->input = full - axis->before - axis->after;
    return expect_size(cx, "the output's size", axis->input, 0);
}

Status window_read_transposed(const Op *op, const Shape *input, const Shape *weights, Window *window) {
    int auto_pad;
    int64_t extra[WINDOW_RANK];
    TRY(read_axes(op, input, weights, window, &auto_pad));
    TRY(read_sizes(op, "output_padding", window->rank, 0, extra));
    Ints sizes = attr_list(op, "output_shape");
    size_t rank = (size_t)window->rank;
    if (sizes.given && sizes.count != rank && sizes.count != rank + 2)
        return INVALID(op->cx, "output_shape must have %zu values, not %zu", rank, sizes.count);
    for (size_t k = 0; k < rank; k++) {
        WindowAxis *axis = &window->axes[k];
        axis->output = axis->input;
        axis->input = sizes.given ? sizes.items[sizes.count - rank + k] : DIM_UNKNOWN;
        if (sizes.given)
            TRY(expect_size(op->cx, "output_shape", axis->input, 0));
        if (dim_known(axis->output) && dim_known(axis->kernel))
            TRY(slide_back(op->cx, axis, auto_pad, extra[k]));
    }
    return OK;
}

Shape window_output_shape(const Window *window, int64_t batch, int64_t channels) {
    Shape shape = {window->rank + 2, {batch, channels}};
    for (int k = 0; k < window->rank; k++)
        shape.dims[2 + k] = window->axes[k].output;
    return shape;
}

Shape window_input_shape(const Window *window, int64_t batch, int64_t channels) {
    Shape shape = {window->rank + 2, {batch, channels}};
    for (int k = 0; k < window->rank; k++)
        shape.dims[2 + k] = window->axes[k].input;
    return shape;
}
