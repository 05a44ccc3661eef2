#include "compare/likeness.h"

#include <math.h>
#include <string.h>

#include "compare/elements.h"
#include "tensor/move.h"

enum { MOST_LAYOUTS = 48, MOST_LAYOUT_STEPS = 4096, PROBED_PART = 32 };

/* A layout replaces one that is within the limit only if it is clearly closer: noise would otherwise
 * transpose symmetric tensors at random. */
#define CLEARLY_CLOSER 0.5

#define GAP_KERNEL(name, Real, Loose, gap)                                                                   \
    VECTORISED static double name(const void *left, const void *right, size_t count, Real level) {           \
        const Loose *expected = left, *got = right;                                                          \
        double squares[WAYS] = {0};                                                                          \
        (void)level;                                                                                         \
        EACH_WAY(count, {                                                                                    \
            Real e = expected[k];                                                                            \
            Real g = got[k];                                                                                 \
            Real d = gap;                                                                                    \
            squares[l] += (double)d * (double)d;                                                             \
        });                                                                                                  \
        FOLD_WAYS(squares[l] += squares[h])                                                                  \
        return squares[0];                                                                                   \
    }

/* Elements at or below `level` agree with each other and with nothing else. */
#define CAREFUL_GAP                                                                                          \
    (((e == g) | ((e != e) & (g != g)) | ((e <= level) & (g <= level))) ? 0                                  \
     : ((e <= level) | (g <= level))                                    ? INFINITY                           \
                                                                        : g - e)

GAP_KERNEL(plain_f32, float, LooseF32, g - e)
GAP_KERNEL(plain_f64, double, LooseF64, g - e)
GAP_KERNEL(careful_f32, float, LooseF32, CAREFUL_GAP)
GAP_KERNEL(careful_f64, double, LooseF64, CAREFUL_GAP)

/* One layout's sum of squared differences. The walk reads `expected` in the order of `got`. */
typedef struct Pass {
    const Tensor *expected, *got;
    bool masked;
    double budget; /* of the sum, beyond which its size does not matter */
    Walk walk;
    Chunks chunks;
    double squares[MOST_CHUNKS];
} Pass;

static double block_squares(const Pass *pass, size_t from, int64_t stride, size_t at, size_t count) {
    const Tensor *expected = pass->expected, *got = pass->got;
    bool comparable_bits = (stride == 1 || count == 1) && expected->dtype == got->dtype;
    if (comparable_bits &&
        memcmp(tensor_at(expected, from), tensor_at(got, at), count * dtype_size(got->dtype)) == 0)
        return 0;
    Lane lane = elements_lane(expected, got);
    LaneBlock scratch[2];
    const void *e = elements_block(expected, lane, from, stride, count, &scratch[0]);
    const void *g = elements_block(got, lane, at, 1, count, &scratch[1]);
    double squares = NAN;
    if (!pass->masked)
        squares = lane == LANE_F32 ? plain_f32(e, g, count, 0) : plain_f64(e, g, count, 0);
    if (!isfinite(squares)) {
        float level = pass->masked ? MASK_LEVEL : -INFINITY;
        squares = lane == LANE_F32 ? careful_f32(e, g, count, level) : careful_f64(e, g, count, level);
    }
    /* Large integers can differ and yet round to the same float64. */
    if (comparable_bits && dtype_in(got->dtype, TYPES_INTEGER))
        return MAX(squares, 1);
    return isnan(squares) ? INFINITY : squares;
}

static double range_squares(const Pass *pass, size_t begin, size_t end) {
    double squares = 0;
    int64_t stride = pass->walk.steps[0];
    for (WalkRun run = walk_range(&pass->walk, begin, end); walk_next(&pass->walk, &run);) {
        for (size_t done = 0; done < run.length; done += LANE_BLOCK) {
            squares += block_squares(pass, (size_t)(run.offsets[0] + (int64_t)done * stride), stride,
                                     run.position + done, MIN(run.length - done, (size_t)LANE_BLOCK));
            if (squares > pass->budget)
                return squares;
        }
    }
    return squares;
}

/* A chunk gives up by its own sum alone, so that the figure does not depend on the threads. */
static void pass_task(void *context, size_t task, int thread) {
    (void)thread;
    Pass *pass = context;
    pass->squares[task] = range_squares(pass, task * pass->chunks.size, chunk_end(&pass->chunks, task));
}

