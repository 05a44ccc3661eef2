#include "tensor/take.h"

#include <inttypes.h>
#include <string.h>

#include "tensor/axes.h"
#include "tensor/move.h"

Status index_resolve(Ctx *cx, int64_t index, int64_t length, int64_t *resolved) {
    if (index < -length || index >= length)
        return INVALID(cx, "index %" PRId64 " is out of range for a length of %" PRId64, index, length);
    *resolved = index < 0 ? index + length : index;
    return OK;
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

Tensor *tensor_repeat_blocks(Ctx *cx, Tensor *x, int axis, int64_t block, int64_t length) {
    if (!x || block == 1)
        return x;
    if (value_is_abstract(x)) {
        Shape shape = x->shape;
        shape.dims[axis] = length;
        return tensor_abstract(cx, x->dtype, &shape);
    }
    int64_t *places = ctx_scratch(cx, x->count ? (size_t)length : 0, sizeof *places);
    for (int64_t k = 0; places && x->count && k < length; k++)
        places[k] = k / block;
    return places ? tensor_take(cx, x, axis, places, (size_t)length) : NULL;
}

static Status check_ids(Ctx *cx, const Tensor *table, const Tensor *ids, const char *what) {
    NEED(cx, table && ids);
    if (table->shape.rank != 2 || ids->shape.rank != 2)
        return INVALID(cx, "the %ss and their table must have rank 2", what);
    for (const int64_t *id = ids->data; id < (const int64_t *)ids->data + ids->count; id++)
        if (*id < 0 || *id >= table->shape.dims[0])
            return INVALID(cx, "%s %" PRId64 " is outside a table of %" PRId64 " rows", what, *id,
                           table->shape.dims[0]);
    return OK;
}

Tensor *tensor_look_up(Ctx *cx, const Tensor *table, Tensor *ids, const char *what) {
    ids = tensor_aligned(cx, tensor_cast(cx, ids, DT_I64));
    if (check_ids(cx, table, ids, what) != OK)
        return NULL;
    return tensor_reshape(cx, tensor_take(cx, table, 0, ids->data, ids->count),
                          SHAPE(ids->shape.dims[0], ids->shape.dims[1], table->shape.dims[1]));
}

Tensor *tensor_counting(Ctx *cx, int64_t count) {
    Tensor *y = tensor_new(cx, DT_I64, SHAPE(count));
    for (int64_t k = 0; y && k < count; k++)
        ((int64_t *)y->data)[k] = k;
    return y;
}
