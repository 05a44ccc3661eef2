#include "tensor/axes.h"

#include "tensor/move.h"

AxisView axis_view(const Shape *shape, int axis) {
    return (AxisView){(size_t)shape_product(shape, 0, axis), (size_t)shape->dims[axis],
                      (size_t)shape_product(shape, axis + 1, shape->rank)};
}

Tensor *flatten_from(Ctx *cx, Tensor *x, int axis) {
    if (!x || x->count == 0)
        return x ? tensor_reshape(cx, x, SHAPE(0, 1)) : NULL;
    const Shape *shape = &x->shape;
    return tensor_reshape(cx, x,
                          SHAPE(shape_product(shape, 0, axis), shape_product(shape, axis, shape->rank)));
}

Tensor *align_at_axis(Ctx *cx, Tensor *x, int axis, int rank) {
    if (!x)
        return NULL;
    Shape shape = x->shape;
    if (axis + shape.rank > rank) {
        (void)INVALID(cx, "shape %s does not fit a tensor of rank %d from axis %d on",
                      shape_text(&shape).text, rank, axis);
        return NULL;
    }
    while (axis + shape.rank < rank)
        shape.dims[shape.rank++] = 1;
    return tensor_reshape(cx, x, &shape);
}

/* Rotates the axes after the first. */
static Tensor *rotate_axes(Ctx *cx, Tensor *x, int by) {
    int perm[MAX_RANK] = {0};
    for (int k = 1; k < x->shape.rank; k++)
        perm[k] = 1 + (k - 1 + by) % (x->shape.rank - 1);
    return tensor_transpose(cx, x, perm);
}

Tensor *channels_to_front(Ctx *cx, Tensor *x) {
    return x ? rotate_axes(cx, x, x->shape.rank - 2) : NULL;
}

Tensor *channels_to_back(Ctx *cx, Tensor *x) {
    return x ? rotate_axes(cx, x, 1) : NULL;
}
