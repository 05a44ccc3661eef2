#include "ops/table.h"

extern const OpFamily attention_ops, conv_ops, einsum_ops, fused_attention_ops, matmul_ops, pool_ops,
    quantised_product_ops, recurrent_ops, resize_ops, sample_ops;

const OpFamily *const nn_families[] = {
    &attention_ops,         &conv_ops,      &einsum_ops, &fused_attention_ops, &matmul_ops, &pool_ops,
    &quantised_product_ops, &recurrent_ops, &resize_ops, &sample_ops,          NULL};
