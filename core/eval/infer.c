/* Shape inference: runs each op up to its declarations, and joins the paths through control flow. */
#include "eval/control.h"

enum {
    SMALL_ELEMENTS = 1024,     /* larger values are never shapes, so only their types are followed */
    MOST_BODY_STEPS = 1000000, /* each level of loops multiplies the passes over the innermost body */
};

typedef struct Inferrer {
    Ctx *cx;
    size_t body_steps;
} Inferrer;

static Status steps_infer(Inferrer *inferrer, const Plan *plan, Value *const *inputs, Value **values);

static Value *value_unknown(Ctx *cx) {
    return tensor_abstract(cx, DT_UNKNOWN, SHAPE_UNKNOWN);
}

static bool value_is_unknown(const Value *x) {
    return x->kind == VALUE_TENSOR && !x->dtype && x->shape.rank == RANK_UNKNOWN;
}

/* An abstract value has no form for maps and optionals, so nothing is known of those. */
static Value *value_of_type(Ctx *cx, const Type *type) {
    if (!type || type->kind == VALUE_MAP || type->optional)
        return value_unknown(cx);
    if (type->kind == VALUE_SEQUENCE) {
        bool of_tensors = type->element && type->element->kind == VALUE_TENSOR;
        return value_sequence(cx, of_tensors ? type->element->dtype : DT_UNKNOWN, NULL, 0);
    }
    Tensor *x = tensor_abstract(cx, type->dtype, &type->shape);
    bool absurd = !x && cx->err.status == ERR_LIMIT;
    return absurd ? tensor_abstract(cx, type->dtype, SHAPE_UNKNOWN) : x;
}

/* What holds of both values. With one value twice, its type without its contents. */
static Value *value_join(Ctx *cx, const Value *a, const Value *b) {
    if (!a || !b || a->kind != b->kind || (a->kind != VALUE_TENSOR && a->kind != VALUE_SEQUENCE))
        return value_unknown(cx);
    DType dtype = a->dtype == b->dtype ? a->dtype : DT_UNKNOWN;
    if (a->kind == VALUE_SEQUENCE)
        return value_sequence(cx, dtype, NULL, 0);
    Shape shape = a->shape.rank == b->shape.rank ? a->shape : *SHAPE_UNKNOWN;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] != b->shape.dims[axis])
            shape.dims[axis] = DIM_UNKNOWN;
    return tensor_abstract(cx, dtype, &shape);
}

static Value *value_shrink(Ctx *cx, Value *x) {
    bool large = x->kind == VALUE_TENSOR && x->count > SMALL_ELEMENTS;
    return large ? tensor_abstract(cx, x->dtype, &x->shape) : x;
}

/* Takes from a declaration what inference did not find, unless the two disagree anywhere. */
static Value *value_complete(Ctx *cx, Value *x, const Type *declared) {
    if (!declared || !value_is_abstract(x))
        return x;
    if (value_is_unknown(x) || (x->kind == VALUE_SEQUENCE && declared->kind == VALUE_SEQUENCE && !x->dtype))
        return value_of_type(cx, declared);
    if (x->kind != VALUE_TENSOR || declared->kind != VALUE_TENSOR)
        return x;
    Type type = {.dtype = x->dtype ? x->dtype : declared->dtype, .shape = x->shape};
    if (x->shape.rank == RANK_UNKNOWN)
        type.shape = declared->shape;
    for (int axis = 0; x->shape.rank == declared->shape.rank && axis < x->shape.rank; axis++) {
        if (!dim_compatible(x->shape.dims[axis], declared->shape.dims[axis]))
            return x;
        if (x->shape.dims[axis] == DIM_UNKNOWN)
            type.shape.dims[axis] = declared->shape.dims[axis];
    }
    return value_of_type(cx, &type);
}

static Status body_infer(Inferrer *inferrer, const Plan *body, Value *const *in, Value ***out) {
    Ctx *cx = inferrer->cx;
    inferrer->body_steps += (size_t)body->slot_count + (size_t)body->step_count;
    if (inferrer->body_steps > MOST_BODY_STEPS)
        return FAIL(&cx->err, ERR_NOT_KNOWN, "the subgraphs are too many to follow");
    Value **values = values_new(cx, body->slot_count);
    NEED(cx, values);
    NEED(cx, *out = values_new(cx, body->output_count));
    TRY(steps_infer(inferrer, body, in, values));
    for (int k = 0; k < body->output_count; k++)
        (*out)[k] = values[body->outputs[k].slot];
    return OK;
}

static Status branch_infer(Inferrer *inferrer, const Step *step, bool which, Value *const *in, Value ***out) {
    Ctx *cx = inferrer->cx;
    const Plan *branch = step_body(step, which ? "then_branch" : "else_branch");
    TRY(body_check(cx, step, branch, 0, step->output_count));
    Value **outer = body_inputs(cx, step, branch, in);
    NEED(cx, outer);
    return body_infer(inferrer, branch, outer, out);
}

