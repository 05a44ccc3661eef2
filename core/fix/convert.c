#include "fix/convert.h"

static const char *apply_coding(Draft *draft, const Twin *twin, const char *op_type, const char *name,
                                Encoding encoding) {
    const Slot *slots = twin->model->slots;
    const Tensor *scale = slots[encoding.scale].constant;
    Attr axis = scale && scale->count > 1 ? attr_of_int("axis", encoding.axis) : NO_ATTR;
    return draft_apply(
        draft, op_type, axis,
        NAMES(name, slots[encoding.scale].name, encoding.zero >= 0 ? slots[encoding.zero].name : ""));
}

const char *convert_to_twin(Draft *draft, const Twin *twin, int slot, DType dtype) {
    const char *name = twin->model->slots[slot].name;
    if (twin->encodings[slot].scale >= 0)
        return apply_coding(draft, twin, "DequantizeLinear", name, twin->encodings[slot]);
    return dtype_is_narrow(dtype) ? draft_apply(draft, "Cast", attr_of_int("to", DT_F32), NAMES(name)) : name;
}

const char *convert_to_model(Draft *draft, const Twin *twin, int slot, DType dtype, const char *name) {
    if (twin->encodings[slot].scale >= 0)
        return apply_coding(draft, twin, "QuantizeLinear", name, twin->encodings[slot]);
    return dtype_is_narrow(dtype) ? draft_apply(draft, "Cast", attr_of_int("to", dtype), NAMES(name)) : name;
}

static bool is_bounded_by_attributes(const Step *step) {
    return step_is(step, "Clip") && step->input_count == 1 && node_attr(step->node, "min") &&
           node_attr(step->node, "max");
}

bool convert_admits(Draft *draft, const Step *step) {
    return step->forwards || is_bounded_by_attributes(step) || draft_admits(draft, step);
}

static const char *bound_of(Draft *draft, const Step *step, const char *name) {
    return draft_constant(draft, name, tensor_scalar(draft->cx, DT_F32, node_attr(step->node, name)->f));
}

void convert_step(Draft *draft, const Plan *plan, const Step *step, const char *const *inputs,
                  const char **outputs) {
    if (is_bounded_by_attributes(step) && !draft_admits(draft, step)) {
        outputs[0] =
            draft_apply(draft, "Clip", NO_ATTR,
                        NAMES(inputs[0], bound_of(draft, step, "min"), bound_of(draft, step, "max")));
        return;
    }
    for (int k = 0; k < step->output_count; k++)
        outputs[k] = step->forwards          ? inputs[k]
                     : step->outputs[k] >= 0 ? draft_name(draft, plan->slots[step->outputs[k]].name)
                                             : "";
    if (!step->forwards)
        draft_add(draft, *step->node, inputs, step->input_count, outputs, step->output_count);
}
