/* Activation functions and softmax, shared by their own operators and by the fused ones.
 * As in calc.h, inputs may be abstract and the result has the input's dtype. */
#pragma once

#include "tensor/value.h"

Tensor *calc_exp(Ctx *cx, Tensor *x);
Tensor *calc_log(Ctx *cx, Tensor *x);
Tensor *calc_erf(Ctx *cx, Tensor *x);
Tensor *calc_tanh(Ctx *cx, Tensor *x);
Tensor *calc_sigmoid(Ctx *cx, Tensor *x);
Tensor *calc_gelu(Ctx *cx, Tensor *x, bool tanh_form);

/* An activation by its operator's name, in any letter case, as recurrent and fused operators give
 * it: Relu, Tanh, Sigmoid, LeakyRelu, ThresholdedRelu, HardSigmoid, HardSwish, Elu, Selu, Softsign,
 * Softplus, Affine, ScaledTanh, Clip, Celu, Mish, Swish. NaN for a parameter means the operator's default. */
Tensor *calc_activation(Ctx *cx, Tensor *x, const char *name, double alpha, double beta);

/* How many of alpha and beta the activation takes; -1 for an unknown name. */
int activation_parameters(const char *name);

Tensor *calc_softmax(Ctx *cx, Tensor *x, int axis, bool logarithm);
