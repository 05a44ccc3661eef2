#include "ops/table.h"

extern const OpFamily conv_ops, matmul_ops, pool_ops, quantised_product_ops, recurrent_ops, resize_ops;

const OpFamily *const nn_families[] = {&conv_ops,      &matmul_ops, &pool_ops, &quantised_product_ops,
                                       &recurrent_ops, &resize_ops, NULL};
