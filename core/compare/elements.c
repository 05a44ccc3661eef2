#include "compare/elements.h"

#include <stdatomic.h>
#include <string.h>

#include "tensor/move.h"

static Tensor *flatten_strings(Ctx *cx, const Tensor *x) {
    Tensor *flat = tensor_new(cx, DT_F64, &x->shape);
    const Str *strings = x->data;
    /* Spread over the summary's 26 letters, with all the bits that a double holds. */
    for (size_t k = 0; flat && k < x->count; k++)
        ((double *)flat->data)[k] =
            26 * 0x1p-53 * (double)(hash_bytes(strings[k].bytes, strings[k].length, 0) >> 11);
    return flat;
}

static Tensor *flatten_sequence(Ctx *cx, const Value *sequence) {
    if (sequence->count == 0)
        return tensor_zeros(cx, DT_F64, SHAPE(0));
    Tensor **parts = ctx_scratch(cx, sequence->count, sizeof(Tensor *));
    if (!parts)
        return NULL;
    bool mixed = false;
    for (size_t k = 0; k < sequence->count; k++) {
        Tensor *part = elements_flatten(cx, sequence->items[k]);
        parts[k] = part ? tensor_reshape(cx, part, SHAPE((int64_t)part->count)) : NULL;
        if (!parts[k])
            return NULL;
        mixed |= parts[k]->dtype != parts[0]->dtype;
    }
    for (size_t k = 0; mixed && k < sequence->count; k++) {
        parts[k] = tensor_cast(cx, parts[k], DT_F64);
        if (!parts[k])
            return NULL;
    }
    return tensor_concat(cx, parts, sequence->count, 0);
}

Tensor *elements_flatten(Ctx *cx, Value *value) {
    Tensor *keys = NULL, *values = NULL;
    if (value->kind == VALUE_NONE)
        return tensor_zeros(cx, DT_F64, SHAPE(0));
    if (value->kind == VALUE_SEQUENCE)
        return flatten_sequence(cx, value);
    if (value->kind == VALUE_MAP)
        return map_sorted(cx, value, &keys, &values) == OK ? elements_flatten(cx, values) : NULL;
    if (value->dtype == DT_STRING)
        return flatten_strings(cx, value);
    if (dtype_in(value->dtype, TYPES_COMPLEX))
        return tensor_from(cx, value->dtype == DT_C64 ? DT_F32 : DT_F64, SHAPE((int64_t)value->count, 2),
                           value->data);
    return value;
}

static size_t item_count(const Value *value) {
    if (value->kind == VALUE_MAP)
        return 2;
    return value->kind == VALUE_SEQUENCE ? value->count : 0;
}

bool elements_known(const Value *value) {
    if (value->kind == VALUE_NONE)
        return true;
    if (value_is_abstract(value))
        return false;
    for (size_t k = 0; k < item_count(value); k++)
        if (!elements_known(value->items[k]))
            return false;
    return true;
}

bool elements_correspond(const Value *a, const Value *b) {
    if (a->kind != b->kind || a->count != b->count || !elements_known(a) || !elements_known(b))
        return false;
    if (a->kind == VALUE_TENSOR)
        return (a->dtype == DT_STRING) == (b->dtype == DT_STRING) &&
               dtype_in(a->dtype, TYPES_COMPLEX) == dtype_in(b->dtype, TYPES_COMPLEX);
    for (size_t k = 0; k < item_count(a); k++)
        if (!elements_correspond(a->items[k], b->items[k]))
            return false;
    return true;
}

const char *kind_words(ValueKind kind) {
    static const char *const words[] = {"a tensor", "a sequence", "a map", "an empty optional"};
    return words[kind];
}

