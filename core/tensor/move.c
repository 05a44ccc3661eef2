#include "tensor/move.h"

#include <string.h>

#include "base/checked.h"
#include "tensor/transpose.h"

/* A task moves about TASK_BYTES. A transposition goes in square tiles, whose rows each fill cache lines. */
enum { TASK_BYTES = 128 << 10, TILE = 64 };
enum { TO, FROM };

typedef struct Move {
    Walk walk; /* of elements; in a transposition, of bands of TILE rows */
    size_t size, per_task;
    char *to;
    const char *from;

    /* A transposition's plane: the source is contiguous down a column, the target along a row. */
    int64_t rows, columns, to_row, from_column;
    size_t bands;
} Move;

/* With a constant size, each memcpy becomes one load and one store. */
__attribute__((always_inline)) static inline void copy_sized(size_t size, char *restrict to, int64_t to_step,
                                                             const char *restrict from, int64_t from_step,
                                                             int64_t count) {
    if (to_step == 1 && from_step == 0) {
        for (int64_t k = 0; k < count; k++)
            memcpy(to + k * (int64_t)size, from, size);
        return;
    }
    for (int64_t k = 0; k < count; k++)
        memcpy(to + k * to_step * (int64_t)size, from + k * from_step * (int64_t)size, size);
}

static void copy_run(size_t size, char *to, int64_t to_step, const char *from, int64_t from_step,
                     int64_t count) {
    if (to_step == 1 && from_step == 1)
        memcpy(to, from, (size_t)count * size);
    else if (size == 4)
        copy_sized(4, to, to_step, from, from_step, count);
    else if (size == 8)
        copy_sized(8, to, to_step, from, from_step, count);
    else if (size == 2)
        copy_sized(2, to, to_step, from, from_step, count);
    else if (size == 1)
        copy_sized(1, to, to_step, from, from_step, count);
    else
        copy_sized(size, to, to_step, from, from_step, count);
}

static void move_runs(void *context, size_t task, int thread) {
    (void)thread;
    const Move *move = context;
    const Walk *walk = &move->walk;
    int64_t size = (int64_t)move->size;
    for (WalkRun run = walk_range(walk, task * move->per_task, (task + 1) * move->per_task);
         walk_next(walk, &run);)
        copy_run(move->size, move->to + run.offsets[TO] * size, walk->steps[TO],
                 move->from + run.offsets[FROM] * size, walk->steps[FROM], (int64_t)run.length);
}

static void transpose_tile(const Move *move, char *to, const char *from, int64_t rows, int64_t columns) {
    int64_t size = (int64_t)move->size;
    if (size == 4 && move->to_row > 0)
        words_transpose(to, (size_t)move->to_row, from, (size_t)move->from_column, (size_t)rows,
                        (size_t)columns);
    else
        for (int64_t row = 0; row < rows; row++)
            copy_run(move->size, to + row * move->to_row * size, 1, from + row * size, move->from_column,
                     columns);
}

static void move_bands(void *context, size_t task, int thread) {
    (void)thread;
    const Move *move = context;
    int64_t size = (int64_t)move->size;
    size_t end = MIN((task + 1) * move->per_task, move->walk.count * move->bands);
    for (size_t band = task * move->per_task; band < end; band++) {
        WalkRun plane = walk_range(&move->walk, band / move->bands, move->walk.count);
        int64_t row = (int64_t)(band % move->bands) * TILE;
        char *to = move->to + (plane.offsets[TO] + row * move->to_row) * size;
        const char *from = move->from + (plane.offsets[FROM] + row) * size;
        for (int64_t column = 0; column < move->columns; column += TILE)
            transpose_tile(move, to + column * size, from + column * move->from_column * size,
                           MIN(TILE, move->rows - row), MIN(TILE, move->columns - column));
    }
}

/* The axis along which the source is contiguous, if the runs would cross it; else -1. */
static int transposed_axis(const Walk *walk) {
    if (walk->steps[TO] != 1 || walk->steps[FROM] <= 1)
        return -1;
    for (int axis = 0; axis < walk->shape.rank - 1; axis++)
        if (walk->strides[FROM].of[axis] == 1)
            return axis;
    return -1;
}

