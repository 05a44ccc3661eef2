#include "ops/math/elementwise.h"

#include "tensor/axes.h"
#include "tensor/map.h"

Status run_kernel(Op *op) {
    Tensor *in[MAP_INPUTS] = {op->in[0], op_input(op, 1) ? second_operand(op) : NULL};
    DType dtype = strstr(op->def->signature, ":b") ? DT_BOOL : in[0]->dtype;
    return op_yield(op, 0, tensor_map(op->cx, op->def->data, NULL, dtype, in, op_input(op, 1) ? 2 : 1));
}

Tensor *second_operand(const Op *op) {
    if (!op_int(op, "broadcast") || !op_attr(op, "axis"))
        return op->in[1];
    int rank = op->in[0]->shape.rank;
    int axis = 0;
    return op_axis(op, "axis", rank, &axis) == OK ? align_at_axis(op->cx, op->in[1], axis, rank) : NULL;
}
