/* Making a given value fit a model's input. */
#include <math.h>

#include "compare/declared.h"
#include "inputs/binding.h"
#include "tensor/move.h"

#define TYPES_COUNTING (TYPES_INTEGER | TYPE(DT_BOOL))

bool dtypes_convertible(DType from, DType to) {
    return from == to || from == DT_UNKNOWN || to == DT_UNKNOWN ||
           (dtype_is_float(from) && dtype_is_float(to)) ||
           (dtype_in(from, TYPES_COUNTING) && dtype_in(to, TYPES_COUNTING));
}

static Status refuse(Ctx *cx, const char *name, const Type *type, const Value *value) {
    LOCAL_TEXT(text);
    type_describe(cx, type, &text);
    text_add(&text, ", but the data is ");
    value_describe_type(value, &text);
    return INVALID(cx, "input '%s' must be %s", name, text_string(&text));
}

static Status tensor_convert(Run *run, const char *name, Tensor *x, DType dtype, Tensor **converted) {
    Ctx *cx = run->cx;
    const DTypeInfo *info = dtype_info(dtype);
    NEED(cx, *converted = tensor_cast(cx, x, dtype));
    size_t overflows = 0;
    for (size_t i = 0; i < x->count; i++) {
        double value = tensor_get(x, i);
        if (dtype_is_float(dtype))
            overflows += isfinite(value) && fabs(value) > info->highest;
        else if (value < info->lowest || value > info->highest ||
                 (value < 0) != (tensor_get(*converted, i) < 0))
            return INVALID(cx, "input '%s' is %s, and element %zu of the %s data, %.0f, does not fit", name,
                           info->name, i, dtype_name(x->dtype), value);
    }
    if (overflows)
        TRY(report_warn(&run->report, &cx->err, "%zu elements of input '%s' are too large for %s.", overflows,
                        name, info->name));
    return report_warn(&run->report, &cx->err, "Input '%s' was converted from %s to %s.", name,
                       dtype_name(x->dtype), info->name);
}

static Status sequence_fit(Run *run, const char *name, const Type *element, Value *value, Value **fitted) {
    Ctx *cx = run->cx;
    Value **items = ctx_scratch(cx, value->count, sizeof(Value *));
    NEED(cx, items);
    for (size_t i = 0; i < value->count; i++)
        TRY(input_fit(run, name, element, value->items[i], &items[i]));
    NEED(cx, *fitted = value_sequence(cx, items[0]->dtype, items, value->count));
    return OK;
}

Status input_fit(Run *run, const char *name, const Type *type, Value *value, Value **fitted) {
    Ctx *cx = run->cx;
    *fitted = value;
    if (type_is_undeclared(type) || (value->kind == VALUE_NONE && type->optional))
        return OK;
    if (value->kind != type->kind)
        return refuse(cx, name, type, value);
    if (value->kind == VALUE_SEQUENCE && type->element && value->count)
        TRY(sequence_fit(run, name, type->element, value, fitted));
    if (value->kind == VALUE_TENSOR) {
        if (!shapes_may_agree(&type->shape, &value->shape) || !dtypes_convertible(value->dtype, type->dtype))
            return refuse(cx, name, type, value);
        if (type->dtype != DT_UNKNOWN && type->dtype != value->dtype)
            TRY(tensor_convert(run, name, value, type->dtype, fitted));
    }
    return OK;
}
