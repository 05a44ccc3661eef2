#include "ops/packed_weights.h"

#include "eval/plan.h"
#include "ops/quantised/packing.h"

static const Packing *packing_of(const Step *step) {
    return step_flags(step) & OP_PACKED ? step->def->data : NULL;
}

static Op op_of(Ctx *cx, const Step *step, Value *const *inputs) {
    return (Op){cx, step->def, step->node, step->opset, inputs, .in_count = step->input_count, .step = step};
}

uint32_t packed_weight_inputs(const Step *step) {
    uint32_t inputs = 0;
    for (int k = 0; packing_of(step) && k < MIN(step->input_count, 32); k++)
        inputs |= step->inputs[k] >= 0 ? packing_of(step)->inputs & 1U << k : 0;
    return inputs;
}

Status packed_weight_open(Ctx *cx, const Step *step, Value *const *inputs, int index, PackedWeight *weight) {
    if (!(packed_weight_inputs(step) >> index & 1))
        return INVALID(cx, "input %d of %s holds no packed weight", index, step->node->op_type);
    Op op = op_of(cx, step, inputs);
    TRY(op_check_inputs(&op));
    *weight = (PackedWeight){0};
    return packing_of(step)->open(&op, index, weight);
}

bool packed_rounds_activation(const Step *step, Value *const *inputs) {
    const Packing *packing = packing_of(step);
    Op op = op_of(NULL, step, inputs);
    return packing && packing->rounds_activation && packing->rounds_activation(&op);
}

Tensor *packed_round_activation(Ctx *cx, const Step *step, Tensor *x) {
    Op op = op_of(cx, step, NULL);
    int64_t block;
    return op_count(&op, "block_size", 1, &block) == OK ? tensor_round_blocks(cx, x, (size_t)block) : NULL;
}
