/* Reading and writing at indices. Each way of indexing gives a list of places, which a gather then reads
 * and a scatter writes. */
#include <inttypes.h>
#include <math.h>

#include "ops/op.h"
#include "tensor/axes.h"
#include "tensor/take.h"

/* `count` blocks of `block` elements each, at these offsets in the data. */
typedef struct Places {
    int64_t *offsets;
    size_t count, block;
} Places;

static Status places_open(Op *op, size_t count, size_t block, Places *places) {
    *places = (Places){ctx_scratch(op->cx, count, sizeof(int64_t)), count, block};
    NEED(op->cx, places->offsets);
    return OK;
}

static Status run_gather(Op *op) {
    const Tensor *x = op->in[0];
    Shape shape = x->shape;
    int axis;
    TRY(op_axis(op, "axis", shape.rank, &axis));
    TRY(shape_splice(&shape, axis, axis + 1, &op->in[1]->shape, &op->cx->err));
    TRY(op_begin_as(op, x->dtype, &shape));
    Ints indices;
    Places places;
    TRY(op_ints(op, NULL, 1, &indices));
    TRY(places_open(op, indices.count, 1, &places));
    for (size_t k = 0; k < indices.count; k++)
        TRY(index_resolve(op->cx, indices.items[k], x->shape.dims[axis], &places.offsets[k]));
    return op_yield(op, 0, tensor_take(op->cx, x, axis, places.offsets, places.count));
}

/* Each index replaces its own position's coordinate along one axis. */
static Status places_of_elements(Op *op, Places *places) {
    const Shape *data = &op->in[0]->shape, *shape = &op->in[1]->shape;
    int axis;
    TRY(op_axis(op, "axis", data->rank, &axis));
    bool fits = shape->rank == data->rank;
    for (int k = 0; fits && k < data->rank; k++)
        fits = k == axis || shape->dims[k] <= data->dims[k];
    if (!fits)
        return INVALID(op->cx, "the indices' shape does not fit in the data's");
    Ints indices;
    TRY(op_ints(op, NULL, 1, &indices));
    TRY(places_open(op, indices.count, 1, places));

    Strides strides;
    shape_strides(data, strides.of);
    int64_t stride = strides.of[axis], index;
    strides.of[axis] = 0;
    Walk walk;
    walk_init(&walk, shape, 1, &strides);
    for (WalkRun run = walk_range(&walk, 0, walk.count); walk_next(&walk, &run);) {
        for (size_t k = 0; k < run.length; k++) {
            TRY(index_resolve(op->cx, indices.items[run.position + k], data->dims[axis], &index));
            places->offsets[run.position + k] = run.offsets[0] + (int64_t)k * walk.steps[0] + index * stride;
        }
    }
    return OK;
}

/* The shape of all that tuples of indices pick. */
static Status shape_of_tuples(Op *op, Shape *shape) {
    const Shape *data = &op->in[0]->shape, *indices = &op->in[1]->shape;
    int64_t batch = op_int(op, "batch_dims");
    if (batch < 0 || batch >= indices->rank || batch > data->rank)
        return INVALID(op->cx, "indices must have a rank above batch_dims, which is %" PRId64, batch);
    int64_t depth = indices->dims[indices->rank - 1];
    if (!dim_known(depth))
        return FAIL(&op->cx->err, ERR_NOT_KNOWN, "the length of an index is not known");
    if (depth > data->rank - batch)
        return INVALID(op->cx, "an index has %" PRId64 " coordinates, which is too many", depth);
    for (int k = 0; k < batch; k++)
        if (!dim_compatible(data->dims[k], indices->dims[k]))
            return INVALID(op->cx, "data and indices differ in batch dimension %d", k);
    Shape tuples = *indices;
    tuples.rank--;
    *shape = *data;
    return shape_splice(shape, 0, (int)(batch + depth), &tuples, &op->cx->err);
}

/* After shape_of_tuples has checked the shapes. */
static Status places_of_tuples(Op *op, Places *places) {
    const Shape *data = &op->in[0]->shape, *shape = &op->in[1]->shape;
    int batch = (int)op_int(op, "batch_dims"), depth = (int)shape->dims[shape->rank - 1];
    size_t per_batch = (size_t)shape_product(shape, batch, shape->rank - 1);
    int64_t strides[MAX_RANK], batch_stride = shape_product(data, batch, data->rank), index;
    shape_strides(data, strides);
    Ints indices;
    TRY(op_ints(op, NULL, 1, &indices));
    TRY(places_open(op, (size_t)shape_product(shape, 0, shape->rank - 1),
                    (size_t)shape_product(data, batch + depth, data->rank), places));
    for (size_t k = 0; k < places->count; k++) {
        places->offsets[k] = (int64_t)(k / per_batch) * batch_stride;
        for (int axis = batch; axis < batch + depth; axis++) {
            TRY(index_resolve(op->cx, *indices.items++, data->dims[axis], &index));
            places->offsets[k] += index * strides[axis];
        }
    }
    return OK;
}

