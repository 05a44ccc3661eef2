/* The real values behind operators that take their weights packed, for whoever needs the operator in plain
 * arithmetic. `inputs` are the step's; only those that hold the weight and its parameters need data.
 *
 *     MatMulNBits           input 1, as [K, N]           y = MatMul(a, w) + input 5
 *     MatMulBnb4            input 1, as [K, N]           y = MatMul(a, w); [N, K] if transB is 0
 *     GatherBlockQuantized  input 0, the whole table     y = Gather(w, input 1), along gather_axis
 *     QMoE                  inputs 2, 5 and 8, each as [experts, N, K], which is how MoE takes them
 *
 * eval/packed_weights.c has the functions, since they read steps. */
#pragma once

#include "ops/op.h"
#include "tensor/packed.h"

/* A bit for each input of the step that holds a packed weight; 0 for any other operator. */
uint32_t packed_weight_inputs(const struct Step *step);

/* A weight: the transpose of `matrix` if that has codes, and otherwise unpacked already, as float32.
 *
 * Its steps have the same shape, and are the distance between the values that each element could take. Where
 * those are uneven, it is the wider of the two gaps beside the element. So rounding to the nearest moved an
 * element by half its step at most, unless it was clipped. */
typedef struct PackedWeight {
    Packed matrix;
    Tensor *values, *steps;
} PackedWeight;

/* The weight that input `index` holds. It belongs to the current scope. */
MUST_USE Status packed_weight_open(Ctx *cx, const struct Step *step, Value *const *inputs, int index,
                                   PackedWeight *weight);

/* Whether the step rounds the activations of its products to int8, as MatMulNBits does at accuracy_level 4.
 */
bool packed_rounds_activation(const struct Step *step, Value *const *inputs);

/* `x` as such a step multiplies it, in x's dtype: each block along the last axis is rounded to a whole number
 * of 127ths of its largest magnitude. */
Tensor *packed_round_activation(Ctx *cx, const struct Step *step, Tensor *x);
