#include "ops/table.h"

extern const OpFamily gather_ops, generate_ops, pad_ops, reshape_ops, select_ops, sequence_ops, slice_ops;

const OpFamily *const layout_families[] = {&gather_ops, &generate_ops, &pad_ops,   &reshape_ops,
                                           &select_ops, &sequence_ops, &slice_ops, NULL};
