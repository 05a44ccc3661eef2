/* onnxruntime's QLinear operators that dequantise, run a float operator and quantise again. */
#include "ops/quantised/qlinear.h"

#include <math.h>

#include "tensor/activate.h"
#include "tensor/axes.h"
#include "tensor/map.h"
#include "tensor/quantise.h"
#include "tensor/reduce.h"

static Status make_scalar(Ctx *cx, Tensor **parameter, const char *name) {
    if (!*parameter)
        return OK;
    if (!dim_compatible(shape_product(&(*parameter)->shape, 0, (*parameter)->shape.rank), 1))
        return INVALID(cx, "the scale and zero point of %s must each be one number", name);
    NEED(cx, *parameter = tensor_reshape(cx, *parameter, SHAPE_SCALAR));
    return OK;
}

Status quantised_per_tensor(Ctx *cx, Quantised *x, const char *name) {
    TRY(make_scalar(cx, &x->scale, name));
    return make_scalar(cx, &x->zero, name);
}

Tensor *qlinear_input(const Op *op, int index) {
    Quantised x = op_quantised(op, index);
    if (quantised_per_tensor(op->cx, &x, "an input") != OK)
        return NULL;
    return tensor_dequantise(op->cx, x.values, x.scale, x.zero, DT_F32);
}

Status qlinear_yield(Op *op, Tensor *y, int index) {
    Quantised result = {NULL, op->in[index], op_input(op, index + 1)};
    NEED(op->cx, y);
    TRY(quantised_per_tensor(op->cx, &result, "the output"));
    DType dtype = result.zero ? result.zero->dtype : op->in[0]->dtype;
    return op_yield(op, 0, tensor_quantise(op->cx, y, result.scale, result.zero, dtype));
}

/* The parameters are the two factors, a constant, and the range of the codes. */
VECTORISED MAP_BINARY(add_codes, float,
                      MIN(MAX(rintf(fmaf(a, (float)p[0], fmaf(b, (float)p[1], (float)p[2]))), (float)p[3]),
                          (float)p[4]));

/* In onnxruntime's order of operations. It adds the zero point before it rounds, which decides ties. */
static Status run_qlinear_add(Op *op) {
    Quantised terms[] = {op_quantised(op, 0), op_quantised(op, 3), {NULL, op->in[6], op_input(op, 7)}};
    float scales[3], zeros[3];
    Shape shape;
    for (int k = 0; k < 3; k++)
        TRY(quantised_per_tensor(op->cx, &terms[k], k < 2 ? "an input" : "the output"));
    TRY(shape_broadcast(&op->in[0]->shape, &op->in[3]->shape, &shape, &op->cx->err));
    TRY(op_begin_as(op, op->in[0]->dtype, &shape));
    for (int k = 0; k < 3; k++) {
        scales[k] = (float)tensor_get(terms[k].scale, 0);
        zeros[k] = terms[k].zero ? (float)tensor_get(terms[k].zero, 0) : 0;
    }
    float a = scales[0] / scales[2], b = scales[1] / scales[2];
    const DTypeInfo *type = dtype_info(op->in[0]->dtype);
    const double params[] = {a, b, zeros[2] - fmaf(a, zeros[0], b * zeros[1]), type->lowest, type->highest};
    return op_yield(op, 0,
                    tensor_map(op->cx, KERNEL(add_codes), params, op->in[0]->dtype,
                               (Tensor *[]){op->in[0], op->in[3]}, 2));
}

static Status run_qlinear_mul(Op *op) {
    return qlinear_yield(op, calc_mul(op->cx, qlinear_input(op, 0), qlinear_input(op, 3)), 6);
}

static Status run_qlinear_activation(Op *op) {
    Tensor *y = calc_activation(op->cx, qlinear_input(op, 0), op->def->data, op_float(op, "alpha"), NAN);
    return qlinear_yield(op, y, 3);
}

static Status run_qlinear_softmax(Op *op) {
    int axis = 0;
    TRY(op_axis(op, "axis", op->in[0]->shape.rank, &axis));
    TRY(op_begin_like_input(op));
    Tensor *x = qlinear_input(op, 0);
    if (op_int(op, "opset") < 13) {
        x = flatten_from(op->cx, x, axis);
        axis = 1;
    }
    return qlinear_yield(op, calc_softmax(op->cx, x, axis, false), 3);
}

static Status run_qlinear_reduce_mean(Op *op) {
    uint32_t axes = 0;
    TRY(op_reduced_axes(op, -1, &axes));
    Tensor *y = tensor_reduce(op->cx, qlinear_input(op, 0), REDUCE_MEAN, axes, op_int(op, "keepdims"));
    return qlinear_yield(op, y, 3);
}

MAP_TERNARY(choose_f32, float, a != 0 ? b : c);

static Status run_qlinear_where(Op *op) {
    Tensor *in[] = {op->in[0], qlinear_input(op, 1), qlinear_input(op, 4)};
    return qlinear_yield(op, tensor_map(op->cx, KERNEL(choose_f32), NULL, DT_F32, in, 3), 7);
}

static Status run_qlinear_concat(Op *op) {
    size_t count = (size_t)(op->in_count - 2) / 3;
    if (count == 0 || (op->in_count - 2) % 3 != 0)
        return INVALID(op->cx, "each part must come with a scale and a zero point");
    Tensor **parts = ctx_scratch(op->cx, count, sizeof(Tensor *));
    NEED(op->cx, parts);
    for (size_t k = 0; k < count; k++)
        NEED(op->cx, parts[k] = qlinear_input(op, 2 + 3 * (int)k));
    int axis = 0;
    TRY(op_axis(op, "axis", parts[0]->shape.rank, &axis));
    return qlinear_yield(op, tensor_concat(op->cx, parts, count, axis), 0);
}

// clang-format off
#define QLINEAR(name, signature, run, attributes, ...) \
    {name, 1, signature, TYPES_BYTE, run, attributes, OP_QUANTISED, DOMAIN_MICROSOFT, __VA_ARGS__}
// clang-format on

static const OpDef rows[] = {
    QLINEAR("QLinearAdd", "TrT?TrT?rT?:T", run_qlinear_add, NULL, NULL),
    QLINEAR("QLinearMul", "TrT?TrT?rT?:T", run_qlinear_mul, NULL, NULL),
    QLINEAR("QLinearSigmoid", "TrT?rT?:T", run_qlinear_activation, NULL, "Sigmoid"),
    QLINEAR("QLinearLeakyRelu", "TrT?rT?:T", run_qlinear_activation, ATTRS(A_FLOAT("alpha", 0.01F)),
            "LeakyRelu"),
    QLINEAR("QLinearSoftmax", "TrT?rT:T", run_qlinear_softmax,
            ATTRS(A_INT("axis", -1), A_REQUIRED("opset", ATTR_INT)), NULL),
    QLINEAR("QLinearReduceMean", "TrT?rT?:T", run_qlinear_reduce_mean,
            ATTRS(A_REQUIRED("axes", ATTR_INTS), A_REQUIRED("keepdims", ATTR_INT)), NULL),
    QLINEAR("QLinearWhere", "bTrTTrTrT:T", run_qlinear_where, NULL, NULL),
    QLINEAR("QLinearConcat", "rTn*:T", run_qlinear_concat, ATTRS(A_REQUIRED("axis", ATTR_INT)), NULL),
};

OP_FAMILY(quantised_qlinear_ops, rows);
