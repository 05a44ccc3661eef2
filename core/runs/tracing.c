#include "runs/tracing.h"

#include "eval/stepper.h"

void trace_close(Trace *trace) {
    vec_free(&trace->sides);
}

static Status trace_add(Ctx *cx, Trace *trace, const Side *side, Value *value) {
    NEED(cx, side);
    TRY(vec_push(&trace->sides, side, &cx->err));
    return trace->observe ? trace->observe(trace->observer, side, value) : OK;
}

static Status trace_slot(const Stepper *stepper, int slot, Trace *trace, const Side **by_slot) {
    Ctx *cx = stepper->cx;
    CTX_SCOPE(cx);
    if (slot < 0 || (*stepper->plan->slots[slot].path && !trace->nested))
        return OK;
    Value *value = stepper_value(stepper, slot);
    Sketch sketch;
    TRY(sketch_take(cx, value, &sketch));
    by_slot[slot] = side_of_slot(cx, stepper->plan, slot, value, sketch.summary);
    return trace_add(cx, trace, by_slot[slot], value);
}

static Status trace_steps(Run *run, const Plan *plan, Value *const *inputs, Trace *trace) {
    Ctx *cx = run->cx;
    LOCAL_STEPPER(stepper);
    const Side **by_slot = CTX_NEW(cx, const Side *, (size_t)plan->slot_count);
    trace->outputs = CTX_NEW(cx, Value *, (size_t)plan->output_count);
    NEED(cx, by_slot && trace->outputs);
    TRY(stepper_open(&stepper, cx, plan, inputs));
    for (int slot = 0; slot < plan->slot_count; slot++)
        if (plan->slots[slot].producer < 0)
            TRY(trace_slot(&stepper, slot, trace, by_slot));
    for (const Step *step = plan->steps; !stepper_done(&stepper); step++) {
        run_tell(run, trace->role, (double)stepper.next / plan->step_count);
        TRY(stepper_step(&stepper));
        for (int k = 0; k < step->output_count; k++)
            TRY(trace_slot(&stepper, step->outputs[k], trace, by_slot));
    }
    for (int k = 0; k < plan->output_count; k++) {
        int slot = plan->outputs[k].slot;
        NEED(cx, trace->outputs[k] = ctx_keep(cx, stepper_value(&stepper, slot)));
        TRY(trace_add(cx, trace, side_of_output(cx, plan, k, by_slot[slot]), trace->outputs[k]));
    }
    return OK;
}

Status trace_model(Run *run, const Plan *plan, Value *const *inputs, Trace *trace) {
    Unrolled unrolled = {plan};
    Status status = trace->nested ? plan_unroll(run->cx, plan, inputs, &unrolled) : OK;
    trace->plan = unrolled.plan;
    if (status == OK)
        status = trace_steps(run, unrolled.plan, inputs, trace);
    if (status != OK)
        error_prefix(&run->cx->err, "the %s stopped", trace->role);
    return status;
}

Status trace_report_rows(Run *run, const Trace *trace) {
    Error ignored; /* the context's error may hold the failure that ended the trace */
    VEC_EACH (side, &trace->sides)
        if (vec_push(&run->report.rows, ((Row){'+', .candidate = *side}), &ignored) != OK)
            return FAIL_MEMORY(&run->cx->err);
    return OK;
}

Status outputs_warn_if_undeclared(Run *run, const char *role, const Plan *plan, Value *const *outputs) {
    for (int k = 0; k < plan->output_count; k++) {
        LOCAL_TEXT(why);
        const ValueInfo *info = plan->outputs[k].info;
        if (!judge_declared(run->cx, &info->type, outputs[k], &why))
            TRY(report_warn(&run->report, &run->cx->err, "The %s's output '%s' is not as declared: %s.", role,
                            info->name, text_string(&why)));
    }
    return OK;
}
