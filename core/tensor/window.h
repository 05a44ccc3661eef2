/* The sliding-window driver, under convolutions and pools of any rank.
 *
 * A *plane* is one channel's spatial axes, and a *tap* one element of the kernel. For one tap, a row of
 * outputs reads evenly spaced inputs, less those that fall in the padding. The driver lists these runs
 * once, and every plane then follows the list with no test of bounds.
 *
 * A transposed convolution uses the window of the convolution that it reverses. */
#pragma once

#include "tensor/value.h"

enum { WINDOW_RANK = MAX_RANK - 2 };

typedef struct WindowAxis {
    int64_t input, output, kernel, stride, dilation;
    int64_t before, after; /* padding; a negative one crops */
} WindowAxis;

/* Outputs `first` to `end` - 1 of a row read the inputs from `source` on, a stride apart. */
typedef struct WindowRun {
    size_t source;
    uint32_t first, end;
} WindowRun;

typedef struct Window {
    int rank;
    WindowAxis axes[WINDOW_RANK];

    /* Set by window_prepare. */
    size_t inputs, outputs, taps; /* elements in a plane, and in the kernel */
    size_t rows, width, step;     /* of the output; `step` is the last axis's stride */
    const WindowRun *runs;        /* [tap][row] */
} Window;

/* The distance from a kernel's first tap to just past its last. */
static inline int64_t window_span(const WindowAxis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

/* Lists the runs, in scratch memory. Every size must be known, and the output plane not empty. */
MUST_USE Status window_prepare(Ctx *cx, Window *window);

/* Whether each output reads just the input in its own place. */
bool window_is_pointwise(const Window *window);

/* The functions below work on the calling thread, in LANE_F32 or LANE_F64. */

/* im2col: writes a row of `count` elements for each plane and tap, from output `start` on. Padding is 0. */
void window_unfold(const Window *window, Lane lane, const void *planes, size_t plane_count, size_t start,
                   size_t count, void *columns);

/* col2im: adds a row of outputs for each tap into one input plane. */
void window_fold(const Window *window, Lane lane, const void *columns, void *plane);

/* Sets `count` elements of a lane. */
void plane_fill(Lane lane, void *plane, size_t count, double value);
