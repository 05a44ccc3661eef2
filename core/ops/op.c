/* What an operator's function calls: attributes, small inputs and outputs. */
#include <inttypes.h>

#include "ops/expect.h"
#include "ops/table.h"

const Attr *op_attr(const Op *op, const char *name) {
    const Attr *given = node_attr(op->node, name);
    if (given)
        return given;
    const AttrSpec *spec = op_attr_spec(op->def, name);
    return spec && spec->rule == SPEC_DEFAULT ? &spec->fallback : NULL;
}

int64_t op_int(const Op *op, const char *name) {
    const Attr *attr = op_attr(op, name);
    return attr && attr->kind == ATTR_INT ? attr->i : 0;
}

float op_float(const Op *op, const char *name) {
    const Attr *attr = op_attr(op, name);
    return attr && attr->kind == ATTR_FLOAT ? attr->f : 0;
}

const char *op_string(const Op *op, const char *name) {
    const Attr *attr = op_attr(op, name);
    return attr && attr->kind == ATTR_STRING ? attr->s.bytes : "";
}

double op_float_or(const Op *op, const char *name, double fallback) {
    const Attr *attr = op_attr(op, name);
    return attr ? attr->f : fallback;
}

Status op_choice(const Op *op, const char *name, const char *const *choices, int *choice) {
    const Attr *attr = op_attr(op, name);
    bool numbered = attr && attr->kind == ATTR_INT;
    for (int k = 0; choices[k]; k++) {
        if (numbered ? attr->i == k : strcmp(choices[k], op_string(op, name)) == 0) {
            *choice = k;
            return OK;
        }
    }
    if (numbered)
        return INVALID(op->cx, "%s cannot be %" PRId64, name, attr->i);
    LOCAL_TEXT(list);
    for (int k = 0; choices[k]; k++)
        text_printf(&list, "%s%s", k ? ", " : "", choices[k]);
    return INVALID(op->cx, "%s is '%s', which is none of %s", name, op_string(op, name), text_string(&list));
}

Status op_count(const Op *op, const char *name, int64_t least, int64_t *count) {
    *count = op_int(op, name);
    return expect_size(op->cx, name, *count, least);
}