static void move_transposed(Ctx *cx, Move *move, int axis) {
    Walk whole = move->walk;
    int last = whole.shape.rank - 1;
    move->rows = whole.shape.dims[axis];
    move->columns = whole.shape.dims[last];
    move->to_row = whole.strides[TO].of[axis];
    move->from_column = whole.steps[FROM];
    move->bands = (size_t)divide_up(move->rows, TILE);
    whole.shape.dims[axis] = whole.shape.dims[last] = 1;
    walk_init(&move->walk, &whole.shape, 2, whole.strides);
    move->per_task = move->per_task / (size_t)(MIN(TILE, move->rows) * move->columns) + 1;
    pool_run(cx->pool, (move->walk.count * move->bands - 1) / move->per_task + 1, move_bands, move);
}

void move_strided(Ctx *cx, size_t element_size, const Shape *shape, void *to, const Strides *to_strides,
                  const void *from, const Strides *from_strides) {
    Move move = {.size = element_size, .to = to, .from = from};
    walk_init(&move.walk, shape, 2, (Strides[]){*to_strides, *from_strides});
    if (!move.walk.count || !element_size)
        return;
    move.per_task = MAX(1, TASK_BYTES / element_size);
    int axis = transposed_axis(&move.walk);
    if (axis >= 0)
        move_transposed(cx, &move, axis);
    else
        pool_run(cx->pool, (move.walk.count - 1) / move.per_task + 1, move_runs, &move);
}

static bool strides_contiguous(const Shape *shape, const Strides *strides) {
    Strides own;
    shape_strides(shape, own.of);
    for (int k = 0; k < shape->rank; k++)
        if (shape->dims[k] > 1 && strides->of[k] != own.of[k])
            return false;
    return true;
}

Tensor *tensor_strided(Ctx *cx, Tensor *x, const Shape *shape, int64_t offset, const Strides *strides) {
    if (!x)
        return NULL;
    if (value_is_abstract(x))
        return tensor_abstract(cx, x->dtype, shape);
    /* Share the data where that neither keeps a much larger buffer alive nor passes on misalignment. */
    int64_t count = shape_product(shape, 0, shape->rank);
    size_t size = dtype_size(x->dtype);
    if (count > 0 && (size_t)count * 2 >= value_footprint(x) / size && (uintptr_t)x->data % size == 0 &&
        strides_contiguous(shape, strides))
        return tensor_window(cx, x, (size_t)offset, shape);
    Tensor *y = tensor_new(cx, x->dtype, shape);
    if (y && y->count) {
        Strides own;
        shape_strides(shape, own.of);
        move_strided(cx, size, shape, y->data, &own, (char *)x->data + offset * (int64_t)size, strides);
    }
    return y;
}

Tensor *tensor_transpose(Ctx *cx, Tensor *x, const int *perm) {
    if (!x || x->shape.rank == RANK_UNKNOWN)
        return x;
    Shape shape = {.rank = x->shape.rank};
    Strides own, strides = {{0}};
    shape_strides(&x->shape, own.of);
    for (int k = 0; k < shape.rank; k++) {
        shape.dims[k] = x->shape.dims[perm[k]];
        strides.of[k] = own.of[perm[k]];
    }
    return tensor_strided(cx, x, &shape, 0, &strides);
}

Tensor *tensor_expand(Ctx *cx, Tensor *x, const Shape *shape) {
    if (!x)
        return NULL;
    if (!shape_broadcasts_to(&x->shape, shape)) {
        error_format(&cx->err, ERR_INVALID, "shape %s does not broadcast to %s", shape_text(&x->shape).text,
                     shape_text(shape).text);
        return NULL;
    }
    if (!shape_known(shape))
        return tensor_abstract(cx, x->dtype, shape);
    Strides strides = strides_broadcast(&x->shape, shape->rank);
    return tensor_strided(cx, x, shape, 0, &strides);
}

Tensor *tensor_full(Ctx *cx, const Tensor *value, const Shape *shape) {
    if (!value)
        return NULL;
    if (value->count != 1) {
        error_format(&cx->err, value_is_abstract(value) ? ERR_NOT_KNOWN : ERR_INVALID,
                     "the value to fill with must be one element, not %s", shape_text(&value->shape).text);
        return NULL;
    }
    Tensor *y = tensor_new(cx, value->dtype, shape);
    if (y)
        move_strided(cx, dtype_size(y->dtype), SHAPE((int64_t)y->count), y->data, &(Strides){{1}},
                     value->data, &(Strides){{0}});
    return y;
}

