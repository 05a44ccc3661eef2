#include "ops/table.h"

extern const OpFamily arithmetic_ops;

const OpFamily *const math_families[] = {&arithmetic_ops, NULL};