Status op_dtype(const Op *op, const char *name, DTypes allowed, DType *dtype) {
    const AttrSpec *spec = op_attr_spec(op->def, name);
    int64_t code = op_int(op, name);
    if (code == 0 && !(spec && spec->rule == SPEC_REQUIRED))
        return OK;
    if (code <= 0 || code >= DT_COUNT)
        return INVALID(op->cx, "%s is %" PRId64 ", which is no known dtype", name, code);
    if (!dtype_in((DType)code, allowed))
        return INVALID(op->cx, "%s cannot be %s", name, dtype_name((DType)code));
    *dtype = (DType)code;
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

Status op_axis(const Op *op, const char *name, int rank, int *axis) {
    return shape_axis(rank, op_int(op, name), axis, &op->cx->err);
}

static Status need_values(const Op *op, int index, DTypes types) {
    const Tensor *x = op->in[index];
    if (value_is_abstract(x))
        return FAIL(&op->cx->err, ERR_NOT_KNOWN, "input %d is not known", index);
    if (x->kind != VALUE_TENSOR || !dtype_in(x->dtype, types))
        return INVALID(op->cx, "input %d cannot be %s", index, dtype_name(x->dtype));
    return OK;
}

Status op_ints(const Op *op, const char *name, int index, Ints *ints) {
    const Attr *attr = name ? op_attr(op, name) : NULL;
    *ints = (Ints){0};
    if (attr && attr->kind == ATTR_INTS) {
        *ints = (Ints){attr->ints, attr->count, true};
    } else if (index >= 0 && op_input(op, index)) {
        TRY(need_values(op, index, TYPES_REAL));
        const Tensor *wide = tensor_aligned(op->cx, tensor_cast(op->cx, op->in[index], DT_I64));
        NEED(op->cx, wide);
        *ints = (Ints){wide->data, wide->count, true};
    }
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

Status op_reduced_axes(const Op *op, int index, uint32_t *mask) {
    Ints axes;
    TRY(op_ints(op, "axes", index, &axes));
    *mask = axes.count || op_int(op, "noop_with_empty_axes") ? 0 : UINT32_MAX;
    for (size_t k = 0; k < axes.count; k++) {
        int axis = 0;
        TRY(shape_axis(op->in[0]->shape.rank, axes.items[k], &axis, &op->cx->err));
        *mask |= 1U << axis;
    }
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

bool op_holds_symbols(const Op *op, const Value *x) {
    if (!op->inferring || x->kind != VALUE_TENSOR || x->dtype != DT_I64)
        return false;
    for (size_t k = 0; k < x->count; k++)
        if (!dim_known(tensor_get_int(x, k)))
            return true;
    return false;
}

static Status need_scalar(const Op *op, int index) {
    TRY(need_values(op, index, TYPES_REAL));
    if (op->in[index]->count != 1)
        return INVALID(op->cx, "input %d must hold one value, not %zu", index, op->in[index]->count);
    return OK;
}

Status op_scalar(const Op *op, int index, double *value) {
    if (!op_input(op, index))
        return OK;
    TRY(need_scalar(op, index));
    *value = tensor_get(op->in[index], 0);
    return OK;
}

Status op_scalar_int(const Op *op, int index, int64_t *value) {
    if (!op_input(op, index))
        return OK;
    TRY(need_scalar(op, index));
    *value = tensor_get_int(op->in[index], 0);
    return OK;
}

Status op_declare(Op *op, int index, DType dtype, const Shape *shape) {
    if (index >= op->out_count)
        return OK;
    for (int k = 0; k < shape->rank; k++)
        if (shape->dims[k] < 0 && dim_known(shape->dims[k]))
            return INVALID(op->cx, "output %d would have the shape %s", index, shape_text(shape).text);
    if (!op->inferring && !shape_known(shape))
        return FAIL(&op->cx->err, ERR_LIMIT, "output %d would be too large", index);
    NEED(op->cx, op->out[index] = tensor_abstract(op->cx, dtype, shape));
    return OK;
}

Status op_declare_open(Op *op, uint32_t axes) {
    Shape shape = op->in[0]->shape;
    for (int k = 0; k < shape.rank; k++)
        if (axes >> k & 1)
            shape.dims[k] = DIM_UNKNOWN;
    return op->inferring ? op_declare(op, 0, op->in[0]->dtype, &shape) : OK;
}

/* Inference computes the values that may later turn out to be shapes, which are small. */
static bool worth_computing(const Value *declared) {
    enum { MOST_ELEMENTS = 1024 };
    if (!shape_known(&declared->shape))
        return false;
    int64_t count = shape_product(&declared->shape, 0, declared->shape.rank);
    return dim_known(count) && count <= MOST_ELEMENTS;
}

Status op_begin(Op *op) {
    if (!op->inferring)
        return OK;
    bool computes = !(op->def->flags & OP_RANDOM);
    for (int k = 0; k < op->in_count; k++)
        computes &= !op->in[k] || !value_is_abstract(op->in[k]);
    for (int k = 0; k < op->out_count; k++)
        computes &= !op->out[k] || worth_computing(op->out[k]);
    return computes ? OK : FAIL(&op->cx->err, ERR_NOT_KNOWN, "the values are not known");
}

Status op_begin_as(Op *op, DType dtype, const Shape *shape) {
    TRY(op_declare(op, 0, dtype, shape));
    return op_begin(op);
}

Status op_begin_like_input(Op *op) {
    return op_begin_as(op, op->in[0]->dtype, &op->in[0]->shape);
}

Status op_yield(Op *op, int index, Value *value) {
    NEED(op->cx, value);
    if (index >= op->out_count)
        return OK;
    const Value *declared = op->out[index];
    if (declared && value->kind == VALUE_TENSOR) {
        if (value_is_abstract(value))
            return OK;
        if (value->dtype != declared->dtype)
            NEED(op->cx, value = tensor_cast(op->cx, value, declared->dtype));
        if (!shape_equal(&value->shape, &declared->shape))
            NEED(op->cx, value = tensor_reshape(op->cx, value, &declared->shape));
    }
    op->out[index] = value;
    return OK;
}

Status op_output(Op *op, DType dtype, const Shape *shape, Tensor **output) {
    TRY(op_begin_as(op, dtype, shape));
    NEED(op->cx, *output = tensor_new(op->cx, dtype, shape));
    return op_yield(op, 0, *output);
}
