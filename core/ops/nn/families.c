#include "ops/table.h"

extern const OpFamily einsum_ops;
extern const OpFamily conv_ops, matmul_ops, pool_ops, quantised_product_ops, recurrent_ops, resize_ops;

const OpFamily *const nn_families[] = {
    &einsum_ops,    &conv_ops,   &matmul_ops, &pool_ops, &quantised_product_ops,
    &recurrent_ops, &resize_ops, NULL};
