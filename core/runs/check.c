/* The check kind of run: one model against expected outputs, reference tensors or both. */
#include "base/checked.h"
#include "eval/stepper.h"
#include "inputs/held.h"
#include "report/references.h"
#include "runs/tracing.h"
#include "workload/workload.h"

enum { IDENTICAL, CLOSE, DIFFERENT };

typedef struct Check {
    Run *run;
    Ctx *cx;
    const Plan *plan;
    Workload workload;
    const Held *held; /* by sample; NULL without references */
    Text findings;    /* on the references */
    bool inexact;     /* some reference is not matched exactly */
    bool failed;      /* some sample's references; the report's rows are then those of the first such */
    int shown;        /* the sample whose rows the report has */
} Check;

static void check_close(Check *check) {
    workload_close(&check->workload);
    text_free(&check->findings);
}

static int badness(const Judgement *judgement) {
    return judgement->outcome != OUTCOME_SUCCESS ? DIFFERENT : judgement->identical ? IDENTICAL : CLOSE;
}

static bool all_expected(const Check *check, const Trial *trial) {
    for (int k = 0; k < check->plan->output_count; k++)
        if (!trial->expected[k])
            return false;
    return true;
}

static Status trace_with_references(Check *check, const Sample *sample, const Trial *trial,
                                    References *references, Trace *trace) {
    Run *run = check->run;
    const Held *held = &check->held[sample->index];
    TRY(references_open(references, check->cx, held->items, held->count, !run->options->best_only));
    *trace = (Trace){trace->role, .nested = true, .observe = references_observe, .observer = references};
    TRY(trace_model(run, check->plan, sample->candidate, trace));
    run_tell(run, "references", 0);
    TRY(references_conclude(references, trace->plan, sample->candidate));
    check->failed |= references_fail(references, all_expected(check, trial));
    for (int r = 0; r < held->count; r++)
        check->inexact |= references->placements[r].likeness.distance != 0;
    return OK;
}

/* Runs the model result by result. Its rows go into the report if `show` is set, or if it is the first
 * sample whose references fail. */
static Status sample_trace(Check *check, const Sample *sample, Trial *trial, bool show) {
    Run *run = check->run;
    CLEANUP(trace_close) Trace trace = {"model"};
    LOCAL_REFERENCES(references);
    bool failed_before = check->failed, several = check->workload.samples.count > 1;
    Status status = check->held ? trace_with_references(check, sample, trial, &references, &trace)
                                : trace_model(run, check->plan, sample->candidate, &trace);
    if (status != OK && several)
        error_prefix(&check->cx->err, "'%s'", sample->label);
    for (int k = 0; status == OK && k < check->plan->output_count; k++)
        trial->got[k] = trace.outputs[k];
    if (!show && status == OK && check->failed == failed_before)
        return OK;
    run->report.rows.count = 0;
    TRY(trace_report_rows(run, &trace));
    TRY(status);
    check->shown = sample->index;
    text_clear(&check->findings);
    if (check->held && several)
        text_printf(&check->findings, "On '%s', ", sample->label);
    if (check->held)
        TRY(references_report(&references, trace.plan, &trace.sides, &run->report, &check->findings));
    return json_put(run->report.head, "sample", json_integer(sample->index), &check->cx->err);
}

static Status sample_compute(void *owner, const Sample *sample, Trial *trial) {
    Check *check = owner;
    TRY(workload_expected(&check->workload, sample->index, trial->expected));
    trial->has_expected = true;
    bool first = sample->index == 0;
    /* A sample that fails is traced too, for the rows so far. */
    if (first || check->held || plan_run(check->cx, check->plan, sample->candidate, trial->got) != OK)
        TRY(sample_trace(check, sample, trial, first));
    return first ? outputs_warn_if_weak(check->run, check->plan, trial->got) : OK;
}

/* Where only outputs fail, the rows are those of the worst sample. */
static Status worst_show(Check *check) {
    Ctx *cx = check->cx;
    int worst = check->workload.picks.items[0].sample, count = check->plan->output_count;
    if (check->failed || !check->workload.failing.count || worst == check->shown)
        return OK;
    Sample sample;
    Trial trial = {values_new(cx, count), values_new(cx, count)};
    NEED(cx, trial.expected && trial.got);
    TRY(workload_read(&check->workload, worst, &sample));
    TRY(workload_expected(&check->workload, worst, trial.expected));
    return sample_trace(check, &sample, &trial, true);
}

static int outputs_summarise(const Check *check, Text *summary) {
    int worst = IDENTICAL;
    size_t count = 0;
    for (int k = 0; k < check->plan->output_count; k++) {
        const Judged *output = &check->workload.outputs[k];
        if (!output->compared)
            continue;
        if (worst != DIFFERENT && badness(&output->worst) == DIFFERENT) {
            text_printf(summary, "Output '%s' differs", output->name);
            if (check->workload.samples.count > 1)
                text_printf(summary, " on '%s'", output->worst_sample.label);
            text_printf(summary, ": %s.", output->worst.message);
        }
        worst = MAX(worst, badness(&output->worst));
        count++;
    }
    if (count && worst != DIFFERENT)
        text_printf(summary, "%zu output%s %s.", count, count == 1 ? " is" : "s are",
                    worst == CLOSE ? "as expected, within tolerance" : "exactly as expected");
    return worst;
}

static Status check_conclude(Check *check) {
    static const char *const verdicts[] = {"identical", "close", "different"};
    Report *report = &check->run->report;
    LOCAL_TEXT(summary);
    TRY(workload_report(&check->workload));
    int worst = outputs_summarise(check, &summary);
    if (check->findings.length)
        text_printf(&summary, "%s%s", summary.length ? " " : "", text_string(&check->findings));
    TRY(text_status(&summary, &check->cx->err));
    if (!summary.length)
        return report_conclude(report, verdicts[DIFFERENT], false, "No output was compared.",
                               &check->cx->err);
    worst = MAX(worst, check->failed ? DIFFERENT : check->inexact ? CLOSE : IDENTICAL);
    bool passed;
    TRY(workload_gate(&check->workload, (Facts){.undecided = check->failed}, &summary, &passed));
    TRY(text_status(&summary, &check->cx->err));
    return report_conclude(report, verdicts[worst], passed && !check->failed, text_string(&summary),
                           &check->cx->err);
}

Status run_check(Run *run) {
    CLEANUP(check_close) Check check = {run, run->cx};
    TRY(run_load(run, "model", run->options->model, 0, &check.plan));
    TRY(workload_open(&check.workload, run, NULL, check.plan));
    TRY(held_load(run, check.plan, check.workload.samples.count, &check.held));
    TRY(workload_run(&check.workload, sample_compute, &check));
    TRY(worst_show(&check));
    return check_conclude(&check);
}
