/* The operators that run subgraphs. Their inference is in infer.c. */
#include "eval/control.h"
#include "eval/stepper.h"

Control step_control(const Step *step) {
    for (size_t k = 0; k < control_ops.count; k++)
        if (step->def == &control_ops.rows[k])
            return *(const Control *)step->def->data;
    return CONTROL_NONE;
}

const char *step_body_name(const Step *step, int index) {
    for (int k = 0; k < step->node->attr_count; k++)
        if (step->node->attrs[k].kind == ATTR_GRAPH && index-- == 0)
            return step->node->attrs[k].name;
    return "";
}

const Plan *step_body(const Step *step, const char *attribute) {
    for (int k = 0; k < step->body_count; k++)
        if (strcmp(step_body_name(step, k), attribute) == 0)
            return step->bodies[k];
    return NULL;
}

Status body_check(Ctx *cx, const Step *step, const Plan *body, int inputs, int outputs) {
    int own = body->input_count - step_outer_count(step);
    if (own != inputs)
        return INVALID(cx, "its subgraph has %d inputs, but is given %d", own, inputs);
    if (body->output_count < outputs)
        return INVALID(cx, "its subgraph has %d outputs, but needs %d", body->output_count, outputs);
    return OK;
}

Value **body_inputs(Ctx *cx, const Step *step, const Plan *body, Value *const *step_inputs) {
    Value **in = values_new(cx, body->input_count);
    for (int k = 1; in && k <= step_outer_count(step); k++)
        in[body->input_count - k] = step_inputs[step->input_count - k];
    return in;
}

Status body_note_run(Table *bodies_run, const Plan *body, Error *err) {
    return bodies_run ? table_set(bodies_run, hash_mix(0, (uintptr_t)body), 0, err) : OK;
}

bool body_has_run(const Table *bodies_run, const Plan *body) {
    return table_get(bodies_run, hash_mix(0, (uintptr_t)body)) >= 0;
}

Status condition_read(Ctx *cx, const Value *condition, bool *holds) {
    if (!condition || condition->kind != VALUE_TENSOR || condition->dtype != DT_BOOL || condition->count != 1)
        return INVALID(cx, "its condition must be one bool");
    *holds = tensor_get_int(condition, 0) != 0;
    return OK;
}

/* The outputs belong to the current scope. `iteration` is -1 for a branch. */
static Status body_run(const Op *op, const Plan *body, Value *const *in, int64_t iteration, Value ***out) {
    Ctx *cx = op->cx;
    NEED(cx, *out = values_new(cx, body->output_count));
    TRY(body_note_run(cx->bodies_run, body, &cx->err));
    uint64_t seed = cx->seed; /* a random op must not draw the same numbers in every iteration */
    cx->seed = hash_text(op->node->outputs[0], hash_mix(seed, (uint64_t)iteration));
    Status status = plan_run(cx, body, in, *out);
    cx->seed = seed;
    if (status != OK && iteration >= 0)
        error_prefix(&cx->err, "iteration %lld", (long long)iteration);
    for (int k = 0; status == OK && k < body->output_count; k++)
        if (!(*out)[k])
            return INVALID(cx, "its subgraph's output %d is an omitted input", k);
    return status;
}

static Status outputs_yield(Op *op, Value *const *values) {
    for (int k = 0; k < op->out_count; k++)
        TRY(op_yield(op, k, ctx_hold(op->cx, value_retain(values[k]))));
    return OK;
}

static Status run_if(Op *op) {
    bool holds;
    TRY(condition_read(op->cx, op->in[0], &holds));
    const Plan *branch = step_body(op->step, holds ? "then_branch" : "else_branch");
    TRY(body_check(op->cx, op->step, branch, 0, op->out_count));
    Value **out, **in = body_inputs(op->cx, op->step, branch, op->in);
    NEED(op->cx, in);
    TRY(body_run(op, branch, in, -1, &out));
    return outputs_yield(op, out);
}

/* Values that outlive the iterations that made them: `width` from each, one iteration after another. */
typedef struct Parts {
    VEC(Value *) values;
    size_t width;
} Parts;

static void parts_close(Parts *parts) {
    VEC_EACH (value, &parts->values)
        value_release(*value);
    vec_free(&parts->values);
}

static Status parts_add(Ctx *cx, Parts *parts, Value *const *values) {
    for (size_t k = 0; k < parts->width; k++) {
        TRY(vec_push(&parts->values, values[k], &cx->err));
        value_retain(values[k]);
    }
    return OK;
}

static Value **parts_column(Ctx *cx, const Parts *parts, int column, bool backward, size_t *count) {
    *count = parts->values.count / parts->width;
    Value **items = (Value **)ctx_scratch(cx, *count, sizeof(Value *));
    for (size_t k = 0; items && k < *count; k++)
        items[backward ? *count - 1 - k : k] = parts->values.items[k * parts->width + (size_t)column];
    return items;
}

