#include "ops/math/common.h"

Status run_kernel(Op *op) {
    Tensor *in[MAP_INPUTS] = {op->in[0], op_input(op, 1) ? second_operand(op) : NULL};
    DType dtype = strstr(op->def->signature, ":b") ? DT_BOOL : in[0]->dtype;
    return op_yield(op, 0, tensor_map(op->cx, op->def->data, NULL, dtype, in, op_input(op, 1) ? 2 : 1));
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

Tensor *second_operand(const Op *op) {
    if (!op_int(op, "broadcast") || !op_attr(op, "axis"))
        return op->in[1];
    int rank = op->in[0]->shape.rank;
    int axis = 0;
    return op_axis(op, "axis", rank, &axis) == OK ? align_at_axis(op->cx, op->in[1], axis, rank) : NULL;
}

Status begin_like_input(Op *op) {
    TRY(op_declare(op, 0, op->in[0]->dtype, &op->in[0]->shape));
    return op_begin(op);
}

Status dtype_attr(const Op *op, const char *name, DTypes allowed, DType *dtype) {
    int64_t code = op_int(op, name);
    if (code == 0 && *dtype != DT_UNKNOWN)
        return OK;
    if (code <= 0 || code >= DT_COUNT)
        return INVALID(op->cx, "%s is %lld, which is no known dtype", name, (long long)code);
    if (!dtype_in((DType)code, allowed))
        return INVALID(op->cx, "%s cannot be %s", name, dtype_name((DType)code));
    *dtype = (DType)code;
    return OK;
}

Status axes_mask(Ctx *cx, const Ints *axes, int rank, uint32_t *mask) {
    *mask = 0;
    for (size_t k = 0; k < axes->count; k++) {
        int axis = 0;
        TRY(shape_axis(rank, axes->items[k], &axis, &cx->err));
        *mask |= 1U << axis;
    }
    return OK;
}

Tensor *flatten_from(Ctx *cx, Tensor *x, int axis) {
    if (!x || x->count == 0)
        return x ? tensor_reshape(cx, x, SHAPE(0, 1)) : NULL;
    const Shape *shape = &x->shape;
    return tensor_reshape(cx, x,
                          SHAPE(shape_product(shape, 0, axis), shape_product(shape, axis, shape->rank)));
}

Tensor *as_doubles(Ctx *cx, Tensor *x) {
    return tensor_aligned(cx, tensor_cast(cx, x, DT_F64));
}

bool holds_dimensions(const Op *op, const Tensor *x) {
    for (size_t k = 0; op->inferring && x->dtype == DT_I64 && k < x->count; k++)
        if (!dim_known(tensor_get_int(x, k)))
            return true;
    return false;
}
