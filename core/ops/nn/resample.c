#include "ops/nn/resample.h"

#include <math.h>

#include "base/platform.h"
#include "ops/nn/cubic.h"
#include "tensor/axes.h"
#include "tensor/take.h"

/* Where an output lies in the input. In float32 like the scales, so that ties in "nearest" fall as they do
 * in runtimes. */
static float source_of(const Resize *resize, const ResizeAxis *axis, int64_t place) {
    float x = (float)place, input = (float)axis->input, output = (float)axis->output;
    float centred = (x + 0.5F) / axis->scale - 0.5F;
    switch (resize->transform) {
    case HALF_PIXEL_SYMMETRIC:
        return input / 2 * (1 - output / (axis->scale * input)) + (x + 0.5F) / axis->scale - 0.5F;
    case PYTORCH_HALF_PIXEL:
        return axis->output > 1 ? centred : 0;
    case ALIGN_CORNERS:
        return axis->output > 1 ? x * (input - 1) / (output - 1) : 0;
    case ASYMMETRIC:
        return x / axis->scale;
    case TF_HALF_PIXEL:
        return (x + 0.5F) / axis->scale;
    case TF_CROP:
        if (axis->output == 1)
            return (axis->start + axis->end) * (input - 1) / 2;
        return axis->start * (input - 1) + x * (axis->end - axis->start) * (input - 1) / (output - 1);
    default:
        return centred;
    }
}

static double nearest_to(const Resize *resize, const ResizeAxis *axis, double source) {
    switch (resize->rounding) {
    case PREFER_FLOOR:
        return ceil(source - 0.5);
    case PREFER_CEIL:
        return floor(source + 0.5);
    case FLOOR:
        return floor(source);
    case CEIL:
        return ceil(source);
    default:
        return axis->scale < 1 ? ceil(source) : floor(source);
    }
}

/* For each output, `width` inputs and their weights. */
typedef struct Taps {
    size_t width;
    int64_t *inputs;
    double *weights;
    bool *outside; /* the output takes extrapolation_value */
} Taps;

static int64_t clamp_place(const ResizeAxis *axis, double place) {
    return (int64_t)fmin(fmax(place, 0), (double)(axis->input - 1));
}

/* Antialiasing widens the filter when the axis shrinks. */
static double filter_scale(const Resize *resize, const ResizeAxis *axis) {
    return resize->antialias ? fmin(axis->scale, 1) : 1;
}

static void taps_weigh(const Resize *resize, const ResizeAxis *axis, double source, size_t width,
                       int64_t *inputs, double *weights) {
    double first = floor(source) + 1 - (double)width / 2, total = 0;
    for (size_t k = 0; k < width; k++) {
        double place = first + (double)k, distance = (place - source) * filter_scale(resize, axis);
        inputs[k] = clamp_place(axis, place);
        weights[k] =
            resize->mode == CUBIC ? cubic_weight(distance, resize->cubic_a) : fmax(0, 1 - fabs(distance));
        if (resize->exclude_outside && (double)inputs[k] != place)
            weights[k] = 0;
        total += weights[k];
    }
    for (size_t k = 0; total != 0 && k < width; k++)
        weights[k] /= total;
}

static Status taps_make(Ctx *cx, const Resize *resize, const ResizeAxis *axis, Taps *taps) {
    double reach = ceil((resize->mode == CUBIC ? 2 : 1) / filter_scale(resize, axis));
    size_t outputs = (size_t)axis->output;
    taps->width = resize->mode == NEAREST ? 1 : 2 * (size_t)fmin(reach, SAFE_SIZE);
    NEED(cx, taps->inputs = ctx_scratch(cx, outputs, taps->width * sizeof *taps->inputs));
    NEED(cx, taps->weights = ctx_scratch(cx, outputs, taps->width * sizeof *taps->weights));
    NEED(cx, taps->outside = ctx_scratch(cx, outputs, sizeof *taps->outside));
    for (size_t k = 0; k < outputs; k++) {
        double source = source_of(resize, axis, (int64_t)k);
        taps->outside[k] =
            resize->transform == TF_CROP && !(source >= 0 && source <= (double)(axis->input - 1));
        if (resize->mode == NEAREST)
            taps->inputs[k] = clamp_place(axis, nearest_to(resize, axis, source));
        else
            taps_weigh(resize, axis, source, taps->width, taps->inputs + k * taps->width,
                       taps->weights + k * taps->width);
    }
    return OK;
}

