/* Operators that cut, join and repeat tensors. */
#include <inttypes.h>

#include "ops/op.h"

/* One axis of a Slice. */
typedef struct Cut {
    int64_t start, end, step;
} Cut;

/* What inference can say where the dimension or a bound is not a number. */
static int64_t cut_symbolic_length(Cut cut, int64_t dim) {
    bool whole = cut.end >= INT32_MAX || (cut.end == dim && dim != DIM_UNKNOWN);
    return cut.start == 0 && cut.step == 1 && whole ? dim : DIM_UNKNOWN;
}

/* Clamps the cut to the dimension, and gives its length. */
static int64_t cut_clamp(Cut *cut, int64_t dim) {
    bool forward = cut->step > 0;
    int64_t highest = forward ? dim : dim - 1;
    cut->start = MIN(MAX(cut->start < 0 ? cut->start + dim : cut->start, 0), highest);
    cut->end = MIN(MAX(cut->end < 0 ? cut->end + dim : cut->end, forward ? 0 : -1), highest);
    cut->step = MIN(MAX(cut->step, -dim - 1), dim + 1);
    int64_t distance = forward ? cut->end - cut->start : cut->start - cut->end;
    return distance > 0 ? (distance - 1) / llabs(cut->step) + 1 : 0;
}

/* The values of one of Slice's lists. What inference does not know is DIM_UNKNOWN. */
static Status read_bounds(Op *op, const char *name, int index, Shape *bounds) {
    if (op_input(op, index))
        return op_dims(op, index, bounds);
    Ints list;
    TRY(op_ints(op, name, -1, &list));
    *bounds = (Shape){0};
    for (size_t k = 0; k < list.count; k++)
        TRY(shape_push(bounds, list.items[k], &op->cx->err));
    return OK;
}

static Status run_slice(Op *op) {
    Tensor *x = op->in[0];
    Shape shape = x->shape, starts, ends, steps;
    TRY(op_declare_open(op, UINT32_MAX));
    Ints list;
    Axes axes;
    TRY(read_bounds(op, "starts", 1, &starts));
    TRY(read_bounds(op, "ends", 2, &ends));
    TRY(read_bounds(op, NULL, 4, &steps));
    TRY(op_ints(op, "axes", 3, &list));
    if (starts.rank == RANK_UNKNOWN || ends.rank == RANK_UNKNOWN || steps.rank == RANK_UNKNOWN)
        return OK;
    TRY(axes_resolve(op->cx, &list, shape.rank, &axes));
    if (ends.rank != starts.rank || (steps.rank && steps.rank != starts.rank) ||
        (list.given ? axes.count != starts.rank : axes.count < starts.rank))
        return INVALID(op->cx, "starts, ends, axes and steps must have one length, at most the input's rank");

    Strides strides;
    int64_t offset = 0;
    shape_strides(&shape, strides.of);
    for (int k = 0; k < starts.rank; k++) {
        Cut cut = {starts.dims[k], ends.dims[k], steps.rank ? steps.dims[k] : 1};
        int64_t *dim = &shape.dims[axes.of[k]], *stride = &strides.of[axes.of[k]];
        if (cut.step == 0)
            return INVALID(op->cx, "a step cannot be 0");
        if (op->inferring && !shape_known(SHAPE(*dim, cut.start, cut.end, cut.step))) {
            *dim = cut_symbolic_length(cut, *dim);
            continue;
        }
        *dim = cut_clamp(&cut, *dim);
        offset = dim_add(offset, dim_mul(cut.start, *stride));
        *stride = dim_mul(*stride, cut.step);
    }
    TRY(op_begin_as(op, x->dtype, &shape));
    return op_yield(op, 0, tensor_strided(op->cx, x, &shape, offset, &strides));
}

/* The sizes of a Split's parts where it lists none: equal, but since opset 18 the last may be smaller. */
static Status split_evenly(Op *op, int64_t dim, int64_t *sizes) {
    int64_t parts = op->out_count;
    bool counted = op_attr(op, "num_outputs");
    if (counted && op_int(op, "num_outputs") != parts)
        return INVALID(op->cx, "num_outputs is %" PRId64 ", but it has %d outputs", op_int(op, "num_outputs"),
                       op->out_count);
    if (dim_known(dim) && dim % parts && !counted)
        return INVALID(op->cx, "a size of %" PRId64 " does not split into %d equal parts", dim,
                       op->out_count);
    int64_t each = (dim + parts - 1) / parts;
    for (int64_t k = 0; k < parts; k++)
        sizes[k] = dim_known(dim) ? MAX(0, MIN(each, dim - k * each)) : DIM_UNKNOWN;
    return OK;
}

