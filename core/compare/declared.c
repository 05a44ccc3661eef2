#include "compare/declared.h"

#include "compare/elements.h"

bool shapes_may_agree(const Shape *a, const Shape *b) {
    if (a->rank == RANK_UNKNOWN || b->rank == RANK_UNKNOWN)
        return true;
    bool agree = a->rank == b->rank;
    for (int axis = 0; agree && axis < a->rank; axis++)
        agree = dim_compatible(a->dims[axis], b->dims[axis]);
    return agree;
}

bool type_is_undeclared(const Type *type) {
    return !type ||
           (type->kind == VALUE_TENSOR && type->dtype == DT_UNKNOWN && type->shape.rank == RANK_UNKNOWN);
}

static bool dtypes_may_agree(DType a, DType b) {
    return a == b || a == DT_UNKNOWN || b == DT_UNKNOWN;
}

/* How a value departs from its type, and the part of it that does. Zeroed if it fits. */
typedef struct Misfit {
    Outcome outcome;
    const Value *part;
} Misfit;

static Misfit value_misfit(const Type *type, const Value *value) {
    Misfit fits = {0}, wrong_type = {OUTCOME_TYPE_MISMATCH, value};
    if (type_is_undeclared(type) || (value->kind == VALUE_NONE && type->optional))
        return fits;
    if (value->kind != type->kind)
        return wrong_type;
    if (value->kind == VALUE_TENSOR) {
        if (!dtypes_may_agree(type->dtype, value->dtype))
            return wrong_type;
        return shapes_may_agree(&type->shape, &value->shape) ? fits : (Misfit){OUTCOME_SHAPE_MISMATCH, value};
    }
    if (value_is_abstract(value))
        return fits;
    if (value->kind == VALUE_MAP) {
        bool values_fit = !type->element || dtypes_may_agree(type->element->dtype, value->items[1]->dtype);
        return values_fit && dtypes_may_agree(type->dtype, value->items[0]->dtype) ? fits : wrong_type;
    }
    for (size_t k = 0; k < value->count; k++) {
        Misfit misfit = value_misfit(type->element, value->items[k]);
        if (misfit.part)
            return misfit;
    }
    return fits;
}

void value_describe_type(const Value *value, Text *text) {
    if (value->kind == VALUE_TENSOR)
        text_printf(text, "%s%s", dtype_name(value->dtype), shape_text(&value->shape).text);
    else if (value->kind == VALUE_MAP && !value_is_abstract(value))
        text_printf(text, "a map from %s to %s", dtype_name(value->items[0]->dtype),
                    dtype_name(value->items[1]->dtype));
    else
        text_add(text, kind_words(value->kind));
}

Status judge_declared(Ctx *cx, const Type *declared, const Value *value, Judgement *judgement) {
    Misfit misfit = value_misfit(declared, value);
    if (!misfit.part || judgement->outcome != OUTCOME_SUCCESS)
        return OK;
    LOCAL_TEXT(why);
    text_add(&why, "declared as ");
    type_describe(cx, declared, &why);
    text_add(&why, misfit.part == value ? ", but it is " : ", but it holds ");
    value_describe_type(misfit.part, &why);
    TRY(text_status(&why, &cx->err));
    judgement->outcome = misfit.outcome;
    judgement->identical = false;
    snprintf(judgement->message, sizeof judgement->message, "%s", text_string(&why));
    return OK;
}
