/* What an operator's function calls: attributes, small inputs and outputs. */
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

Status op_choice(const Op *op, const char *name, const char *const *choices, int *choice) {
    const char *value = op_string(op, name);
    LOCAL_TEXT(list);
    for (int k = 0; choices[k]; k++) {
        if (strcmp(choices[k], value) == 0) {
            *choice = k;
            return OK;
        }
    }
    for (int k = 0; choices[k]; k++)
        text_printf(&list, "%s%s", k ? ", " : "", choices[k]);
    return INVALID(op->cx, "%s is '%s', which is none of %s", name, value, text_string(&list));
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
    TRY(op_declare(op, 0, dtype, shape));
    TRY(op_begin(op));
    NEED(op->cx, *output = tensor_new(op->cx, dtype, shape));
    return op_yield(op, 0, *output);
}
