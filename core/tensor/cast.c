/* The casts of move.h. */
#include "base/checked.h"
#include "tensor/lane.h"
#include "tensor/move.h"

typedef struct Cast {
    const Tensor *x;
    Tensor *y;
    Lane lane;
} Cast;

enum { CAST_TASK = 64 * LANE_BLOCK };

static void cast_task(void *context, size_t task, int thread) {
    (void)thread;
    const Cast *cast = context;
    const Tensor *x = cast->x, *y = cast->y;
    size_t end = MIN(x->count, (task + 1) * CAST_TASK);
    for (size_t at = task * CAST_TASK; at < end; at += LANE_BLOCK) {
        size_t count = MIN(LANE_BLOCK, end - at);
        const char *from = tensor_at(x, at);
        char *to = tensor_at(y, at);
        LaneBlock block;
        if (y->dtype == lane_dtype(cast->lane))
            lane_load(cast->lane, to, x->dtype, from, 1, count);
        else
            lane_store(cast->lane, lane_view(cast->lane, &block, x->dtype, from, 1, count), y->dtype, to,
                       count);
    }
}

/* A lane in which the cast rounds once, and integers wrap. */
static Lane cast_lane(DType from, DType to) {
    if (to == DT_F64 || from == DT_F64)
        return LANE_F64;
    if (to == DT_F32 || dtype_is_float(from))
        return LANE_F32;
    return from == DT_U64 ? LANE_U64 : LANE_I64;
}

Tensor *tensor_cast(Ctx *cx, Tensor *x, DType dtype) {
    if (!x || x->dtype == dtype)
        return x;
    if (value_is_abstract(x))
        return tensor_abstract(cx, dtype, &x->shape);
    if (!dtype_in(x->dtype, TYPES_REAL) || !dtype_in(dtype, TYPES_REAL)) {
        error_format(&cx->err, ERR_INVALID, "%s cannot be converted to %s", dtype_name(x->dtype),
                     dtype_name(dtype));
        return NULL;
    }
    Cast cast = {x, tensor_new(cx, dtype, &x->shape), cast_lane(x->dtype, dtype)};
    if (cast.y)
        pool_run(cx->pool, divide_up(x->count, CAST_TASK), cast_task, &cast);
    return cast.y;
}

Tensor *tensor_widen(Ctx *cx, Tensor *x) {
    if (x && dtype_in(x->dtype, TYPES_REAL))
        x = tensor_cast(cx, x, lane_dtype(dtype_info(x->dtype)->lane));
    return tensor_aligned(cx, x);
}