static double pass_squares(Ctx *cx, Pass *pass) {
    pass->chunks = chunks_of(pass->got->count);
    /* Most wrong guesses show at once, and are not worth waking the pool. */
    double probe = pass->chunks.count > 1 ? range_squares(pass, 0, LANE_BLOCK) : 0;
    if (probe > pass->budget)
        return probe;
    pool_run(cx->pool, pass->chunks.count, pass_task, pass);
    double squares = 0;
    for (size_t chunk = 0; chunk < pass->chunks.count; chunk++)
        squares += pass->squares[chunk];
    return squares;
}

static void pass_follow(Pass *pass, const Layout *layout) {
    Shape shape = {1, {(int64_t)pass->got->count}};
    Strides strides = {{1}}, own;
    if (layout->shape.rank) {
        shape_strides(&layout->shape, own.of);
        shape.rank = layout->shape.rank;
        for (int axis = 0; axis < shape.rank; axis++) {
            shape.dims[axis] = layout->shape.dims[layout->perm[axis]];
            strides.of[axis] = own.of[layout->perm[axis]];
        }
    }
    walk_init(&pass->walk, &shape, 1, &strides);
}

static Status layout_squares(Ctx *cx, Pass *pass, const Layout *layout, Tensor *expected, double *squares) {
    CTX_SCOPE(cx);
    size_t count = pass->got->count;
    pass_follow(pass, layout);
    /* Reading across rows is several times slower than a tiled copy, once the layout looks right. */
    if (count > LEAST_CHUNK && pass->walk.steps[0] != 1) {
        *squares = range_squares(pass, 0, count / PROBED_PART);
        if (*squares > pass->budget)
            return OK;
        NEED(cx, pass->expected = layout_apply(cx, layout, expected, &pass->got->shape));
        pass_follow(pass, &(Layout){0});
    }
    *squares = pass_squares(cx, pass);
    return OK;
}

static Status layout_distance(Ctx *cx, Tensor *expected, const Sketch *sketch, const Tensor *got,
                              const Layout *layout, double limit, double *distance) {
    /* A little wide, so that a sum beyond it still gives a distance beyond the limit once rounded. */
    double reach = sketch->norm > 0 ? limit * sketch->norm * (1 + 1e-12) : 0, squares = 0;
    Pass pass = {expected, got, sketch->masked, .budget = reach * reach};
    TRY(layout_squares(cx, &pass, layout, expected, &squares));
    if (squares == 0)
        *distance = 0;
    else
        *distance = isfinite(sketch->norm) ? sqrt(squares) / sketch->norm : INFINITY;
    return OK;
}

static bool same_keys(const Value *a, const Value *b) {
    if (a->kind == VALUE_MAP)
        return value_identical(a->items[0], b->items[0]);
    for (size_t k = 0; a->kind == VALUE_SEQUENCE && k < a->count; k++)
        if (!same_keys(a->items[k], b->items[k]))
            return false;
    return true;
}

Status likeness_distance(Ctx *cx, Value *expected, const Sketch *sketch, Value *got, double limit,
                         double *distance) {
    *distance = INFINITY;
    if (!elements_correspond(expected, got) || !same_keys(expected, got))
        return OK;
    CTX_SCOPE(cx);
    NEED(cx, expected = elements_flatten(cx, expected));
    NEED(cx, got = elements_flatten(cx, got));
    *distance = 0;
    if (got->count == 0 || (expected->data == got->data && expected->dtype == got->dtype))
        return OK;
    return layout_distance(cx, expected, sketch, got, &(Layout){0}, limit, distance);
}

/* Looks for the orders of the finer shape's axes in which neighbours multiply to the coarser one's. */
typedef struct Search {
    Shape fine, coarse;
    bool fine_is_expected;
    int order[MAX_RANK], steps, count;
    Layout layouts[MOST_LAYOUTS];
} Search;

static Shape without_ones(const Shape *shape) {
    Shape kept = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1)
            kept.dims[kept.rank++] = shape->dims[axis];
    return kept;
}

static void search_record(Search *search) {
    Layout layout = {.shape = search->fine};
    bool moved = false;
    for (int axis = 0; axis < search->fine.rank; axis++) {
        int source = search->order[axis];
        moved |= source != axis;
        if (search->fine_is_expected) {
            layout.perm[axis] = source;
        } else {
            layout.shape.dims[axis] = search->fine.dims[source];
            layout.perm[source] = axis;
        }
    }
    if (moved)
        search->layouts[search->count++] = layout;
}

