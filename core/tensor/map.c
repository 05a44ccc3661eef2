#include "tensor/map.h"

#include "base/checked.h"
#include "tensor/walk.h"

/* Elements in one task: enough to be worth waking a thread for. */
enum { MAP_TASK = 1 << 15 };

typedef struct MapJob {
    MapFunction function;
    MapShortcut shortcut;
    const double *params;
    Lane lane;
    Tensor *const *in;
    int count;
    Tensor *out;
    Walk walk;
} MapJob;

/* An input's block in the lane. It is kept, since a broadcast input offers the same one again. */
typedef struct Operand {
    LaneBlock block;
    const void *values;
    int64_t offset;
    size_t length, size;
} Operand;

static const void *operand_view(Operand *operand, Lane lane, const Tensor *x, int64_t offset, int64_t step,
                                size_t length) {
    if (offset != operand->offset || length > operand->length) {
        const char *stored = (const char *)x->data + (size_t)offset * operand->size;
        operand->values = lane_view(lane, &operand->block, x->dtype, stored, step, length);
        operand->offset = offset;
        operand->length = length;
    }
    return operand->values;
}

static void map_task(void *context, size_t task, int thread) {
    (void)thread;
    const MapJob *job = context;
    const Walk *walk = &job->walk;
    Operand operands[MAP_INPUTS];
    for (int k = 0; k < job->count; k++) {
        operands[k].offset = -1;
        operands[k].length = 0;
        operands[k].size = dtype_size(job->in[k]->dtype);
    }
    LaneBlock result;
    bool direct = job->out->dtype == lane_dtype(job->lane);
    size_t out_size = dtype_size(job->out->dtype);
    size_t begin = task * MAP_TASK;
    for (WalkRun run = walk_range(walk, begin, MIN(begin + MAP_TASK, walk->count)); walk_next(walk, &run);) {
        for (size_t at = 0; at < run.length; at += LANE_BLOCK) {
            size_t length = MIN(run.length - at, LANE_BLOCK);
            const void *in[MAP_INPUTS] = {0};
            for (int k = 0; k < job->count; k++)
                in[k] = operand_view(&operands[k], job->lane, job->in[k],
                                     run.offsets[k] + (int64_t)at * walk->steps[k], walk->steps[k], length);
            void *stored = (char *)job->out->data + (run.position + at) * out_size;
            job->function(direct ? stored : &result, in, length, job->params);
            if (!direct)
                lane_store(job->lane, &result, job->out->dtype, stored, length);
        }
    }
}

static void shortcut_task(void *context, size_t task, int thread) {
    (void)thread;
    const MapJob *job = context;
    const Walk *walk = &job->walk;
    for (WalkRun run = walk_range(walk, task * MAP_TASK, (task + 1) * MAP_TASK); walk_next(walk, &run);)
        job->shortcut(tensor_at(job->out, run.position), tensor_at(job->in[0], (size_t)run.offsets[0]),
                      run.length, (float)tensor_get(job->in[1], (size_t)run.offsets[1]),
                      (float)tensor_get(job->in[2], (size_t)run.offsets[2]));
}

/* The narrowest lane that holds every input, and a float64 result. */
static Lane common_lane(Tensor *const *in, int count, DType result) {
    DTypes present = 0;
    for (int k = 0; k < count; k++)
        present |= TYPE(in[k]->dtype);
    if (!(present & (TYPES_FLOAT | TYPES_MINIFLOAT)))
        return present & TYPE(DT_U64) && !(present & TYPES_SIGNED) ? LANE_U64 : LANE_I64;
    DTypes beyond_float32 = TYPE(DT_F64) | TYPES_INDEX | TYPE(DT_U32) | TYPE(DT_U64);
    return present & beyond_float32 || result == DT_F64 ? LANE_F64 : LANE_F32;
}

static void choose_function(MapJob *job, const MapKernel *kernel, Lane wanted) {
    const MapFunction functions[] = {kernel->f32, kernel->f64, kernel->i64, kernel->u64};
    const Lane choices[] = {wanted, LANE_F64, LANE_F32, LANE_I64, LANE_U64};
    for (size_t k = 0; k < COUNT_OF(choices) && !job->function; k++) {
        job->lane = choices[k];
        job->function = functions[job->lane];
    }
}

static Status map_shape(Ctx *cx, Tensor *const *in, int count, Shape *shape, bool *abstract) {
    for (int k = 0; k < count; k++)
        NEED(cx, in[k]);
    *shape = in[0]->shape;
    for (int k = 0; k < count; k++) {
        if (in[k]->dtype != DT_UNKNOWN && !dtype_in(in[k]->dtype, TYPES_REAL))
            return INVALID(cx, "cannot do arithmetic on %s", dtype_name(in[k]->dtype));
        if (k > 0)
            TRY(shape_broadcast(shape, &in[k]->shape, shape, &cx->err));
        *abstract |= value_is_abstract(in[k]);
    }
    return OK;
}

Tensor *tensor_map(Ctx *cx, const MapKernel *kernel, const double *params, DType dtype, Tensor *const *in,
                   int count) {
    Shape shape;
    bool abstract = false;
    if (map_shape(cx, in, count, &shape, &abstract) != OK)
        return NULL;
    if (abstract)
        return tensor_abstract(cx, dtype, &shape);
    MapJob job = {.params = params, .in = in, .count = count, .out = tensor_new(cx, dtype, &shape)};
    if (!job.out || job.out->count == 0)
        return job.out;
    choose_function(&job, kernel, common_lane(in, count, dtype));
    Strides strides[MAP_INPUTS];
    for (int k = 0; k < count; k++)
        strides[k] = strides_broadcast(&in[k]->shape, shape.rank);
    walk_init(&job.walk, &shape, count, strides);
    const int64_t *steps = job.walk.steps;
    job.shortcut = job.lane == LANE_F32 && steps[0] == 1 && !steps[1] && !steps[2] ? kernel->shortcut : NULL;
    pool_run(cx->pool, divide_up(job.out->count, MAP_TASK), job.shortcut ? shortcut_task : map_task, &job);
    return job.out;
}

Tensor *map_unary(Ctx *cx, const MapKernel *kernel, const double *params, Tensor *x) {
    return x ? tensor_map(cx, kernel, params, x->dtype, &x, 1) : NULL;
}

Tensor *map_binary(Ctx *cx, const MapKernel *kernel, Tensor *a, Tensor *b) {
    return a ? tensor_map(cx, kernel, NULL, a->dtype, (Tensor *[]){a, b}, 2) : NULL;
}
