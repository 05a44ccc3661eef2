#include "tensor/value.h"

#include <string.h>

#include "base/checked.h"
#include "tensor/lane.h"

/* The most that the non-zero dimensions of any tensor multiply to, even an empty or abstract one's. It
 * leaves ops room to multiply dimensions and element sizes without checking. */
#define MOST_ELEMENTS ((int64_t)1 << 40)

static Value *value_new(Ctx *cx, ValueKind kind, DType dtype, const Shape *shape) {
    Value *value = heap_alloc(&cx->heap, sizeof *value, &cx->err);
    if (value)
        *value = (Value){.kind = kind, .dtype = dtype, .shape = *shape, .references = 1, .heap = &cx->heap};
    return ctx_hold(cx, value);
}

/* With nothing to store, `data` points at the value itself: NULL would mean abstract. */
static Value *value_allocate(Ctx *cx, Value *value, size_t count, size_t size) {
    if (!value)
        return NULL;
    value->data = count ? heap_alloc(&cx->heap, count * size, &cx->err) : value;
    if (!value->data)
        return NULL;
    value->count = count;
    value->owned_bytes = count * size;
    return value;
}

Value *value_retain(Value *value) {
    if (value)
        value->references++;
    return value;
}

static size_t value_item_count(const Value *value) {
    if (!value->items)
        return 0;
    return value->kind == VALUE_MAP ? 2 : value->count;
}

void value_release(Value *value) {
    if (!value || --value->references > 0)
        return;
    for (size_t k = 0; !value->owner && k < value_item_count(value); k++)
        value_release(value->items[k]);
    if (value->owned_bytes)
        heap_free(value->heap, value->data, value->owned_bytes);
    value_release(value->owner);
    heap_free(value->heap, value, sizeof *value);
}

/* Checks the dimensions that are numbers. */
static Status shape_check(Ctx *cx, const Shape *shape) {
    int64_t product = 1;
    for (int k = 0; k < shape->rank; k++) {
        int64_t dim = shape->dims[k];
        if (!dim_known(dim) || dim == 0)
            continue;
        if (dim < 0)
            return INVALID(cx, "shape %s has a negative dimension", shape_text(shape).text);
        if (!int_mul(product, dim, &product) || product > MOST_ELEMENTS)
            return FAIL(&cx->err, ERR_LIMIT, "shape %s is too large: the limit is 2^40 elements",
                        shape_text(shape).text);
    }
    return OK;
}

static Status tensor_measure(Ctx *cx, DType dtype, const Shape *shape, size_t *count) {
    if (dtype <= DT_UNKNOWN || dtype >= DT_COUNT)
        return INVALID(cx, "a tensor has no valid element type");
    if (!shape_known(shape))
        return FAIL(&cx->err, ERR_LIMIT, "shape %s is too large or not known", shape_text(shape).text);
    TRY(shape_check(cx, shape));
    *count = (size_t)shape_product(shape, 0, shape->rank);
    return OK;
}

Tensor *tensor_new(Ctx *cx, DType dtype, const Shape *shape) {
    size_t count;
    if (tensor_measure(cx, dtype, shape, &count) != OK)
        return NULL;
    return value_allocate(cx, value_new(cx, VALUE_TENSOR, dtype, shape), count, dtype_size(dtype));
}

Tensor *tensor_zeros(Ctx *cx, DType dtype, const Shape *shape) {
    Tensor *x = tensor_new(cx, dtype, shape);
    if (x && dtype == DT_STRING)
        for (size_t k = 0; k < x->count; k++)
            ((Str *)x->data)[k] = (Str){"", 0};
    else if (x)
        memset(x->data, 0, tensor_bytes(x));
    return x;
}

Tensor *tensor_from(Ctx *cx, DType dtype, const Shape *shape, const void *elements) {
    Tensor *x = tensor_new(cx, dtype, shape);
    if (x && x->count)
        memcpy(x->data, elements, tensor_bytes(x));
    return x;
}

Tensor *tensor_scalar(Ctx *cx, DType dtype, double value) {
    Tensor *x = tensor_new(cx, dtype, SHAPE_SCALAR);
    if (x)
        tensor_set(x, 0, value);
    return x;
}

Tensor *tensor_abstract(Ctx *cx, DType dtype, const Shape *shape) {
    return shape_check(cx, shape) == OK ? value_new(cx, VALUE_TENSOR, dtype, shape) : NULL;
}