Tensor *tensor_narrow(Ctx *cx, Tensor *x, int axis, int64_t start, int64_t length) {
    if (!x || x->shape.rank == RANK_UNKNOWN)
        return x;
    Shape shape = x->shape;
    shape.dims[axis] = length;
    if (value_is_abstract(x) || !dim_known(start) || !dim_known(length))
        return tensor_abstract(cx, x->dtype, &shape);
    if (start < 0 || length < 0 || start > x->shape.dims[axis] - length) {
        error_format(&cx->err, ERR_INVALID, "%lld elements from %lld on do not fit axis %d of shape %s",
                     (long long)length, (long long)start, axis, shape_text(&x->shape).text);
        return NULL;
    }
    Strides strides;
    shape_strides(&x->shape, strides.of);
    return tensor_strided(cx, x, &shape, start * strides.of[axis], &strides);
}

/* Adds one part to `shape`, which starts with an unknown rank. */
static Status concat_shape(Ctx *cx, Shape *shape, const Shape *part, int axis) {
    if (shape->rank == RANK_UNKNOWN) {
        *shape = *part;
        return axis >= 0 && axis < part->rank
                   ? OK
                   : INVALID(cx, "axis %d is out of range for rank %d", axis, part->rank);
    }
    bool fits = shape->rank == part->rank;
    for (int k = 0; fits && k < shape->rank; k++)
        fits = k == axis || dim_compatible(shape->dims[k], part->dims[k]);
    if (!fits)
        return INVALID(cx, "shapes %s and %s cannot be joined along axis %d", shape_text(shape).text,
                       shape_text(part).text, axis);
    for (int k = 0; k < shape->rank; k++)
        if (k == axis)
            shape->dims[k] = dim_add(shape->dims[k], part->dims[k]);
        else if (dim_known(part->dims[k]) || shape->dims[k] == DIM_UNKNOWN)
            shape->dims[k] = part->dims[k];
    return OK;
}

static Status concat_measure(Ctx *cx, Tensor *const *parts, size_t count, int axis, Tensor *result,
                             bool *abstract) {
    if (!count)
        return INVALID(cx, "there is nothing to join");
    bool unranked = false;
    for (size_t k = 0; k < count; k++) {
        NEED(cx, parts[k]);
        DType dtype = parts[k]->dtype;
        if (dtype && result->dtype && dtype != result->dtype)
            return INVALID(cx, "%s and %s cannot be joined", dtype_name(result->dtype), dtype_name(dtype));
        result->dtype = dtype ? dtype : result->dtype;
        *abstract |= value_is_abstract(parts[k]);
        if (parts[k]->shape.rank == RANK_UNKNOWN)
            unranked = true;
        else
            TRY(concat_shape(cx, &result->shape, &parts[k]->shape, axis));
    }
    if (unranked && result->shape.rank != RANK_UNKNOWN)
        result->shape.dims[axis] = DIM_UNKNOWN;
    return OK;
}

Tensor *tensor_concat(Ctx *cx, Tensor *const *parts, size_t count, int axis) {
    Tensor type = {.shape.rank = RANK_UNKNOWN};
    bool abstract = false;
    if (concat_measure(cx, parts, count, axis, &type, &abstract) != OK)
        return NULL;
    for (size_t k = 0; !abstract && k < count; k++) /* as when a cache is still empty */
        if (parts[k]->count && shape_equal(&parts[k]->shape, &type.shape))
            return tensor_aligned(cx, parts[k]);
    Tensor *y = (abstract ? tensor_abstract : tensor_new)(cx, type.dtype, &type.shape);
    if (!y || !y->count)
        return y;
    int64_t outer = shape_product(&y->shape, 0, axis);
    size_t size = dtype_size(y->dtype);
    char *to = y->data;
    for (size_t k = 0; k < count; k++) {
        int64_t inner = (int64_t)parts[k]->count / outer;
        move_strided(cx, size, SHAPE(outer, inner), to, &(Strides){{(int64_t)y->count / outer, 1}},
                     parts[k]->data, &(Strides){{inner, 1}});
        to += (size_t)inner * size;
    }
    return y;
}