static void gather_places(const Tensor *x, const Places *places, Tensor *y) {
    size_t size = dtype_size(x->dtype), bytes = places->block * size;
    for (size_t k = 0; bytes && k < places->count; k++)
        memcpy((char *)y->data + k * bytes, (char *)x->data + (size_t)places->offsets[k] * size, bytes);
}

static Status run_gather_elements(Op *op) {
    Tensor *y;
    Places places;
    TRY(op_output(op, op->in[0]->dtype, &op->in[1]->shape, &y));
    TRY(places_of_elements(op, &places));
    gather_places(op->in[0], &places, y);
    return OK;
}

static Status run_gather_nd(Op *op) {
    Shape shape;
    Tensor *y;
    Places places;
    TRY(shape_of_tuples(op, &shape));
    TRY(op_output(op, op->in[0]->dtype, &shape, &y));
    TRY(places_of_tuples(op, &places));
    gather_places(op->in[0], &places, y);
    return OK;
}

typedef enum Merge { MERGE_NONE, MERGE_ADD, MERGE_MUL, MERGE_MAX, MERGE_MIN, MERGE_MEAN } Merge;

static double merge_floats(Merge merge, double a, double b) {
    if (merge == MERGE_ADD || merge == MERGE_MUL)
        return merge == MERGE_ADD ? a + b : a * b;
    return isnan(b) || (merge == MERGE_MAX ? b > a : b < a) ? b : a;
}

static uint64_t merge_integers(Merge merge, uint64_t a, uint64_t b, bool is_signed) {
    if (merge == MERGE_ADD || merge == MERGE_MUL)
        return merge == MERGE_ADD ? a + b : a * b;
    bool greater = is_signed ? (int64_t)b > (int64_t)a : b > a;
    return greater == (merge == MERGE_MAX) ? b : a;
}

static void merge_elements(Merge merge, DType dtype, char *to, const char *from, size_t count) {
    Lane lane = dtype_is_float(dtype) ? LANE_F64 : dtype == DT_U64 ? LANE_U64 : LANE_I64;
    for (size_t at = 0; at < count; at += LANE_BLOCK) {
        size_t length = MIN(LANE_BLOCK, count - at), offset = at * dtype_size(dtype);
        LaneBlock a, b;
        lane_load(lane, &a, dtype, to + offset, 1, length);
        lane_load(lane, &b, dtype, from + offset, 1, length);
        for (size_t k = 0; k < length; k++)
            if (lane == LANE_F64)
                a.f64[k] = merge_floats(merge, a.f64[k], b.f64[k]);
            else
                a.u64[k] = merge_integers(merge, a.u64[k], b.u64[k], lane == LANE_I64);
        lane_store(lane, &a, dtype, to + offset, length);
    }
}

/* Sums in a type that holds every sum of 64-bit integers, whose mean then rounds down. */
static Status scatter_means(Ctx *cx, const Places *places, const Tensor *updates, Tensor *y) {
    typedef struct Sum {
        __extension__ __int128 whole;
        double real;
        int64_t count;
    } Sum;
    Sum *sums = ctx_scratch(cx, y->count, sizeof *sums);
    NEED(cx, sums);
    memset(sums, 0, y->count * sizeof *sums);
    for (size_t k = 0; k < y->count + updates->count; k++) {
        const Tensor *from = k < y->count ? y : updates;
        size_t index = k < y->count ? k : k - y->count;
        Sum *sum =
            &sums[from == y ? k : (size_t)places->offsets[index / places->block] + index % places->block];
        int64_t whole = tensor_get_int(from, index);
        if (y->dtype == DT_U64)
            sum->whole += ((const uint64_t *)from->data)[index];
        else
            sum->whole += whole;
        sum->real += tensor_get(from, index);
        sum->count++;
    }
    for (size_t k = 0; k < y->count; k++) {
        uint64_t mean = (uint64_t)(sums[k].whole / sums[k].count - (sums[k].whole % sums[k].count < 0));
        if (dtype_is_float(y->dtype))
            tensor_set(y, k, sums[k].real / (double)sums[k].count);
        else
            lane_store(LANE_U64, &mean, y->dtype, tensor_at(y, k), 1);
    }
    return OK;
}

