#include "ops/table.h"

extern const OpFamily matmul_ops;

const OpFamily *const nn_families[] = {&matmul_ops, NULL};
