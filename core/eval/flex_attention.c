/* FlexAttention. It lives here because it runs graphs: one on the scores, and one on their softmax. */
#include "eval/flex_attention.h"

#include "eval/control.h"
#include "eval/stepper.h"
#include "ops/attention/attend.h"
#include "tensor/activate.h"

static Status modify(const Op *op, const char *attribute, Tensor **x) {
    Ctx *cx = op->cx;
    const Plan *body = step_body(op->step, attribute);
    NEED(cx, *x);
    if (!body)
        return OK;
    TRY(body_check(cx, op->step, body, 1, 1));
    if (body->output_count > 1)
        return INVALID(cx, "%s must have one output", attribute);
    Value *result, **inputs = body_inputs(cx, op->step, body, op->in);
    NEED(cx, inputs);
    inputs[0] = *x;
    TRY(body_note_run(cx->bodies_run, body, &cx->err));
    TRY(plan_run(cx, body, inputs, &result));
    if (result->kind != VALUE_TENSOR || result->dtype != (*x)->dtype ||
        !shape_equal(&result->shape, &(*x)->shape))
        return INVALID(cx, "%s must give a tensor of its input's type and shape", attribute);
    *x = result;
    return OK;
}

static Status run_flex_attention(Op *op) {
    Ctx *cx = op->cx;
    Attention a = {op->in[0], op->in[1], op->in[2], op_float(op, "scale")};
    TRY(op_dtype(op, "softmax_precision", TYPES_FLOAT, &a.precision));
    TRY(attention_check(cx, &a));
    TRY(op_declare(op, 0, a.q->dtype, &a.result));
    if (op->inferring)
        return OK;
    Tensor *x = attention_scores(cx, &a);
    if (a.precision != DT_UNKNOWN)
        x = tensor_cast(cx, x, a.precision);
    TRY(modify(op, "score_mod", &x));
    x = calc_softmax(cx, x, 3, false);
    TRY(modify(op, "prob_mod", &x));
    return op_yield(op, 0, attention_mix(cx, &a, x));
}

static const OpDef rows[] = {
    {"FlexAttention", 1, "TTT:T", TYPES_FLOAT, run_flex_attention,
     ATTRS(A_OPTIONAL("scale", ATTR_FLOAT), A_OPTIONAL("softmax_precision", ATTR_INT),
           A_OPTIONAL("score_mod", ATTR_GRAPH), A_OPTIONAL("prob_mod", ATTR_GRAPH)),
     .domain = "ai.onnx.preview"},
};

OP_FAMILY(flex_attention_ops, rows);
