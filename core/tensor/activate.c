#include "tensor/activate.h"

#include <math.h>
#include <strings.h>

#include "tensor/map.h"
#include "tensor/vector.h"

/* A float32 kernel around a vector function: `argument` is an expression of the element `a`, and
 * `result` one of `a` and the function's value `f`. Both may use `alpha` and `beta`. */
#define AROUND(name, function, argument, result)                                                             \
    VECTORISED static void name(void *out, const void *const *in, size_t count, const double *p) {           \
        float *restrict y = out;                                                                             \
        const float *x = in[0];                                                                              \
        const float alpha = (float)p[0], beta = (float)p[1];                                                 \
        (void)alpha, (void)beta;                                                                             \
        for (size_t k = 0; k < count; k++) {                                                                 \
            float a = x[k];                                                                                  \
            y[k] = (argument);                                                                               \
        }                                                                                                    \
        function(y, y, count);                                                                               \
        for (size_t k = 0; k < count; k++) {                                                                 \
            float a = x[k], f = y[k];                                                                        \
            (void)a;                                                                                         \
            y[k] = (result);                                                                                 \
        }                                                                                                    \
    }

#define DIRECT(name, function)                                                                               \
    static void name(void *out, const void *const *in, size_t count, const double *p) {                      \
        (void)p;                                                                                             \
        function(out, in[0], count);                                                                         \
    }

/* As MAP_UNARY, with the parameters as `alpha` and `beta`. */
#define PLAIN(name, type, expression)                                                                        \
    MAP_FUNCTION(name, type, Element a = first[k]; Element alpha = (Element)p[0];                            \
                 Element beta = (Element)p[1]; (void)alpha; (void)beta, expression)

#define CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
#define SQRT_2_OVER_PI 0.7978845608028654

static double softplus(double x) {
    return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
}

DIRECT(exp_f32, vector_exp);
DIRECT(log_f32, vector_log);
DIRECT(erf_f32, vector_erf);
DIRECT(tanh_f32, vector_tanh);
PLAIN(exp_f64, double, exp(a));
PLAIN(log_f64, double, log(a));
PLAIN(erf_f64, double, erf(a));
PLAIN(tanh_f64, double, tanh(a));

/* The exponent is never positive, so nothing overflows. */
AROUND(sigmoid_f32, vector_exp, -fabsf(a), (a < 0 ? f : 1) / (1 + f));
AROUND(swish_f32, vector_exp, -fabsf((alpha * a)), (alpha * a < 0 ? f : 1) / (1 + f) * a);
PLAIN(sigmoid_f64, double, 1 / (1 + exp(-a)));
PLAIN(swish_f64, double, a / (1 + exp(-alpha * a)));

AROUND(gelu_f32, vector_erf, (float)M_SQRT1_2 *a, 0.5F * a * (1 + f));
AROUND(gelu_tanh_f32, vector_tanh, (float)SQRT_2_OVER_PI *(a + 0.044715F * a * a * a), 0.5F * a * (1 + f));
PLAIN(gelu_f64, double, 0.5 * a * (1 + erf(a * M_SQRT1_2)));
PLAIN(gelu_tanh_f64, double, 0.5 * a * (1 + tanh(SQRT_2_OVER_PI * (a + 0.044715 * a * a * a))));

AROUND(elu_f32, vector_exp, a < 0 ? a : 0, a < 0 ? alpha * (f - 1) : a);
AROUND(selu_f32, vector_exp, a < 0 ? a : 0, (a < 0 ? alpha * (f - 1) : a) * beta);
PLAIN(elu_f64, double, a < 0 ? alpha * expm1(a) : a);
PLAIN(selu_f64, double, (a < 0 ? alpha * expm1(a) : a) * beta);
PLAIN(celu_f64, double, a < 0 ? alpha * expm1(a / alpha) : a);

/* tanh(softplus(a)) is n / (n + 2), where n = e^a (e^a + 2). It is 1 in float32 from a = 20 on. */
AROUND(mish_f32, vector_exp, a > 20 ? 20 : a, (f * (f + 2)) / (f * (f + 2) + 2) * a);
PLAIN(mish_f64, double, tanh(softplus(a)) * a);
PLAIN(softplus_f64, double, softplus(a));
PLAIN(scaled_tanh_f64, double, tanh((beta * a)) * alpha);

