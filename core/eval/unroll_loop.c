/* Lays a Loop or Scan flat. What holds the iterations together is written in standard operators, so any
 * stretch can be saved as a model. */
#include "eval/unroller.h"

enum {
    STEP_BUDGET = 4096,      /* copied from loops; beyond it each gets only its first iteration */
    HARD_STEP_LIMIT = 65536, /* beyond this, none */
    MOST_UNROLLED = 128,     /* iterations of one loop */
    GLUE_OPSET = 13,
};

static const OpDef *glue_row(const Unroller *unroller, const char *op_type) {
    const OpDef *best = NULL;
    VEC_EACH (row, &unroller->ops)
        if (!(*row)->domain && (*row)->since <= GLUE_OPSET && strcmp((*row)->name, op_type) == 0 &&
            (!best || (*row)->since > best->since))
            best = *row;
    return best;
}

/* Adds a step of a standard operator with at most one attribute and one result. */
static Status glue_add(Unroller *unroller, const Step *owner, const char *op_type, Attr attr,
                       const int *inputs, int input_count, Slot result, int *slot) {
    Ctx *cx = unroller->cx;
    Node *node = CTX_NEW(cx, Node, 1);
    Attr *attrs = CTX_NEW(cx, Attr, 2);
    const char **names = CTX_NEW(cx, const char *, (size_t)input_count + 1);
    int *slots = CTX_NEW(cx, int, (size_t)input_count + 1);
    NEED(cx, node && attrs && names && slots && result.name && result.path);
    result.kind = SLOT_RESULT;
    TRY(builder_add_slot(&unroller->builder, result, slot));
    for (int k = 0; k <= input_count; k++) {
        slots[k] = k < input_count ? inputs[k] : *slot;
        names[k] = unroller->builder.slots.items[slots[k]].name;
    }
    attrs[0] = attr;
    attrs[1] = (Attr){"new_axis", ATTR_INT, .i = 1};
    int attr_count = (attr.name != NULL) + (strcmp(op_type, "ConcatFromSequence") == 0);
    *node = (Node){"", op_type, "", "", names, names + input_count, attrs, input_count, 1, attr_count};
    Step step = {
        node, glue_row(unroller, op_type), GLUE_OPSET, result.path, slots, slots + input_count, input_count,
        1,    .origin = owner->origin};
    return unroller_add(unroller, &step);
}

static Status glue_constant(Unroller *unroller, const Step *owner, Tensor *value, Slot result, int *slot) {
    NEED(unroller->cx, ctx_keep(unroller->cx, value));
    return glue_add(unroller, owner, "Constant", (Attr){"value", ATTR_TENSOR, .tensor = value}, NULL, 0,
                    result, slot);
}

static Attr axis_attr(int64_t axis) {
    return (Attr){"axis", ATTR_INT, .i = axis};
}

/* A loop being laid flat. */
typedef struct Flattening {
    LoopState loop;
    Place place;
    int *states;   /* their slots */
    int condition; /* the slot of the last iteration's */
    int *parts;    /* for each stack, room for the slots of MOST_UNROLLED parts */
    int iterations;
} Flattening;

static void flattening_close(Flattening *flat) {
    loop_close(&flat->loop);
}

/* Gives slots to what the loop itself feeds its body: counters and slices. */
static Status feed_copy(Unroller *unroller, const Flattening *flat, const char *path, Bound in) {
    Ctx *cx = unroller->cx;
    const LoopForm *form = &flat->loop.form;
    const Step *step = form->step;
    int first_slice = form->first_body_input + form->states, positions[2] = {-1, -1};
    for (int k = 0; k < first_slice + form->scanned; k++) {
        const Slot *input = &form->body->slots[form->body->inputs[k]];
        Slot result = {.name = input->name, .path = path};
        if (k < form->first_body_input) {
            in.slots[k] = -1;
            if (input->reader_count || input->is_output)
                TRY(glue_constant(unroller, step, in.values[k], result, &in.slots[k]));
        } else if (k < first_slice) {
            in.slots[k] = flat->states[k - form->first_body_input];
        } else {
            Direction direction = loop_input_direction(form, k - first_slice);
            int *position = &positions[direction.backward];
            double at = direction.backward ? -1 - flat->iterations : flat->iterations;
            Slot index = {.name = direction.backward ? "(position from the end)" : "(position)",
                          .path = path};
            if (*position < 0)
                TRY(glue_constant(unroller, step, tensor_scalar(cx, DT_I64, at), index, position));
            TRY(glue_add(unroller, step, "Gather", axis_attr(direction.axis),
                         (int[]){step->inputs[form->first_input + k], *position}, 2, result, &in.slots[k]));
        }
    }
    outer_slots_copy(step, form->body, in.slots);
    return OK;
}

