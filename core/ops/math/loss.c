/* Classification losses. */
#include "ops/op.h"
#include "tensor/activate.h"

enum { LOSS_NONE, LOSS_SUM, LOSS_MEAN };

static Status begin_loss(Op *op, int *reduction) {
    const Shape *scores = &op->in[0]->shape;
    const Shape *labels = &op->in[1]->shape;
    const Tensor *weights = op_input(op, 2);
    TRY(op_choice(op, "reduction", (const char *[]){"none", "sum", "mean", NULL}, reduction));
    bool fits = scores->rank >= 2 && labels->rank == scores->rank - 1;
    for (int k = 0; fits && k < labels->rank; k++)
        fits = dim_compatible(labels->dims[k], scores->dims[k + (k > 0)]);
    if (!fits)
        return INVALID(op->cx, "the labels must have the scores' shape without its axis 1");
    if (weights && (weights->shape.rank != 1 || !dim_compatible(weights->shape.dims[0], scores->dims[1])))
        return INVALID(op->cx, "there must be one weight for each class");
    TRY(op_declare(op, 0, op->in[0]->dtype, *reduction == LOSS_NONE ? labels : SHAPE_SCALAR));
    TRY(op_declare(op, 1, op->in[0]->dtype, scores));
    return op_begin(op);
}

static Status yield_loss(Op *op, const Tensor *log_probabilities, int reduction) {
    Ctx *cx = op->cx;
    const Tensor *labels = op->in[1];
    const Tensor *weights = op_input(op, 2);
    const Attr *ignored = op_attr(op, "ignore_index");
    int64_t classes = log_probabilities->shape.dims[1];
    size_t inner = (size_t)shape_product(&labels->shape, 1, labels->shape.rank);
    Tensor *losses = tensor_zeros(cx, DT_F64, &labels->shape);
    NEED(cx, losses);
    double sum = 0;
    double total_weight = 0;
    for (size_t k = 0; k < labels->count; k++) {
        int64_t label = tensor_get_int(labels, k);
        if (ignored && label == ignored->i)
            continue;
        if (label < 0 || label >= classes)
            return INVALID(cx, "label %lld is outside the %lld classes", (long long)label,
                           (long long)classes);
        double weight = weights ? tensor_get(weights, (size_t)label) : 1;
        size_t at = (k / inner * (size_t)classes + (size_t)label) * inner + k % inner;
        sum += ((double *)losses->data)[k] = -weight * tensor_get(log_probabilities, at);
        total_weight += weight;
    }
    if (reduction == LOSS_NONE)
        return op_yield(op, 0, losses);
    return op_yield(op, 0, tensor_scalar(cx, DT_F64, reduction == LOSS_MEAN ? sum / total_weight : sum));
}

static Status run_likelihood(Op *op) {
    int reduction = 0;
    TRY(begin_loss(op, &reduction));
    return yield_loss(op, op->in[0], reduction);
}

static Status run_cross_entropy(Op *op) {
    int reduction = 0;
    TRY(begin_loss(op, &reduction));
    Tensor *log_probabilities = calc_softmax(op->cx, tensor_widen(op->cx, op->in[0]), 1, true);
    TRY(op_yield(op, 1, log_probabilities));
    return yield_loss(op, log_probabilities, reduction);
}

#define LOSS_ATTRS ATTRS(A_OPTIONAL("ignore_index", ATTR_INT), A_STRING("reduction", "mean"))

static const OpDef rows[] = {
    {"NegativeLogLikelihoodLoss", 12, "TiT?:T", TYPES_FLOAT, run_likelihood, LOSS_ATTRS},
    {"SoftmaxCrossEntropyLoss", 12, "TiT?:TT?", TYPES_FLOAT, run_cross_entropy, LOSS_ATTRS},
};

OP_FAMILY(math_loss_ops, rows);
