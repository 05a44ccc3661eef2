/* Operators that give the same elements another shape or order. */
#include <inttypes.h>

#include "ops/op.h"

static Status yield_reshaped(Op *op, const Shape *shape) {
    Tensor *x = op->in[0];
    TRY(op_declare(op, 0, x->dtype, shape));
    if (op->inferring && !shape_known(shape))
        return OK;
    return op_yield(op, 0, tensor_reshape(op->cx, x, shape));
}

static Status run_identity(Op *op) {
    return op_yield(op, 0, op->in[0]);
}

static Status run_flatten(Op *op) {
    const Shape *from = &op->in[0]->shape;
    int rank = from->rank, axis = rank;
    /* Alone among axes, this one may equal the rank. */
    if (rank != RANK_UNKNOWN && op_int(op, "axis") != rank)
        TRY(op_axis(op, "axis", rank, &axis));
    return yield_reshaped(op, SHAPE(shape_product(from, 0, axis), shape_product(from, axis, rank)));
}

/* The size that Reshape's -1 stands for. Symbols on both sides cancel. Both shapes are scratch, and `to`
 * has 1 in the place of the -1. */
static int64_t remaining_dim(Shape from, Shape to) {
    int64_t numbers = 1, symbols = 1;
    for (int k = 0; k < from.rank; k++) {
        int64_t dim = from.dims[k];
        for (int j = 0; j < to.rank && !dim_known(dim) && dim != DIM_UNKNOWN; j++)
            if (to.dims[j] == dim)
                to.dims[j] = dim = 1;
        int64_t *product = dim_known(dim) ? &numbers : &symbols;
        *product = dim_mul(*product, dim);
    }
    int64_t divisor = shape_product(&to, 0, to.rank);
    if (from.rank == RANK_UNKNOWN || divisor <= 0 || (symbols != 1 && numbers % divisor))
        return DIM_UNKNOWN;
    return dim_mul(numbers / divisor, symbols);
}

static Status run_reshape(Op *op) {
    Shape from = op->in[0]->shape, shape;
    TRY(op_dims(op, 1, &shape));
    Shape rest = shape; /* without the copied dimensions, which cancel even if they are unknown or 0 */
    int open = -1;
    for (int k = 0; k < shape.rank; k++) {
        if (shape.dims[k] == 0 && !op_int(op, "allowzero")) {
            if (from.rank != RANK_UNKNOWN && k >= from.rank)
                return INVALID(op->cx, "the 0 at place %d of the new shape has no dimension to copy", k);
            shape.dims[k] = from.rank == RANK_UNKNOWN ? DIM_UNKNOWN : from.dims[k];
            rest.dims[k] = from.dims[k] = 1;
        } else if (shape.dims[k] == -1 && open < 0) {
            open = k;
            rest.dims[k] = 1;
        } else if (shape.dims[k] < 0 && (dim_known(shape.dims[k]) || !op->inferring)) {
            return INVALID(op->cx, "the new shape may have one -1 and no other negative size");
        }
    }
    if (open >= 0 && shape_product(&rest, 0, rest.rank) == 0)
        return INVALID(op->cx, "the new shape has both 0 and -1, so it is ambiguous");
    if (open >= 0)
        shape.dims[open] = remaining_dim(from, rest);
    return yield_reshaped(op, &shape);
}

static Status run_squeeze(Op *op) {
    const Shape *from = &op->in[0]->shape;
    Ints list;
    Axes axes;
    TRY(op_ints(op, "axes", 1, &list));
    list.given = list.count > 0;
    TRY(axes_resolve(op->cx, &list, from->rank, &axes));
    if (!list.given && !shape_known(from))
        return op_declare(op, 0, op->in[0]->dtype, SHAPE_UNKNOWN);
    Shape shape = {0};
    for (int k = 0; k < from->rank; k++) {
        bool chosen = axes.mask >> k & 1, single = dim_compatible(from->dims[k], 1);
        if (list.given && chosen && !single)
            return INVALID(op->cx, "axis %d has size %" PRId64 ", not 1", k, from->dims[k]);
        if (!chosen || !single)
            shape.dims[shape.rank++] = from->dims[k];
    }
    return yield_reshaped(op, &shape);
}

static Status run_unsqueeze(Op *op) {
    const Shape *from = &op->in[0]->shape;
    Ints list;
    Axes axes;
    TRY(op_ints(op, "axes", 1, &list));
    if (list.count > (size_t)(MAX_RANK - from->rank))
        return FAIL(&op->cx->err, ERR_LIMIT, "a tensor may have at most %d dimensions", MAX_RANK);
    Shape shape = {.rank = from->rank + (int)list.count};
    TRY(axes_resolve(op->cx, &list, shape.rank, &axes));
    for (int k = 0, next = 0; k < shape.rank; k++)
        shape.dims[k] = axes.mask >> k & 1 ? 1 : from->dims[next++];
    return yield_reshaped(op, &shape);
}

static Status run_transpose(Op *op) {
    Tensor *x = op->in[0];
    Ints list;
    Axes perm;
    TRY(op_ints(op, "perm", -1, &list));
    TRY(axes_resolve(op->cx, &list, x->shape.rank, &perm));
    if (perm.count != x->shape.rank)
        return INVALID(op->cx, "perm has %d axes, but the input %d", perm.count, x->shape.rank);
    Shape shape = {.rank = perm.count};
    for (int k = 0; k < perm.count; k++) {
        if (!list.given)
            perm.of[k] = perm.count - 1 - k;
        shape.dims[k] = x->shape.dims[perm.of[k]];
    }
    TRY(op_begin_as(op, x->dtype, &shape));
    return op_yield(op, 0, tensor_transpose(op->cx, x, perm.of));
}

