/* Nested JSON lists as a value of a model's declared type. */
#include "formats/readers.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "tensor/lane.h"

typedef struct Lists {
    Ctx *cx;
    Shape shape;
    Shape place; /* the indices of the element in hand */
    VEC(const json_t *) elements;
} Lists;

static void lists_free(Lists *lists) {
    vec_free(&lists->elements);
}

static Status lists_flatten(Lists *lists, const json_t *json) {
    int depth = lists->place.rank;
    bool leaf = depth == lists->shape.rank;
    if (leaf && !json_is_array(json))
        return vec_push(&lists->elements, json, &lists->cx->err);
    if (leaf || !json_is_array(json) || json_array_size(json) != (size_t)lists->shape.dims[depth])
        return INVALID(lists->cx,
                       "its lists are ragged: the first ones give the shape %s, which the one at %s breaks",
                       shape_text(&lists->shape).text, shape_text(&lists->place).text);
    for (size_t i = 0; i < json_array_size(json); i++) {
        lists->place.rank = depth + 1;
        lists->place.dims[depth] = (int64_t)i;
        TRY(lists_flatten(lists, json_array_get(json, i)));
    }
    return OK;
}

static bool is_non_finite(const json_t *json) {
    const char *text = json_string_value(json);
    return text && (!strcmp(text, "NaN") || !strcmp(text, "Infinity") || !strcmp(text, "-Infinity"));
}

/* With nothing declared, what a model most likely has. */
static DType dtype_guess(Lists *lists) {
    DType dtype = DT_UNKNOWN;
    VEC_EACH (element, &lists->elements) {
        if (json_is_real(*element) || is_non_finite(*element))
            dtype = DT_F32;
        else if (json_is_string(*element))
            return DT_STRING;
        else if (dtype == DT_UNKNOWN)
            dtype = json_is_boolean(*element) ? DT_BOOL : DT_I64;
    }
    return dtype == DT_UNKNOWN ? DT_F32 : dtype;
}

/* Each of these returns what is wrong with the element, or NULL once it is stored. */
static const char *float_store(const json_t *json, Tensor *x, size_t index) {
    if (!json_is_number(json) && !is_non_finite(json))
        return "is not a number";
    double value = json_double_value(json);
    tensor_set(x, index, value);
    return isfinite(value) && !isfinite(tensor_get(x, index)) ? "is too large" : NULL;
}

static const char *integer_store(const json_t *json, Tensor *x, size_t index) {
    int64_t value = json_is_true(json) ? 1 : json_integer_value(json);
    double real = json_real_value(json);
    if (json_is_real(json) && (real != trunc(real) || fabs(real) >= 0x1p53))
        return "is not an exact integer";
    if (json_is_real(json))
        value = (int64_t)real;
    else if (!json_is_integer(json) && !json_is_boolean(json))
        return "is not a number";
    const DTypeInfo *info = dtype_info(x->dtype);
    if ((double)value < info->lowest || (double)value > info->highest)
        return "does not fit";
    lane_store(LANE_I64, &value, x->dtype, (char *)x->data + index * info->size, 1);
    return NULL;
}

static Status element_store(Ctx *cx, const json_t *json, Tensor *x, size_t index) {
    const char *problem;
    if (x->dtype == DT_STRING && json_is_string(json)) {
        Str *string = (Str *)x->data + index;
        *string = (Str){ctx_string(cx, json_string_value(json), json_string_length(json)),
                        json_string_length(json)};
        NEED(cx, string->bytes);
        return OK;
    }
    if (x->dtype == DT_STRING)
        problem = "is not a string";
    else
        problem = dtype_is_float(x->dtype) ? float_store(json, x, index) : integer_store(json, x, index);
    if (!problem)
        return OK;
    char *text = json_dumps(json, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(15));
    Status status = INVALID(cx, "element %zu, %.60s, %s for %s%s", index, text ? text : "", problem,
                            dtype_name(x->dtype), json_is_null(json) ? "; write NaN if that is meant" : "");
    free(text);
    return status;
}

