/* Every reduction is brought to the form [outer, length, inner], and folds the middle axis. Floats
 * accumulate in float64. */
#include "tensor/reduce.h"

#include <math.h>

#include "base/checked.h"
#include "base/platform.h"
#include "tensor/lane.h"
#include "tensor/move.h"

/* Elements read by one task, unless one result needs more. */
enum { REDUCE_TASK = 1 << 15 };

typedef void (*Combine)(void *restrict totals, const void *restrict values, size_t count);

#define COMBINE(name, type, expression)                                                                      \
    static void name(void *restrict totals, const void *restrict values, size_t count) {                     \
        typedef type Element;                                                                                \
        for (size_t k = 0; k < count; k++) {                                                                 \
            Element a = ((Element *)totals)[k], b = ((const Element *)values)[k];                            \
            ((Element *)totals)[k] = (expression);                                                           \
        }                                                                                                    \
    }

VECTORISED COMBINE(sum_f64, double, a + b);
VECTORISED COMBINE(min_f64, double, a < b || isnan(a) ? a : b);
VECTORISED COMBINE(max_f64, double, a > b || isnan(a) ? a : b);
COMBINE(product_f64, double, (a * b));
COMBINE(sum_bits, uint64_t, a + b);
COMBINE(product_bits, uint64_t, (a * b));
COMBINE(min_i64, int64_t, MIN(a, b));
COMBINE(max_i64, int64_t, MAX(a, b));
COMBINE(min_u64, uint64_t, MIN(a, b));
COMBINE(max_u64, uint64_t, MAX(a, b));

static const Combine combiners[][LANE_NONE] = {
    [REDUCE_SUM] = {NULL, sum_f64, sum_bits, sum_bits},
    [REDUCE_MEAN] = {NULL, sum_f64, sum_bits, sum_bits},
    [REDUCE_PRODUCT] = {NULL, product_f64, product_bits, product_bits},
    [REDUCE_MIN] = {NULL, min_f64, min_i64, min_u64},
    [REDUCE_MAX] = {NULL, max_f64, max_i64, max_u64},
};

/* A unit of work gives one result if `inner` is 1, and else one block of adjacent results. */
typedef struct ReduceJob {
    Reduction reduction;
    Lane lane;
    const Tensor *x;
    Tensor *y;
    size_t length, inner, blocks, units, units_per_task;
} ReduceJob;

/* Folds `total` elements, from `offset` on and in slices `stride` apart, into `width` totals. */
static void fold_slices(const ReduceJob *job, LaneBlock *totals, size_t offset, size_t stride, size_t width,
                        size_t total) {
    DType dtype = job->x->dtype;
    size_t size = dtype_size(dtype);
    const char *stored = (const char *)job->x->data + offset * size;
    LaneBlock block;
    lane_load(job->lane, totals, dtype, stored, 1, width);
    for (size_t done = width; done < total; done += width) {
        stored += stride * size;
        size_t count = MIN(width, total - done);
        combiners[job->reduction][job->lane](totals, lane_view(job->lane, &block, dtype, stored, 1, count),
                                             count);
    }
}

static void fold_row(const ReduceJob *job, LaneBlock *totals, size_t row) {
    size_t width = MIN(job->length, LANE_BLOCK);
    fold_slices(job, totals, row * job->length, width, width, job->length);
    for (; width > 1; width -= width / 2)
        combiners[job->reduction][job->lane](totals, &totals->u64[width - width / 2], width / 2);
}

static void store_totals(const ReduceJob *job, LaneBlock *totals, size_t offset, size_t count) {
    for (size_t k = 0; k < count && job->reduction == REDUCE_MEAN; k++) {
        if (job->lane == LANE_F64)
            totals->f64[k] /= (double)job->length;
        else if (job->lane == LANE_I64)
            totals->i64[k] /= (int64_t)job->length;
        else
            totals->u64[k] /= job->length;
    }
    DType dtype = job->y->dtype;
    lane_store(job->lane, totals, dtype, (char *)job->y->data + offset * dtype_size(dtype), count);
}

