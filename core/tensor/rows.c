#include "tensor/rows.h"

#include "base/checked.h"
#include "tensor/move.h"

/* Elements in one task, unless a row has more. */
enum { ROWS_TASK = 1 << 14 };

typedef struct RowsJob {
    RowFunction function;
    const void *context;
    Lane lane;
    const Tensor *x;
    Tensor *y;
    size_t rows, length, rows_per_task;
    uint64_t *scratch; /* two rows for each thread */
} RowsJob;

static void rows_task(void *context, size_t task, int thread) {
    const RowsJob *job = context;
    size_t length = job->length;
    uint64_t *widened = job->scratch + (size_t)thread * 2 * length;
    uint64_t *result = widened + length;
    size_t in_bytes = length * dtype_size(job->x->dtype);
    size_t out_bytes = length * dtype_size(job->y->dtype);
    bool direct = job->y->dtype == lane_dtype(job->lane);
    size_t end = MIN((task + 1) * job->rows_per_task, job->rows);
    for (size_t row = task * job->rows_per_task; row < end; row++) {
        const char *stored = (const char *)job->x->data + row * in_bytes;
        void *out = (char *)job->y->data + row * out_bytes;
        const void *in = lane_view(job->lane, widened, job->x->dtype, stored, 1, length);
        job->function(direct ? out : result, in, length, row, job->context);
        if (!direct)
            lane_store(job->lane, result, job->y->dtype, out, length);
    }
}

static Tensor *swap_last_two(Ctx *cx, Tensor *x) {
    return tensor_transpose(cx, x, (int[]){0, 2, 1});
}

Tensor *tensor_map_rows(Ctx *cx, Tensor *x, int axis, Lane lane, DType dtype, RowFunction function,
                        const void *context) {
    if (!x)
        return NULL;
    const Shape *shape = &x->shape;
    if (value_is_abstract(x))
        return tensor_abstract(cx, dtype, shape);
    if (x->count == 0)
        return tensor_new(cx, dtype, shape);
    int64_t inner = shape_product(shape, axis + 1, shape->rank);
    Tensor *rows = x;
    if (inner != 1)
        rows = swap_last_two(
            cx, tensor_reshape(cx, x, SHAPE(shape_product(shape, 0, axis), shape->dims[axis], inner)));
    if (!rows)
        return NULL;

    RowsJob job = {function, context, lane, rows, .length = (size_t)shape->dims[axis]};
    job.rows = x->count / job.length;
    job.rows_per_task = MAX(ROWS_TASK / job.length, 1);
    size_t tasks = divide_up(job.rows, job.rows_per_task);
    job.y = tensor_new(cx, dtype, &rows->shape);
    job.scratch = ctx_scratch(cx, job.length, 2 * sizeof(uint64_t) * (size_t)pool_threads(cx->pool));
    if (!job.y || !job.scratch)
        return NULL;
    pool_run(cx->pool, tasks, rows_task, &job);
    return inner == 1 ? job.y : tensor_reshape(cx, swap_last_two(cx, job.y), shape);
}
