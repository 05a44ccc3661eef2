/* Operators that choose elements by their values. */
#include <inttypes.h>
#include <math.h>

#include "ops/op.h"
#include "tensor/axes.h"
#include "tensor/keys.h"
#include "tensor/take.h"

static Status run_compress(Op *op) {
    Tensor *x = op->in[0], *condition = op->in[1];
    int axis = 0;
    if (op_attr(op, "axis"))
        TRY(op_axis(op, "axis", x->shape.rank, &axis));
    else
        NEED(op->cx, x = tensor_reshape(op->cx, x, SHAPE(shape_product(&x->shape, 0, x->shape.rank))));
    if (op->inferring) {
        Shape shape = x->shape;
        shape.dims[axis] = DIM_UNKNOWN;
        return op_declare(op, 0, x->dtype, &shape);
    }
    size_t length = MIN(condition->count, (size_t)x->shape.dims[axis]), count = 0;
    int64_t *places = ctx_scratch(op->cx, length, sizeof *places);
    NEED(op->cx, places);
    for (size_t k = 0; k < length; k++)
        if (((const uint8_t *)condition->data)[k])
            places[count++] = (int64_t)k;
    return op_yield(op, 0, tensor_take(op->cx, x, axis, places, count));
}

/* One byte for each element: whether it is not zero, or not the empty string. */
static const uint8_t *nonzero_flags(Ctx *cx, Tensor *x) {
    if (dtype_in(x->dtype, TYPES_REAL)) {
        const Tensor *flags = tensor_cast(cx, x, DT_BOOL);
        return flags ? flags->data : NULL;
    }
    uint8_t *flags = ctx_scratch(cx, x->count, 1);
    for (size_t k = 0; flags && k < x->count; k++) {
        const float *narrow = (const float *)x->data + 2 * k;
        const double *wide = (const double *)x->data + 2 * k;
        flags[k] = x->dtype == DT_STRING ? ((const Str *)x->data)[k].length > 0
                   : x->dtype == DT_C64  ? narrow[0] != 0 || narrow[1] != 0
                                         : wide[0] != 0 || wide[1] != 0;
    }
    return flags;
}

static Status run_nonzero(Op *op) {
    Tensor *x = op->in[0], *y;
    int rank = x->shape.rank;
    if (value_is_abstract(x))
        return op_declare(op, 0, DT_I64, SHAPE(rank, DIM_UNKNOWN));
    const uint8_t *flags = nonzero_flags(op->cx, x);
    NEED(op->cx, flags);
    int64_t count = 0, found = 0;
    for (size_t k = 0; k < x->count; k++)
        count += flags[k] != 0;
    TRY(op_output(op, DT_I64, SHAPE(rank, count), &y));
    for (size_t k = 0; k < x->count; k++) {
        if (!flags[k])
            continue;
        for (int64_t axis = rank - 1, rest = (int64_t)k; axis >= 0; rest /= x->shape.dims[axis--])
            ((int64_t *)y->data)[axis * count + found] = rest % x->shape.dims[axis];
        found++;
    }
    return OK;
}

/* The smaller key goes first, and then the smaller index. */
typedef struct Ranked {
    uint64_t key;
    size_t index;
} Ranked;

