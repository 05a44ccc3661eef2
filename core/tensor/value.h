/* Values: immutable once filled, contiguous and counted. See ctx.h for who owns them.
 *
 * Throughout tensor/, a function given a NULL tensor returns NULL and leaves the error as it is, so
 * calls nest and one check at the end is enough.
 *
 * A tensor without data is *abstract*: shape inference knows at most its dtype and shape. */
#pragma once

#include "tensor/ctx.h"
#include "tensor/dtype.h"
#include "tensor/shape.h"

typedef enum ValueKind {
    VALUE_TENSOR,
    VALUE_SEQUENCE, /* `items` holds `count` values */
    VALUE_MAP,      /* `items` holds two tensors of rank 1 and equal length: keys and values */
    VALUE_NONE,     /* an empty optional; a present one is simply its value */
} ValueKind;

struct Value {
    ValueKind kind;
    DType dtype;  /* of a tensor, a sequence's tensors or a map's values; DT_UNKNOWN if not known */
    Shape shape;  /* a tensor's; [count] for a sequence; [entries] for a map; rank 0 for none */
    size_t count; /* elements or items; 0 if abstract */
    void *data;   /* misaligned only where it lies in a mapped file */
    Value **items;

    int references;
    Value *owner;       /* the value whose data this one shares */
    size_t owned_bytes; /* of the heap */
    Heap *heap;
};

typedef Value Tensor;

Value *value_retain(Value *value); /* passes NULL on */
void value_release(Value *value);  /* ignores NULL */

/* Elements are uninitialised. Fails on a negative, unknown or too large dimension. */
Tensor *tensor_new(Ctx *cx, DType dtype, const Shape *shape);
Tensor *tensor_zeros(Ctx *cx, DType dtype, const Shape *shape);
Tensor *tensor_from(Ctx *cx, DType dtype, const Shape *shape, const void *elements); /* copies */
Tensor *tensor_scalar(Ctx *cx, DType dtype, double value);
Tensor *tensor_abstract(Ctx *cx, DType dtype, const Shape *shape);

/* Shares bytes that outlive the run, such as a mapped file's. Fails unless the size is exact. */
Tensor *tensor_borrow(Ctx *cx, DType dtype, const Shape *shape, Bytes bytes);

/* Shares the data, from element `offset` on, under another shape. */
Tensor *tensor_window(Ctx *cx, Tensor *x, size_t offset, const Shape *shape);
Tensor *tensor_reshape(Ctx *cx, Tensor *x, const Shape *shape); /* the same count */

/* `x` itself, or a copy if it is misaligned. */
Tensor *tensor_aligned(Ctx *cx, Tensor *x);

/* Retains the items. With NULL items, an abstract sequence of unknown length. */
Value *value_sequence(Ctx *cx, DType dtype, Value *const *items, size_t count);
/* With one more item. A chain of these shares its items, so each takes constant time on average. */
Value *value_sequence_append(Ctx *cx, const Value *sequence, Tensor *item);
Value *value_map(Ctx *cx, Tensor *keys, Tensor *values);
Value *value_none(Ctx *cx);

static inline bool value_is_abstract(const Value *value) {
    return !value->data;
}

static inline size_t tensor_bytes(const Tensor *x) {
    return x->count * dtype_size(x->dtype);
}

static inline char *tensor_at(const Tensor *x, size_t index) {
    return (char *)x->data + index * dtype_size(x->dtype);
}

/* One element of a tensor in TYPES_REAL, converted. For cold paths; blocks go through lane.h. */
double tensor_get(const Tensor *x, size_t index);
int64_t tensor_get_int(const Tensor *x, size_t index);
void tensor_set(Tensor *x, size_t index, double value);

/* Outside this program, elements of fewer than eight bits form one stream, from the low bits up. `stride` is
 * the distance between its bytes. */
static inline size_t tensor_packed_bytes(const Tensor *x) {
    return divide_up(x->count * dtype_info(x->dtype)->bits, 8);
}
void tensor_pack_bits(const Tensor *x, uint8_t *packed);
void tensor_unpack_bits(Tensor *x, const uint8_t *packed, size_t stride);

/* The same kind, dtype, shape and bits. */
bool value_identical(const Value *a, const Value *b);

/* The same elements, whatever the shape. */
bool tensor_same_bits(const Tensor *a, const Tensor *b);

/* Bytes of heap that holding the value keeps in use. */
size_t value_footprint(const Value *value);
