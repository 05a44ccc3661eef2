/* What the rows of elementwise operators share. */
#pragma once

#include "ops/op.h"

/* Runs the row's MapKernel (its `data`) on all inputs. The result is bool if the signature says so. */
MUST_USE Status run_kernel(Op *op);

/* Before opset 7, the second operand broadcast from an axis on. */
#define OLD_BROADCAST_ATTRS ATTRS(A_INT("broadcast", 0), A_OPTIONAL("axis", ATTR_INT))

/* Input 1, reshaped where those attributes ask, so that numpy's broadcasting does the same. */
Tensor *second_operand(const Op *op);
