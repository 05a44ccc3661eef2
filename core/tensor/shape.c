#include "tensor/shape.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"

int64_t dim_add(int64_t a, int64_t b) {
    if (a == 0 || b == 0)
        return a == 0 ? b : a;
    int64_t sum;
    return dim_known(a) && dim_known(b) && int_add(a, b, &sum) && dim_known(sum) ? sum : DIM_UNKNOWN;
}

int64_t dim_mul(int64_t a, int64_t b) {
    if (a == 0 || b == 0)
        return 0;
    if (a == 1 || b == 1)
        return a == 1 ? b : a;
    int64_t product;
    return dim_known(a) && dim_known(b) && int_mul(a, b, &product) && dim_known(product) ? product
                                                                                         : DIM_UNKNOWN;
}

int64_t shape_product(const Shape *shape, int from, int to) {
    if (shape->rank == RANK_UNKNOWN)
        return DIM_UNKNOWN;
    int64_t product = 1;
    for (int k = from; k < to; k++)
        product = dim_mul(product, shape->dims[k]);
    return product;
}

Shape shape_of_unknowns(int rank) {
    Shape shape = {.rank = rank};
    for (int k = 0; k < rank; k++)
        shape.dims[k] = DIM_UNKNOWN;
    return shape;
}

bool shape_known(const Shape *shape) {
    for (int k = 0; k < shape->rank; k++)
        if (!dim_known(shape->dims[k]))
            return false;
    return shape->rank != RANK_UNKNOWN;
}

bool shape_equal(const Shape *a, const Shape *b) {
    if (a->rank != b->rank)
        return false;
    for (int k = 0; k < a->rank; k++)
        if (a->dims[k] != b->dims[k])
            return false;
    return true;
}

void shape_strides(const Shape *shape, int64_t *strides) {
    int64_t stride = shape_product(shape, 0, shape->rank) != 0;
    for (int k = shape->rank - 1; k >= 0; k--) {
        strides[k] = stride;
        stride = dim_mul(stride, shape->dims[k]);
    }
}

Status shape_push(Shape *shape, int64_t dim, Error *err) {
    if (shape->rank == RANK_UNKNOWN)
        return OK;
    if (shape->rank >= MAX_RANK)
        return FAIL(err, ERR_LIMIT, "a tensor may have at most %d dimensions", MAX_RANK);
    shape->dims[shape->rank++] = dim;
    return OK;
}

Status shape_splice(Shape *shape, int from, int to, const Shape *middle, Error *err) {
    Shape old = *shape;
    shape->rank = from;
    for (int k = 0; k < middle->rank; k++)
        TRY(shape_push(shape, middle->dims[k], err));
    for (int k = to; k < old.rank; k++)
        TRY(shape_push(shape, old.dims[k], err));
    return OK;
}

bool shape_broadcasts_to(const Shape *from, const Shape *to) {
    for (int back = 1; back <= MIN(from->rank, to->rank); back++) {
        int64_t dim = from->dims[from->rank - back];
        if (dim != 1 && !dim_compatible(dim, to->dims[to->rank - back]))
            return false;
    }
    return from->rank <= to->rank || to->rank == RANK_UNKNOWN;
}

/* Of two compatible dimensions. A symbol against a number above 1 can only be that number, or 1. */
static int64_t dim_broadcast(int64_t a, int64_t b) {
    if (a == b || b == 1)
        return a;
    if (a == 1 || dim_known(b))
        return b;
    return dim_known(a) ? a : DIM_UNKNOWN;
}

Status shape_broadcast(const Shape *a, const Shape *b, Shape *result, Error *err) {
    if (a->rank == RANK_UNKNOWN || b->rank == RANK_UNKNOWN) {
        *result = *SHAPE_UNKNOWN;
        return OK;
    }
    Shape both = {.rank = MAX(a->rank, b->rank)};
    for (int back = 1; back <= both.rank; back++) {
        int64_t x = back <= a->rank ? a->dims[a->rank - back] : 1;
        int64_t y = back <= b->rank ? b->dims[b->rank - back] : 1;
        if (x != 1 && y != 1 && !dim_compatible(x, y))
            return FAIL(err, ERR_INVALID, "shapes %s and %s do not broadcast", shape_text(a).text,
                        shape_text(b).text);
        both.dims[both.rank - back] = dim_broadcast(x, y);
    }
    *result = both;
    return OK;
}

Status shape_axis(int rank, int64_t axis, int *index, Error *err) {
    if (rank == RANK_UNKNOWN)
        return FAIL(err, ERR_NOT_KNOWN, "the rank is not known");
    if (axis < -rank || axis >= rank)
        return FAIL(err, ERR_INVALID, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    *index = (int)(axis < 0 ? axis + rank : axis);
    return OK;
}

ShapeText shape_text(const Shape *shape) {
    if (shape->rank == RANK_UNKNOWN)
        return (ShapeText){"[...]"};
    ShapeText result = {"["};
    size_t at = 1;
    for (int k = 0; k < shape->rank; k++) {
        if (k)
            result.text[at++] = ',';
        if (dim_known(shape->dims[k]))
            at += (size_t)snprintf(result.text + at, sizeof result.text - at, "%" PRId64, shape->dims[k]);
        else
            result.text[at++] = '?';
    }
    result.text[at] = ']';
    return result;
}