MAP_UNARY(relu_i64, int64_t, a < 0 ? 0 : a);
MAP_FLOATS(PLAIN, relu, a < 0 ? 0 : a);
MAP_FLOATS(PLAIN, leaky_relu, a < 0 ? alpha * a : a);
MAP_FLOATS(PLAIN, thresholded_relu, a > alpha ? a : 0);
MAP_FLOATS(PLAIN, hard_sigmoid, CLAMP(beta + alpha * a, 0, 1));
MAP_FLOATS(PLAIN, hard_swish, CLAMP(beta + alpha * a, 0, 1) * a);
MAP_FLOATS(PLAIN, softsign, a / (1 + (a < 0 ? -a : a)));
MAP_FLOATS(PLAIN, affine, beta + alpha * a);
MAP_FLOATS(PLAIN, clip, (a < alpha ? alpha : a) > beta ? beta : a < alpha ? alpha : a);

typedef struct Activation {
    const char *name;
    MapKernel kernel;
    int parameters;
    double defaults[2];
} Activation;

static const Activation activations[] = {
    {"Relu", {relu_f32, relu_f64, relu_i64}},
    {"Tanh", {tanh_f32, tanh_f64}},
    {"Sigmoid", {sigmoid_f32, sigmoid_f64}},
    {"LeakyRelu", {leaky_relu_f32, leaky_relu_f64}, 1, {0.01F}},
    {"ThresholdedRelu", {thresholded_relu_f32, thresholded_relu_f64}, 1, {1}},
    {"HardSigmoid", {hard_sigmoid_f32, hard_sigmoid_f64}, 2, {0.2F, 0.5}},
    {"HardSwish", {hard_swish_f32, hard_swish_f64}, 0, {1.0 / 6, 0.5}},
    {"Elu", {elu_f32, elu_f64}, 1, {1}},
    {"Selu", {selu_f32, selu_f64}, 2, {1.67326319217681884765625, 1.05070102214813232421875}},
    {"Celu", {.f64 = celu_f64}, 1, {1}},
    {"Softsign", {softsign_f32, softsign_f64}},
    {"Softplus", {.f64 = softplus_f64}},
    {"Mish", {mish_f32, mish_f64}},
    {"Swish", {swish_f32, swish_f64}, 1, {1}},
    {"Affine", {affine_f32, affine_f64}, 2, {1, 0}},
    {"ScaledTanh", {.f64 = scaled_tanh_f64}, 2, {1, 1}},
    {"Clip", {clip_f32, clip_f64}, 2, {-INFINITY, INFINITY}},
};

static const Activation *activation_find(const char *name) {
    for (size_t k = 0; k < COUNT_OF(activations); k++)
        if (strcasecmp(activations[k].name, name) == 0)
            return &activations[k];
    return NULL;
}

int activation_parameters(const char *name) {
    const Activation *activation = activation_find(name);
    return activation ? activation->parameters : -1;
}

Tensor *calc_activation(Ctx *cx, Tensor *x, const char *name, double alpha, double beta) {
    if (!x)
        return NULL;
    const Activation *activation = activation_find(name);
    if (!activation) {
        (void)UNSUPPORTED(cx, "the activation '%s' is not supported", name);
        return NULL;
    }
    double params[] = {alpha, beta};
    for (int k = 0; k < 2; k++)
        if (k >= activation->parameters || isnan(params[k]))
            params[k] = activation->defaults[k];
    return map_unary(cx, &activation->kernel, params, x);
}

static Tensor *apply(Ctx *cx, MapFunction f32, MapFunction f64, Tensor *x) {
    return map_unary(cx, KERNEL(f32, f64), (double[2]){0}, x);
}

Tensor *calc_exp(Ctx *cx, Tensor *x) {
    return apply(cx, exp_f32, exp_f64, x);
}

Tensor *calc_log(Ctx *cx, Tensor *x) {
    return apply(cx, log_f32, log_f64, x);
}

Tensor *calc_erf(Ctx *cx, Tensor *x) {
    return apply(cx, erf_f32, erf_f64, x);
}

Tensor *calc_tanh(Ctx *cx, Tensor *x) {
    return apply(cx, tanh_f32, tanh_f64, x);
}

Tensor *calc_sigmoid(Ctx *cx, Tensor *x) {
    return apply(cx, sigmoid_f32, sigmoid_f64, x);
}

Tensor *calc_gelu(Ctx *cx, Tensor *x, bool tanh_form) {
    return tanh_form ? apply(cx, gelu_tanh_f32, gelu_tanh_f64, x) : apply(cx, gelu_f32, gelu_f64, x);
}
