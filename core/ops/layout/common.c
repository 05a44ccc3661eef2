#include "ops/layout/common.h"

#include <math.h>

AxisView axis_view(const Shape *shape, int axis) {
    return (AxisView){(size_t)shape_product(shape, 0, axis), (size_t)shape->dims[axis],
                      (size_t)shape_product(shape, axis + 1, shape->rank)};
}

Shape shape_of_unknowns(int rank) {
    Shape shape = {.rank = rank};
    for (int k = 0; k < rank; k++)
        shape.dims[k] = DIM_UNKNOWN;
    return shape;
}

Status shape_splice(Ctx *cx, Shape *shape, int from, int to, const Shape *middle) {
    Shape old = *shape;
    shape->rank = from;
    for (int k = 0; k < middle->rank; k++)
        TRY(shape_push(shape, middle->dims[k], &cx->err));
    for (int k = to; k < old.rank; k++)
        TRY(shape_push(shape, old.dims[k], &cx->err));
    return OK;
}

Status index_resolve(Ctx *cx, int64_t index, int64_t length, int64_t *resolved) {
    if (index < -length || index >= length)
        return INVALID(cx, "index %" PRId64 " is out of range for a length of %" PRId64, index, length);
    *resolved = index < 0 ? index + length : index;
    return OK;
}

Status op_dims(const Op *op, int index, Shape *dims) {
    const Tensor *x = op->in[index];
    if (x->shape.rank > 1)
        return INVALID(op->cx, "input %d holds a shape, so it cannot have rank %d", index, x->shape.rank);
    int64_t rank = shape_product(&x->shape, 0, x->shape.rank);
    if (rank > MAX_RANK)
        return FAIL(&op->cx->err, ERR_LIMIT, "a tensor may have at most %d dimensions", MAX_RANK);
    *dims = shape_of_unknowns(dim_known(rank) ? (int)rank : RANK_UNKNOWN);
    for (size_t k = 0; k < x->count; k++)
        dims->dims[k] = tensor_get_int(x, k);
    return OK;
}

Status axes_resolve(Ctx *cx, const Ints *list, int rank, Axes *axes) {
    *axes = (Axes){0};
    for (size_t k = 0; k < (list->given ? list->count : (size_t)rank); k++) {
        int axis;
        TRY(shape_axis(rank, list->given ? list->items[k] : (int64_t)k, &axis, &cx->err));
        if (axes->mask >> axis & 1)
            return INVALID(cx, "axis %d is given twice", axis);
        axes->mask |= 1U << axis;
        axes->of[axes->count++] = axis;
    }
    return OK;
}

Status op_dtype_attr(const Op *op, const char *name, DType *dtype) {
    if (!op_attr(op, name))
        return OK;
    int64_t number = op_int(op, name);
    if (number <= DT_UNKNOWN || number >= DT_COUNT)
        return INVALID(op->cx, "%s is %" PRId64 ", which is no element type", name, number);
    *dtype = (DType)number;
    return OK;
}

static Tensor *tensor_from_list(Ctx *cx, DType dtype, const void *items, size_t count) {
    return tensor_borrow(cx, dtype, SHAPE((int64_t)count), (Bytes){items, count * dtype_size(dtype)});
}

Tensor *tensor_from_attr(Ctx *cx, const Attr *attr) {
    switch (attr->kind) {
    case ATTR_FLOAT:
        return tensor_from(cx, DT_F32, SHAPE_SCALAR, &attr->f);
    case ATTR_INT:
        return tensor_from(cx, DT_I64, SHAPE_SCALAR, &attr->i);
    case ATTR_STRING:
        return tensor_from(cx, DT_STRING, SHAPE_SCALAR, &attr->s);
    case ATTR_FLOATS:
        return tensor_from_list(cx, DT_F32, attr->floats, attr->count);
    case ATTR_INTS:
        return tensor_from_list(cx, DT_I64, attr->ints, attr->count);
    case ATTR_STRINGS:
        return tensor_from_list(cx, DT_STRING, attr->strings, attr->count);
    case ATTR_TENSOR:
        return attr->tensor;
    default:
        error_format(&cx->err, ERR_INVALID, "attribute '%s' holds no tensor", attr->name);
        return NULL;
    }
}

/* With a constant size, each memcpy becomes one load and one store. */
__attribute__((always_inline)) static inline void
take_slices(char *to, const char *from, const int64_t *places, size_t count, size_t size) {
    for (size_t k = 0; k < count; k++)
        memcpy(to + k * size, from + (size_t)places[k] * size, size);
}

Tensor *tensor_take(Ctx *cx, const Tensor *x, int axis, const int64_t *places, size_t count) {
    if (!x)
        return NULL;
    Shape shape = x->shape;
    shape.dims[axis] = (int64_t)count;
    Tensor *y = tensor_new(cx, x->dtype, &shape);
    if (!y || !y->count)
        return y;
    AxisView view = axis_view(&x->shape, axis);
    size_t size = view.inner * dtype_size(x->dtype);
    for (size_t outer = 0; outer < view.outer; outer++) {
        char *to = (char *)y->data + outer * count * size;
        const char *from = (const char *)x->data + outer * view.length * size;
        if (size == sizeof(float))
            take_slices(to, from, places, count, sizeof(float));
        else
            take_slices(to, from, places, count, size);
    }
    return y;
}

Tensor *tensor_full(Ctx *cx, const Tensor *value, const Shape *shape) {
    if (!value)
        return NULL;
    if (value->count != 1) {
        error_format(&cx->err, value_is_abstract(value) ? ERR_NOT_KNOWN : ERR_INVALID,
                     "the value to fill with must be one element, not %s", shape_text(&value->shape).text);
        return NULL;
    }
    Tensor *y = tensor_new(cx, value->dtype, shape);
    if (y)
        move_strided(cx, dtype_size(y->dtype), SHAPE((int64_t)y->count), y->data, &(Strides){{1}},
                     value->data, &(Strides){{0}});
    return y;
}

#define SIGN_BIT ((uint64_t)1 << 63)

static uint64_t float_order_key(double value) {
    if (isnan(value))
        return UINT64_MAX;
    if (value == 0)
        return SIGN_BIT;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

uint64_t *tensor_order_keys(Ctx *cx, Tensor *x) {
    uint64_t *keys = x ? ctx_scratch(cx, x->count, sizeof *keys) : NULL;
    if (!keys)
        return NULL;
    Lane lane = dtype_is_float(x->dtype) ? LANE_F64 : x->dtype == DT_U64 ? LANE_U64 : LANE_I64;
    for (size_t at = 0; at < x->count; at += LANE_BLOCK) {
        size_t count = MIN(LANE_BLOCK, x->count - at);
        LaneBlock block;
        lane_load(lane, &block, x->dtype, tensor_at(x, at), 1, count);
        for (size_t k = 0; k < count; k++)
            keys[at + k] = lane == LANE_F64   ? float_order_key(block.f64[k])
                           : lane == LANE_I64 ? block.u64[k] ^ SIGN_BIT
                                              : block.u64[k];
    }
    return keys;
}

uint64_t *tensor_hashes(Ctx *cx, Tensor *x) {
    if (!x)
        return NULL;
    bool text = x->dtype == DT_STRING;
    uint64_t *hashes = text ? ctx_scratch(cx, x->count, sizeof *hashes) : tensor_order_keys(cx, x);
    const Str *strings = x->data;
    for (size_t k = 0; hashes && k < x->count; k++)
        hashes[k] = text ? hash_bytes(strings[k].bytes, strings[k].length, 0) : hash_mix(0, hashes[k]);
    return hashes;
}
