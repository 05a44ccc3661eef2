/* Activations, with onnxruntime's fused Gelus. Most kernels are in tensor/activate.c. */
#include <float.h>
#include <math.h>

#include "ops/expect.h"
#include "tensor/activate.h"
#include "tensor/axes.h"
#include "tensor/map.h"

/* The row's data names the activation. */
static Status run_activation(Op *op) {
    double alpha = op_float_or(op, "alpha", NAN);
    double beta = op_float_or(op, "beta", op_float_or(op, "gamma", NAN));
    return op_yield(op, 0, calc_activation(op->cx, op->in[0], op->def->data, alpha, beta));
}

static Status run_gelu(Op *op) {
    int tanh_form = 0;
    TRY(op_choice(op, "approximate", (const char *[]){"none", "tanh", NULL}, &tanh_form));
    return op_yield(op, 0, calc_gelu(op->cx, op->in[0], tanh_form));
}

/* SwiGLU and GeGLU. */
static Status run_gated(Op *op) {
    Ctx *cx = op->cx;
    int tanh_form = 0;
    TRY(expect_shape(cx, op->in[1], "B", &op->in[0]->shape));
    TRY(op_begin_like_input(op));
    Tensor *gate = tensor_widen(cx, op->in[0]);
    if (op_attr(op, "alpha"))
        return op_yield(
            op, 0, calc_mul(cx, calc_activation(cx, gate, "Swish", op_float(op, "alpha"), NAN), op->in[1]));
    TRY(op_choice(op, "approximate", (const char *[]){"none", "tanh", NULL}, &tanh_form));
    return op_yield(op, 0, calc_mul(cx, calc_gelu(cx, gate, tanh_form), op->in[1]));
}

static Status run_biased_gelu(Op *op) {
    Tensor *x = op->in[0];
    TRY(op_begin_like_input(op));
    if (op_input(op, 1))
        x = calc_add(op->cx, tensor_widen(op->cx, x), op->in[1]);
    return op_yield(op, 0, calc_gelu(op->cx, x, strcmp(op->def->name, "FastGelu") == 0));
}

static Status run_clip(Op *op) {
    Tensor *x = op->in[0];
    TRY(op_begin_like_input(op));
    double low = op_float_or(op, "min", dtype_info(x->dtype)->lowest);
    double high = op_float_or(op, "max", dtype_info(x->dtype)->highest);
    TRY(op_scalar(op, 1, &low));
    TRY(op_scalar(op, 2, &high));
    if (dtype_is_float(x->dtype))
        return op_yield(op, 0, calc_activation(op->cx, x, "Clip", low, high));
    /* A double does not hold every 64-bit bound. */
    if (op_input(op, 1))
        x = calc_max(op->cx, x, op->in[1]);
    if (op_input(op, 2))
        x = calc_min(op->cx, x, op->in[2]);
    return op_yield(op, 0, x);
}

MAP_FLOATS(MAP_BINARY, prelu, a < 0 ? a * b : a);
MAP_BINARY(prelu_i64, int64_t, a < 0 ? (uint64_t)a * (uint64_t)b : (uint64_t)a);
MAP_UNARY(prelu_u64, uint64_t, a);

static Status run_prelu(Op *op) {
    Tensor *x = op->in[0];
    Tensor *slope = op->in[1];
    if (op->def->since < 7 && slope->shape.rank == 1 && x->shape.rank > 1)
        slope = align_at_axis(op->cx, slope, 1, x->shape.rank);
    return op_yield(op, 0, map_binary(op->cx, KERNEL(prelu_f32, prelu_f64, prelu_i64, prelu_u64), x, slope));
}

MAP_UNARY(shrink_f64, double, (a < -p[0]) ? a + p[1] : (a > p[0]) ? a - p[1] : 0);

static Status run_shrink(Op *op) {
    const double params[] = {op_float(op, "lambd"), op_float(op, "bias")};
    return op_yield(op, 0, map_unary(op->cx, KERNEL(.f64 = shrink_f64), params, op->in[0]));
}

// clang-format off
#define ACTIVATION(name, since, attributes) \
    {name, since, "T:T", TYPES_FLOAT, run_activation, attributes, OP_LIGHT, .data = (name)}
// clang-format on

static const OpDef rows[] = {
    {"Relu", 1, "T:T", TYPES_FLOAT | TYPES_SIGNED, run_activation, NULL, OP_LIGHT, .data = "Relu"},
    ACTIVATION("Tanh", 1, NULL),
    ACTIVATION("Sigmoid", 1, NULL),
    ACTIVATION("Softsign", 1, NULL),
    ACTIVATION("Softplus", 1, NULL),
    ACTIVATION("HardSwish", 14, NULL),
    ACTIVATION("Mish", 18, NULL),
    ACTIVATION("LeakyRelu", 1, ATTRS(A_FLOAT("alpha", 0.01F))),
    ACTIVATION("ThresholdedRelu", 1, ATTRS(A_FLOAT("alpha", 1))),
    ACTIVATION("Elu", 1, ATTRS(A_FLOAT("alpha", 1))),
    ACTIVATION("Celu", 12, ATTRS(A_FLOAT("alpha", 1))),
    ACTIVATION("Swish", 24, ATTRS(A_FLOAT("alpha", 1))),
    ACTIVATION("Selu", 1, ATTRS(A_FLOAT("alpha", 1.67326319F), A_FLOAT("gamma", 1.05070102F))),
    ACTIVATION("HardSigmoid", 1, ATTRS(A_FLOAT("alpha", 0.2F), A_FLOAT("beta", 0.5F))),
    {"Gelu", 20, "T:T", TYPES_FLOAT, run_gelu, ATTRS(A_STRING("approximate", "none"))},
    {"SwiGLU", 28, "TT:T", TYPES_FLOAT, run_gated, ATTRS(A_FLOAT("alpha", 1))},
    {"GeGLU", 29, "TT:T", TYPES_FLOAT, run_gated, ATTRS(A_STRING("approximate", "none"))},
    {"Clip", 1, "T:T", TYPES_FLOAT, run_clip, ATTRS(A_FLOAT("min", -FLT_MAX), A_FLOAT("max", FLT_MAX))},
    {"Clip", 11, "TT?T?:T", TYPES_NUMBER, run_clip},
    {"PRelu", 1, "TT:T", TYPES_FLOAT, run_prelu},
    {"PRelu", 7, "TT:T", TYPES_NUMBER, run_prelu},
    {"Shrink", 9, "T:T", TYPES_NUMBER, run_shrink, ATTRS(A_FLOAT("bias", 0), A_FLOAT("lambd", 0.5F))},

    {"Gelu", 1, "T:T", TYPES_FLOAT, run_biased_gelu, .domain = DOMAIN_MICROSOFT},
    {"BiasGelu", 1, "TT:T", TYPES_FLOAT, run_biased_gelu, .domain = DOMAIN_MICROSOFT},
    {"FastGelu", 1, "TT?:T", TYPES_FLOAT, run_biased_gelu, .domain = DOMAIN_MICROSOFT},
    {"QuickGelu", 1, "T:T", TYPES_FLOAT, run_activation, ATTRS(A_FLOAT("alpha", 1.702F)),
     .domain = DOMAIN_MICROSOFT, .data = "Swish"},
};

OP_FAMILY(math_activation_ops, rows);
