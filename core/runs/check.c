/* The check kind of run: one model against expected outputs, reference tensors or both. */
#include "base/checked.h"
#include "compare/declared.h"
#include "inputs/held.h"
#include "inputs/inlets.h"
#include "inputs/samples.h"
#include "report/references.h"
#include "runs/tracing.h"

enum { IDENTICAL, CLOSE, DIFFERENT };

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
    const Held *held; /* by sample; NULL without references */
    Judged *outputs;
    Text findings; /* on the references */
    bool inexact;  /* some reference is not matched exactly */
    bool failed;   /* the report's rows are then those of the first sample that failed */
} Check;

static void check_close(Check *check) {
    vec_free(&check->expected);
    text_free(&check->findings);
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
    return judgement->outcome != OUTCOME_SUCCESS ? DIFFERENT : judgement->identical ? IDENTICAL : CLOSE;
}

static Status output_judge(Check *check, int sample, int k, Value *got) {
    const ValueInfo *info = check->plan->outputs[k].info;
    Value *expected = check->expected.count ? check->expected.items[sample].values[k] : NULL;
    Tolerance tolerance = options_tolerance(check->run->options, info->name);
    Judgement judgement = {OUTCOME_SUCCESS};
    if (expected)
        TRY(judge_values(check->cx, expected, got, &tolerance, &judgement));
    TRY(judge_declared(check->cx, &info->type, got, &judgement));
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

static bool all_expected(const Check *check, int sample) {
    for (int k = 0; k < check->plan->output_count; k++)
        if (!check->expected.count || !check->expected.items[sample].values[k])
            return false;
    return true;
}

static Status trace_with_references(Check *check, int sample, References *references, Trace *trace) {
    Run *run = check->run;
    Value *const *inputs = check->samples.items[sample].candidate;
    const Held *held = &check->held[sample];
    TRY(references_open(references, check->cx, held->items, held->count, !run->options->best_only));
    *trace = (Trace){trace->role, .nested = true, .observe = references_observe, .observer = references};
    TRY(trace_model(run, check->plan, inputs, trace));
    run_tell(run, "references", 0);
    TRY(references_conclude(references, trace->plan, inputs));
    check->failed |= references_fail(references, all_expected(check, sample));
    for (int r = 0; r < held->count; r++)
        check->inexact |= references->placements[r].likeness.distance != 0;
    return OK;
}

static Status sample_judge(Check *check, int sample, References *references, Trace *trace) {
    Run *run = check->run;
    TRY(check->held ? trace_with_references(check, sample, references, trace)
                    : trace_model(run, check->plan, check->samples.items[sample].candidate, trace));
    for (int k = 0; k < check->plan->output_count; k++)
        TRY(output_judge(check, sample, k, trace->outputs[k]));
    return outputs_warn_if_weak(run, check->plan, trace->outputs);
}

static Status sample_check(Check *check, int sample) {
    Run *run = check->run;
    CTX_SCOPE(check->cx);
    CLEANUP(trace_close) Trace trace = {"model"};
    LOCAL_REFERENCES(references);
    bool failed_before = check->failed;
    Status status = sample_judge(check, sample, &references, &trace);
    if (status != OK && check->samples.count > 1)
        error_prefix(&check->cx->err, "'%s'", check->samples.items[sample].label);
    if (sample > 0 && status == OK && check->failed == failed_before)
        return OK;
    run->report.rows.count = 0;
    TRY(trace_report_rows(run, &trace));
    TRY(status);
    text_clear(&check->findings);
    if (check->held && check->samples.count > 1)
        text_printf(&check->findings, "On '%s', ", check->samples.items[sample].label);
    if (check->held)
        TRY(references_report(&references, trace.plan, &trace.sides, &run->report, &check->findings));
    return json_put(run->report.head, "sample", json_integer(sample), &check->cx->err);
}

static Status outputs_report(const Check *check, Text *summary, int *worst) {
    Error *err = &check->cx->err;
    json_t *entries = json_object_get(check->run->report.head, "outputs");
    for (int k = 0; k < check->plan->output_count; k++) {
        const Judged *judged = &check->outputs[k];
        const char *name = check->plan->outputs[k].info->name;
        if (!judged->compared)
            continue;
        json_t *entry = judgement_json(name, &judged->judgement);
        TRY(json_push(entries, entry, err));
        TRY(json_put(entry, "sample", json_integer(judged->sample), err));
        if (*worst != DIFFERENT && badness(&judged->judgement) == DIFFERENT) {
            text_printf(summary, "Output '%s' differs", name);
            if (check->samples.count > 1)
                text_printf(summary, " on '%s'", check->samples.items[judged->sample].label);
            text_printf(summary, ": %s.", judged->judgement.message);
        }
        *worst = MAX(*worst, badness(&judged->judgement));
    }
    size_t count = json_array_size(entries);
    if (count && *worst != DIFFERENT)
        text_printf(summary, "%zu output%s %s.", count, count == 1 ? " is" : "s are",
                    *worst == CLOSE ? "as expected, within tolerance" : "exactly as expected");
    return OK;
}

static Status check_conclude(const Check *check) {
    static const char *const verdicts[] = {"identical", "close", "different"};
    Report *report = &check->run->report;
    LOCAL_TEXT(summary);
    int worst = IDENTICAL;
    TRY(outputs_report(check, &summary, &worst));
    if (check->findings.length)
        text_printf(&summary, "%s%s", summary.length ? " " : "", text_string(&check->findings));
    TRY(text_status(&summary, &check->cx->err));
    if (!summary.length)
        return report_conclude(report, verdicts[DIFFERENT], false, "No output was compared.",
                               &check->cx->err);
    worst = MAX(worst, check->failed ? DIFFERENT : check->inexact ? CLOSE : IDENTICAL);
    return report_conclude(report, verdicts[worst], worst != DIFFERENT, text_string(&summary),
                           &check->cx->err);
}

Status run_check(Run *run) {
    CLEANUP(check_close) Check check = {run, run->cx};
    TRY(run_load(run, "model", run->options->model, 0, &check.plan));
    TRY(samples_prepare(run, NULL, check.plan, &check.samples));
    TRY(expected_load(&check));
    TRY(held_load(run, check.plan, check.samples.count, &check.held));
    NEED(run->cx, check.outputs = CTX_NEW(run->cx, Judged, (size_t)check.plan->output_count));
    for (int sample = 0; sample < check.samples.count; sample++)
        TRY(sample_check(&check, sample));
    return check_conclude(&check);
}