static Status split_sizes(Op *op, int64_t dim, int64_t *sizes) {
    if (op_input(op, 1) && value_is_abstract(op->in[1])) {
        for (int k = 0; k < op->out_count; k++)
            sizes[k] = DIM_UNKNOWN;
        return OK;
    }
    Ints list;
    TRY(op_ints(op, "split", 1, &list));
    if (!list.count)
        return split_evenly(op, dim, sizes);
    if (list.count != (size_t)op->out_count)
        return INVALID(op->cx, "split has %zu sizes, but it has %d outputs", list.count, op->out_count);
    int64_t total = 0;
    for (size_t k = 0; k < list.count; k++)
        total = dim_add(total, sizes[k] = list.items[k]);
    if (op->inferring ? dim_compatible(total, dim) : total == dim)
        return OK;
    return INVALID(op->cx, "the sizes in split do not add up to %" PRId64, dim);
}

static Status run_split(Op *op) {
    Tensor *x = op->in[0];
    Shape shape = x->shape;
    int axis;
    TRY(op_axis(op, "axis", shape.rank, &axis));
    int64_t *sizes = ctx_scratch(op->cx, (size_t)op->out_count, sizeof *sizes), start = 0;
    NEED(op->cx, sizes);
    TRY(split_sizes(op, shape.dims[axis], sizes));
    for (int k = 0; k < op->out_count; k++) {
        shape.dims[axis] = sizes[k];
        TRY(op_declare(op, k, x->dtype, &shape));
    }
    TRY(op_begin(op));
    for (int k = 0; k < op->out_count; start += sizes[k++])
        TRY(op_yield(op, k, tensor_narrow(op->cx, x, axis, start, sizes[k])));
    return OK;
}

static Status run_concat(Op *op) {
    int rank = RANK_UNKNOWN, axis;
    for (int k = 0; k < op->in_count; k++)
        rank = MAX(rank, op->in[k]->shape.rank);
    TRY(op_axis(op, "axis", rank, &axis));
    return op_yield(op, 0, tensor_concat(op->cx, op->in, (size_t)op->in_count, axis));
}

static Status run_expand(Op *op) {
    Tensor *x = op->in[0];
    Shape shape;
    TRY(op_dims(op, 1, &shape));
    TRY(shape_broadcast(&x->shape, &shape, &shape, &op->cx->err));
    TRY(op_begin_as(op, x->dtype, &shape));
    return op_yield(op, 0, tensor_expand(op->cx, x, &shape));
}

static Status run_tile(Op *op) {
    Tensor *x = op->in[0];
    Shape shape = x->shape, repeats;
    TRY(op_dims(op, 1, &repeats));
    if (repeats.rank == RANK_UNKNOWN)
        repeats = shape_of_unknowns(shape.rank);
    if (repeats.rank != shape.rank)
        return INVALID(op->cx, "repeats has %d values, but the input rank %d", repeats.rank, shape.rank);
    for (int k = 0; k < shape.rank; k++)
        shape.dims[k] = dim_mul(shape.dims[k], repeats.dims[k]);
    TRY(op_begin_as(op, x->dtype, &shape));
    if (shape_product(&shape, 0, shape.rank) == 0)
        return op_yield(op, 0, tensor_new(op->cx, x->dtype, &shape));
    /* An axis at a time, because all at once would need twice the rank. */
    for (int k = shape.rank - 1; k >= 0 && x; k--) {
        int64_t outer = shape_product(&op->in[0]->shape, 0, k), inner = (int64_t)x->count / outer;
        x = tensor_strided(op->cx, x, SHAPE(outer, repeats.dims[k], inner), 0, &(Strides){{inner, 0, 1}});
    }
    return op_yield(op, 0, x);
}

