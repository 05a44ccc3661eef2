/* Lays control flow flat by running the plan and copying the steps that run. What holds the
 * iterations together is written in standard operators, so any stretch can be saved as a model. */
#include "eval/unroll.h"

#include "eval/builder.h"
#include "eval/control.h"
#include "eval/stepper.h"

enum {
    STEP_BUDGET = 4096,      /* copied from loops; beyond it each gets only its first iteration */
    HARD_STEP_LIMIT = 65536, /* beyond this, none */
    MOST_UNROLLED = 128,     /* iterations of one loop */
    GLUE_OPSET = 13,
};

typedef struct Unroller {
    Ctx *cx;
    PlanBuilder builder;
    OpList ops;
    Table constants; /* a body's first initializer in the new plan: all its copies share them */
    Table bodies_run;
    Decisions *decisions;
    const Table *cuts;
    size_t loop_steps;
    int loop_depth;
    bool failed; /* the model did, so no more values are known */
} Unroller;

/* Values in the old plan with their slots in the new. A value is NULL where it was not needed. */
typedef struct Bound {
    Value **values;
    int *slots;
} Bound;

/* Where a copy stands: `path` has the iterations, and `site` is the same without them. */
typedef struct Place {
    const char *path, *site;
    uint64_t key; /* the same by numbers, which survive renaming */
} Place;

static void unroller_close(Unroller *unroller) {
    unroller->cx->bodies_run = NULL;
    builder_close(&unroller->builder);
    vec_free(&unroller->ops);
    table_free(&unroller->constants);
    table_free(&unroller->bodies_run);
}

static Status bound_new(Ctx *cx, int count, Bound *bound) {
    NEED(cx, bound->values = values_new(cx, count));
    NEED(cx, bound->slots = CTX_NEW(cx, int, (size_t)count));
    for (int k = 0; k < count; k++)
        bound->values[k] = NULL, bound->slots[k] = -1;
    return OK;
}

static Status place_of_body(Ctx *cx, Place place, const Step *step, const char *attribute, Place *inner) {
    const char *tail = path_join(cx, step_label(step), attribute);
    inner->key = hash_text(attribute, place.key);
    NEED(cx, inner->path = path_join(cx, place.path, tail));
    NEED(cx, inner->site = path_join(cx, place.site, tail));
    return OK;
}

/* A failure of the model's own ends the running but not the copying, and the real run reports it. */
static Status unroller_absorb(Unroller *unroller, Status status) {
    unroller->failed |= status != OK;
    return status == ERR_MEMORY ? status : OK;
}

static Status step_add(Unroller *unroller, const Step *step) {
    unroller->loop_steps += unroller->loop_depth > 0;
    return vec_push(&unroller->builder.steps, *step, &unroller->cx->err);
}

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
    return step_add(unroller, &step);
}

static Status glue_constant(Unroller *unroller, const Step *owner, Tensor *value, Slot result, int *slot) {
    NEED(unroller->cx, ctx_keep(unroller->cx, value));
    return glue_add(unroller, owner, "Constant", (Attr){"value", ATTR_TENSOR, .tensor = value}, NULL, 0,
                    result, slot);
}

static Attr axis_attr(int64_t axis) {
    return (Attr){"axis", ATTR_INT, .i = axis};
}

static bool plan_has_bodies(const Plan *plan, int from) {
    for (int k = from; k < plan->step_count; k++)
        if (plan->steps[k].body_count)
            return true;
    return false;
}

static Status plan_copy(Unroller *unroller, const Plan *plan, Place place, Bound in, bool wanted, Bound *out);

/* Adds the step as it is, and runs it if its results are wanted or it has branches to be seen. */
static Status step_keep(Unroller *unroller, const Step *step, Value *const *in, bool wanted, Value **out) {
    TRY(step_add(unroller, step));
    if (unroller->failed || (!wanted && !step->body_count))
        return OK;
    return unroller_absorb(unroller, step_run(unroller->cx, step, in, out));
}

static void outer_slots_copy(const Step *step, const Plan *body, int *slots) {
    for (int k = 1; k <= step_outer_count(step); k++)
        slots[body->input_count - k] = step->inputs[step->input_count - k];
}

/* Each `_unroll` function takes a step whose inputs are slots of the new plan, and gives what the
 * step's results would be. It gives no slots if the step is to stay as it is. */
