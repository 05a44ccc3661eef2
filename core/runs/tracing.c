#include "runs/tracing.h"

#include <math.h>

#include "compare/declared.h"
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
    by_slot[slot] = side_of_value(cx, stepper->plan, slot, value);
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
        NEED(cx, trace->outputs[k] = ctx_hold(cx, value_retain(stepper_value(&stepper, slot))));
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
        Judgement judgement = {OUTCOME_SUCCESS};
        const ValueInfo *info = plan->outputs[k].info;
        TRY(judge_declared(run->cx, &info->type, outputs[k], &judgement));
        if (judgement.outcome != OUTCOME_SUCCESS)
            TRY(report_warn(&run->report, &run->cx->err, "The %s's output '%s' is not as declared: %s.", role,
                            info->name, judgement.message));
    }
    return OK;
}

Status outputs_warn_if_weak(Run *run, const Plan *plan, Value *const *outputs) {
    Ctx *cx = run->cx;
    for (int k = 0; k < plan->output_count; k++) {
        Value *output = outputs[k];
        if (!output || output->kind != VALUE_TENSOR || !dtype_is_float(output->dtype) || !output->count)
            continue;
        double first = tensor_get(output, 0);
        size_t same = 1;
        while (same < output->count &&
               (isnan(first) ? isnan(tensor_get(output, same)) : tensor_get(output, same) == first))
            same++;
        if (same < output->count || (output->count == 1 && !isnan(first)))
            continue;
        const char *name = plan->outputs[k].info->name,
                   *advice = "so these inputs prove little; give real ones, or a range";
        if (isnan(first))
            TRY(report_warn(&run->report, &cx->err, "Output '%s' is all NaN, %s.", name, advice));
        else
            TRY(report_warn(&run->report, &cx->err, "Output '%s' is constant (%g), %s.", name, first,
                            advice));
    }
    return OK;
}