static Status read_blocksize(Op *op, int64_t *block) {
    *block = op_int(op, "blocksize");
    if (op->in[0]->shape.rank != 4)
        return INVALID(op->cx, "the input must have rank 4");
    if (*block < 1 || *block > INT16_MAX)
        return INVALID(op->cx, "blocksize cannot be %" PRId64, *block);
    return OK;
}

static Status divide_dim(Op *op, int axis, int64_t divisor, int64_t *quotient) {
    int64_t dim = op->in[0]->shape.dims[axis];
    if (dim_known(dim) && dim % divisor)
        return INVALID(op->cx, "axis %d has size %" PRId64 ", which is no multiple of %" PRId64, axis, dim,
                       divisor);
    *quotient = dim_known(dim) ? dim / divisor : DIM_UNKNOWN;
    return OK;
}

/* Declares `shape`, and yields the input split into `blocks` and transposed. */
static Status yield_blocks(Op *op, const Shape *shape, const Shape *blocks, const int *perm) {
    TRY(op_begin_as(op, op->in[0]->dtype, shape));
    return op_yield(op, 0, tensor_transpose(op->cx, tensor_reshape(op->cx, op->in[0], blocks), perm));
}

static Status run_depth_to_space(Op *op) {
    int64_t block, channels;
    int channels_first;
    TRY(read_blocksize(op, &block));
    TRY(divide_dim(op, 1, block * block, &channels));
    TRY(op_choice(op, "mode", (const char *[]){"DCR", "CRD", NULL}, &channels_first));
    const int64_t *dims = op->in[0]->shape.dims;
    const Shape *shape = SHAPE(dims[0], channels, dim_mul(dims[2], block), dim_mul(dims[3], block));
    if (channels_first)
        return yield_blocks(op, shape, SHAPE(dims[0], channels, block, block, dims[2], dims[3]),
                            (int[]){0, 1, 4, 2, 5, 3});
    return yield_blocks(op, shape, SHAPE(dims[0], block, block, channels, dims[2], dims[3]),
                        (int[]){0, 3, 4, 1, 5, 2});
}

static Status run_space_to_depth(Op *op) {
    int64_t block, height, width;
    int channels_first;
    TRY(read_blocksize(op, &block));
    TRY(divide_dim(op, 2, block, &height));
    TRY(divide_dim(op, 3, block, &width));
    TRY(op_choice(op, "mode", (const char *[]){"DCR", "CRD", NULL}, &channels_first));
    const int64_t *dims = op->in[0]->shape.dims;
    return yield_blocks(op, SHAPE(dims[0], dim_mul(dims[1], block * block), height, width),
                        SHAPE(dims[0], dims[1], height, block, width, block),
                        channels_first ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 3, 5, 1, 2, 4});
}

#define MOVES_INPUT .unaligned = 1, .symbolic = 1

static const OpDef rows[] = {
    {"Identity", 1, "v:v", 0, run_identity, NULL, OP_MOVES | OP_ANY_RANK, MOVES_INPUT},
    {"Flatten", 1, "T:T", TYPES_ALL, run_flatten, ATTRS(A_INT("axis", 1)), OP_MOVES | OP_ANY_RANK,
     MOVES_INPUT},
    {"Reshape", 5, "Tl:T", TYPES_ALL, run_reshape, ATTRS(A_INT("allowzero", 0)), OP_MOVES | OP_ANY_RANK,
     .unaligned = 1, .symbolic = ALL_INPUTS},
    {"Squeeze", 1, "T:T", TYPES_ALL, run_squeeze, ATTRS(A_OPTIONAL("axes", ATTR_INTS)), OP_MOVES,
     MOVES_INPUT},
    {"Squeeze", 13, "Tl?:T", TYPES_ALL, run_squeeze, NULL, OP_MOVES, MOVES_INPUT},
    {"Unsqueeze", 1, "T:T", TYPES_ALL, run_unsqueeze, ATTRS(A_REQUIRED("axes", ATTR_INTS)), OP_MOVES,
     MOVES_INPUT},
    {"Unsqueeze", 13, "Tl:T", TYPES_ALL, run_unsqueeze, NULL, OP_MOVES, MOVES_INPUT},
    {"Transpose", 1, "T:T", TYPES_ALL, run_transpose, ATTRS(A_OPTIONAL("perm", ATTR_INTS)), OP_MOVES,
     MOVES_INPUT},

    /* Not OP_MOVES: no transposition of the input's own axes gives these results. */
    {"DepthToSpace", 1, "T:T", TYPES_ALL, run_depth_to_space,
     ATTRS(A_REQUIRED("blocksize", ATTR_INT), A_STRING("mode", "DCR")), MOVES_INPUT},
    {"SpaceToDepth", 1, "T:T", TYPES_ALL, run_space_to_depth,
     ATTRS(A_REQUIRED("blocksize", ATTR_INT), A_STRING("mode", "DCR")), MOVES_INPUT},
};

OP_FAMILY(layout_reshape_ops, rows);
