/* The arithmetic of Resize. Every mode is separable, so each axis in turn goes through a table that gives
 * each output its inputs and their weights. */
#pragma once

#include "ops/op.h"

/* Each in the order of the attribute's choices in resize.c. */
enum { NEAREST, LINEAR, CUBIC };
enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    TF_CROP
};
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, AS_UPSAMPLE };

typedef struct ResizeAxis {
    int64_t input, output;
    float scale, start, end; /* the last two are the region of interest */
} ResizeAxis;

typedef struct Resize {
    int mode, transform, rounding;
    bool antialias, exclude_outside;
    double cubic_a, extrapolation;
    ResizeAxis axes[MAX_RANK];
    Axes chosen; /* the axes that scales, sizes and roi speak of */
} Resize;

/* Neither `x` nor the result may be empty. Interpolated values are left in a float lane, rounded if x holds
 * integers. */
Tensor *resample(Ctx *cx, const Resize *resize, Tensor *x);
