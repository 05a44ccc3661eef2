#include "ops/table.h"

extern const OpFamily reshape_ops;

const OpFamily *const layout_families[] = {&reshape_ops, NULL};
