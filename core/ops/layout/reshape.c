/* Operators that give the same elements another shape or order. */
#include "ops/op.h"

static Status run_flatten(Op *op) {
    Tensor *x = op->in[0];
    int rank = x->shape.rank, axis = rank;
    if (op_int(op, "axis") != rank) /* alone among axes, this one may equal the rank */
        TRY(op_axis(op, "axis", rank, &axis));
    TRY(op_declare(op, 0, x->dtype,
                   SHAPE(shape_product(&x->shape, 0, axis), shape_product(&x->shape, axis, rank))));
    TRY(op_begin(op));
    return op_yield(op, 0, x);
}

static const OpDef rows[] = {
    {"Flatten", 1, "T:T", TYPES_ALL, run_flatten, ATTRS(A_INT("axis", 1)), OP_MOVES, .unaligned = 1,
     .symbolic = 1},
};

OP_FAMILY(reshape_ops, rows);