static void reduce_task(void *context, size_t task, int thread) {
    (void)thread;
    const ReduceJob *job = context;
    LaneBlock totals;
    size_t end = MIN((task + 1) * job->units_per_task, job->units);
    for (size_t unit = task * job->units_per_task; unit < end; unit++) {
        size_t outer = unit / job->blocks;
        size_t column = unit % job->blocks * LANE_BLOCK;
        size_t width = MIN(job->inner - column, LANE_BLOCK);
        if (job->inner == 1)
            fold_row(job, &totals, outer);
        else
            fold_slices(job, &totals, outer * job->length * job->inner + column, job->inner, width,
                        width * job->length);
        store_totals(job, &totals, outer * job->inner + column, width);
    }
}

/* The result of reducing no elements. */
static Tensor *fill_neutral(Tensor *y, Reduction reduction) {
    const DTypeInfo *info = dtype_info(y->dtype);
    bool real = dtype_is_float(y->dtype);
    const double neutral[] = {[REDUCE_SUM] = 0,
                              [REDUCE_MEAN] = NAN,
                              [REDUCE_PRODUCT] = 1,
                              [REDUCE_MIN] = real ? INFINITY : info->highest,
                              [REDUCE_MAX] = real ? -INFINITY : info->lowest};
    for (size_t k = 0; k < y->count; k++)
        tensor_set(y, k, neutral[reduction]);
    return y;
}

/* Makes the reduced axes adjacent, by moving them last unless they already are, and counts the
 * elements that follow them. */
static Tensor *gather_axes(Ctx *cx, Tensor *x, uint32_t axes, size_t *inner) {
    const Shape *shape = &x->shape;
    bool seen = false;
    bool adjacent = true;
    *inner = 1;
    for (int k = 0; k < shape->rank; k++) {
        if (axes >> k & 1 && shape->dims[k] != 1) {
            adjacent &= !seen || *inner == 1;
            seen = true;
            *inner = 1;
        } else {
            *inner *= (size_t)shape->dims[k];
        }
    }
    if (adjacent)
        return x;
    int perm[MAX_RANK];
    int placed = 0;
    for (uint32_t reduced = 0; reduced <= 1; reduced++)
        for (int k = 0; k < shape->rank; k++)
            if ((axes >> k & 1) == reduced)
                perm[placed++] = k;
    *inner = 1;
    return tensor_transpose(cx, x, perm);
}

static Shape reduced_shape(const Shape *shape, uint32_t axes, bool keep_dims) {
    if (shape->rank == RANK_UNKNOWN)
        return *shape;
    Shape result = {0};
    for (int k = 0; k < shape->rank; k++)
        if (!(axes >> k & 1) || keep_dims)
            result.dims[result.rank++] = axes >> k & 1 ? 1 : shape->dims[k];
    return result;
}

Tensor *tensor_reduce(Ctx *cx, Tensor *x, Reduction reduction, uint32_t axes, bool keep_dims) {
    if (!x)
        return NULL;
    Shape shape = reduced_shape(&x->shape, axes, keep_dims);
    if (value_is_abstract(x))
        return tensor_abstract(cx, x->dtype, &shape);
    ReduceJob job = {reduction, dtype_is_float(x->dtype) ? LANE_F64 : dtype_info(x->dtype)->lane};
    if (job.lane == LANE_NONE) {
        (void)INVALID(cx, "cannot reduce a tensor of %s", dtype_name(x->dtype));
        return NULL;
    }
    job.y = tensor_new(cx, x->dtype, &shape);
    if (!job.y)
        return NULL;
    if (x->count == 0)
        return fill_neutral(job.y, reduction);
    job.x = gather_axes(cx, x, axes, &job.inner);
    if (!job.x)
        return NULL;
    job.length = x->count / job.y->count;
    job.blocks = divide_up(job.inner, LANE_BLOCK);
    job.units = job.y->count / job.inner * job.blocks;
    job.units_per_task = MAX(REDUCE_TASK / (job.length * MIN(job.inner, LANE_BLOCK)), 1);
    pool_run(cx->pool, divide_up(job.units, job.units_per_task), reduce_task, &job);
    return job.y;
}