/* `lacking` is the factor that the coarse axis before `next` still needs. */
static void search_extend(Search *search, int placed, unsigned used, int next, int64_t lacking) {
    if (placed == search->fine.rank) {
        search_record(search);
        return;
    }
    if (lacking == 1)
        lacking = search->coarse.dims[next++];
    for (int axis = 0; axis < search->fine.rank; axis++) {
        if (used >> axis & 1 || lacking % search->fine.dims[axis])
            continue;
        if (search->count == MOST_LAYOUTS || ++search->steps > MOST_LAYOUT_STEPS)
            return;
        search->order[placed] = axis;
        search_extend(search, placed + 1, used | 1U << axis, next, lacking / search->fine.dims[axis]);
    }
}

/* onnxruntime's blocked layout keeps the shape [N, C, H, W], with 8 or 16 channels innermost. */
static void search_blocks(Search *search, const Shape *expected, const Shape *got) {
    const int64_t *dims = expected->dims;
    for (int64_t block = 8; block <= 16 && expected->rank == 4 && shape_equal(expected, got); block *= 2) {
        if (dims[1] % block || dims[2] * dims[3] == 1 || search->count + 2 > MOST_LAYOUTS)
            continue;
        int64_t groups = dims[0] * dims[1] / block, area = dims[2] * dims[3];
        search->layouts[search->count++] = (Layout){*SHAPE(groups, block, area), {0, 2, 1}};
        search->layouts[search->count++] = (Layout){*SHAPE(groups, area, block), {0, 2, 1}};
    }
}

static void search_layouts(Search *search, const Shape *expected, const Shape *got) {
    search->count = search->steps = 0;
    if (!shape_known(expected) || !shape_known(got))
        return;
    int64_t count = shape_product(expected, 0, expected->rank);
    if (count <= 0 || count != shape_product(got, 0, got->rank))
        return;
    Shape from = without_ones(expected), to = without_ones(got);
    search->fine_is_expected = from.rank >= to.rank;
    search->fine = search->fine_is_expected ? from : to;
    search->coarse = search->fine_is_expected ? to : from;
    search_extend(search, 0, 0, 0, 1);
    search_blocks(search, expected, got);
}

bool layout_next(const Shape *expected, const Shape *got, int *cursor, Layout *layout) {
    Search search;
    search_layouts(&search, expected, got);
    if (*cursor >= search.count)
        return false;
    *layout = search.layouts[(*cursor)++];
    return true;
}

Status likeness_measure(Ctx *cx, Value *expected, const Sketch *sketch, Value *got, double limit,
                        Likeness *likeness) {
    *likeness = (Likeness){0};
    TRY(likeness_distance(cx, expected, sketch, got, limit, &likeness->distance));
    if (likeness->distance == 0 || got->kind != VALUE_TENSOR || dtype_in(got->dtype, TYPES_COMPLEX) ||
        !elements_correspond(expected, got))
        return OK;
    Search search;
    search_layouts(&search, &expected->shape, &got->shape);
    CTX_SCOPE(cx);
    NEED(cx, expected = elements_flatten(cx, expected));
    NEED(cx, got = elements_flatten(cx, got));
    for (int k = 0; k < search.count && likeness->distance > 0; k++) {
        double wanted = likeness->distance <= limit ? CLEARLY_CLOSER * likeness->distance : limit;
        double distance = INFINITY;
        TRY(layout_distance(cx, expected, sketch, got, &search.layouts[k], wanted, &distance));
        if (distance <= wanted && distance < likeness->distance)
            *likeness = (Likeness){distance, search.layouts[k]};
    }
    return OK;
}

Tensor *layout_apply(Ctx *cx, const Layout *layout, Tensor *expected, const Shape *like) {
    if (!expected || expected->kind != VALUE_TENSOR)
        return expected;
    if (layout->shape.rank)
        expected = tensor_transpose(cx, tensor_reshape(cx, expected, &layout->shape), layout->perm);
    return expected && shape_equal(&expected->shape, like) ? expected : tensor_reshape(cx, expected, like);
}

double rounding_distance(DType dtype) {
    if (dtype_in(dtype, TYPES_COMPLEX))
        dtype = dtype == DT_C64 ? DT_F32 : DT_F64;
    /* Two units in the last place. */
    return dtype_is_float(dtype) ? ldexp(2, -dtype_info(dtype)->mantissa) : 0;
}