static Status if_infer(Inferrer *inferrer, const Step *step, Value *const *in, Value **out) {
    Ctx *cx = inferrer->cx;
    bool holds = true, decided = condition_read(cx, in[0], &holds) == OK;
    Value **taken, **other = NULL;
    TRY(branch_infer(inferrer, step, holds, in, &taken));
    if (!decided)
        TRY(branch_infer(inferrer, step, false, in, &other));
    for (int k = 0; k < step->output_count; k++)
        NEED(cx, out[k] = other ? value_join(cx, taken[k], other[k]) : taken[k]);
    return OK;
}

/* A tensor with an axis put in or taken out. An unknown rank stays so. */
static Status value_stack(Ctx *cx, const Value *part, int64_t axis, int64_t size, Value **stack) {
    Shape shape = part->kind == VALUE_TENSOR ? part->shape : *SHAPE_UNKNOWN;
    if (shape.rank != RANK_UNKNOWN)
        TRY(shape_with_axis(&shape, axis, size, &cx->err));
    NEED(cx, *stack = tensor_abstract(cx, part->dtype, &shape));
    return OK;
}

static Status value_unstack(Ctx *cx, const Value *stack, int64_t axis, int64_t *size, Value **part) {
    NEED(cx, *part = value_join(cx, stack, stack));
    Shape shape = (*part)->shape;
    if (shape.rank != RANK_UNKNOWN)
        TRY(shape_without_axis(&shape, axis, size, &cx->err));
    NEED(cx, *part = tensor_abstract(cx, (*part)->dtype, &shape));
    return OK;
}

/* The body's inputs as they are in any iteration, but for the states, which are as in the first. */
static Status loop_infer_inputs(Ctx *cx, const LoopForm *form, Value *const *in, int64_t *length,
                                Value **body_in) {
    const Plan *body = form->body;
    for (int k = 0; k < form->first_body_input; k++) {
        const Type *declared = body->slots[body->inputs[k]].type;
        const Shape *shape = declared && declared->shape.rank == 1 ? SHAPE(1) : SHAPE_SCALAR;
        NEED(cx, *body_in++ = tensor_abstract(cx, k ? DT_BOOL : DT_I64, shape));
    }
    in += form->first_input;
    for (int k = 0; k < form->states; k++, in++)
        NEED(cx, *body_in++ = value_join(cx, *in, *in));
    for (int k = 0; k < form->scanned; k++)
        TRY(value_unstack(cx, *in++, loop_input_direction(form, k).axis, length, body_in++));
    return OK;
}

/* Widens the states until an iteration gives back what it was given. That ends, since each pass
 * forgets something. `count` is unknown unless the caller knows better. */
static Status loop_infer(Inferrer *inferrer, const LoopForm *form, Value *const *in, int64_t count,
                         Value **results) {
    Ctx *cx = inferrer->cx;
    Value **out, **body_in = body_inputs(cx, form->step, form->body, in);
    NEED(cx, body_in);
    TRY(loop_infer_inputs(cx, form, in, &count, body_in));
    Value **states = body_in + form->first_body_input;
    bool settled;
    do {
        TRY(body_infer(inferrer, form->body, body_in, &out));
        out += form->first_body_output;
        settled = true;
        for (int k = 0; k < form->states; k++) {
            Value *wider = value_join(cx, states[k], out[k]);
            NEED(cx, wider);
            settled &= wider->dtype == states[k]->dtype && shape_equal(&wider->shape, &states[k]->shape);
            results[k] = states[k] = wider;
        }
    } while (!settled && count != 0);
    for (int k = 0; k < form->stacks; k++)
        TRY(value_stack(cx, out[form->states + k], loop_output_direction(form, k).axis, count,
                        &results[form->states + k]));
    return OK;
}

Status loop_infer_stacks(Ctx *cx, const LoopForm *form, Value *const *inputs, int64_t count, Value **stacks) {
    Value **results = values_new(cx, form->states + form->stacks);
    NEED(cx, results);
    Status status = loop_infer(&(Inferrer){cx}, form, inputs, count, results);
    if (status == ERR_NOT_KNOWN)
        return FAIL(&cx->err, ERR_LIMIT, "its subgraphs are too many to tell the shape of its empty results");
    TRY(status);
    for (int k = 0; k < form->stacks; k++)
        stacks[k] = results[form->states + k];
    return OK;
}

/* Opset 8's Scan is the later one for each member of a batch. */
static Status repetition_infer(Inferrer *inferrer, const Step *step, Value **in, Value **out) {
    Ctx *cx = inferrer->cx;
    bool batched = step_control(step) == CONTROL_BATCHED_SCAN;
    int64_t batch = DIM_UNKNOWN;
    LoopForm form;
    TRY(loop_form(cx, step, &form));
    for (int k = 1; batched && k < step->node->input_count; k++)
        TRY(value_unstack(cx, in[k], 0, &batch, &in[k]));
    Value **results = values_new(cx, form.states + form.stacks);
    NEED(cx, results);
    TRY(loop_infer(inferrer, &form, in, DIM_UNKNOWN, results));
    for (int k = 0; k < step->output_count; k++) {
        out[k] = results[k];
        if (batched)
            TRY(value_stack(cx, results[k], 0, batch, &out[k]));
    }
    return OK;
}