static Status iteration_unroll(Unroller *unroller, Flattening *flat) {
    Ctx *cx = unroller->cx;
    CTX_SCOPE(cx);
    const LoopForm *form = &flat->loop.form;
    Place place = {ctx_printf(cx, "%s[%d]", flat->place.path, flat->iterations), flat->place.site,
                   hash_mix(flat->place.key, (uint64_t)flat->iterations)};
    Bound out, in = {.slots = CTX_NEW(cx, int, (size_t)form->body->input_count)};
    NEED(cx, place.path && in.slots);
    TRY(unroller_absorb(unroller, loop_feed(&flat->loop, &in.values)));
    if (unroller->failed)
        return OK;
    TRY(feed_copy(unroller, flat, place.path, in));
    TRY(unroller_copy(unroller, form->body, place, in, true, &out));
    flat->condition = form->conditional ? out.slots[0] : -1;
    flat->states = out.slots + form->first_body_output;
    for (int k = 0; k < form->stacks; k++)
        flat->parts[k * MOST_UNROLLED + flat->iterations] = flat->states[form->states + k];
    flat->iterations++;
    return unroller->failed ? OK : unroller_absorb(unroller, loop_advance(&flat->loop, out.values));
}

/* Loops are cut at powers of two, so that two models with slightly different bodies are cut alike. */
static bool flattening_continues(const Unroller *unroller, const Flattening *flat, size_t steps_before) {
    int done = flat->iterations;
    if (unroller->failed || loop_done(&flat->loop) || done == table_get(unroller->cuts, flat->place.key))
        return false;
    if (!done || (done & (done - 1)))
        return unroller->loop_steps < HARD_STEP_LIMIT;
    return done < MOST_UNROLLED && 2 * unroller->loop_steps - steps_before <= STEP_BUDGET;
}

static const char *result_name(const LoopForm *form, int result) {
    return form->body->outputs[form->first_body_output + result].info->name;
}

/* One step for the iterations that are left. Its results go to `out->slots`. */
static Status rest_add(Unroller *unroller, const Flattening *flat, Bound *out) {
    Ctx *cx = unroller->cx;
    const LoopForm *form = &flat->loop.form;
    Step rest = *form->step;
    rest.output_count = form->states + form->stacks;
    Node *node = CTX_NEW(cx, Node, 1);
    Attr *attrs = CTX_NEW(cx, Attr, (size_t)rest.node->attr_count + 1);
    const char **names = CTX_NEW(cx, const char *, (size_t)rest.output_count);
    int *inputs = CTX_NEW(cx, int, (size_t)rest.input_count);
    NEED(cx, node && attrs && names && inputs);
    NEED(cx, rest.path = ctx_printf(cx, "%s[%d:]", flat->place.path, flat->iterations));
    memcpy(inputs, rest.inputs, (size_t)rest.input_count * sizeof *inputs);
    memcpy(inputs + form->first_input, flat->states, (size_t)form->states * sizeof *inputs);
    if (form->first_input > 1)
        inputs[1] = flat->condition;
    memcpy(attrs, rest.node->attrs, (size_t)rest.node->attr_count * sizeof *attrs);
    *node = *rest.node;
    attrs[node->attr_count++] = (Attr){FIRST_ITERATION, ATTR_INT, .i = flat->iterations};
    for (int k = 0; k < rest.output_count; k++) {
        names[k] = k < node->output_count && *node->outputs[k] ? node->outputs[k] : result_name(form, k);
        TRY(builder_add_slot(&unroller->builder, (Slot){SLOT_RESULT, names[k], rest.path}, &out->slots[k]));
    }
    node->attrs = attrs, node->outputs = names, node->output_count = rest.output_count;
    rest.node = node, rest.inputs = inputs;
    int *outputs = CTX_NEW(cx, int, (size_t)rest.output_count);
    NEED(cx, outputs);
    rest.outputs = memcpy(outputs, out->slots, (size_t)rest.output_count * sizeof *outputs);
    return unroller_add(unroller, &rest);
}