static Status if_unroll(Unroller *unroller, const Step *step, Place place, Value *const *in, bool wanted,
                        Bound *out) {
    Ctx *cx = unroller->cx;
    bool holds;
    if (condition_read(cx, in[0], &holds) != OK || table_get(unroller->cuts, place.key) == 0)
        return OK;
    TRY(vec_push(unroller->decisions, ((Decision){place.key, 0, 1, holds}), &cx->err));
    const char *attribute = holds ? "then_branch" : "else_branch";
    const Plan *branch = step_body(step, attribute);
    if (body_check(cx, step, branch, 0, step->output_count) != OK)
        return OK;
    Bound outer = {body_inputs(cx, step, branch, in), CTX_NEW(cx, int, (size_t)branch->input_count)};
    NEED(cx, outer.values && outer.slots);
    outer_slots_copy(step, branch, outer.slots);
    TRY(place_of_body(cx, place, step, attribute, &place));
    return plan_copy(unroller, branch, place, outer, wanted, out);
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
    TRY(plan_copy(unroller, form->body, place, in, true, &out));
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
    return step_add(unroller, &rest);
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

static Status loop_unroll(Unroller *unroller, const Step *step, Place place, Value *const *in, bool wanted,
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

/* Copies the stepper's next step, and leaves its results in the stepper if they are wanted. `slots`
 * maps the old plan's to the new one's. */
static Status step_copy(Unroller *unroller, Stepper *stepper, Place place, int *slots, bool wanted) {
    Ctx *cx = unroller->cx;
    CTX_SCOPE(cx);
    const Step *old = &stepper->plan->steps[stepper->next];
    Step step = *old;
    Bound in, out, inner = {0};
    TRY(bound_new(cx, old->input_count, &in));
    TRY(bound_new(cx, old->output_count, &out));
    stepper_skip(stepper);
    for (int k = 0; k < old->input_count; k++) {
        in.slots[k] = old->inputs[k] >= 0 ? slots[old->inputs[k]] : -1;
        in.values[k] = old->inputs[k] >= 0 ? stepper_value(stepper, old->inputs[k]) : NULL;
    }
    NEED(cx, step.path = place.path = path_join(cx, place.path, old->path));
    NEED(cx, place.site = path_join(cx, place.site, old->path));
    step.inputs = in.slots, step.outputs = out.slots;

    Control control = unroller->failed ? CONTROL_NONE : step_control(old);
    if (control == CONTROL_IF)
        TRY(if_unroll(unroller, &step, place, in.values, wanted, &inner));
    else if (control == CONTROL_LOOP || control == CONTROL_SCAN)
        TRY(loop_unroll(unroller, &step, place, in.values, wanted, &inner));
    if (inner.slots)
        step = (Step){old->node,         NULL,
                      old->opset,        step.path,
                      inner.slots,       out.slots,
                      old->output_count, old->output_count,
                      .forwards = true,  .origin = old->origin};

    for (int k = 0; k < old->output_count; k++) {
        if (old->outputs[k] < 0)
            continue;
        Slot slot = stepper->plan->slots[old->outputs[k]];
        slot.path = step.path;
        TRY(builder_add_slot(&unroller->builder, slot, &out.slots[k]));
        slots[old->outputs[k]] = out.slots[k];
    }
    TRY(step_keep(unroller, &step, inner.slots ? inner.values : in.values, wanted, out.values));
    for (int k = 0; !unroller->failed && k < old->output_count; k++)
        if (old->outputs[k] >= 0)
            stepper_replace(stepper, old->outputs[k], out.values[k]);
    return OK;
}

static Status constants_copy(Unroller *unroller, const Plan *plan, const char *site, int *slots) {
    uint64_t key = hash_mix(0, (uintptr_t)plan);
    int first = table_get(&unroller->constants, key);
    if (first < 0)
        TRY(table_set(&unroller->constants, key, (int)unroller->builder.slots.count, &unroller->cx->err));
    for (int k = 0; k < plan->slot_count && plan->slots[k].constant; k++) {
        Slot slot = plan->slots[k];
        slot.path = site;
        slots[k] = first + k;
        if (first < 0)
            TRY(builder_add_slot(&unroller->builder, slot, &slots[k]));
    }
    return OK;
}

/* Steps run only as far as something depends on them: control flow, or outputs that are `wanted`. */
static Status plan_copy(Unroller *unroller, const Plan *plan, Place place, Bound in, bool wanted,
                        Bound *out) {
    Ctx *cx = unroller->cx;
    LOCAL_STEPPER(stepper);
    int *slots = ctx_scratch(cx, (size_t)plan->slot_count, sizeof(int)), last_control = -1;
    NEED(cx, slots);
    TRY(body_note_run(cx->bodies_run, plan, &cx->err));
    TRY(stepper_open(&stepper, cx, plan, in.values));
    TRY(constants_copy(unroller, plan, place.site, slots));
    for (int k = 0; k < plan->input_count; k++)
        slots[plan->inputs[k]] = in.slots[k];
    for (int k = 0; k < plan->step_count; k++)
        last_control = plan->steps[k].body_count ? k : last_control;
    while (!stepper_done(&stepper)) {
        if (plan->steps[stepper.next].body_count)
            place.key = hash_mix(place.key, 1);
        TRY(step_copy(unroller, &stepper, place, slots, wanted || stepper.next < last_control));
    }
    TRY(bound_new(cx, plan->output_count, out));
    for (int k = 0; k < plan->output_count; k++) {
        Value *value = stepper_value(&stepper, plan->outputs[k].slot);
        out->slots[k] = slots[plan->outputs[k].slot];
        if (out->slots[k] < 0)
            return INVALID(cx, "the output '%s' in %s is an omitted input", plan->outputs[k].info->name,
                           place.path);
        if (value)
            NEED(cx, out->values[k] = ctx_hold(cx, value_retain(value)));
    }
    return OK;
}

static void bodies_collect(const Table *bodies_run, const Plan *plan, const Plan **list, int *count) {
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        for (int k = 0; k < step->body_count; k++)
            if (body_has_run(bodies_run, step->bodies[k])) {
                list[(*count)++] = step->bodies[k];
                bodies_collect(bodies_run, step->bodies[k], list, count);
            }
}

static Status unrolled_finish(Unroller *unroller, const Plan *plan, Unrolled *unrolled) {
    Ctx *cx = unroller->cx;
    Plan *flat;
    TRY(builder_sort_slots(&unroller->builder));
    TRY(builder_finish(&unroller->builder, plan->model, &flat));
    flat->warnings = plan->warnings, flat->warning_count = plan->warning_count;
    const Plan **bodies = CTX_NEW(cx, const Plan *, unroller->bodies_run.count);
    NEED(cx, bodies);
    *unrolled = (Unrolled){flat, bodies};
    bodies_collect(&unroller->bodies_run, plan, bodies, &unrolled->bodies_run_count);
    return OK;
}

Status unroll_with_cuts(Ctx *cx, const Plan *plan, Value *const *inputs, const Table *cuts,
                        Decisions *decisions, Unrolled *unrolled) {
    *unrolled = (Unrolled){plan};
    if (!plan_has_bodies(plan, 0))
        return OK;
    CTX_SCOPE(cx);
    CLEANUP(unroller_close) Unroller unroller = {cx, {cx}, .decisions = decisions, .cuts = cuts};
    Bound in, out;
    cx->bodies_run = &unroller.bodies_run;
    TRY(plan_list_ops(&unroller.ops, &cx->err));
    TRY(bound_new(cx, plan->input_count, &in));
    for (int k = 0; k < plan->input_count; k++) {
        in.values[k] = inputs[k];
        TRY(builder_add_slot(&unroller.builder, plan->slots[plan->inputs[k]], &in.slots[k]));
    }
    TRY(plan_copy(&unroller, plan, (Place){"", ""}, in, false, &out));
    for (int k = 0; k < plan->output_count; k++)
        TRY(vec_push(&unroller.builder.outputs, ((PlanOutput){plan->outputs[k].info, out.slots[k]}),
                     &cx->err));
    return unrolled_finish(&unroller, plan, unrolled);
}

Status plan_unroll(Ctx *cx, const Plan *plan, Value *const *inputs, Unrolled *unrolled) {
    CLEANUP(vec_free) Decisions decisions = {0};
    return unroll_with_cuts(cx, plan, inputs, &(Table){0}, &decisions, unrolled);
}
