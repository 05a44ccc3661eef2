#include "ops/table.h"

extern const OpFamily gather_ops, generate_ops, ml_feature_ops, ml_linear_ops, ml_tree_ops, ngram_ops,
    pad_ops, reshape_ops, select_ops, sequence_ops, slice_ops, string_ops;

const OpFamily *const layout_families[] = {
    &gather_ops,  &generate_ops, &ml_feature_ops, &ml_linear_ops, &ml_tree_ops, &ngram_ops, &pad_ops,
    &reshape_ops, &select_ops,   &sequence_ops,   &slice_ops,     &string_ops,  NULL};