static Status parts_stack(Ctx *cx, const Parts *parts, int column, Direction direction, Tensor **stack) {
    size_t count;
    Value **items = parts_column(cx, parts, column, direction.backward, &count);
    NEED(cx, items);
    Shape shape = items[0]->shape, raised = shape;
    int axis;
    TRY(shape_with_axis(&raised, direction.axis, 1, &cx->err));
    TRY(shape_axis(raised.rank, direction.axis, &axis, &cx->err));
    for (size_t k = 0; k < count; k++) {
        if (items[k]->kind != VALUE_TENSOR)
            return INVALID(cx, "a scan output must be a tensor");
        if (!shape_equal(&items[k]->shape, &shape))
            return INVALID(cx, "a scan output changes its shape from %s to %s", shape_text(&shape).text,
                           shape_text(&items[k]->shape).text);
        NEED(cx, items[k] = tensor_reshape(cx, items[k], &raised));
    }
    NEED(cx, *stack = tensor_concat(cx, items, count, axis));
    return OK;
}

/* With no iteration to show it, what a stack would have held comes from inference. */
static Status stacks_empty(Ctx *cx, const LoopForm *form, Value *const *inputs, Value **stacks) {
    TRY(loop_infer_stacks(cx, form, inputs, 0, stacks));
    for (int k = 0; k < form->stacks; k++) {
        Shape shape = stacks[k]->shape.rank == RANK_UNKNOWN ? *SHAPE(0) : stacks[k]->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = dim_known(shape.dims[axis]) ? shape.dims[axis] : 0;
        NEED(cx, stacks[k] = tensor_new(cx, stacks[k]->dtype ? stacks[k]->dtype : DT_F32, &shape));
    }
    return OK;
}

static Status iteration_run(const Op *op, LoopState *loop, Parts *parts) {
    CTX_SCOPE(op->cx);
    Value **in, **out;
    TRY(loop_feed(loop, &in));
    TRY(body_run(op, loop->form.body, in, loop->iteration, &out));
    TRY(parts_add(op->cx, parts, out + loop->form.first_body_output + loop->form.states));
    return loop_advance(loop, out);
}

/* Gives the final states and then the stacks, in the current scope. */
static Status loop_run(const Op *op, Value *const *inputs, Value ***results) {
    Ctx *cx = op->cx;
    CLEANUP(loop_close) LoopState loop = {0};
    TRY(loop_start(cx, op->step, inputs, &loop));
    const LoopForm *form = &loop.form;
    CLEANUP(parts_close) Parts parts = {.width = (size_t)form->stacks};
    while (!loop_done(&loop))
        TRY(iteration_run(op, &loop, &parts));

    Value **out = *results = values_new(cx, form->states + form->stacks);
    NEED(cx, out);
    for (int k = 0; k < form->states; k++)
        NEED(cx, *out++ = ctx_hold(cx, value_retain(loop.states[k])));
    if (form->stacks && !parts.values.count)
        return stacks_empty(cx, form, inputs, out);
    for (int k = 0; k < form->stacks; k++)
        TRY(parts_stack(cx, &parts, k, loop_output_direction(form, k), &out[k]));
    return OK;
}

static Status run_loop(Op *op) {
    Value **results;
    TRY(loop_run(op, op->in, &results));
    return outputs_yield(op, results);
}

/* One member of the batch of input `index`, cut to its length if it is scanned. */
static Status batch_member(const Op *op, const LoopForm *form, int index, int64_t member, Value **result) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[index], *lengths = op->in[0];
    Shape shape = x->shape;
    int64_t batch;
    TRY(shape_without_axis(&shape, 0, &batch, &cx->err));
    if (batch != op->in[1]->shape.dims[0] || (lengths && lengths->count != (size_t)batch))
        return INVALID(cx, "its inputs have different batch sizes");
    NEED(cx, *result = tensor_reshape(cx, tensor_narrow(cx, x, 0, member, 1), &shape));
    if (!lengths || index <= form->states)
        return OK;
    int64_t length = tensor_get_int(lengths, (size_t)member);
    if (shape.rank < 1 || length < 0 || length > shape.dims[0])
        return INVALID(cx, "the sequence length %lld is out of range", (long long)length);
    NEED(cx, *result = tensor_narrow(cx, *result, 0, 0, length));
    return OK;
}

