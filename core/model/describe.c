/* Parts of the graph IR in words, for users. */
#include <stdio.h>

#include "base/checked.h"
#include "model/graph.h"

enum { LISTED_ITEMS = 8, LISTED_BYTES = 80 };

/* The fewest digits, from six up, that read back as the same number. */
static void real_describe(double value, bool single, Text *text) {
    char digits[32];
    for (int precision = 6; precision <= 17; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (single ? strtof(digits, NULL) == (float)value : strtod(digits, NULL) == value)
            break;
    }
    text_add(text, digits);
}

static void str_describe(Str str, Text *text) {
    text_add(text, "'");
    text_add_utf8(text, str.bytes, MIN(str.length, LISTED_BYTES));
    text_add(text, str.length > LISTED_BYTES ? "...'" : "'");
}

static void element_describe(const Tensor *x, size_t k, Text *text) {
    if (x->dtype == DT_STRING)
        str_describe(((const Str *)x->data)[k], text);
    else if (dtype_is_float(x->dtype))
        real_describe(tensor_get(x, k), x->dtype != DT_F64, text);
    else if (x->dtype == DT_U64)
        text_printf(text, "%llu", (unsigned long long)tensor_get_int(x, k));
    else
        text_printf(text, "%lld", (long long)tensor_get_int(x, k));
}

static void list_describe(DType dtype, const void *items, size_t count, Text *text) {
    const Tensor list = {.dtype = dtype, .count = count, .data = (void *)items};
    text_add(text, "[");
    for (size_t k = 0; k < MIN(count, LISTED_ITEMS); k++) {
        text_add(text, k ? "," : "");
        element_describe(&list, k, text);
    }
    if (count > LISTED_ITEMS)
        text_printf(text, ",... %zu in all", count);
    text_add(text, "]");
}

void tensor_describe(const Tensor *x, Text *text) {
    bool listed = !value_is_abstract(x) && x->count <= LISTED_ITEMS && !dtype_in(x->dtype, TYPES_COMPLEX);
    text_add(text, dtype_name(x->dtype));
    if (!listed || x->shape.rank > 1)
        text_add(text, shape_text(&x->shape).text);
    text_add(text, listed ? " " : "");
    if (listed && x->shape.rank == 0)
        element_describe(x, 0, text);
    else if (listed)
        list_describe(x->dtype, x->data, x->count, text);
}

void attr_describe(const Attr *attr, Text *text) {
    if (attr && attr->reference) {
        text_printf(text, "@%s", attr->reference);
        return;
    }
    switch (attr ? attr->kind : ATTR_ABSENT) {
    case ATTR_FLOAT:
        real_describe(attr->f, true, text);
        break;
    case ATTR_INT:
        text_printf(text, "%lld", (long long)attr->i);
        break;
    case ATTR_STRING:
        str_describe(attr->s, text);
        break;
    case ATTR_TENSOR:
        tensor_describe(attr->tensor, text);
        break;
    case ATTR_GRAPH:
        text_printf(text, "a graph of %d node%s", attr->graph->node_count,
                    attr->graph->node_count == 1 ? "" : "s");
        break;
    case ATTR_FLOATS:
        list_describe(DT_F32, attr->floats, attr->count, text);
        break;
    case ATTR_INTS:
        list_describe(DT_I64, attr->ints, attr->count, text);
        break;
    case ATTR_STRINGS:
        list_describe(DT_STRING, attr->strings, attr->count, text);
        break;
    case ATTR_TYPE:
        type_describe(NULL, attr->type, text);
        break;
    default:
        text_add(text, "unset");
    }
}

void shape_describe(const Ctx *cx, const Shape *shape, Text *text) {
    if (shape->rank == RANK_UNKNOWN)
        return;
    text_add(text, "[");
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t dim = shape->dims[axis];
        const char *symbol = cx ? ctx_symbol_name(cx, dim) : NULL;
        text_add(text, axis ? "," : "");
        if (dim_known(dim))
            text_printf(text, "%lld", (long long)dim);
        else
            text_add(text, symbol ? symbol : "?");
    }
    text_add(text, "]");
}

void type_describe(const Ctx *cx, const Type *type, Text *text) {
    if (!type) {
        text_add(text, "?");
        return;
    }
    const char *dtype = type->dtype ? dtype_name(type->dtype) : "?";
    text_add(text, type->optional ? "optional(" : "");
    if (type->kind == VALUE_TENSOR) {
        text_add(text, dtype);
        shape_describe(cx, &type->shape, text);
    } else {
        if (type->kind == VALUE_MAP)
            text_printf(text, "map(%s,", dtype);
        else
            text_add(text, "sequence(");
        type_describe(cx, type->element, text);
        text_add(text, ")");
    }
    text_add(text, type->optional ? ")" : "");
}
