/* Operators that make a tensor from attributes, shapes and a few numbers. */
#include <math.h>

#include "ops/op.h"
#include "tensor/axes.h"

static Status run_constant(Op *op) {
    const Attr *value = NULL;
    for (const AttrSpec *spec = op->def->attrs; spec->fallback.name; spec++) {
        const Attr *given = node_attr(op->node, spec->fallback.name);
        if (given && value)
            return INVALID(op->cx, "it has both '%s' and '%s'", value->name, given->name);
        value = given ? given : value;
    }
    return value ? op_yield(op, 0, tensor_from_attr(op->cx, value)) : INVALID(op->cx, "it has no value");
}

static Status run_constant_of_shape(Op *op) {
    const Attr *given = op_attr(op, "value");
    const Tensor *value = given ? given->tensor : tensor_scalar(op->cx, DT_F32, 0);
    NEED(op->cx, value);
    Shape shape;
    TRY(op_dims(op, 0, &shape));
    TRY(op_begin_as(op, value->dtype, &shape));
    return op_yield(op, 0, tensor_full(op->cx, value, &shape));
}

static int64_t clamp_axis(int64_t axis, int rank) {
    return axis < 0 ? MAX(axis + rank, 0) : MIN(axis, rank);
}

/* In inference the result may hold symbols, which is how they enter a chain of shape arithmetic. */
static Status run_shape(Op *op) {
    const Shape *shape = &op->in[0]->shape;
    if (shape->rank == RANK_UNKNOWN)
        return op_declare(op, 0, DT_I64, SHAPE(DIM_UNKNOWN));
    int64_t start = clamp_axis(op_int(op, "start"), shape->rank);
    int64_t end = op_attr(op, "end") ? clamp_axis(op_int(op, "end"), shape->rank) : shape->rank;
    return op_yield(op, 0, tensor_from(op->cx, DT_I64, SHAPE(MAX(end - start, 0)), shape->dims + start));
}

static Status run_size(Op *op) {
    const Shape *shape = &op->in[0]->shape;
    int64_t count = shape_product(shape, 0, shape->rank);
    return op_yield(op, 0, tensor_from(op->cx, DT_I64, SHAPE_SCALAR, &count));
}

static int64_t integer_range_length(const Op *op, int64_t start, int64_t limit, int64_t delta) {
    if (op->inferring && !(dim_known(start) && dim_known(limit) && dim_known(delta)))
        return start == 0 && delta == 1 ? limit : DIM_UNKNOWN;
    if (delta > 0 ? limit <= start : limit >= start)
        return 0;
    uint64_t distance = delta > 0 ? (uint64_t)limit - (uint64_t)start : (uint64_t)start - (uint64_t)limit;
    uint64_t steps = (distance - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta);
    return steps < INT64_MAX ? (int64_t)steps + 1 : DIM_UNKNOWN;
}

static Status range_of_integers(Op *op) {
    int64_t start = 0, limit = 0, delta = 0;
    TRY(op_scalar_int(op, 0, &start));
    TRY(op_scalar_int(op, 1, &limit));
    TRY(op_scalar_int(op, 2, &delta));
    if (delta == 0)
        return INVALID(op->cx, "delta cannot be 0");
    Shape shape = *SHAPE(integer_range_length(op, start, limit, delta));
    TRY(op_begin_as(op, op->in[0]->dtype, &shape));
    Tensor *y = tensor_new(op->cx, DT_I64, &shape);
    for (size_t k = 0; y && k < y->count; k++)
        ((uint64_t *)y->data)[k] = (uint64_t)start + k * (uint64_t)delta;
    return op_yield(op, 0, y);
}

static Status range_of_floats(Op *op) {
    double start = 0, limit = 0, delta = 0;
    TRY(op_scalar(op, 0, &start));
    TRY(op_scalar(op, 1, &limit));
    TRY(op_scalar(op, 2, &delta));
    DType dtype = op->in[0]->dtype;
    double length = ceil((dtype == DT_F64 ? limit - start : (float)limit - (float)start) / delta);
    if (delta == 0 || !(length < 0x1p62))
        return INVALID(op->cx, "there is no range from %g to %g in steps of %g", start, limit, delta);
    Tensor *y;
    TRY(op_output(op, dtype, SHAPE((int64_t)fmax(length, 0)), &y));
    for (size_t k = 0; k < y->count; k++)
        tensor_set(y, k, start + (double)k * delta);
    return OK;
}

