/* Matrix products. */
#include "ops/op.h"
#include "tensor/gemm.h"

static Status run_matmul(Op *op) {
    Tensor *product = tensor_matmul(op->cx, op->in[0], op->in[1], false, false);
    return op_yield(op, 0, tensor_cast(op->cx, product, op->in[0]->dtype));
}

static const OpDef rows[] = {
    {"MatMul", 1, "TT:T", TYPES_NUMBER, run_matmul, .unaligned = ALL_INPUTS},
};

OP_FAMILY(matmul_ops, rows);
