/* Lays control flow flat by running the plan and copying the steps that run. */
#include "eval/stepper.h"
#include "eval/unroller.h"

static void unroller_close(Unroller *unroller) {
    unroller->cx->bodies_run = NULL;
    builder_close(&unroller->builder);
    vec_free(&unroller->ops);
    table_free(&unroller->constants);
    table_free(&unroller->bodies_run);
}

Status bound_new(Ctx *cx, int count, Bound *bound) {
    NEED(cx, bound->values = values_new(cx, count));
    NEED(cx, bound->slots = CTX_NEW(cx, int, (size_t)count));
    for (int k = 0; k < count; k++)
        bound->values[k] = NULL, bound->slots[k] = -1;
    return OK;
}

Status place_of_body(Ctx *cx, Place place, const Step *step, const char *attribute, Place *inner) {
    const char *tail = path_join(cx, step_label(step), attribute);
    inner->key = hash_text(attribute, place.key);
    NEED(cx, inner->path = path_join(cx, place.path, tail));
    NEED(cx, inner->site = path_join(cx, place.site, tail));
    return OK;
}

Status unroller_absorb(Unroller *unroller, Status status) {
    unroller->failed |= status != OK;
    return status == ERR_MEMORY ? status : OK;
}

Status unroller_add(Unroller *unroller, const Step *step) {
    unroller->loop_steps += unroller->loop_depth > 0;
    return vec_push(&unroller->builder.steps, *step, &unroller->cx->err);
}

bool plan_has_bodies(const Plan *plan, int from) {
    for (int k = from; k < plan->step_count; k++)
        if (plan->steps[k].body_count)
            return true;
    return false;
}

/* Adds the step as it is, and runs it if its results are wanted or it has branches to be seen. */
static Status step_keep(Unroller *unroller, const Step *step, Value *const *in, bool wanted, Value **out) {
    TRY(unroller_add(unroller, step));
    if (unroller->failed || (!wanted && !step->body_count))
        return OK;
    return unroller_absorb(unroller, step_run(unroller->cx, step, in, out));
}

void outer_slots_copy(const Step *step, const Plan *body, int *slots) {
    for (int k = 1; k <= step_outer_count(step); k++)
        slots[body->input_count - k] = step->inputs[step->input_count - k];
}

/* As loop_unroll, for an If. */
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
    return unroller_copy(unroller, branch, place, outer, wanted, out);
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

Status unroller_copy(Unroller *unroller, const Plan *plan, Place place, Bound in, bool wanted, Bound *out) {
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
    TRY(unroller_copy(&unroller, plan, (Place){"", ""}, in, false, &out));
    for (int k = 0; k < plan->output_count; k++)
        TRY(vec_push(&unroller.builder.outputs, ((PlanOutput){plan->outputs[k].info, out.slots[k]}),
                     &cx->err));
    return unrolled_finish(&unroller, plan, unrolled);
}

Status plan_unroll(Ctx *cx, const Plan *plan, Value *const *inputs, Unrolled *unrolled) {
    CLEANUP(vec_free) Decisions decisions = {0};
    return unroll_with_cuts(cx, plan, inputs, &(Table){0}, &decisions, unrolled);
}
