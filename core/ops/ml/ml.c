#include "ops/ml/ml.h"

#include <math.h>

#include "tensor/take.h"

Tensor *ml_first_list(const Op *op, const char *const *names) {
    for (; *names; names++) {
        const Attr *attr = op_attr(op, *names);
        if (!attr)
            continue;
        Tensor *list = tensor_aligned(op->cx, tensor_from_attr(op->cx, attr));
        if (list && value_is_abstract(list)) {
            error_format(&op->cx->err, ERR_NOT_KNOWN, "the data of attribute '%s' is not loaded", *names);
            return NULL;
        }
        if (!list || list->count)
            return list ? tensor_reshape(op->cx, list, SHAPE((int64_t)list->count)) : NULL;
    }
    return tensor_new(op->cx, DT_F32, SHAPE(0));
}

size_t ml_length(const Op *op, const char *name) {
    const Attr *list = op_attr(op, name);
    return list ? list->count : 0;
}

Status ml_numbers(const Op *op, Tensor *list, const char *name, DType dtype, size_t count, void *values) {
    NEED(op->cx, list = tensor_cast(op->cx, list, dtype));
    if (list->count != count)
        return INVALID(op->cx, "%s has %zu values, but needs %zu", name, list->count, count);
    memcpy(values, &list->data, sizeof list->data);
    return OK;
}

Status ml_samples(const Op *op, Shape *shape) {
    const Shape *x = &op->in[0]->shape;
    if (x->rank != 1 && x->rank != 2)
        return INVALID(op->cx, "the input must have the shape [features] or [samples,features]");
    *shape = x->rank == 1 ? *SHAPE(1, x->dims[0]) : *x;
    return OK;
}

Status ml_transform(const Op *op, Transform *transform) {
    static const char *const names[] = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT", NULL};
    int choice;
    TRY(op_choice(op, "post_transform", names, &choice));
    *transform = (Transform)choice;
    return OK;
}

/* By Winitzki's approximation of the inverse error function, which the standard's reference and
 * onnxruntime both use: the exact function would differ from them in the third digit. */
static double probit(double probability) {
    const double a = 0.147;
    double x = 2 * probability - 1, logarithm = log((1 - x) * (1 + x)), half = 2 / (M_PI * a) + logarithm / 2;
    return M_SQRT2 * copysign(sqrt(sqrt(half * half - logarithm / a) - half), x);
}

static void softmax_row(double *row, size_t width, bool keep_zeros) {
    double highest = -INFINITY, sum = 0;
    for (size_t k = 0; k < width; k++)
        highest = fmax(highest, row[k]);
    for (size_t k = 0; k < width; k++)
        sum += row[k] = keep_zeros && fabs(row[k]) <= 1e-7 ? 0 : exp(row[k] - highest);
    for (size_t k = 0; k < width; k++)
        row[k] /= sum;
}

void scores_transform(Tensor *scores, Transform transform) {
    double *values = scores->data;
    size_t width = (size_t)scores->shape.dims[1];
    if (transform == TRANSFORM_SOFTMAX || transform == TRANSFORM_SOFTMAX_ZERO)
        for (size_t at = 0; at < scores->count; at += width)
            softmax_row(values + at, width, transform == TRANSFORM_SOFTMAX_ZERO);
    else if (transform != TRANSFORM_NONE)
        for (size_t k = 0; k < scores->count; k++)
            values[k] = transform == TRANSFORM_PROBIT ? probit(values[k]) : 1 / (1 + exp(-values[k]));
}

Status classes_read(Op *op, Classes *classes) {
    *classes = (Classes){ml_list(op, "classlabels_strings", "classlabels_ints", "classlabels_int64s")};
    NEED(op->cx, classes->labels);
    if (!classes->labels->count)
        return INVALID(op->cx, "it has no class labels");
    return ml_transform(op, &classes->transform);
}

Status classes_begin(Op *op, Classes *classes, size_t width) {
    Shape samples;
    TRY(ml_samples(op, &samples));
    TRY(op_declare(op, 0, classes->labels->dtype, SHAPE(samples.dims[0])));
    TRY(op_declare(op, 1, DT_F32, SHAPE(samples.dims[0], (int64_t)width)));
    TRY(op_begin(op));
    Tensor *winners = tensor_zeros(op->cx, DT_I64, SHAPE(samples.dims[0]));
    NEED(op->cx, winners);
    classes->samples = winners->count;
    classes->winners = winners->data;
    return OK;
}

void classes_pick_highest(Classes *classes, const Tensor *scores) {
    int64_t width = scores->shape.dims[1];
    const double *row = scores->data;
    for (size_t sample = 0; sample < classes->samples; sample++, row += width)
        for (int64_t k = 1; k < width; k++)
            if (row[k] > row[classes->winners[sample]])
                classes->winners[sample] = k;
}

Tensor *scores_for_both(Ctx *cx, const Tensor *scores, bool probabilities) {
    Tensor *both = scores ? tensor_new(cx, DT_F64, SHAPE((int64_t)scores->count, 2)) : NULL;
    for (size_t k = 0; both && k < scores->count; k++) {
        double score = ((const double *)scores->data)[k];
        ((double *)both->data)[2 * k] = probabilities - score;
        ((double *)both->data)[2 * k + 1] = score;
    }
    return both;
}

Status classes_yield(Op *op, const Classes *classes, Tensor *scores) {
    NEED(op->cx, scores);
    scores_transform(scores, classes->transform);
    TRY(op_yield(op, 0, tensor_take(op->cx, classes->labels, 0, classes->winners, classes->samples)));
    return op_yield(op, 1, scores);
}
