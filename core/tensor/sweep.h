/* Windows over each plane by itself: pools and depthwise convolutions. */
#pragma once

#include "tensor/window.h"

typedef struct Sweep {
    const Tensor *x; /* aligned float32 or float64 */
    Tensor *y;       /* likewise. Each plane of x gives the same number of its planes */

    /* Each may be NULL or misaligned: a weight for each channel of y and tap, and a bias for each channel. */
    const Tensor *weights, *bias;

    bool max;     /* in place of the sum. NaN counts as the greatest */
    double start; /* of each output, without a bias */
} Sweep;

/* Fills y, which must not be empty. The window is prepared. */
MUST_USE Status window_sweep(Ctx *cx, const Window *window, const Sweep *sweep);