static int compare_keys(const void *left, const void *right, void *context) {
    const Tensor *keys = context;
    size_t i = *(const size_t *)left, j = *(const size_t *)right;
    int order = 0;
    if (keys->dtype == DT_STRING) {
        Str a = ((const Str *)keys->data)[i], b = ((const Str *)keys->data)[j];
        if (a.length && b.length)
            order = memcmp(a.bytes, b.bytes, MIN(a.length, b.length));
        if (!order)
            order = (a.length > b.length) - (a.length < b.length);
    } else {
        int64_t a = tensor_get_int(keys, i), b = tensor_get_int(keys, j);
        order = (a > b) - (a < b);
    }
    return order ? order : (i > j) - (i < j);
}

static Tensor *reordered(Ctx *cx, const Tensor *x, const size_t *order) {
    Tensor *y = tensor_new(cx, x->dtype, &x->shape);
    size_t size = dtype_size(x->dtype);
    for (size_t k = 0; y && k < x->count; k++)
        memcpy((char *)y->data + k * size, tensor_at(x, order[k]), size);
    return y;
}

Status map_sorted(Ctx *cx, const Value *map, Tensor **keys, Tensor **values) {
    size_t count = map->items[0]->count;
    size_t *order = ctx_scratch(cx, count, sizeof *order);
    NEED(cx, order);
    for (size_t k = 0; k < count; k++)
        order[k] = k;
    qsort_r(order, count, sizeof *order, compare_keys, map->items[0]);
    NEED(cx, *keys = reordered(cx, map->items[0], order));
    NEED(cx, *values = reordered(cx, map->items[1], order));
    return OK;
}

const void *elements_block(const Tensor *x, Lane lane, size_t start, int64_t stride, size_t count,
                           LaneBlock *scratch) {
    if (stride == 1 && x->dtype == lane_dtype(lane))
        return tensor_at(x, start);
    lane_load(lane, scratch, x->dtype, tensor_at(x, start), stride, count);
    return scratch;
}

uint64_t elements_gap(const Tensor *a, const Tensor *b, size_t index) {
    Lane lane = a->dtype == DT_U64 ? LANE_U64 : LANE_I64;
    uint64_t x = 0, y = 0;
    lane_load(lane, &x, a->dtype, tensor_at(a, index), 1, 1);
    lane_load(lane, &y, b->dtype, tensor_at(b, index), 1, 1);
    bool below = lane == LANE_U64 ? x < y : (int64_t)x < (int64_t)y;
    return below ? y - x : x - y;
}

Chunks chunks_of(size_t total) {
    size_t size = MAX((total / MOST_CHUNKS / LANE_BLOCK + 1) * LANE_BLOCK, (size_t)LEAST_CHUNK);
    return (Chunks){.count = (total + size - 1) / size, .size = size, .total = total};
}

typedef struct Equality {
    const Tensor *a, *b;
    Chunks chunks;
    atomic_bool differs;
} Equality;

static void equality_task(void *context, size_t task, int thread) {
    (void)thread;
    Equality *job = context;
    size_t start = task * job->chunks.size;
    size_t bytes = (chunk_end(&job->chunks, task) - start) * dtype_size(job->a->dtype);
    if (!job->differs && memcmp(tensor_at(job->a, start), tensor_at(job->b, start), bytes) != 0)
        job->differs = true;
}

bool elements_identical(Ctx *cx, const Value *a, const Value *b) {
    bool large = a->kind == VALUE_TENSOR && b->kind == VALUE_TENSOR && a->count == b->count &&
                 a->count > 4 * (size_t)LEAST_CHUNK && a->dtype != DT_STRING && a->data != b->data;
    if (!large || a->dtype != b->dtype || !shape_equal(&a->shape, &b->shape))
        return value_identical(a, b);
    /* Most tensors that differ do so from the start, and are not worth waking the pool. */
    if (memcmp(a->data, b->data, LANE_BLOCK) != 0)
        return false;
    Equality job = {a, b, chunks_of(a->count)};
    pool_run(cx->pool, job.chunks.count, equality_task, &job);
    return !job.differs;
}
