/* Stepping through the iterations of a Loop or Scan. */
#include "eval/control.h"

Status shape_with_axis(Shape *shape, int64_t axis, int64_t size, Error *err) {
    int at;
    TRY(shape_axis(shape->rank + 1, axis, &at, err));
    return shape_splice(shape, at, at, SHAPE(size), err);
}

Status shape_without_axis(Shape *shape, int64_t axis, int64_t *size, Error *err) {
    int at;
    TRY(shape_axis(shape->rank, axis, &at, err));
    *size = shape->dims[at];
    return shape_splice(shape, at, at + 1, SHAPE_SCALAR, err);
}

static Status list_check(Ctx *cx, const Node *node, const char *name, int count) {
    const Attr *list = node_attr(node, name);
    if (list && list->count != (size_t)count)
        return INVALID(cx, "%s has %zu items, but needs %d", name, list->count, count);
    return OK;
}

Status loop_form(Ctx *cx, const Step *step, LoopForm *form) {
    const Node *node = step->node;
    Control control = step_control(step);
    *form = (LoopForm){step, step_body(step, "body"), control == CONTROL_LOOP};
    if (form->conditional) {
        form->first_input = MIN(2, node->input_count);
        form->first_body_input = 2;
        form->first_body_output = 1;
    } else {
        int64_t scanned = node_attr(node, "num_scan_inputs")->i;
        form->first_input = control == CONTROL_BATCHED_SCAN;
        if (scanned < 1 || scanned > node->input_count - form->first_input)
            return INVALID(cx, "num_scan_inputs is %lld, which does not go with its inputs",
                           (long long)scanned);
        form->scanned = (int)scanned;
    }
    form->states = node->input_count - form->first_input - form->scanned;
    form->stacks = form->body->output_count - form->first_body_output - form->states;
    for (int k = form->first_input; k < node->input_count; k++)
        if (step->inputs[k] < 0)
            return INVALID(cx, "input %d may not be omitted", k);
    TRY(body_check(cx, step, form->body, form->first_body_input + form->states + form->scanned,
                   form->first_body_output + MAX(form->states, node->output_count)));
    TRY(list_check(cx, node, "directions", form->scanned));
    TRY(list_check(cx, node, "scan_input_axes", form->scanned));
    TRY(list_check(cx, node, "scan_input_directions", form->scanned));
    TRY(list_check(cx, node, "scan_output_axes", form->stacks));
    return list_check(cx, node, "scan_output_directions", form->stacks);
}

static int64_t list_item(const LoopForm *form, const char *name, int index) {
    const Attr *list = node_attr(form->step->node, name);
    return list ? list->ints[index] : 0;
}

Direction loop_input_direction(const LoopForm *form, int scanned) {
    return (Direction){list_item(form, "scan_input_axes", scanned),
                       list_item(form, "scan_input_directions", scanned) ||
                           list_item(form, "directions", scanned)};
}

Direction loop_output_direction(const LoopForm *form, int stack) {
    return (Direction){list_item(form, "scan_output_axes", stack),
                       list_item(form, "scan_output_directions", stack) != 0};
}

static Value *loop_scanned(const LoopState *loop, int index) {
    return loop->inputs[loop->form.first_input + loop->form.states + index];
}

static Status scan_measure(LoopState *loop) {
    Ctx *cx = loop->cx;
    for (int k = 0; k < loop->form.scanned; k++) {
        const Value *x = loop_scanned(loop, k);
        Shape shape = x->shape;
        int64_t length;
        if (x->kind != VALUE_TENSOR)
            return INVALID(cx, "only tensors can be scanned");
        TRY(shape_without_axis(&shape, loop_input_direction(&loop->form, k).axis, &length, &cx->err));
        if (k && length != loop->count)
            return INVALID(cx, "its scanned inputs have the different lengths %lld and %lld",
                           (long long)loop->count, (long long)length);
        loop->count = length;
    }
    return OK;
}

