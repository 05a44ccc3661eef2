/* Resize and Upsample. Every mode is separable, so each axis in turn goes through a table that gives each
 * output its inputs and their weights. */
#include <inttypes.h>
#include <math.h>

#include "base/platform.h"
#include "ops/nn/cubic.h"
#include "ops/nn/shapes.h"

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
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct ResizeAxis {
    int64_t input, output;
    float scale, start, end; /* the last two are the region of interest */
} ResizeAxis;

typedef struct Resize {
    int mode, transform, rounding;
    bool antialias, exclude_outside;
    double cubic_a, extrapolation;
    ResizeAxis axes[MAX_RANK];
    int chosen[MAX_RANK], chosen_count; /* the axes that scales, sizes and roi speak of */
} Resize;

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
        /* The standard divides by the length before it is rounded down. */
        if (axis->scale != output / input && axis->scale * input != 1)
            output = axis->scale * input;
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
    size_t *inputs;
    double *weights;
    bool *outside; /* the output takes extrapolation_value */
} Taps;

static size_t clamp_place(const ResizeAxis *axis, double place) {
    return (size_t)fmin(fmax(place, 0), (double)(axis->input - 1));
}

/* Antialiasing widens the filter when the axis shrinks. */
static double filter_scale(const Resize *resize, const ResizeAxis *axis) {
    return resize->antialias ? fmin(axis->scale, 1) : 1;
}

static void taps_weigh(const Resize *resize, const ResizeAxis *axis, double source, size_t width,
                       size_t *inputs, double *weights) {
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
    taps->width = resize->mode == NEAREST ? 1 : 2 * (size_t)fmin(reach, WINDOW_LIMIT);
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

static inline __attribute__((always_inline)) void pick_rows(const Pass *pass, const char *x, char *y,
                                                            size_t bytes) {
    for (size_t outer = 0; outer < pass->outer; outer++, x += pass->inputs * bytes)
        for (size_t k = 0; k < pass->outputs; k++, y += bytes)
            memcpy(y, x + pass->taps.inputs[k] * bytes, bytes);
}

static void pick(const Pass *pass, const Tensor *x, Tensor *y) {
    size_t bytes = pass->inner * dtype_size(x->dtype);
    if (bytes == sizeof(float))
        pick_rows(pass, x->data, y->data, sizeof(float));
    else
        pick_rows(pass, x->data, y->data, bytes);
}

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
                    const Element *row = x + pass->taps.inputs[tap] * inner;                                 \
                    for (size_t k = 0; weight != 0 && k < inner; k++)                                        \
                        y[k] += weight * row[k];                                                             \
                }                                                                                            \
    }

VECTORISED BLEND(blend_f32, float) BLEND(blend_f64, double)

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
    Shape shape = x->shape;
    shape.dims[index] = axis->output;
    Tensor *y =
        resize->mode == NEAREST ? tensor_new(cx, x->dtype, &shape) : tensor_zeros(cx, x->dtype, &shape);
    Pass pass = {.outer = (size_t)shape_product(&shape, 0, index),
                 (size_t)axis->input,
                 (size_t)axis->output,
                 (size_t)shape_product(&shape, index + 1, shape.rank)};
    if (!y || taps_make(cx, resize, axis, &pass.taps) != OK)
        return NULL;
    if (resize->mode == NEAREST)
        pick(&pass, x, y);
    else
        (x->dtype == DT_F32 ? blend_f32 : blend_f64)(&pass, x->data, y->data);
    if (resize->transform == TF_CROP)
        extrapolate(&pass, y, resize->extrapolation);
    return y;
}

static Status resize_run(Op *op, const Resize *resize) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    Shape shape = x->shape;
    for (int k = 0; k < shape.rank; k++)
        shape.dims[k] = resize->axes[k].output;
    if (!dtype_in(x->dtype, TYPES_REAL) && (resize->mode != NEAREST || resize->transform == TF_CROP))
        return UNSUPPORTED(cx, "%s values cannot be interpolated", dtype_name(x->dtype));
    TRY(op_declare(op, 0, x->dtype, &shape));
    TRY(op_begin(op));
    if (shape_product(&shape, 0, shape.rank) == 0)
        return op_yield(op, 0, tensor_new(cx, x->dtype, &shape));
    if (!x->count)
        return INVALID(cx, "an empty tensor cannot be resized to %s", shape_text(&shape).text);

    Tensor *y = x;
    if (resize->mode != NEAREST)
        y = dtype_is_float(x->dtype) ? tensor_widen(cx, x) : tensor_cast(cx, x, DT_F64);
    /* The last axis is the slowest to resize, so it goes first, while an enlarged tensor is still small. */
    for (int k = shape.rank - 1; k >= 0; k--)
        y = resize_axis(cx, resize, y, k);
    NEED(cx, y);
    if (y != x && resize->mode != NEAREST && !dtype_is_float(x->dtype) && y->dtype != x->dtype) {
        const DTypeInfo *type = dtype_info(x->dtype);
        for (double *value = y->data; value < (double *)y->data + y->count; value++)
            *value = fmin(fmax(rint(*value), type->lowest), type->highest);
    }
    return op_yield(op, 0, y);
}