static Status tensor_parse(Ctx *cx, const json_t *json, const Type *type, Tensor **tensor) {
    if (json_is_object(json))
        return INVALID(cx, "a tensor must be nested lists, as [[1, 2]], not an object");
    CLEANUP(lists_free) Lists lists = {cx};
    for (const json_t *first = json; json_is_array(first); first = json_array_get(first, 0))
        TRY(shape_push(&lists.shape, (int64_t)json_array_size(first), &cx->err));
    TRY(lists_flatten(&lists, json));
    /* An empty list cannot show the dimensions inside it. */
    for (int axis = lists.shape.rank; type && !lists.elements.count && axis < type->shape.rank; axis++)
        TRY(shape_push(&lists.shape, dim_known(type->shape.dims[axis]) ? type->shape.dims[axis] : 0,
                       &cx->err));
    DType dtype = type && type->dtype != DT_UNKNOWN ? type->dtype : dtype_guess(&lists);
    if (dtype_in(dtype, TYPES_COMPLEX))
        return UNSUPPORTED(cx, "JSON has no complex numbers; use .npy");
    NEED(cx, *tensor = tensor_new(cx, dtype, &lists.shape));
    for (size_t i = 0; i < lists.elements.count; i++)
        TRY(element_store(cx, lists.elements.items[i], *tensor, i));
    return OK;
}

static Status sequence_parse(Ctx *cx, const json_t *json, const Type *element, Value **value) {
    if (!json_is_array(json))
        return INVALID(cx, "a sequence must be a list");
    size_t count = json_array_size(json);
    Value **items = ctx_scratch(cx, count + 1, sizeof(Value *));
    NEED(cx, items);
    for (size_t i = 0; i < count; i++)
        TRY(json_tensors_value(cx, json_array_get(json, i), element, &items[i]));
    DType dtype = count                                      ? items[0]->dtype
                  : element && element->kind == VALUE_TENSOR ? element->dtype
                                                             : DT_UNKNOWN;
    NEED(cx, *value = value_sequence(cx, dtype, items, count));
    return OK;
}

/* JSON's keys are always strings, so Python writes the key 3 as "3". */
static json_t *key_parse(const char *key, DType dtype) {
    char *end;
    errno = 0;
    long long number = strtoll(key, &end, 10);
    return dtype != DT_STRING && end != key && !*end && !errno ? json_integer(number) : json_string(key);
}

static Status map_parse(Ctx *cx, const json_t *json, const Type *type, Value **value) {
    if (!json_is_object(json))
        return INVALID(cx, "a map must be an object");
    json_auto_t *keys = json_array();
    json_auto_t *items = json_array();
    const char *key;
    json_t *item;
    json_object_foreach ((json_t *)json, key, item) {
        TRY(json_push(keys, key_parse(key, type->dtype), &cx->err));
        TRY(json_push(items, json_incref(item), &cx->err));
    }
    Tensor *key_tensor, *item_tensor;
    TRY(tensor_parse(cx, keys, &(Type){.dtype = type->dtype}, &key_tensor));
    TRY(tensor_parse(cx, items, &(Type){.dtype = type->element ? type->element->dtype : DT_UNKNOWN},
                     &item_tensor));
    if (key_tensor->shape.rank != 1 || item_tensor->shape.rank != 1)
        return INVALID(cx, "a map's values must be single numbers or strings");
    NEED(cx, *value = value_map(cx, key_tensor, item_tensor));
    return OK;
}

Status json_tensors_value(Ctx *cx, const json_t *json, const Type *type, Value **value) {
    if (type && type->optional && json_is_null(json)) {
        NEED(cx, *value = value_none(cx));
        return OK;
    }
    if (type && type->kind == VALUE_SEQUENCE)
        return sequence_parse(cx, json, type->element, value);
    if (type && type->kind == VALUE_MAP)
        return map_parse(cx, json, type, value);
    return tensor_parse(cx, json, type, value);
}