/* Yields input 0 with `updates` written to the places, in order. */
static Status yield_scattered(Op *op, const Places *places, const Tensor *updates) {
    const Tensor *x = op->in[0];
    int merge = MERGE_NONE;
    if (op_attr(op, "reduction"))
        TRY(op_choice(op, "reduction", (const char *[]){"none", "add", "mul", "max", "min", "mean", NULL},
                      &merge));
    if (merge != MERGE_NONE && !dtype_in(x->dtype, TYPES_REAL))
        return UNSUPPORTED(op->cx, "a reduction of %s is not supported", dtype_name(x->dtype));
    Tensor *y = tensor_from(op->cx, x->dtype, &x->shape, x->data);
    NEED(op->cx, y);
    if (merge == MERGE_MEAN)
        TRY(scatter_means(op->cx, places, updates, y));
    for (size_t k = 0; merge != MERGE_MEAN && places->block && k < places->count; k++) {
        char *to = tensor_at(y, (size_t)places->offsets[k]);
        const char *from = tensor_at(updates, k * places->block);
        if (merge == MERGE_NONE)
            memcpy(to, from, places->block * dtype_size(x->dtype));
        else
            merge_elements((Merge)merge, x->dtype, to, from, places->block);
    }
    return op_yield(op, 0, y);
}

static Status check_updates(Op *op, const Tensor *updates, const Shape *shape) {
    if (shape_equal(&updates->shape, shape))
        return OK;
    return INVALID(op->cx, "the updates must have the shape %s", shape_text(shape).text);
}

static Status run_scatter_elements(Op *op) {
    Places places;
    TRY(op_begin_like_input(op));
    TRY(check_updates(op, op->in[2], &op->in[1]->shape));
    TRY(places_of_elements(op, &places));
    return yield_scattered(op, &places, op->in[2]);
}

static Status run_scatter_nd(Op *op) {
    Shape shape;
    Places places;
    TRY(op_begin_like_input(op));
    TRY(shape_of_tuples(op, &shape));
    TRY(check_updates(op, op->in[2], &shape));
    TRY(places_of_tuples(op, &places));
    return yield_scattered(op, &places, op->in[2]);
}

static Status run_tensor_scatter(Op *op) {
    const Tensor *cache = op->in[0], *update = op->in[1], *starts = op_input(op, 2);
    int axis, circular;
    TRY(op_axis(op, "axis", cache->shape.rank, &axis));
    TRY(op_choice(op, "mode", (const char *[]){"linear", "circular", NULL}, &circular));
    if (axis == 0)
        return INVALID(op->cx, "axis cannot be 0, which is the batch");
    TRY(op_begin_like_input(op));
    Shape shape = cache->shape;
    if (update->shape.rank == shape.rank)
        shape.dims[axis] = MIN(update->shape.dims[axis], shape.dims[axis]);
    TRY(check_updates(op, update, &shape));
    if (starts && !shape_equal(&starts->shape, SHAPE(shape.dims[0])))
        return INVALID(op->cx, "write_indices must have one value for each sample");

    AxisView view = axis_view(&shape, axis);
    size_t per_sample = (size_t)shape_product(&shape, 1, axis);
    int64_t room = cache->shape.dims[axis];
    Places places;
    TRY(places_open(op, update->count ? view.outer * view.length : 0, view.inner, &places));
    for (size_t k = 0; k < places.count; k++) {
        size_t outer = k / view.length;
        int64_t start = starts ? tensor_get_int(starts, outer / per_sample) : 0;
        if (start < 0 || (!circular && start > room - shape.dims[axis]))
            return INVALID(op->cx, "the update does not fit in the cache at index %" PRId64, start);
        int64_t place = (start % room + (int64_t)(k % view.length)) % room;
        places.offsets[k] = ((int64_t)outer * room + place) * (int64_t)view.inner;
    }
    return yield_scattered(op, &places, update);
}

#define MOVES_INPUT .unaligned = 1, .symbolic = 1

static const OpDef rows[] = {
    {"Gather", 1, "Ti:T", TYPES_ALL, run_gather, ATTRS(A_INT("axis", 0)), MOVES_INPUT},
    {"GatherElements", 11, "Ti:T", TYPES_ALL, run_gather_elements, ATTRS(A_INT("axis", 0)), MOVES_INPUT},
    {"GatherND", 11, "Ti:T", TYPES_ALL, run_gather_nd, ATTRS(A_INT("batch_dims", 0)), MOVES_INPUT},
    {"Scatter", 9, "TiT:T", TYPES_ALL, run_scatter_elements, ATTRS(A_INT("axis", 0)), .unaligned = 1},
    {"ScatterElements", 11, "TiT:T", TYPES_ALL, run_scatter_elements,
     ATTRS(A_INT("axis", 0), A_STRING("reduction", "none")), .unaligned = 1},
    {"ScatterND", 11, "TiT:T", TYPES_ALL, run_scatter_nd, ATTRS(A_STRING("reduction", "none")),
     .unaligned = 1},
    {"TensorScatter", 24, "TTl?:T", TYPES_ALL, run_tensor_scatter,
     ATTRS(A_INT("axis", -2), A_STRING("mode", "linear")), .unaligned = 1},
};

OP_FAMILY(layout_gather_ops, rows);