/* Leaves every axis as it is, and notes which ones the node speaks of. */
static Status resize_start(Op *op, Resize *resize) {
    const Shape *input = &op->in[0]->shape;
    const Attr *axes = op_attr(op, "axes");
    Shape partial = *input;
    uint32_t seen = 0;
    for (int k = 0; k < input->rank; k++)
        resize->axes[k] = (ResizeAxis){input->dims[k], input->dims[k], 1, 0, 1};
    for (size_t k = 0; k < (axes && axes->count ? axes->count : (size_t)input->rank); k++) {
        int axis = (int)k;
        if (axes && axes->count)
            TRY(shape_axis(input->rank, axes->ints[k], &axis, &op->cx->err));
        if (seen & (1U << axis))
            return INVALID(op->cx, "axes names axis %d twice", axis);
        seen |= 1U << axis;
        resize->chosen[resize->chosen_count++] = axis;
        partial.dims[axis] = DIM_UNKNOWN;
    }
    /* Inference keeps this much where the scales or sizes turn out not to be known. */
    return op->inferring ? op_declare(op, 0, op->in[0]->dtype, &partial) : OK;
}

static Status expect_values(const Op *op, const Tensor *x, const char *name, int count) {
    if (value_is_abstract(x))
        return FAIL(&op->cx->err, ERR_NOT_KNOWN, "the sizes are not known");
    return x->count == (size_t)count
               ? OK
               : INVALID(op->cx, "%s must have %d values, not %zu", name, count, x->count);
}

static Status scale_axis(Ctx *cx, ResizeAxis *axis, float scale, float rounding) {
    if (!(scale > 0) || isinf(scale))
        return INVALID(cx, "scales must be positive and finite, not %g", scale);
    axis->scale = scale;
    if (scale == 1)
        return OK;
    double size = floorf((float)axis->input * scale + rounding);
    if (size > WINDOW_LIMIT)
        return FAIL(&cx->err, ERR_LIMIT, "a scale of %g makes the output too large", scale);
    axis->output = dim_known(axis->input) ? (int64_t)size : DIM_UNKNOWN;
    return OK;
}

static Status read_scales(const Op *op, const Tensor *scales, Resize *resize) {
    NEED(op->cx, scales);
    TRY(expect_values(op, scales, "scales", resize->chosen_count));
    for (int k = 0; k < resize->chosen_count; k++)
        TRY(scale_axis(op->cx, &resize->axes[resize->chosen[k]], (float)tensor_get(scales, (size_t)k), 0));
    return OK;
}

static Status keep_aspect_ratio(Ctx *cx, Resize *resize, int policy) {
    float scale = resize->axes[resize->chosen[0]].scale;
    for (int k = 0; k < resize->chosen_count; k++) {
        const ResizeAxis *axis = &resize->axes[resize->chosen[k]];
        if (!dim_known(axis->input) || !dim_known(axis->output))
            return FAIL(&cx->err, ERR_NOT_KNOWN, "the sizes are not known");
        scale = policy == NOT_LARGER ? fminf(scale, axis->scale) : fmaxf(scale, axis->scale);
    }
    for (int k = 0; k < resize->chosen_count; k++) {
        ResizeAxis *axis = &resize->axes[resize->chosen[k]];
        axis->output = axis->input;
        TRY(scale_axis(cx, axis, scale, 0.5F));
    }
    return OK;
}

static Status read_sizes(const Op *op, const Tensor *sizes, Resize *resize) {
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    int policy;
    TRY(op_choice(op, "keep_aspect_ratio_policy", policies, &policy));
    TRY(expect_values(op, sizes, "sizes", resize->chosen_count));
    for (int k = 0; k < resize->chosen_count; k++) {
        ResizeAxis *axis = &resize->axes[resize->chosen[k]];
        axis->output = tensor_get_int(sizes, (size_t)k);
        if (axis->output < 0 && (dim_known(axis->output) || !op->inferring))
            return INVALID(op->cx, "sizes must not be negative, but one is %" PRId64, axis->output);
        axis->scale = axis->input > 0 ? (float)axis->output / (float)axis->input : 1;
    }
    return policy == STRETCH || !resize->chosen_count ? OK : keep_aspect_ratio(op->cx, resize, policy);
}

