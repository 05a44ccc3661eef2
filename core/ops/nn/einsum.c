/* Einsum, through the planner in einsum/. */
#include "einsum/decompose.h"
#include "ops/op.h"

static Status run_einsum(Op *op) {

    Tensor *result = NULL;
    TRY(einsum_compute(op->cx, op_attr(op, "equation")->s, op->in, op->in_count, &result));
    return op_yield(op, 0, result);
}

static const OpDef rows[] = {
    {"Einsum", 12, "TT*:T", TYPES_NUMBER, run_einsum, ATTRS(A_REQUIRED("equation", ATTR_STRING)),
     .unaligned = ALL_INPUTS},
};

OP_FAMILY(nn_einsum_ops, rows);
