#include "align/relation.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "tensor/axes.h"
#include "tensor/move.h"

enum { VECTORS = 24, FEWEST_FOR_A_FACTOR = 4, MINORS = 64 };

static Status is_rescaled(Ctx *cx, const Tensor *expected, const Tensor *got, AxisView view, bool *is) {
    double *sums = ctx_scratch(cx, 3 * view.length, sizeof(double));
    NEED(cx, sums);
    memset(sums, 0, 3 * view.length * sizeof(double));
    const float *e = expected->data, *g = got->data;
    for (size_t k = 0; k < got->count; k++) {
        double *own = sums + 3 * (k / view.inner % view.length);
        own[0] += (double)e[k] * e[k], own[1] += (double)e[k] * g[k], own[2] += (double)g[k] * g[k];
    }
    double total = 0, left = 0;
    for (const double *own = sums; own < sums + 3 * view.length; own += 3) {
        total += own[0];
        left += own[0] - (own[1] > 0 ? own[1] * own[1] / own[2] : 0);
    }
    *is = got->count >= FEWEST_FOR_A_FACTOR * view.length &&
          left <= RELATED_DISTANCE * RELATED_DISTANCE * total;
    return OK;
}

static double inner_product(const Tensor *x, AxisView view, size_t first, size_t second) {
    const float *a =
        (const float *)x->data + first / view.inner * view.length * view.inner + first % view.inner;
    const float *b =
        (const float *)x->data + second / view.inner * view.length * view.inner + second % view.inner;
    double sum = 0;
    for (size_t k = 0; k < view.length; k++)
        sum += (double)a[k * view.inner] * b[k * view.inner];
    return sum;
}

/* A rotation keeps the inner products between vectors. */
static bool is_rotated(const Tensor *expected, const Tensor *got, AxisView view) {
    size_t vectors = view.outer * view.inner, taken = MIN(vectors, (size_t)VECTORS);
    double total = 0, left = 0;
    for (size_t i = 0; i < taken; i++) {
        for (size_t j = 0; j <= i; j++) {
            size_t first = i * vectors / taken, second = j * vectors / taken;
            double wanted = inner_product(expected, view, first, second),
                   gap = inner_product(got, view, first, second) - wanted;
            total += wanted * wanted, left += gap * gap;
        }
    }
    return left <= RELATED_DISTANCE * RELATED_DISTANCE * total;
}

Status relation_between(Ctx *cx, Value *expected, Value *got, Relation *relation) {
    CTX_SCOPE(cx);
    *relation = RELATION_NONE;
    if (!value_is_float(got) || !values_comparable(expected, got) ||
        !shape_equal(&expected->shape, &got->shape))
        return OK;
    NEED(cx, expected = tensor_aligned(cx, tensor_cast(cx, expected, DT_F32)));
    NEED(cx, got = tensor_aligned(cx, tensor_cast(cx, got, DT_F32)));
    Sketch sketch;
    double distance = INFINITY;
    TRY(sketch_take(cx, expected, &sketch));
    if (sketch.masked)
        TRY(likeness_distance(cx, expected, &sketch, got, MATCH_DISTANCE, &distance));
    *relation = distance <= MATCH_DISTANCE ? RELATION_MASKED : RELATION_NONE;
    for (int axis = got->shape.rank > 1; axis < got->shape.rank && !*relation; axis++) {
        AxisView view = axis_view(&got->shape, axis);
        bool rescaled;
        TRY(is_rescaled(cx, expected, got, view, &rescaled));
        *relation = rescaled                          ? RELATION_RESCALED
                    : is_rotated(expected, got, view) ? RELATION_ROTATED
                                                      : RELATION_NONE;
    }
    return OK;
}

/* With a factor for each row and each column, the ratios of any four corners of a rectangle cancel. */
static bool ratios_cancel(const Tensor *expected, const Tensor *got) {
    size_t rows = (size_t)got->shape.dims[0], columns = got->count / rows;
    int cancelling = 0;
    for (uint64_t k = 0; k < MINORS; k++) {
        const size_t i[] = {hash_mix(k, 1) % rows * columns, hash_mix(k, 2) % rows * columns};
        const size_t j[] = {hash_mix(k, 3) % columns, hash_mix(k, 4) % columns};
        double straight = 1, crossed = 1;
        for (int a = 0; a < 2; a++) {
            straight *= tensor_get(got, i[a] + j[a]) * tensor_get(expected, i[a] + j[1 - a]);
            crossed *= tensor_get(got, i[a] + j[1 - a]) * tensor_get(expected, i[a] + j[a]);
        }
        cancelling += fabs(straight - crossed) <= MATCH_DISTANCE * fabs(straight);
    }
    return 10 * cancelling >= 9 * MINORS;
}

/* That keeps the norm as a rotation does, but it is a mistake that no converter makes up for. */
static bool is_transposed(const Tensor *expected, const Tensor *got) {
    size_t side = (size_t)got->shape.dims[got->shape.rank - 1];
    bool is = side > 1 && got->shape.dims[got->shape.rank - 2] == (int64_t)side;
    for (size_t k = 0; is && k < side * side; k++)
        is = tensor_get(got, k) == tensor_get(expected, k % side * side + k / side);
    return is;
}

Relation relation_of_weights(const Tensor *expected, const Tensor *got) {
    if (!values_comparable(expected, got) || got->shape.rank < 2 ||
        !shape_equal(&expected->shape, &got->shape))
        return RELATION_NONE;
    double ours = 0, theirs = 0, joint = 0;
    size_t changed = 0;
    for (size_t k = 0; k < got->count; k++) {
        double e = tensor_get(expected, k), g = tensor_get(got, k);
        ours += g * g, theirs += e * e, joint += e * g, changed += e != g;
    }
    if (2 * changed < got->count || is_transposed(expected, got))
        return RELATION_NONE;
    if (fabs(ours - theirs) <= RELATED_DISTANCE * theirs && joint < theirs / 2)
        return RELATION_ROTATED;
    return ratios_cancel(expected, got) ? RELATION_RESCALED : RELATION_NONE;
}
