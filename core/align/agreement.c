#include "align/agreement.h"

#include <math.h>
#include <string.h>

#include "compare/elements.h"

enum { SAMPLED = 127, SHORTEST_ROW = 32, SHORTEST_COLUMN = 16 };

static int double_order(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double quantile(double *sample, size_t count, double share) {
    qsort(sample, count, sizeof *sample, double_order);
    return count ? sample[(size_t)(share * (double)count)] : 0;
}

static double outlier_bound(const Tensor *x) {
    double sample[SAMPLED];
    size_t count = 0;
    for (size_t k = 0; k < MIN(x->count, (size_t)SAMPLED); k++) {
        double size = fabs(tensor_get(x, x->count > SAMPLED ? hash_mix(k, 0) % x->count : k));
        if (size > 0 && size < INFINITY)
            sample[count++] = size;
    }
    return fmax(1, OUTLIER_FACTOR * quantile(sample, count, 0.1));
}

static bool slices_new(Ctx *cx, size_t count, Slices *slices) {
    double *sums = ctx_scratch(cx, 2 * count, sizeof(double));
    if (sums)
        *slices = (Slices){memset(sums, 0, 2 * count * sizeof(double)), sums + count, count};
    return sums;
}

static double slices_worst(const Slices *slices) {
    double sample[SAMPLED], worst = 0, total = 0;
    size_t count = 0;
    for (size_t k = 0; k < slices->count; k += slices->count / SAMPLED + 1)
        if (slices->own[k] > 0)
            sample[count++] = slices->own[k];
    for (size_t k = 0; !count && k < slices->count; k++)
        total += slices->own[k];
    double floor = SLICE_FLOOR * SLICE_FLOOR * (count ? quantile(sample, count, 0.5) : total);
    for (size_t k = 0; k < slices->count; k++)
        if (slices->gap[k] != 0)
            worst =
                isnan(slices->gap[k]) ? INFINITY : fmax(worst, slices->gap[k] / fmax(slices->own[k], floor));
    return sqrt(worst);
}

VECTORISED static void block_squares(const LooseF64 *expected, const LooseF64 *got, size_t count,
                                     double bound, double *restrict own, double *restrict gap) {
    for (size_t k = 0; k < count; k++) {
        double e = expected[k], g = got[k], size = fabs(e);
        double shrink = bound / (size > bound ? size : bound), d = (g - e) * shrink;
        size = size < bound ? size : bound;
        own[k] = size * size;
        gap[k] = (e == g) | ((e != e) & (g != g)) ? 0 : d * d;
    }
}

VECTORISED static void block_add(const double *squares, size_t count, double *restrict columns, double *row) {
    double sums[WAYS] = {0};
    EACH_WAY(count, {
        columns[k] += squares[k];
        sums[l] += squares[k];
    });
    FOLD_WAYS(sums[l] += sums[h])
    *row += sums[0];
}

Status slices_measure(Ctx *cx, const Tensor *expected, const Tensor *got, double bound, Slices *by_row,
                      Slices *by_column) {
    size_t length = 1;
    for (int axis = got->shape.rank - 1; axis >= 0 && length < SHORTEST_ROW; axis--)
        length *= (size_t)got->shape.dims[axis];
    Slices rows, columns;
    NEED(cx, slices_new(cx, got->count / length, &rows) && slices_new(cx, length, &columns));
    *by_row = rows, *by_column = columns;
    double own[LANE_BLOCK], gap[LANE_BLOCK];
    for (size_t row = 0; row < rows.count; row++) {
        for (size_t at = 0; at < length; at += LANE_BLOCK) {
            LaneBlock ours, theirs;
            size_t count = MIN((size_t)LANE_BLOCK, length - at), start = row * length + at;
            block_squares(elements_block(expected, LANE_F64, start, 1, count, &ours),
                          elements_block(got, LANE_F64, start, 1, count, &theirs), count, bound, own, gap);
            block_add(own, count, columns.own + at, &rows.own[row]);
            block_add(gap, count, columns.gap + at, &rows.gap[row]);
        }
    }
    return OK;
}

Status agreement_distance(Ctx *cx, Value *expected, Value *got, double *distance) {
    CTX_SCOPE(cx);
    *distance = elements_correspond(expected, got) ? 0 : INFINITY;
    if (*distance > 0 || elements_identical(cx, expected, got))
        return OK;
    const DTypes inexact = TYPES_FLOAT | TYPES_MINIFLOAT | TYPES_COMPLEX;
    bool exact = !dtype_in(expected->dtype, inexact) || !dtype_in(got->dtype, inexact);
    NEED(cx, expected = elements_flatten(cx, expected));
    NEED(cx, got = elements_flatten(cx, got));
    if (!got->count || tensor_same_bits(expected, got))
        return OK;
    Slices rows, columns;
    TRY(slices_measure(cx, expected, got, outlier_bound(expected), &rows, &columns));
    *distance = fmax(slices_worst(&rows), rows.count >= SHORTEST_COLUMN ? slices_worst(&columns) : 0);
    /* Large integers can differ and yet be one number in float64. */
    if (exact && (*distance > 0 || expected->dtype == got->dtype))
        *distance = fmax(*distance, 1);
    return OK;
}

Status agreement_find(Ctx *cx, Value *expected, const Sketch *sketch, Value *got, double limit,
                      Likeness *likeness) {
    CTX_SCOPE(cx);
    TRY(likeness_measure(cx, expected, sketch, got, limit, likeness));
    if (!(likeness->distance <= limit))
        return OK;
    NEED(cx, expected = layout_apply(cx, &likeness->layout, expected, &got->shape));
    return agreement_distance(cx, expected, got, &likeness->distance);
}

Status agreement_skip_padding(Ctx *cx, const Tensor *mask, Tensor *expected, Tensor *got, Tensor **patched) {
    const Shape *shape = &got->shape;
    int64_t batch = mask->shape.dims[0], length = mask->shape.dims[1];
    int axis = shape->rank == 4 && shape->dims[2] == length ? 2 : 1; /* heads may come before the positions */
    *patched = NULL;
    if (!value_is_float(got) || expected->dtype != got->dtype || !shape_equal(&expected->shape, shape) ||
        shape->rank < 3 || shape->dims[0] != batch || shape->dims[axis] != length)
        return OK;
    NEED(cx, *patched = tensor_from(cx, got->dtype, shape, got->data));
    size_t inner = (size_t)shape_product(shape, axis + 1, shape->rank),
           each = (size_t)shape_product(shape, 1, axis + 1);
    for (size_t row = 0; row * inner < got->count; row++)
        if (tensor_get(mask, row / each * (size_t)length + row % (size_t)length) == 0)
            memcpy(tensor_at(*patched, row * inner), tensor_at(expected, row * inner),
                   inner * dtype_size(got->dtype));
    return OK;
}
