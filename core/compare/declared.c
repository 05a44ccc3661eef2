/* Holding a value against its declared type. */
#include "compare/elements.h"
#include "compare/judge.h"

static bool tensor_fits(const Type *type, const Tensor *x) {
    if (type->dtype != DT_UNKNOWN && x->dtype != DT_UNKNOWN && type->dtype != x->dtype)
        return false;
    if (type->shape.rank == RANK_UNKNOWN || x->shape.rank == RANK_UNKNOWN)
        return true;
    if (type->shape.rank != x->shape.rank)
        return false;
    /* Some converters write -1 for a dimension that they do not know. */
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (type->shape.dims[axis] >= 0 && !dim_compatible(type->shape.dims[axis], x->shape.dims[axis]))
            return false;
    return true;
}

/* The part of the value that does not fit the type, or NULL. */
static const Value *value_misfit(const Type *type, const Value *value) {
    if (!type || (type->kind == VALUE_TENSOR && type->dtype == DT_UNKNOWN && type->shape.rank < 0))
        return NULL;
    if (value->kind == VALUE_NONE)
        return type->optional ? NULL : value;
    if (value->kind != type->kind)
        return value;
    if (value->kind == VALUE_TENSOR)
        return tensor_fits(type, value) ? NULL : value;
    if (value_is_abstract(value))
        return NULL;
    if (value->kind == VALUE_MAP) {
        DType values = type->element ? type->element->dtype : DT_UNKNOWN;
        bool keys_fit = type->dtype == DT_UNKNOWN || type->dtype == value->items[0]->dtype;
        return keys_fit && (values == DT_UNKNOWN || values == value->items[1]->dtype) ? NULL : value;
    }
    for (size_t k = 0; k < value->count; k++) {
        const Value *misfit = value_misfit(type->element, value->items[k]);
        if (misfit)
            return misfit;
    }
    return NULL;
}

bool judge_declared(const Ctx *cx, const Type *declared, const Value *value, Text *why) {
    const Value *misfit = value_misfit(declared, value);
    if (!misfit)
        return true;
    text_add(why, "declared as ");
    type_describe(cx, declared, why);
    text_add(why, misfit == value ? ", but it is " : ", but it holds ");
    if (misfit->kind == VALUE_TENSOR)
        text_printf(why, "%s%s", dtype_name(misfit->dtype), shape_text(&misfit->shape).text);
    else if (misfit->kind == VALUE_MAP && !value_is_abstract(misfit))
        text_printf(why, "a map from %s to %s", dtype_name(misfit->items[0]->dtype),
                    dtype_name(misfit->items[1]->dtype));
    else
        text_add(why, kind_words(misfit->kind));
    return false;
}
