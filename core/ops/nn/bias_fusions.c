/* onnxruntime's fusions, for GPUs, of a bias with what follows it. */
#include "ops/expect.h"
#include "tensor/activate.h"
#include "tensor/axes.h"

static Status check_sequence_and_bias(const Op *op) {
    TRY(expect_rank(op->cx, op->in[0], "X", 3, 3));
    return expect_shape(op->cx, op->in[1], "the bias", SHAPE(op->in[0]->shape.dims[2]));
}

static Tensor *biased(const Op *op) {
    return calc_add(op->cx, tensor_widen(op->cx, op->in[0]), op->in[1]);
}

static Status run_bias_add(Op *op) {
    TRY(check_sequence_and_bias(op));
    TRY(expect_shape(op->cx, op->in[2], "skip", &op->in[0]->shape));
    TRY(op_begin_like_input(op));
    return op_yield(op, 0, calc_add(op->cx, biased(op), op->in[2]));
}

/* The second half of each vector gates the first. */
static Status run_bias_split_gelu(Op *op) {
    Ctx *cx = op->cx;
    const int64_t *dims = op->in[0]->shape.dims;
    TRY(check_sequence_and_bias(op));
    TRY(expect_groups(cx, "channels", dims[2], 2));
    int64_t half = dim_known(dims[2]) ? dims[2] / 2 : DIM_UNKNOWN;
    TRY(op_begin_as(op, op->in[0]->dtype, SHAPE(dims[0], dims[1], half)));
    Tensor *x = biased(op);
    Tensor *gate = calc_gelu(cx, tensor_narrow(cx, x, 2, half, half), false);
    return op_yield(op, 0, calc_mul(cx, tensor_narrow(cx, x, 2, 0, half), gate));
}

/* `axis` and all after it are one row. Only the bias's size counts, not its shape: each of its rows serves a
 * run of the input's if is_inner_broadcast is set, and else they take turns. */
static Status run_bias_softmax(Op *op) {
    Ctx *cx = op->cx;
    int axis = 0;
    TRY(op_axis(op, "axis", op->in[0]->shape.rank, &axis));
    TRY(op_begin_like_input(op));
    Tensor *x = flatten_from(cx, tensor_widen(cx, op->in[0]), axis), *bias = op->in[1];
    if (!x || !x->count)
        return op_yield(op, 0, x);
    int64_t length = x->shape.dims[1], biases = (int64_t)bias->count / length;
    if (!biases || (int64_t)bias->count % length || x->count % bias->count)
        return INVALID(cx, "a bias of shape %s cannot be repeated over the input's rows",
                       shape_text(&bias->shape).text);
    int64_t repeats = (int64_t)(x->count / bias->count);
    bool inner = op_int(op, "is_inner_broadcast");
    x = tensor_reshape(cx, x, inner ? SHAPE(biases, repeats, length) : SHAPE(repeats, biases, length));
    bias = tensor_reshape(cx, bias, inner ? SHAPE(biases, 1, length) : SHAPE(biases, length));
    return op_yield(op, 0, calc_softmax(cx, calc_add(cx, x, bias), 2, false));
}

static const OpDef rows[] = {
    {"BiasAdd", 1, "TTT:T", TYPES_FLOAT, run_bias_add, .domain = DOMAIN_MICROSOFT},
    {"BiasSplitGelu", 1, "TT:T", TYPES_FLOAT, run_bias_split_gelu, .domain = DOMAIN_MICROSOFT},
    {"BiasSoftmax", 1, "TT:T", TYPES_FLOAT, run_bias_softmax,
     ATTRS(A_INT("axis", 1), A_REQUIRED("is_inner_broadcast", ATTR_INT)), .domain = DOMAIN_MICROSOFT},
};

OP_FAMILY(nn_bias_fusions_ops, rows);