static int ranked_compare(const void *first, const void *second) {
    const Ranked *a = first, *b = second;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Finds the first `wanted` of `length` keys, in order. `best` has room for twice as many: whenever it
 * fills up it is cut back, and from then on keys beyond the cut are passed over. */
static void rank_first(const uint64_t *keys, size_t length, size_t stride, uint64_t flip, Ranked *best,
                       size_t wanted) {
    size_t count = 0;
    bool cut = false;
    for (size_t k = 0; k < length; k++) {
        uint64_t key = keys[k * stride] ^ flip;
        if (cut && key >= best[wanted - 1].key)
            continue;
        best[count++] = (Ranked){key, k};
        if (count == 2 * wanted) {
            qsort(best, count, sizeof *best, ranked_compare);
            count = wanted;
            cut = true;
        }
    }
    qsort(best, count, sizeof *best, ranked_compare);
}

static Status run_top_k(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    Shape shape = x->shape;
    int axis;
    int64_t wanted = op_attr(op, "k") ? op_int(op, "k") : DIM_UNKNOWN;
    TRY(op_axis(op, "axis", shape.rank, &axis));
    if (op_input(op, 1) && !value_is_abstract(op->in[1]))
        TRY(op_scalar_int(op, 1, &wanted));
    if (dim_known(shape.dims[axis]) && wanted > shape.dims[axis])
        return INVALID(cx, "k is %" PRId64 ", but the axis has %" PRId64 " elements", wanted,
                       shape.dims[axis]);
    shape.dims[axis] = wanted;
    TRY(op_declare(op, 0, x->dtype, &shape));
    TRY(op_declare(op, 1, DT_I64, &shape));
    TRY(op_begin(op));

    Tensor *values = tensor_new(cx, x->dtype, &shape), *indices = tensor_new(cx, DT_I64, &shape);
    NEED(cx, values && indices);
    const uint64_t *keys = tensor_order_keys(cx, x);
    size_t count = values->count ? (size_t)wanted : 0;
    Ranked *best = ctx_scratch(cx, 2 * count, sizeof *best);
    NEED(cx, keys && best);
    AxisView view = axis_view(&x->shape, axis);
    uint64_t flip = !op_attr(op, "largest") || op_int(op, "largest") ? UINT64_MAX : 0;
    for (size_t line = 0; count && line < view.outer * view.inner; line++) {
        size_t outer = line / view.inner, from = outer * view.length * view.inner + line % view.inner;
        rank_first(keys + from, view.length, view.inner, flip, best, count);
        for (size_t k = 0; k < count; k++) {
            size_t to = (outer * count + k) * view.inner + line % view.inner;
            memcpy(tensor_at(values, to), tensor_at(x, from + best[k].index * view.inner),
                   dtype_size(x->dtype));
            ((int64_t *)indices->data)[to] = (int64_t)best[k].index;
        }
    }
    TRY(op_yield(op, 0, values));
    return op_yield(op, 1, indices);
}

/* The slices of a tensor along one axis, to be put in order. */
typedef struct Slices {
    AxisView view;
    const uint64_t *keys; /* or, if NULL: */
    const Str *strings;
} Slices;

static int element_compare(const Slices *slices, size_t a, size_t b) {
    if (slices->keys)
        return (slices->keys[a] > slices->keys[b]) - (slices->keys[a] < slices->keys[b]);
    Str x = slices->strings[a], y = slices->strings[b];
    int order = x.length && y.length ? memcmp(x.bytes, y.bytes, MIN(x.length, y.length)) : 0;
    return order ? order : (x.length > y.length) - (x.length < y.length);
}

static int slices_compare(const void *first, const void *second, void *context) {
    const Slices *slices = context;
    AxisView view = slices->view;
    size_t a = (size_t)(*(const int64_t *)first), b = (size_t)(*(const int64_t *)second);
    for (size_t k = 0; k < view.outer * view.inner; k++) {
        size_t at = k / view.inner * view.length * view.inner + k % view.inner;
        int order = element_compare(slices, at + a * view.inner, at + b * view.inner);
        if (order)
            return order;
    }
    return 0;
}

/* Equal slices: those at `begin` up to `end` in the sorted order. */
typedef struct Group {
    int64_t first; /* the lowest index among them */
    size_t begin, end;
} Group;

static int group_compare(const void *a, const void *b) {
    int64_t x = ((const Group *)a)->first, y = ((const Group *)b)->first;
    return (x > y) - (x < y);
}

static size_t slices_group(Slices *slices, int64_t *order, Group *groups) {
    size_t length = slices->view.length, count = 0;
    for (size_t k = 0; k < length; k++)
        order[k] = (int64_t)k;
    qsort_r(order, length, sizeof *order, slices_compare, slices);
    for (size_t k = 0; k < length; k++) {
        if (k == 0 || slices_compare(&order[k - 1], &order[k], slices) != 0)
            groups[count++] = (Group){order[k], k, k};
        groups[count - 1].first = MIN(groups[count - 1].first, order[k]);
        groups[count - 1].end++;
    }
    return count;
}

static Status declare_unique(Op *op, const Tensor *x, int axis) {
    Shape shape = x->shape;
    shape.dims[axis] = DIM_UNKNOWN;
    TRY(op_declare(op, 0, x->dtype, &shape));
    TRY(op_declare(op, 1, DT_I64, SHAPE(DIM_UNKNOWN)));
    TRY(op_declare(op, 2, DT_I64, SHAPE(x->shape.dims[axis])));
    return op_declare(op, 3, DT_I64, SHAPE(DIM_UNKNOWN));
}

static Status run_unique(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    int axis = 0;
    if (op_attr(op, "axis"))
        TRY(op_axis(op, "axis", x->shape.rank, &axis));
    else
        NEED(cx, x = tensor_reshape(cx, x, SHAPE(shape_product(&x->shape, 0, x->shape.rank))));
    if (op->inferring)
        return declare_unique(op, x, axis);

    Slices slices = {axis_view(&x->shape, axis), NULL, x->data};
    if (x->dtype != DT_STRING)
        NEED(cx, slices.keys = tensor_order_keys(cx, x));
    int64_t *order = ctx_scratch(cx, slices.view.length, sizeof *order);
    Group *groups = ctx_scratch(cx, slices.view.length, sizeof *groups);
    NEED(cx, order && groups);
    size_t count = slices_group(&slices, order, groups);
    if (!op_int(op, "sorted"))
        qsort(groups, count, sizeof *groups, group_compare);

    Tensor *firsts = tensor_new(cx, DT_I64, SHAPE((int64_t)count));
    Tensor *inverse = tensor_new(cx, DT_I64, SHAPE(x->shape.dims[axis]));
    Tensor *counts = tensor_new(cx, DT_I64, SHAPE((int64_t)count));
    NEED(cx, firsts && inverse && counts);
    for (size_t k = 0; k < count; k++) {
        ((int64_t *)firsts->data)[k] = groups[k].first;
        ((int64_t *)counts->data)[k] = (int64_t)(groups[k].end - groups[k].begin);
        for (size_t at = groups[k].begin; at < groups[k].end; at++)
            ((int64_t *)inverse->data)[order[at]] = (int64_t)k;
    }
    TRY(op_yield(op, 0, tensor_take(cx, x, axis, firsts->data, count)));
    TRY(op_yield(op, 1, firsts));
    TRY(op_yield(op, 2, inverse));
    return op_yield(op, 3, counts);
}

typedef struct Box {
    float low[2], high[2];
} Box;

static Box box_read(const float *values, bool centred) {
    Box box;
    for (int k = 0; k < 2; k++) {
        box.low[k] = centred ? values[k] - values[k + 2] / 2 : fminf(values[k], values[k + 2]);
        box.high[k] = centred ? values[k] + values[k + 2] / 2 : fmaxf(values[k], values[k + 2]);
    }
    return box;
}

static float box_area(Box box) {
    return fmaxf(box.high[0] - box.low[0], 0) * fmaxf(box.high[1] - box.low[1], 0);
}

static bool boxes_overlap(Box a, Box b, float threshold) {
    float shared = box_area((Box){{fmaxf(a.low[0], b.low[0]), fmaxf(a.low[1], b.low[1])},
                                  {fminf(a.high[0], b.high[0]), fminf(a.high[1], b.high[1])}});
    return shared > 0 && shared / (box_area(a) + box_area(b) - shared) > threshold;
}

typedef struct Suppression {
    int64_t most;
    double overlap, least_score;
    bool centred;
} Suppression;

/* Moves the boxes that are kept to the front of the ranking, and counts them. */
static size_t suppress_boxes(const Suppression *how, const float *boxes, Ranked *ranking, size_t count) {
    size_t kept = 0;
    for (size_t k = 0; k < count && (int64_t)kept < how->most; k++) {
        Box box = box_read(boxes + 4 * ranking[k].index, how->centred);
        bool covered = false;
        for (size_t j = 0; j < kept && !covered; j++)
            covered =
                boxes_overlap(box, box_read(boxes + 4 * ranking[j].index, how->centred), (float)how->overlap);
        if (!covered)
            ranking[kept++] = ranking[k];
    }
    return kept;
}

static Status run_non_max_suppression(Op *op) {
    Ctx *cx = op->cx;
    if (op->inferring)
        return op_declare(op, 0, DT_I64, SHAPE(DIM_UNKNOWN, 3));
    Tensor *boxes = op->in[0], *scores = op->in[1];
    const int64_t *dims = scores->shape.dims;
    if (scores->shape.rank != 3 || !shape_equal(&boxes->shape, SHAPE(dims[0], dims[2], 4)))
        return INVALID(cx, "boxes must be [batch,boxes,4] and scores [batch,classes,boxes]");
    Suppression how = {.centred = op_int(op, "center_point_box")};
    TRY(op_scalar_int(op, 2, &how.most));
    TRY(op_scalar(op, 3, &how.overlap));
    TRY(op_scalar(op, 4, &how.least_score));

    size_t length = scores->count ? (size_t)dims[2] : 0;
    const uint64_t *keys = tensor_order_keys(cx, scores);
    Ranked *ranking = ctx_scratch(cx, length, sizeof *ranking);
    int64_t(*chosen)[3] = ctx_scratch(cx, scores->count, sizeof *chosen), found = 0;
    NEED(cx, keys && ranking && chosen);
    for (size_t at = 0; at < scores->count; at += length) {
        TRY(ctx_check_time(cx));
        int64_t batch = (int64_t)(at / length) / dims[1], label = (int64_t)(at / length) % dims[1];
        size_t count = 0;
        for (size_t k = 0; k < length; k++)
            if (!op_input(op, 4) || ((const float *)scores->data)[at + k] > how.least_score)
                ranking[count++] = (Ranked){~keys[at + k], k};
        qsort(ranking, count, sizeof *ranking, ranked_compare);
        count = suppress_boxes(&how, (const float *)boxes->data + batch * dims[2] * 4, ranking, count);
        for (size_t k = 0; k < count; k++)
            memcpy(chosen[found++], (int64_t[]){batch, label, (int64_t)ranking[k].index}, sizeof *chosen);
    }
    return op_yield(op, 0, tensor_from(cx, DT_I64, SHAPE(found, 3), chosen));
}

static const OpDef rows[] = {
    {"Compress", 9, "Tb:T", TYPES_ALL, run_compress, ATTRS(A_OPTIONAL("axis", ATTR_INT)), .unaligned = 1},
    {"NonZero", 9, "t:l", 0, run_nonzero},
    {"TopK", 1, "T:Tl", TYPES_NUMBER, run_top_k, ATTRS(A_INT("axis", -1), A_REQUIRED("k", ATTR_INT))},
    /* Without `sorted` any order is right, so the result is sorted all the same. */
    {"TopK", 10, "Tl:Tl", TYPES_NUMBER, run_top_k,
     ATTRS(A_INT("axis", -1), A_INT("largest", 1), A_INT("sorted", 1)), .symbolic = 2},
    {"Unique", 11, "T:Tl?l?l?", TYPES_REAL | TYPE(DT_STRING), run_unique,
     ATTRS(A_OPTIONAL("axis", ATTR_INT), A_INT("sorted", 1))},
    {"NonMaxSuppression", 10, "rrl?r?r?:l", 0, run_non_max_suppression, ATTRS(A_INT("center_point_box", 0)),
     OP_ANY_RANK},
};

OP_FAMILY(layout_select_ops, rows);
