/* Matrix products of floats and of plain integers. */
#include <math.h>

#include "ops/expect.h"
#include "tensor/activate.h"
#include "tensor/gemm.h"

static Status run_matmul(Op *op) {
    Tensor *product = tensor_matmul(op->cx, op->in[0], op->in[1], false, false);
    return op_yield(op, 0, tensor_cast(op->cx, product, op->in[0]->dtype));
}

/* Integers pass through float64, since the factor may be a fraction. */
static Tensor *scaled(Ctx *cx, Tensor *x, double factor) {
    if (!x || factor == 1)
        return x;
    return calc_affine(cx, dtype_is_float(x->dtype) ? tensor_widen(cx, x) : tensor_cast(cx, x, DT_F64),
                       factor, 0);
}

/* Also FusedGemm, which then applies an activation. */
static Status run_gemm(Op *op) {
    Ctx *cx = op->cx;
    Tensor *c = op_input(op, 2);
    TRY(expect_rank(cx, op->in[0], "A", op->def->since < 29 ? 2 : 1, op->def->since < 29 ? 2 : MAX_RANK));
    TRY(expect_rank(cx, op->in[1], "B", 2, 2));
    Tensor *y = tensor_matmul(cx, op->in[0], op->in[1], op_int(op, "transA"), op_int(op, "transB"));
    NEED(cx, y);
    TRY(expect_broadcast(cx, c, "C", &y->shape));
    y = scaled(cx, y, op_float(op, "alpha"));
    if (c && op_float(op, "beta") != 0)
        y = calc_add(cx, y, scaled(cx, c, op_float(op, "beta")));
    const char *activation = op_string(op, "activation");
    if (activation[0])
        y = calc_activation(cx, y, activation, op_float_or(op, "activation_alpha", NAN),
                            op_float_or(op, "activation_beta", op_float_or(op, "activation_gamma", NAN)));
    return op_yield(op, 0, tensor_cast(cx, y, op->in[0]->dtype));
}

/* transBatch: the first axis is the matrices' rows, and moves to just before the last. */
static Tensor *batch_to_front(Ctx *cx, Tensor *x, bool wanted) {
    int rank = x->shape.rank, perm[MAX_RANK];
    if (!wanted || rank < 3)
        return x;
    for (int k = 0; k < rank - 1; k++)
        perm[k] = (k + 1) % (rank - 1);
    perm[rank - 1] = rank - 1;
    return tensor_transpose(cx, x, perm);
}

static Status run_fused_matmul(Op *op) {
    Ctx *cx = op->cx;
    Tensor *a = batch_to_front(cx, op->in[0], op_int(op, "transBatchA"));
    Tensor *b = batch_to_front(cx, op->in[1], op_int(op, "transBatchB"));
    Tensor *y = tensor_matmul(cx, a, b, op_int(op, "transA"), op_int(op, "transB"));
    return op_yield(op, 0, tensor_cast(cx, scaled(cx, y, op_float(op, "alpha")), op->in[0]->dtype));
}

#define PRODUCT_ATTRS A_FLOAT("alpha", 1), A_INT("transA", 0), A_INT("transB", 0)
#define GEMM_ATTRS PRODUCT_ATTRS, A_FLOAT("beta", 1)
enum { BOTH_MATRICES = 3 };

static const OpDef rows[] = {
    {"MatMul", 1, "TT:T", TYPES_NUMBER, run_matmul, .unaligned = BOTH_MATRICES},
    {"Gemm", 1, "TTT:T", TYPES_FLOAT, run_gemm, ATTRS(GEMM_ATTRS, A_IMPLIED("broadcast", ATTR_INT)),
     .unaligned = BOTH_MATRICES},
    {"Gemm", 7, "TTT?:T", TYPES_NUMBER, run_gemm, ATTRS(GEMM_ATTRS), .unaligned = BOTH_MATRICES},
    {"Gemm", 29, "TTT?:T", TYPES_NUMBER, run_gemm, ATTRS(GEMM_ATTRS), .unaligned = BOTH_MATRICES},
    {"FusedGemm", 1, "TTT?:T", TYPES_FLOAT, run_gemm,
     ATTRS(GEMM_ATTRS, A_OPTIONAL("activation", ATTR_STRING), A_OPTIONAL("activation_alpha", ATTR_FLOAT),
           A_OPTIONAL("activation_beta", ATTR_FLOAT), A_OPTIONAL("activation_gamma", ATTR_FLOAT)),
     .domain = DOMAIN_MICROSOFT, .unaligned = BOTH_MATRICES},
    {"FusedMatMul", 1, "TT:T", TYPES_FLOAT, run_fused_matmul,
     ATTRS(PRODUCT_ATTRS, A_INT("transBatchA", 0), A_INT("transBatchB", 0)), .domain = DOMAIN_MICROSOFT,
     .unaligned = BOTH_MATRICES},
};

OP_FAMILY(nn_matmul_ops, rows);
