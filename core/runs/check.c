/* The check kind of run: one model against expected outputs. */
#include <string.h>

#include "runs/inlets.h"
#include "runs/samples.h"
#include "runs/tracing.h"

/* An output's worst judgement over the samples so far. */
typedef struct Judged {
    bool compared;
    int sample;
    Judgement judgement;
} Judged;

typedef struct Check {
    Run *run;
    Ctx *cx;
    const Plan *plan;
    Samples samples;
    GivenVec expected;
    Judged *outputs;
    bool failed; /* the report's rows are then those of the first sample that failed */
} Check;

static void check_close(Check *check) {
    vec_free(&check->expected);
}

static Status expected_load(Check *check) {
    const Port *ports = plan_ports(check->cx, check->plan, DATA_OUTPUTS);
    NEED(check->cx, ports);
    TRY(given_load(check->run, &check->run->options->expected, DATA_OUTPUTS, ports, check->plan->output_count,
                   &check->expected));
    if (check->expected.count && check->expected.count != (size_t)check->samples.count)
        return INVALID(check->cx, "the number of samples differs: %d of inputs, and %zu of expected outputs",
                       check->samples.count, check->expected.count);
    return OK;
}

static int badness(const Judgement *judgement) {
    return judgement->outcome != OUTCOME_SUCCESS ? 2 : !judgement->identical;
}

static Status declared_judge(const Check *check, const Type *declared, const Value *got,
                             Judgement *judgement) {
    LOCAL_TEXT(why);
    if (judge_declared(check->cx, declared, got, &why))
        return OK;
    bool same_type =
        got->kind == declared->kind && (declared->dtype == DT_UNKNOWN || declared->dtype == got->dtype);
    judgement->outcome = same_type ? OUTCOME_SHAPE_MISMATCH : OUTCOME_TYPE_MISMATCH;
    judgement->identical = false;
    TRY(text_status(&why, &check->cx->err));
    NEED(check->cx, judgement->message = ctx_string(check->cx, text_string(&why), why.length));
    return OK;
}

static Status output_judge(Check *check, int sample, int k, Value *got) {
    const ValueInfo *info = check->plan->outputs[k].info;
    Value *expected = check->expected.count ? check->expected.items[sample].values[k] : NULL;
    Tolerance tolerance = options_tolerance(check->run->options, info->name);
    Judgement judgement = {OUTCOME_SUCCESS};
    if (expected)
        TRY(judge_values(check->cx, expected, got, &tolerance, &judgement));
    if (judgement.outcome == OUTCOME_SUCCESS)
        TRY(declared_judge(check, &info->type, got, &judgement));
    if (!expected && judgement.outcome == OUTCOME_SUCCESS)
        return !check->expected.count
                   ? OK
                   : report_warn(&check->run->report, &check->cx->err,
                                 "Output '%s' has no expected value, so it was not compared.", info->name);
    Judged *kept = &check->outputs[k];
    if (!kept->compared || badness(&judgement) > badness(&kept->judgement))
        *kept = (Judged){true, sample, judgement};
    check->failed |= judgement.outcome != OUTCOME_SUCCESS;
    return OK;
}

static Status sample_check(Check *check, int sample) {
    Run *run = check->run;
    CTX_SCOPE(check->cx);
    CLEANUP(trace_close) Trace trace = {"model", run->options->nested};
    bool failed_before = check->failed;
    Status status = trace_model(run, check->plan, check->samples.items[sample].candidate, &trace);
    for (int k = 0; status == OK && k < check->plan->output_count; k++)
        status = output_judge(check, sample, k, trace.outputs[k]);
    if (sample == 0 || status != OK || check->failed != failed_before) {
        run->report.rows.count = 0;
        TRY(trace_report_rows(run, &trace));
    }
    if (status != OK && check->samples.count > 1)
        error_prefix(&check->cx->err, "'%s'", check->samples.items[sample].label);
    TRY(status);
    return outputs_warn_if_weak(run, check->plan, trace.outputs);
}

static Status check_conclude(const Check *check) {
    Ctx *cx = check->cx;
    Report *report = &check->run->report;
    LOCAL_TEXT(summary);
    int compared = 0, worst = 0;
    for (int k = 0; k < check->plan->output_count; k++) {
        const Judged *judged = &check->outputs[k];
        const char *name = check->plan->outputs[k].info->name;
        if (!judged->compared)
            continue;
        json_t *entry = judgement_json(name, &judged->judgement);
        TRY(json_push(json_object_get(report->head, "outputs"), entry, &cx->err));
        TRY(json_put(entry, "sample", json_integer(judged->sample), &cx->err));
        compared++;
        if (badness(&judged->judgement) <= worst)
            continue;
        worst = badness(&judged->judgement);
        if (worst < 2)
            continue;
        text_printf(&summary, "Output '%s' differs", name);
        if (check->samples.count > 1)
            text_printf(&summary, " on '%s'", check->samples.items[judged->sample].label);
        text_printf(&summary, ": %s.", judged->judgement.message);
    }
    if (!compared)
        return report_conclude(report, "different", false, "No output was compared.", &cx->err);
    if (worst < 2)
        text_printf(&summary, "%d output%s %s.", compared, compared == 1 ? " is" : "s are",
                    worst ? "as expected, within tolerance" : "exactly as expected");
    TRY(text_status(&summary, &cx->err));
    static const char *const verdicts[] = {"identical", "close", "different"};
    return report_conclude(report, verdicts[worst], worst < 2, text_string(&summary), &cx->err);
}

Status run_check(Run *run) {
    CLEANUP(check_close) Check check = {run, run->cx};
    TRY(run_load(run, "model", run->options->model, 0, &check.plan));
    TRY(samples_prepare(run, NULL, check.plan, &check.samples));
    TRY(expected_load(&check));
    NEED(run->cx, check.outputs = CTX_NEW(run->cx, Judged, (size_t)check.plan->output_count));
    for (int sample = 0; sample < check.samples.count; sample++)
        TRY(sample_check(&check, sample));
    return check_conclude(&check);
}