static Status run_range(Op *op) {
    DType dtype = DT_UNKNOWN;
    bool abstract = false;
    for (int k = 0; k < 3; k++) {
        dtype = MAX(dtype, op->in[k]->dtype);
        abstract |= value_is_abstract(op->in[k]);
    }
    if (abstract)
        return op_declare(op, 0, dtype, SHAPE(DIM_UNKNOWN));
    return dtype_is_float(dtype) ? range_of_floats(op) : range_of_integers(op);
}

static Status run_eye_like(Op *op) {
    const Shape *shape = &op->in[0]->shape;
    DType dtype = op->in[0]->dtype;
    TRY(op_dtype(op, "dtype", TYPES_REAL, &dtype));
    if (shape->rank != 2 || !dtype_in(dtype, TYPES_REAL))
        return INVALID(op->cx, "it makes only matrices of real numbers");
    TRY(op_begin_as(op, dtype, shape));
    Tensor *y = tensor_zeros(op->cx, dtype, shape);
    NEED(op->cx, y);
    int64_t columns = shape->dims[1], shift = MIN(op_int(op, "k"), columns);
    for (int64_t row = 0; y->count && row < shape->dims[0]; row++)
        if (row + shift >= 0 && row + shift < columns)
            tensor_set(y, (size_t)(row * columns + row + shift), 1);
    return op_yield(op, 0, y);
}

static Status run_one_hot(Op *op) {
    Ctx *cx = op->cx;
    Tensor *values = op->in[2];
    Shape shape = op->in[0]->shape;
    int axis;
    int64_t depth = DIM_UNKNOWN;
    TRY(op_axis(op, "axis", shape.rank + 1, &axis));
    if (!value_is_abstract(op->in[1]))
        TRY(op_scalar_int(op, 1, &depth));
    if (!dim_compatible(shape_product(&values->shape, 0, values->shape.rank), 2))
        return INVALID(cx, "values must hold two elements: off and on");
    TRY(shape_splice(&shape, axis, axis, SHAPE(depth), &cx->err));
    TRY(op_begin_as(op, values->dtype, &shape));

    Ints indices;
    TRY(op_ints(op, NULL, 0, &indices));
    Tensor *y = tensor_full(cx, tensor_window(cx, values, 0, SHAPE_SCALAR), &shape);
    NEED(cx, y);
    size_t inner = axis_view(&shape, axis).inner;
    for (size_t k = 0; k < indices.count; k++) {
        int64_t hot = indices.items[k] < 0 ? indices.items[k] + depth : indices.items[k];
        if (hot >= 0 && hot < depth)
            memcpy(tensor_at(y, (k / inner * (size_t)depth + (size_t)hot) * inner + k % inner),
                   tensor_at(values, 1), dtype_size(y->dtype));
    }
    return op_yield(op, 0, y);
}

static const OpDef rows[] = {
    {"Constant", 1, ":t", 0, run_constant,
     ATTRS(A_OPTIONAL("value", ATTR_TENSOR), A_OPTIONAL("sparse_value", ATTR_TENSOR),
           A_OPTIONAL("value_float", ATTR_FLOAT), A_OPTIONAL("value_floats", ATTR_FLOATS),
           A_OPTIONAL("value_int", ATTR_INT), A_OPTIONAL("value_ints", ATTR_INTS),
           A_OPTIONAL("value_string", ATTR_STRING), A_OPTIONAL("value_strings", ATTR_STRINGS))},
    {"ConstantOfShape", 9, "l:t", 0, run_constant_of_shape, ATTRS(A_OPTIONAL("value", ATTR_TENSOR)),
     OP_ANY_RANK, .symbolic = 1},
    {"Shape", 1, "t:l", 0, run_shape, ATTRS(A_INT("start", 0), A_OPTIONAL("end", ATTR_INT)),
     OP_SHAPE_ONLY | OP_ANY_RANK, .unaligned = 1},
    {"Size", 1, "t:l", 0, run_size, NULL, OP_SHAPE_ONLY | OP_ANY_RANK, .unaligned = 1},
    /* Each element is computed in float64 and rounded once, which satisfies every stash_type. */
    {"Range", 11, "TTT:T", TYPES_FLOAT | TYPES_INDEX | TYPE(DT_I16), run_range, ATTRS(A_INT("stash_type", 1)),
     OP_ANY_RANK, .symbolic = ALL_INPUTS},
    {"EyeLike", 9, "t:t", 0, run_eye_like, ATTRS(A_OPTIONAL("dtype", ATTR_INT), A_INT("k", 0)), OP_SHAPE_ONLY,
     .unaligned = 1},
    {"OneHot", 9, "nnT:T", TYPES_ALL, run_one_hot, ATTRS(A_INT("axis", -1)), .symbolic = 2},
};

OP_FAMILY(layout_generate_ops, rows);