static Tensor *tensor_share(Ctx *cx, DType dtype, const Shape *shape, size_t count, const void *data) {
    Tensor *x = value_new(cx, VALUE_TENSOR, dtype, shape);
    if (x) {
        x->count = count;
        x->data = count ? (void *)data : x;
    }
    return x;
}

Tensor *tensor_borrow(Ctx *cx, DType dtype, const Shape *shape, Bytes bytes) {
    size_t count;
    if (tensor_measure(cx, dtype, shape, &count) != OK)
        return NULL;
    if (bytes.size == count * dtype_size(dtype))
        return tensor_share(cx, dtype, shape, count, bytes.data);
    error_format(&cx->err, ERR_INVALID, "a tensor of %s%s needs %zu bytes, but %zu are given",
                 dtype_name(dtype), shape_text(shape).text, count * dtype_size(dtype), bytes.size);
    return NULL;
}

Tensor *tensor_window(Ctx *cx, Tensor *x, size_t offset, const Shape *shape) {
    if (!x)
        return NULL;
    if (value_is_abstract(x))
        return tensor_abstract(cx, x->dtype, shape);
    size_t count;
    if (tensor_measure(cx, x->dtype, shape, &count) != OK)
        return NULL;
    if (count == 0)
        return tensor_share(cx, x->dtype, shape, 0, NULL);
    if (offset > x->count || count > x->count - offset) {
        error_format(&cx->err, ERR_INVALID, "shape %s at element %zu does not fit in shape %s",
                     shape_text(shape).text, offset, shape_text(&x->shape).text);
        return NULL;
    }
    Tensor *window = tensor_share(cx, x->dtype, shape, count, tensor_at(x, offset));
    if (window)
        window->owner = value_retain(x->owned_bytes ? x : x->owner);
    return window;
}

Tensor *tensor_reshape(Ctx *cx, Tensor *x, const Shape *shape) {
    if (!x || shape_equal(&x->shape, shape))
        return x;
    int64_t have = shape_product(&x->shape, 0, x->shape.rank), want = shape_product(shape, 0, shape->rank);
    if (dim_compatible(have, want))
        return tensor_window(cx, x, 0, shape);
    error_format(&cx->err, ERR_INVALID, "shape %s cannot become %s: the numbers of elements differ",
                 shape_text(&x->shape).text, shape_text(shape).text);
    return NULL;
}

Tensor *tensor_aligned(Ctx *cx, Tensor *x) {
    if (!x || x->kind != VALUE_TENSOR || !x->count ||
        ((uintptr_t)x->data & (MIN(dtype_size(x->dtype), sizeof(double)) - 1)) == 0)
        return x;
    return tensor_from(cx, x->dtype, &x->shape, x->data);
}

static Value *value_fill_items(Ctx *cx, Value *value, Value *const *items, size_t count) {
    if (!value_allocate(cx, value, count, sizeof(Value *)))
        return NULL;
    value->items = value->data;
    for (size_t k = 0; k < count; k++)
        value->items[k] = value_retain(items[k]);
    return value;
}

Value *value_sequence(Ctx *cx, DType dtype, Value *const *items, size_t count) {
    if (!items)
        return value_new(cx, VALUE_SEQUENCE, dtype, SHAPE(DIM_UNKNOWN));
    for (size_t k = 0; k < count; k++)
        if (!items[k])
            return NULL;
    return value_fill_items(cx, value_new(cx, VALUE_SEQUENCE, dtype, SHAPE((int64_t)count)), items, count);
}

/* The result is a view of the first items of its owner, a sequence that nobody else sees and that only grows.
 */
Value *value_sequence_append(Ctx *cx, const Value *sequence, Tensor *item) {
    Value *owner = sequence->owner;
    size_t count = sequence->count;
    if (!owner || owner->count != count || owner->owned_bytes == count * sizeof(Value *)) {
        owner = value_new(cx, VALUE_SEQUENCE, item->dtype, SHAPE(DIM_UNKNOWN));
        if (!value_allocate(cx, owner, 2 * count + 1, sizeof(Value *)))
            return NULL;
        owner->items = owner->data;
        for (owner->count = 0; owner->count < count; owner->count++)
            owner->items[owner->count] = value_retain(sequence->items[owner->count]);
    }
    Value *longer = value_new(cx, VALUE_SEQUENCE, item->dtype, SHAPE((int64_t)count + 1));
    if (!longer)
        return NULL;
    owner->items[owner->count++] = value_retain(item);
    longer->data = longer->items = owner->items;
    longer->count = owner->count;
    longer->owner = value_retain(owner);
    return longer;
}

