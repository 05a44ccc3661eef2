/* Lowering narrow floats: the twin computes in float32, and each narrow value is a site. */
#include "twin/lowerer.h"

/* The attributes by which an operator is told its result's type. */
static const char *const type_attributes[] = {"to", "dtype", "output_dtype"};

static const char *narrowing_attribute(const Node *node) {
    for (size_t k = 0; k < COUNT_OF(type_attributes); k++) {
        const Attr *attr = node_attr(node, type_attributes[k]);
        if (attr && attr->kind == ATTR_INT && dtype_is_narrow(dtype_of_code(attr->i)))
            return attr->name;
    }
    return NULL;
}

static Tensor *narrow_value_attribute(const Node *node) {
    const Attr *value = node_attr(node, "value");
    return value && value->kind == ATTR_TENSOR && dtype_is_narrow(value->tensor->dtype) ? value->tensor
                                                                                        : NULL;
}

static DType source_dtype(const Slot *slot, const Value *constant) {
    if (constant)
        return constant->dtype;
    return slot->kind == SLOT_INPUT && slot->type && slot->type->kind == VALUE_TENSOR ? slot->type->dtype
                                                                                      : DT_UNKNOWN;
}

static bool bodies_have_narrow(const Step *step) {
    for (int k = 0; k < step->body_count; k++)
        if (model_has_narrow(step->bodies[k]))
            return true;
    return false;
}

bool model_has_narrow(const Plan *model) {
    for (const Slot *slot = model->slots; slot < model->slots + model->slot_count; slot++)
        if (dtype_is_narrow(source_dtype(slot, slot->constant)))
            return true;
    for (const Step *step = model->steps; step < model->steps + model->step_count; step++)
        if (narrowing_attribute(step->node) || narrow_value_attribute(step->node) || bodies_have_narrow(step))
            return true;
    return false;
}

int narrow_source(Lowerer *lowerer, int slot, Value *constant) {
    DType dtype = source_dtype(&lowerer->model->slots[slot], constant);
    SlotKind kind = constant ? SLOT_INITIALIZER : SLOT_INPUT;
    if (!dtype_is_narrow(dtype))
        return emit_slot(lowerer, kind, slot, constant);
    Site site = {!constant             ? SITE_ACTIVATION
                 : constant->count > 1 ? SITE_WEIGHT
                                       : SITE_CONSTANT,
                 GRID_FLOAT, dtype, .name = slot, .stored = constant != NULL};
    return emit_site(lowerer, emit_slot(lowerer, kind, slot, NULL), site);
}

static DType dtype_of(const Lowerer *lowerer, int slot) {
    const Value *type = lowerer->types && slot >= 0 ? lowerer->types[slot] : NULL;
    return type && type->kind == VALUE_TENSOR ? type->dtype : DT_UNKNOWN;
}

static int emit_cast(Lowerer *lowerer, int slot, DType dtype) {
    Step cast = step_as(lowerer, "", "Cast");
    step_put(lowerer, &cast, attr_of_int("to", dtype));
    return emit_step(lowerer, cast, lowerer->step, &slot, 1);
}

/* Steps that read bits, or that stay as they are, get the types that they have in the model. */
static bool keeps_types(const Step *step) {
    return step_is(step, "BitCast") || (step_flags(step) & OP_QUANTISED);
}

static bool casts_between_floats(const Lowerer *lowerer, const Step *step) {
    if (!step_is(step, "Cast") && !step_is(step, "CastLike"))
        return false;
    DType from = dtype_of(lowerer, step->inputs[0]), to = dtype_of(lowerer, step_output(step, 0));
    return (from == DT_F32 || dtype_is_narrow(from)) && (to == DT_F32 || dtype_is_narrow(to));
}

/* The step as it is in float32. */
static Step step_widened(Lowerer *lowerer) {
    Step step = *lowerer->step;
    if (step.forwards || keeps_types(&step))
        return step;
    if (step.body_count && lowerer->types) {
        const Plan **bodies = CTX_NEW(lowerer->cx, const Plan *, (size_t)step.body_count);
        for (int k = 0; k < step.body_count && lowerer_ok(lowerer, bodies ? OK : ERR_MEMORY); k++)
            lowerer_ok(lowerer, twin_of_body(lowerer->cx, step.bodies[k], &bodies[k]));
        step.bodies = bodies;
    }
    const char *name = narrowing_attribute(step.node);
    Tensor *value = narrow_value_attribute(step.node);
    if (name)
        step_put(lowerer, &step, attr_of_int(name, DT_F32));
    if (value) {
        value = ctx_keep(lowerer->cx, tensor_cast(lowerer->cx, value, DT_F32));
        if (lowerer_ok(lowerer, value ? OK : ctx_failure(lowerer->cx)))
            step_put(lowerer, &step, (Attr){"value", ATTR_TENSOR, .tensor = value});
    }
    return step;
}

void narrow_copy(Lowerer *lowerer) {
    const Step *step = lowerer->step;
    if (casts_between_floats(lowerer, step)) {
        lowerer_yield(lowerer, emit_forward(lowerer, lowerer_input(lowerer, 0)));
        return;
    }
    int *inputs = ctx_scratch(lowerer->cx, (size_t)step->input_count + 1, sizeof(int));
    if (!lowerer_ok(lowerer, inputs ? OK : ctx_failure(lowerer->cx)))
        return;
    for (int k = 0; k < step->input_count; k++) {
        DType dtype = dtype_of(lowerer, step->inputs[k]);
        inputs[k] = lowerer_input(lowerer, k);
        if (keeps_types(step) && dtype_is_narrow(dtype))
            inputs[k] = emit_cast(lowerer, inputs[k], dtype);
    }
    if (emit_step(lowerer, step_widened(lowerer), step, inputs, step->input_count) == FAILED)
        return;
    const int *outputs = lowerer->builder.steps.items[lowerer->builder.steps.count - 1].outputs;
    EACH_OUTPUT (slot, step) {
        bool narrow = keeps_types(step) && dtype_is_narrow(dtype_of(lowerer, slot));
        lowerer->literal[slot] = narrow ? emit_cast(lowerer, outputs[slot_at], DT_F32) : outputs[slot_at];
    }
}

static bool rounds_result(const Lowerer *lowerer, const Step *step, DType dtype) {
    static const char *const exact[] = {"Neg",
                                        "Abs",
                                        "Max",
                                        "Min",
                                        "Clip",
                                        "Where",
                                        "Trilu",
                                        "Pad",
                                        "ReduceMax",
                                        "ReduceMin",
                                        "ConstantOfShape",
                                        "ScatterND",
                                        "SequenceAt",
                                        "Sign"};
    if (step_is(step, "Cast") || step_is(step, "CastLike"))
        return dtype_of(lowerer, step->inputs[0]) != dtype && dtype_of(lowerer, step->inputs[0]) != DT_BOOL;
    for (size_t k = 0; k < COUNT_OF(exact); k++)
        if (step_is(step, exact[k]))
            return false;
    return !step_carries(step) && !step_is(step, "Relu") && !keeps_types(step);
}

void narrow_mark_results(Lowerer *lowerer) {
    const Step *step = lowerer->step;
    EACH_OUTPUT (slot, step) {
        DType dtype = dtype_of(lowerer, slot);
        int own = lowerer->literal[slot];
        if (!dtype_is_narrow(dtype) || !rounds_result(lowerer, step, dtype) ||
            lowerer->builder.slots.items[own].kind != SLOT_RESULT)
            continue;
        emit_site(lowerer, own, (Site){SITE_ACTIVATION, GRID_FLOAT, dtype, .name = slot, .step = step});
    }
}