static Status run_reverse_sequence(Op *op) {
    const Tensor *x = op->in[0];
    int64_t batch_axis = op_int(op, "batch_axis"), time_axis = op_int(op, "time_axis");
    if (x->shape.rank < 2 || MIN(batch_axis, time_axis) != 0 || MAX(batch_axis, time_axis) != 1)
        return INVALID(op->cx, "batch_axis and time_axis must be the input's first two axes");
    Tensor *y;
    TRY(op_output(op, x->dtype, &x->shape, &y));
    if (!shape_equal(&op->in[1]->shape, SHAPE(x->shape.dims[batch_axis])))
        return INVALID(op->cx, "sequence_lens must have one length for each sequence");
    int64_t strides[MAX_RANK], times = x->shape.dims[time_axis];
    shape_strides(&x->shape, strides);
    for (int64_t batch = 0; y->count && batch < x->shape.dims[batch_axis]; batch++) {
        int64_t length = tensor_get_int(op->in[1], (size_t)batch), first = batch * strides[batch_axis];
        if (length < 0 || length > times)
            return INVALID(op->cx, "a sequence of %" PRId64 " steps cannot have length %" PRId64, times,
                           length);
        for (int64_t to = 0; to < times; to++) {
            int64_t from = to < length ? length - 1 - to : to;
            memcpy(tensor_at(y, (size_t)(first + to * strides[time_axis])),
                   tensor_at(x, (size_t)(first + from * strides[time_axis])),
                   (size_t)strides[1] * dtype_size(x->dtype));
        }
    }
    return OK;
}

static Status run_trilu(Op *op) {
    const Tensor *x = op->in[0];
    int rank = x->shape.rank;
    if (rank < 2)
        return INVALID(op->cx, "the input must have a rank of at least 2");
    TRY(op_begin_like_input(op));
    int64_t height = x->shape.dims[rank - 2], width = x->shape.dims[rank - 1], shift = 0, row = 0;
    TRY(op_scalar_int(op, 1, &shift));
    Tensor *y = tensor_zeros(op->cx, x->dtype, &x->shape);
    NEED(op->cx, y);
    bool upper = op_int(op, "upper");
    for (size_t at = 0; at < x->count; at += (size_t)width, row = (row + 1) % height) {
        size_t border = (size_t)MAX(0, MIN(row + MIN(shift, width) + !upper, width));
        size_t from = upper ? border : 0, to = upper ? (size_t)width : border;
        memcpy(tensor_at(y, at + from), tensor_at(x, at + from), (to - from) * dtype_size(x->dtype));
    }
    return op_yield(op, 0, y);
}

static const OpDef rows[] = {
    {"Slice", 1, "T:T", TYPES_ALL, run_slice,
     ATTRS(A_REQUIRED("starts", ATTR_INTS), A_REQUIRED("ends", ATTR_INTS), A_OPTIONAL("axes", ATTR_INTS)),
     .unaligned = 1, .symbolic = 1},
    {"Slice", 10, "Tiii?i?:T", TYPES_ALL, run_slice, .unaligned = 1, .symbolic = ALL_INPUTS & ~(1U << 3)},
    {"Split", 2, "T:T*", TYPES_ALL, run_split, ATTRS(A_INT("axis", 0), A_OPTIONAL("split", ATTR_INTS)),
     .unaligned = 1, .symbolic = 1},
    {"Split", 13, "Tl?:T*", TYPES_ALL, run_split,
     ATTRS(A_INT("axis", 0), A_OPTIONAL("num_outputs", ATTR_INT)), .unaligned = 1, .symbolic = ALL_INPUTS},
    {"Concat", 4, "TT*:T", TYPES_ALL, run_concat, ATTRS(A_REQUIRED("axis", ATTR_INT)), OP_ANY_RANK,
     .unaligned = ALL_INPUTS, .symbolic = ALL_INPUTS},
    {"Expand", 8, "Tl:T", TYPES_ALL, run_expand, .unaligned = 1, .symbolic = ALL_INPUTS},
    {"Tile", 6, "Tl:T", TYPES_ALL, run_tile, .unaligned = 1, .symbolic = ALL_INPUTS},
    {"ReverseSequence", 10, "Tl:T", TYPES_ALL, run_reverse_sequence,
     ATTRS(A_INT("batch_axis", 1), A_INT("time_axis", 0)), .unaligned = 1, .symbolic = 1},
    {"Trilu", 14, "Tl?:T", TYPES_ALL, run_trilu, ATTRS(A_INT("upper", 1)), .unaligned = 1},
};

OP_FAMILY(layout_slice_ops, rows);