/* One axis of a tensor, seen as [outer, axis, inner]. */
typedef struct Pass {
    Taps taps;
    size_t outer, inputs, outputs, inner;
} Pass;

/* A weight of 0 is skipped, so that it does not turn an infinite neighbour into NaN. */
#define BLEND(name, type)                                                                                    \
    static void name(const Pass *pass, const void *from, void *to) {                                         \
        typedef type Element;                                                                                \
        const Element *x = from;                                                                             \
        Element *restrict y = to;                                                                            \
        size_t inner = pass->inner, width = pass->taps.width;                                                \
        for (size_t outer = 0; outer < pass->outer; outer++, x += pass->inputs * inner)                      \
            for (size_t out = 0; out < pass->outputs; out++, y += inner)                                     \
                for (size_t tap = out * width; tap < (out + 1) * width; tap++) {                             \
                    Element weight = (Element)pass->taps.weights[tap];                                       \
                    const Element *row = x + (size_t)pass->taps.inputs[tap] * inner;                         \
                    for (size_t k = 0; weight != 0 && k < inner; k++)                                        \
                        y[k] += weight * row[k];                                                             \
                }                                                                                            \
    }

VECTORISED BLEND(blend_f32, float);
BLEND(blend_f64, double);

static Tensor *blend(Ctx *cx, const Pass *pass, const Tensor *x, int axis) {
    Shape shape = x->shape;
    shape.dims[axis] = (int64_t)pass->outputs;
    Tensor *y = tensor_zeros(cx, x->dtype, &shape);
    if (y)
        (x->dtype == DT_F32 ? blend_f32 : blend_f64)(pass, x->data, y->data);
    return y;
}

static void extrapolate(const Pass *pass, Tensor *y, double value) {
    for (size_t row = 0; row < pass->outer * pass->outputs; row++)
        for (size_t k = 0; pass->taps.outside[row % pass->outputs] && k < pass->inner; k++)
            tensor_set(y, row * pass->inner + k, value);
}

static Tensor *resize_axis(Ctx *cx, const Resize *resize, Tensor *x, int index) {
    const ResizeAxis *axis = &resize->axes[index];
    bool cropped = resize->transform == TF_CROP && (axis->start != 0 || axis->end != 1);
    if (!x || (axis->scale == 1 && axis->input == axis->output && !cropped))
        return x;
    AxisView view = axis_view(&x->shape, index);
    Pass pass = {.outer = view.outer, view.length, (size_t)axis->output, view.inner};
    if (taps_make(cx, resize, axis, &pass.taps) != OK)
        return NULL;
    Tensor *y = resize->mode == NEAREST ? tensor_take(cx, x, index, pass.taps.inputs, pass.outputs)
                                        : blend(cx, &pass, x, index);
    if (y && resize->transform == TF_CROP)
        extrapolate(&pass, y, resize->extrapolation);
    return y;
}

Tensor *resample(Ctx *cx, const Resize *resize, Tensor *x) {
    Tensor *y = x;
    bool rounds = resize->mode != NEAREST && !dtype_is_float(x->dtype);
    if (resize->mode != NEAREST)
        y = rounds ? tensor_cast(cx, x, DT_F64) : tensor_widen(cx, x);
    /* The last axis is the slowest to resize, so it goes first, while an enlarged tensor is still small. */
    for (int k = x->shape.rank - 1; k >= 0; k--)
        y = resize_axis(cx, resize, y, k);
    if (y && rounds) {
        const DTypeInfo *type = dtype_info(x->dtype);
        for (double *value = y->data; value < (double *)y->data + y->count; value++)
            *value = fmin(fmax(rint(*value), type->lowest), type->highest);
    }
    return y;
}