static Status batch_member_run(const Op *op, const LoopForm *form, int64_t member, Parts *parts) {
    Ctx *cx = op->cx;
    CTX_SCOPE(cx);
    Value **results, **in = values_new(cx, op->in_count);
    NEED(cx, in);
    for (int k = 0; k < op->in_count; k++) {
        in[k] = op->in[k];
        if (k > 0 && k < op->node->input_count)
            TRY(batch_member(op, form, k, member, &in[k]));
    }
    TRY(loop_run(op, in, &results));
    for (int k = form->states; k < form->states + form->stacks; k++) { /* zeros beyond the member's length */
        Shape rest = results[k]->shape;
        rest.dims[0] = op->in[1 + form->states]->shape.dims[1] - rest.dims[0];
        Tensor *padding = tensor_zeros(cx, results[k]->dtype, &rest);
        NEED(cx, padding);
        NEED(cx, results[k] = tensor_concat(cx, (Tensor *[]){results[k], padding}, 2, 0));
    }
    return parts_add(cx, parts, results);
}

static Status run_batched_scan(Op *op) {
    LoopForm form;
    TRY(loop_form(op->cx, op->step, &form));
    int64_t batch = op->in[1]->shape.rank ? op->in[1]->shape.dims[0] : 0;
    if (batch < 1 || batch > MOST_ITERATIONS)
        return INVALID(op->cx, "its inputs need a batch axis of 1 to %d", MOST_ITERATIONS);
    CLEANUP(parts_close) Parts parts = {.width = (size_t)form.states + (size_t)form.stacks};
    for (int64_t member = 0; member < batch; member++)
        TRY(batch_member_run(op, &form, member, &parts));
    for (int k = 0; k < op->out_count; k++)
        TRY(parts_stack(op->cx, &parts, k, (Direction){0}, &op->out[k]));
    return OK;
}

static Status item_map(const Op *op, const Plan *body, size_t item, Parts *parts) {
    CTX_SCOPE(op->cx);
    Value **out, **in = body_inputs(op->cx, op->step, body, op->in);
    NEED(op->cx, in);
    for (int k = 0; k < op->node->input_count; k++)
        in[k] = op->in[k]->kind == VALUE_SEQUENCE ? op->in[k]->items[item] : op->in[k];
    TRY(body_run(op, body, in, (int64_t)item, &out));
    for (size_t k = 0; k < parts->width; k++)
        if (out[k]->kind != VALUE_TENSOR || (item && out[k]->dtype != parts->values.items[k]->dtype))
            return INVALID(op->cx, "its subgraph's output %zu must be a tensor of one type", k);
    return parts_add(op->cx, parts, out);
}

static Status run_sequence_map(Op *op) {
    Ctx *cx = op->cx;
    const Plan *body = step_body(op->step, "body");
    size_t count = op->in[0]->count;
    TRY(body_check(cx, op->step, body, op->node->input_count, op->out_count));
    for (int k = 1; k < op->node->input_count; k++)
        if (!op->in[k] || (op->in[k]->kind == VALUE_SEQUENCE && op->in[k]->count != count))
            return INVALID(cx, "input %d must be a tensor or a sequence of %zu items", k, count);
    CLEANUP(parts_close) Parts parts = {.width = (size_t)op->out_count};
    for (size_t item = 0; item < count; item++)
        TRY(item_map(op, body, item, &parts));
    for (int k = 0; k < op->out_count; k++) {
        Value **items = parts_column(cx, &parts, k, false, &count);
        NEED(cx, items);
        DType dtype = count ? items[0]->dtype : body->outputs[k].info->type.dtype;
        TRY(op_yield(op, k, value_sequence(cx, dtype, items, count)));
    }
    return OK;
}

#define BODY A_REQUIRED("body", ATTR_GRAPH)
#define IS(control) .data = &(const Control){control}, .unaligned = ALL_INPUTS

static const OpDef rows[] = {
    {"If", 1, "b:v*", 0, run_if,
     ATTRS(A_REQUIRED("then_branch", ATTR_GRAPH), A_REQUIRED("else_branch", ATTR_GRAPH)), IS(CONTROL_IF)},
    {"Loop", 1, "v*:v*", 0, run_loop, ATTRS(BODY), IS(CONTROL_LOOP)},
    {"Scan", 8, "l?t*:t*", 0, run_batched_scan,
     ATTRS(BODY, A_REQUIRED("num_scan_inputs", ATTR_INT), A_FILLED("directions", 0)),
     IS(CONTROL_BATCHED_SCAN)},
    {"Scan", 9, "v*:t*", 0, run_loop,
     ATTRS(BODY, A_REQUIRED("num_scan_inputs", ATTR_INT), A_FILLED("scan_input_axes", 0),
           A_FILLED("scan_input_directions", 0), A_FILLED("scan_output_axes", 0),
           A_FILLED("scan_output_directions", 0)),
     IS(CONTROL_SCAN)},
    {"SequenceMap", 17, "qv*:q*", 0, run_sequence_map, ATTRS(BODY), IS(CONTROL_SEQUENCE_MAP)},
};

OP_FAMILY(control_ops, rows);