static Status read_region(const Op *op, const Tensor *roi, Resize *resize) {
    size_t count = (size_t)resize->chosen_count;
    TRY(expect_values(op, roi, "roi", 2 * resize->chosen_count));
    for (size_t k = 0; k < count; k++) {
        resize->axes[resize->chosen[k]].start = (float)tensor_get(roi, k);
        resize->axes[resize->chosen[k]].end = (float)tensor_get(roi, count + k);
    }
    return OK;
}

/* Opset 11 has no way to omit an input but to leave it empty. */
static Tensor *nonempty_input(const Op *op, int index) {
    Tensor *x = op_input(op, index);
    return x && shape_product(&x->shape, 0, x->shape.rank) != 0 ? x : NULL;
}

static Status run_resize(Op *op) {
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    static const char *const transforms[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
    Resize resize = {.antialias = op_int(op, "antialias"),
                     op_int(op, "exclude_outside"),
                     op_float(op, "cubic_coeff_a"),
                     op_float(op, "extrapolation_value")};
    TRY(op_choice(op, "mode", modes, &resize.mode));
    TRY(op_choice(op, "coordinate_transformation_mode", transforms, &resize.transform));
    TRY(op_choice(op, "nearest_mode", roundings, &resize.rounding));
    TRY(resize_start(op, &resize));
    Tensor *roi = nonempty_input(op, 1), *scales = nonempty_input(op, 2), *sizes = nonempty_input(op, 3);
    if (!scales == !sizes && !(op->inferring && scales))
        return INVALID(op->cx, "exactly one of scales and sizes must be given");
    TRY(scales ? read_scales(op, scales, &resize) : read_sizes(op, sizes, &resize));
    if (roi && resize.transform == TF_CROP && !op->inferring)
        TRY(read_region(op, roi, &resize));
    return resize_run(op, &resize);
}

/* The scales of Upsample have been two attributes, then one, then an input. */
static Tensor *upsample_scales(const Op *op) {
    const Attr *list = op_attr(op, "scales");
    if (list)
        return tensor_from(op->cx, DT_F32, SHAPE((int64_t)list->count), list->floats);
    if (op_input(op, 1))
        return op->in[1];
    return tensor_from(op->cx, DT_F32, SHAPE(4),
                       (float[]){1, 1, op_float(op, "height_scale"), op_float(op, "width_scale")});
}

/* Also Resize in opset 10. */
static Status run_upsample(Op *op) {
    static const char *const modes[] = {"nearest", "linear", "bilinear", NULL};
    Resize resize = {.transform = ASYMMETRIC, .rounding = AS_UPSAMPLE};
    TRY(op_choice(op, "mode", modes, &resize.mode));
    resize.mode = MIN(resize.mode, LINEAR);
    TRY(resize_start(op, &resize));
    TRY(read_scales(op, upsample_scales(op), &resize));
    return resize_run(op, &resize);
}

#define MODE A_STRING("mode", "nearest")

static const OpDef rows[] = {
    {"Upsample", 1, "T:T", TYPES_ALL, run_upsample,
     ATTRS(MODE, A_REQUIRED("height_scale", ATTR_FLOAT), A_REQUIRED("width_scale", ATTR_FLOAT))},
    {"Upsample", 7, "T:T", TYPES_ALL, run_upsample, ATTRS(MODE, A_REQUIRED("scales", ATTR_FLOATS))},
    {"Upsample", 9, "Tr:T", TYPES_ALL, run_upsample, ATTRS(MODE)},
    {"Resize", 10, "Tr:T", TYPES_ALL, run_upsample, ATTRS(MODE)},
    {"Resize", 11, "Tf?r?l?:T", TYPES_ALL, run_resize,
     ATTRS(MODE, A_STRING("coordinate_transformation_mode", "half_pixel"),
           A_STRING("nearest_mode", "round_prefer_floor"), A_FLOAT("cubic_coeff_a", -0.75F),
           A_INT("exclude_outside", 0), A_FLOAT("extrapolation_value", 0), A_INT("antialias", 0),
           A_OPTIONAL("axes", ATTR_INTS), A_STRING("keep_aspect_ratio_policy", "stretch")),
     .symbolic = 1U << 3},
};

OP_FAMILY(resize_ops, rows);