static Status sequence_map_infer(Inferrer *inferrer, const Step *step, Value *const *in, Value **out) {
    Ctx *cx = inferrer->cx;
    const Plan *body = step_body(step, "body");
    TRY(body_check(cx, step, body, step->node->input_count, step->output_count));
    Value **items, **body_in = body_inputs(cx, step, body, in);
    NEED(cx, body_in);
    for (int k = 0; k < step->node->input_count; k++) {
        bool mapped = in[k] && in[k]->kind == VALUE_SEQUENCE;
        NEED(cx, body_in[k] = mapped ? tensor_abstract(cx, in[k]->dtype, SHAPE_UNKNOWN)
                                     : value_join(cx, in[k], in[k]));
    }
    TRY(body_infer(inferrer, body, body_in, &items));
    for (int k = 0; k < step->output_count; k++)
        NEED(cx, out[k] = value_sequence(cx, items[k]->dtype, NULL, 0));
    return OK;
}

static Status outputs_infer(Inferrer *inferrer, const Step *step, Value **in, Value **out) {
    Ctx *cx = inferrer->cx;
    if (step->forwards)
        return step_run(cx, step, in, out);
    if (!step->def)
        return FAIL(&cx->err, ERR_NOT_KNOWN, "the operator is not known");
    switch (step_control(step)) {
    case CONTROL_NONE:
        return op_execute(&(Op){cx, step->def, step->node, step->opset, in, out, step->input_count,
                                step->output_count, .inferring = true, .step = step});
    case CONTROL_IF:
        return if_infer(inferrer, step, in, out);
    case CONTROL_SEQUENCE_MAP:
        return sequence_map_infer(inferrer, step, in, out);
    default:
        return repetition_infer(inferrer, step, in, out);
    }
}

/* Leaves the step's results retained in `values`. A node that inference finds wrong only has unknown
 * results: whether it is an error is for a real run to say. */
static Status step_infer(Inferrer *inferrer, const Plan *plan, const Step *step, Value **values) {
    Ctx *cx = inferrer->cx;
    CTX_SCOPE(cx);
    Value **in = values_new(cx, step->input_count + step->output_count);
    NEED(cx, in);
    Value **out = in + step->input_count;
    for (int k = 0; k < step->input_count; k++)
        in[k] = step->inputs[k] >= 0 ? values[step->inputs[k]] : NULL;
    TRY(ctx_check_time(cx));
    Status status = outputs_infer(inferrer, step, in, out);
    if (status == ERR_MEMORY)
        return status;
    for (int k = 0; k < step->output_count; k++) {
        if (step->outputs[k] < 0)
            continue;
        Value *x = status == OK && out[k] ? value_shrink(cx, out[k]) : value_unknown(cx);
        NEED(cx, x);
        NEED(cx, x = value_complete(cx, x, plan->slots[step->outputs[k]].type));
        values[step->outputs[k]] = value_retain(x);
    }
    return OK;
}

/* Fills a value for each slot, in the current scope. Without `inputs` the declarations serve. */
static Status steps_infer(Inferrer *inferrer, const Plan *plan, Value *const *inputs, Value **values) {
    Ctx *cx = inferrer->cx;
    for (int slot = 0; slot < plan->slot_count; slot++) {
        values[slot] = NULL;
        if (plan->slots[slot].constant)
            NEED(cx, values[slot] = value_shrink(cx, plan->slots[slot].constant));
    }
    for (int k = 0; k < plan->input_count; k++) {
        const Type *declared = plan->slots[plan->inputs[k]].type;
        Value *given = inputs ? inputs[k] : NULL;
        /* A loop's state may outgrow its declared shape, so what was given is not completed. */
        NEED(cx, values[plan->inputs[k]] = given ? value_shrink(cx, given) : value_of_type(cx, declared));
    }
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        TRY(vec_reserve(&cx->held, cx->held.count + (size_t)step->output_count, &cx->err));
        Status status = step_infer(inferrer, plan, step, values);
        for (int k = 0; k < step->output_count; k++)
            if (step->outputs[k] >= 0)
                ctx_hold(cx, values[step->outputs[k]]); /* room was reserved */
        TRY(status);
    }
    return OK;
}

Status plan_infer(Ctx *cx, const Plan *plan, Value ***values) {
    CTX_SCOPE(cx);
    NEED(cx, *values = CTX_NEW(cx, Value *, (size_t)plan->slot_count));
    TRY(steps_infer(&(Inferrer){cx}, plan, NULL, *values));
    for (int slot = 0; slot < plan->slot_count; slot++)
        NEED(cx, ctx_keep(cx, (*values)[slot]));
    return OK;
}