/* Stacks the unrolled parts, and joins them to the rest's stack in `*slot` if there is one. */
static Status stack_add(Unroller *unroller, const Flattening *flat, int stack, bool has_rest, int *slot) {
    Ctx *cx = unroller->cx;
    const LoopForm *form = &flat->loop.form;
    Direction direction = loop_output_direction(form, stack);
    int parts[MOST_UNROLLED], sequence, joined[2] = {*slot, *slot};
    for (int k = 0; k < flat->iterations; k++)
        parts[direction.backward ? flat->iterations - 1 - k : k] = flat->parts[stack * MOST_UNROLLED + k];
    const char *name = form->step->node->outputs[form->states + stack];
    Slot result = {.name = ctx_printf(cx, "%s (parts)", name), .path = flat->place.path};
    TRY(glue_add(unroller, form->step, "SequenceConstruct", (Attr){0}, parts, flat->iterations, result,
                 &sequence));
    result.name = ctx_printf(cx, "%s (stacked)", name);
    TRY(glue_add(unroller, form->step, "ConcatFromSequence", axis_attr(direction.axis), &sequence, 1, result,
                 slot));
    joined[direction.backward] = *slot;
    result.name = ctx_printf(cx, "%s (joined)", name);
    return has_rest
               ? glue_add(unroller, form->step, "Concat", axis_attr(direction.axis), joined, 2, result, slot)
               : OK;
}

static Status flattening_finish(Unroller *unroller, const Flattening *flat, Bound *out) {
    const LoopForm *form = &flat->loop.form;
    bool has_rest = flat->loop.continues && flat->iterations < flat->loop.count;
    TRY(bound_new(unroller->cx, form->states + form->stacks, out));
    memcpy(out->slots, flat->states, (size_t)form->states * sizeof(int));
    if (has_rest)
        TRY(rest_add(unroller, flat, out));
    for (int k = form->states; k < form->step->node->output_count; k++)
        if (*form->step->node->outputs[k])
            TRY(stack_add(unroller, flat, k - form->states, has_rest, &out->slots[k]));
    return OK;
}

static uint64_t form_hash(const LoopForm *form) {
    uint64_t sum = 0;
    for (int k = 0; k < form->scanned + form->stacks; k++) {
        Direction direction = k < form->scanned ? loop_input_direction(form, k)
                                                : loop_output_direction(form, k - form->scanned);
        if (direction.axis || direction.backward)
            sum += hash_mix(hash_mix((uint64_t)k, (uint64_t)direction.axis), direction.backward);
    }
    return sum;
}

Status loop_unroll(Unroller *unroller, const Step *step, Place place, Value *const *in, bool wanted,
                   Bound *out) {
    Ctx *cx = unroller->cx;
    CLEANUP(flattening_close) Flattening flat = {0};
    Status status = loop_start(cx, step, in, &flat.loop);
    if (status != OK || flat.loop.iteration)
        return status == ERR_MEMORY ? status : OK;
    const LoopForm *form = &flat.loop.form;
    flat.states = (int *)step->inputs + form->first_input;
    NEED(cx, flat.parts = ctx_scratch(cx, (size_t)form->stacks * MOST_UNROLLED, sizeof(int)));
    TRY(place_of_body(cx, place, step, "body", &flat.place));
    size_t steps_before = unroller->loop_steps;
    unroller->loop_depth++;
    while (flattening_continues(unroller, &flat, steps_before))
        TRY(iteration_unroll(unroller, &flat));
    unroller->loop_depth--;
    Decision decision = {flat.place.key, form_hash(form), flat.iterations, !loop_done(&flat.loop)};
    if (!unroller->failed)
        TRY(vec_push(unroller->decisions, decision, &cx->err));
    if (!flat.iterations)
        return OK;
    TRY(flattening_finish(unroller, &flat, out));
    /* The parts were not kept, so later steps get their values from the loop run whole. So do the
     * branches in iterations that were not unrolled get seen. */
    bool whole = loop_done(&flat.loop);
    if (unroller->failed)
        return OK;
    if ((wanted && (form->stacks || !whole)) || (!whole && plan_has_bodies(form->body, 0)))
        return unroller_absorb(unroller, step_run(cx, step, in, out->values));
    for (int k = 0; k < form->states; k++)
        NEED(cx, out->values[k] = ctx_hold(cx, value_retain(flat.loop.states[k])));
    return OK;
}
