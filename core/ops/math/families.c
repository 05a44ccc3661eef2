#include "ops/table.h"

extern const OpFamily activation_ops, along_axis_ops, arithmetic_ops, cast_ops, channel_norm_ops,
    determinant_ops, layer_norm_ops, logic_ops, loss_ops, quantise_ops, random_ops, reduction_ops, signal_ops,
    unary_ops;

const OpFamily *const math_families[] = {
    &activation_ops,  &along_axis_ops, &arithmetic_ops, &cast_ops,  &channel_norm_ops,
    &determinant_ops, &layer_norm_ops, &logic_ops,      &loss_ops,  &quantise_ops,
    &random_ops,      &reduction_ops,  &signal_ops,     &unary_ops, NULL};