static Status loop_measure(LoopState *loop) {
    const Value *count = loop->form.first_input > 0 ? loop->inputs[0] : NULL;
    const Value *condition = loop->form.first_input > 1 ? loop->inputs[1] : NULL;
    if (count && (count->kind != VALUE_TENSOR || count->count != 1 || !dtype_in(count->dtype, TYPES_INDEX)))
        return INVALID(loop->cx, "its trip count must be one integer");
    loop->count = count ? tensor_get_int(count, 0) : INT64_MAX;
    return condition ? condition_read(loop->cx, condition, &loop->continues) : OK;
}

Status loop_start(Ctx *cx, const Step *step, Value *const *inputs, LoopState *loop) {
    const Attr *first = node_attr(step->node, FIRST_ITERATION);
    *loop = (LoopState){cx, .inputs = inputs, .continues = true};
    if (first && first->kind == ATTR_INT && first->i > 0)
        loop->iteration = first->i;
    TRY(loop_form(cx, step, &loop->form));
    NEED(cx, loop->states = values_new(cx, loop->form.states));
    for (int k = 0; k < loop->form.states; k++)
        loop->states[k] = value_retain(inputs[loop->form.first_input + k]);
    return loop->form.conditional ? loop_measure(loop) : scan_measure(loop);
}

void loop_close(LoopState *loop) {
    for (int k = 0; loop->states && k < loop->form.states; k++)
        value_release(loop->states[k]);
    loop->states = NULL;
}

static Status slice_take(const LoopState *loop, int index, Value **slice) {
    Ctx *cx = loop->cx;
    Tensor *x = loop_scanned(loop, index);
    Direction direction = loop_input_direction(&loop->form, index);
    Shape shape = x->shape;
    int64_t length, at = direction.backward ? loop->count - 1 - loop->iteration : loop->iteration;
    int axis;
    TRY(shape_axis(shape.rank, direction.axis, &axis, &cx->err));
    TRY(shape_without_axis(&shape, axis, &length, &cx->err));
    NEED(cx, *slice = tensor_reshape(cx, tensor_narrow(cx, x, axis, at, 1), &shape));
    return OK;
}

/* The standard wants scalars, but bodies that declare [1] exist, and onnxruntime obliges them. */
static Tensor *counter_make(const LoopState *loop, int input, DType dtype, double value) {
    const Plan *body = loop->form.body;
    const Type *declared = body->slots[body->inputs[input]].type;
    Tensor *scalar = tensor_scalar(loop->cx, dtype, value);
    return declared && declared->shape.rank == 1 ? tensor_reshape(loop->cx, scalar, SHAPE(1)) : scalar;
}

Status loop_feed(const LoopState *loop, Value ***body_in) {
    Ctx *cx = loop->cx;
    const LoopForm *form = &loop->form;
    if (loop->iteration >= MOST_ITERATIONS)
        return FAIL(&cx->err, ERR_LIMIT, "it has not ended after the limit of %d iterations",
                    MOST_ITERATIONS);
    TRY(ctx_check_time(cx));
    Value **in = *body_in = body_inputs(cx, form->step, form->body, loop->inputs);
    NEED(cx, in);
    if (form->conditional) {
        NEED(cx, *in++ = counter_make(loop, 0, DT_I64, (double)loop->iteration));
        NEED(cx, *in++ = counter_make(loop, 1, DT_BOOL, 1));
    }
    for (int k = 0; k < form->states; k++)
        *in++ = loop->states[k];
    for (int k = 0; k < form->scanned; k++)
        TRY(slice_take(loop, k, in++));
    return OK;
}

Status loop_advance(LoopState *loop, Value *const *body_out) {
    /* As in the runtimes, the body's condition counts even where the node has none. */
    if (loop->form.conditional)
        TRY(condition_read(loop->cx, body_out[0], &loop->continues));
    Value *const *next = body_out + loop->form.first_body_output;
    for (int k = 0; k < loop->form.states; k++)
        value_retain(next[k]);
    for (int k = 0; k < loop->form.states; k++) {
        value_release(loop->states[k]);
        loop->states[k] = next[k];
    }
    loop->iteration++;
    return OK;
}
