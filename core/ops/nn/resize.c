/* Resize and Upsample: reading the sizes and modes that resample.h then applies. */
#include <inttypes.h>
#include <math.h>

#include "ops/nn/resample.h"

static Status resize_run(Op *op, const Resize *resize) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    Shape shape = x->shape;
    for (int k = 0; k < shape.rank; k++)
        shape.dims[k] = resize->axes[k].output;
    if (!dtype_in(x->dtype, TYPES_REAL) && (resize->mode != NEAREST || resize->transform == TF_CROP))
        return UNSUPPORTED(cx, "%s values cannot be interpolated", dtype_name(x->dtype));
    TRY(op_begin_as(op, x->dtype, &shape));
    if (shape_product(&shape, 0, shape.rank) == 0)
        return op_yield(op, 0, tensor_new(cx, x->dtype, &shape));
    if (!x->count)
        return INVALID(cx, "an empty tensor cannot be resized to %s", shape_text(&shape).text);
    return op_yield(op, 0, resample(cx, resize, x));
}

/* Leaves every axis as it is, and notes which ones the node speaks of. */
static Status resize_start(Op *op, Resize *resize) {
    const Shape *input = &op->in[0]->shape;
    for (int k = 0; k < input->rank; k++)
        resize->axes[k] = (ResizeAxis){input->dims[k], input->dims[k], 1, 0, 1};
    Ints list;
    TRY(op_ints(op, "axes", -1, &list));
    list.given = list.count > 0;
    TRY(axes_resolve(op->cx, &list, input->rank, &resize->chosen));
    return op_declare_open(op, resize->chosen.mask);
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
    if (size > SAFE_SIZE)
        return FAIL(&cx->err, ERR_LIMIT, "a scale of %g makes the output too large", scale);
    axis->output = dim_known(axis->input) ? (int64_t)size : DIM_UNKNOWN;
    return OK;
}

static Status read_scales(const Op *op, const Tensor *scales, Resize *resize) {
    NEED(op->cx, scales);
    TRY(expect_values(op, scales, "scales", resize->chosen.count));
    for (int k = 0; k < resize->chosen.count; k++)
        TRY(scale_axis(op->cx, &resize->axes[resize->chosen.of[k]], (float)tensor_get(scales, (size_t)k), 0));
    return OK;
}

enum { STRETCH, NOT_LARGER, NOT_SMALLER };

static Status keep_aspect_ratio(Ctx *cx, Resize *resize, int policy) {
    float scale = resize->axes[resize->chosen.of[0]].scale;
    for (int k = 0; k < resize->chosen.count; k++) {
        const ResizeAxis *axis = &resize->axes[resize->chosen.of[k]];
        if (!dim_known(axis->input) || !dim_known(axis->output))
            return FAIL(&cx->err, ERR_NOT_KNOWN, "the sizes are not known");
        scale = policy == NOT_LARGER ? fminf(scale, axis->scale) : fmaxf(scale, axis->scale);
    }
    for (int k = 0; k < resize->chosen.count; k++) {
        ResizeAxis *axis = &resize->axes[resize->chosen.of[k]];
        axis->output = axis->input;
        TRY(scale_axis(cx, axis, scale, 0.5F));
    }
    return OK;
}

static Status read_sizes(const Op *op, const Tensor *sizes, Resize *resize) {
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    int policy;
    TRY(op_choice(op, "keep_aspect_ratio_policy", policies, &policy));
    TRY(expect_values(op, sizes, "sizes", resize->chosen.count));
    for (int k = 0; k < resize->chosen.count; k++) {
        ResizeAxis *axis = &resize->axes[resize->chosen.of[k]];
        axis->output = tensor_get_int(sizes, (size_t)k);
        if (axis->output < 0 && (dim_known(axis->output) || !op->inferring))
            return INVALID(op->cx, "sizes must not be negative, but one is %" PRId64, axis->output);
        axis->scale = axis->input > 0 ? (float)axis->output / (float)axis->input : 1;
    }
    return policy == STRETCH || !resize->chosen.count ? OK : keep_aspect_ratio(op->cx, resize, policy);
}

static Status read_region(const Op *op, const Tensor *roi, Resize *resize) {
    size_t count = (size_t)resize->chosen.count;
    TRY(expect_values(op, roi, "roi", 2 * resize->chosen.count));
    for (size_t k = 0; k < count; k++) {
        resize->axes[resize->chosen.of[k]].start = (float)tensor_get(roi, k);
        resize->axes[resize->chosen.of[k]].end = (float)tensor_get(roi, count + k);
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

OP_FAMILY(nn_resize_ops, rows);