Value *value_map(Ctx *cx, Tensor *keys, Tensor *values) {
    if (!keys || !values)
        return NULL;
    if (keys->count != values->count) {
        error_format(&cx->err, ERR_INVALID, "a map has %zu keys but %zu values", keys->count, values->count);
        return NULL;
    }
    Value *map = value_new(cx, VALUE_MAP, values->dtype, SHAPE((int64_t)keys->count));
    if (!value_fill_items(cx, map, (Value *[]){keys, values}, 2))
        return NULL;
    map->count = keys->count;
    return map;
}

Value *value_none(Ctx *cx) {
    return value_allocate(cx, value_new(cx, VALUE_NONE, DT_UNKNOWN, SHAPE_SCALAR), 0, 0);
}

void tensor_pack_bits(const Tensor *x, uint8_t *packed) {
    unsigned bits = dtype_info(x->dtype)->bits, waiting = 0, filled = 0;
    for (size_t k = 0; k < x->count; k++) {
        waiting |= (((const uint8_t *)x->data)[k] & ((1U << bits) - 1)) << filled;
        for (filled += bits; filled >= 8; filled -= 8, waiting >>= 8)
            *packed++ = (uint8_t)waiting;
    }
    if (filled)
        *packed = (uint8_t)waiting;
}

void tensor_unpack_bits(Tensor *x, const uint8_t *packed, size_t stride) {
    unsigned bits = dtype_info(x->dtype)->bits, waiting = 0, filled = 0;
    unsigned sign = dtype_in(x->dtype, TYPES_SIGNED) ? 1U << (bits - 1) : 0;
    uint8_t *codes = x->data;
    for (size_t k = 0, next = 0, count = x->count; k < count; k++, filled -= bits, waiting >>= bits) {
        for (; filled < bits; filled += 8, next += stride)
            waiting |= (unsigned)packed[next] << filled;
        codes[k] = (uint8_t)(((waiting & ((1U << bits) - 1)) ^ sign) - sign);
    }
}

double tensor_get(const Tensor *x, size_t index) {
    double value;
    lane_load(LANE_F64, &value, x->dtype, tensor_at(x, index), 1, 1);
    return value;
}

int64_t tensor_get_int(const Tensor *x, size_t index) {
    int64_t value;
    if (dtype_is_float(x->dtype))
        lane_store(LANE_F64, &(double){tensor_get(x, index)}, DT_I64, &value, 1);
    else
        lane_load(LANE_I64, &value, x->dtype, tensor_at(x, index), 1, 1);
    return value;
}

void tensor_set(Tensor *x, size_t index, double value) {
    lane_store(LANE_F64, &value, x->dtype, tensor_at(x, index), 1);
}

bool tensor_same_bits(const Tensor *a, const Tensor *b) {
    if (a->dtype != b->dtype || a->count != b->count || !a->data || !b->data)
        return false;
    if (a->data == b->data)
        return true;
    if (a->dtype != DT_STRING)
        return memcmp(a->data, b->data, tensor_bytes(a)) == 0;
    const Str *x = a->data, *y = b->data;
    for (size_t k = 0; k < a->count; k++)
        if (x[k].length != y[k].length || (x[k].length && memcmp(x[k].bytes, y[k].bytes, x[k].length) != 0))
            return false;
    return true;
}

bool value_identical(const Value *a, const Value *b) {
    if (a == b)
        return true;
    if (!a || !b || a->kind != b->kind || !shape_equal(&a->shape, &b->shape) || !a->data || !b->data)
        return false;
    if (a->kind == VALUE_TENSOR)
        return tensor_same_bits(a, b);
    for (size_t k = 0; k < value_item_count(a); k++)
        if (!value_identical(a->items[k], b->items[k]))
            return false;
    return a->dtype == b->dtype;
}

size_t value_footprint(const Value *value) {
    size_t bytes = (value->owner ? value->owner : value)->owned_bytes;
    for (size_t k = 0; k < value_item_count(value); k++)
        bytes += value_footprint(value->items[k]);
    return bytes;
}
