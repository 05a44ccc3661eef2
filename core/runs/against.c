/* A check against onnxruntime. Our evaluator stands for the standard, so it is the expected side. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "analysis/runtime.h"
#include "compare/declared.h"
#include "eval/stepper.h"
#include "model/codec.h"
#include "runs/compare.h"
#include "runs/sessions.h"
#include "runs/tracing.h"

/* Both runtimes' outputs on one sample. */
typedef struct Round {
    Value *const *inputs;
    Value **ours, **theirs;
    bool *failing;
    int first_failing; /* -1 for none */
} Round;

typedef struct Audit {
    Run *run;
    Ctx *cx;
    const Plan *plan;
    Workload workload;
    Session *session; /* at the level that was asked for, while the samples run */
    Text encoded;     /* the model as one file; made at first need */
    Round shown;      /* the worst */
    int level;        /* the lowest at which it fails */
    Attempt attempt;
    const char *finding; /* a sentence on where the difference arises */
} Audit;

static void audit_close(Audit *audit) {
    session_close(&audit->session);
    workload_close(&audit->workload);
    text_free(&audit->encoded);
    findings_close(&audit->attempt.findings);
}

static const char *level_name(int level) {
    return option_choice("ort-level", level);
}

static Status open_encoded(Audit *audit, SessionSetup setup, Session **session) {
    if (!audit->encoded.length)
        TRY(model_encode(audit->cx, audit->plan->model, &audit->encoded));
    setup.bytes = (Bytes){(const uint8_t *)audit->encoded.bytes, audit->encoded.length};
    return session_open(audit->cx, &setup, session);
}

static Status open_untouched(Audit *audit, int level, Session **session) {
    return session_of_file(audit->cx, audit->run->options->model, audit->plan, level, session);
}

static Status judge_output(const Audit *audit, Round *round, int k) {
    Ctx *cx = audit->cx;
    const ValueInfo *info = audit->plan->outputs[k].info;
    Judgement judgement;
    Tolerance tolerance = options_tolerance(audit->run->options, info->name);

    TRY(judge_values(cx, round->ours[k], round->theirs[k], &tolerance, &judgement));
    TRY(judge_declared(cx, &info->type, round->theirs[k], &judgement));
    round->failing[k] = judgement.outcome != OUTCOME_SUCCESS;
    if (round->failing[k] && round->first_failing < 0)
        round->first_failing = k;
    return OK;
}

/* Fills in the round, whose `inputs` and `ours` are given. Its values belong to the current scope. */
static Status round_judge(const Audit *audit, Session *session, Round *round) {
    Ctx *cx = audit->cx;
    const Plan *plan = audit->plan;
    *round = (Round){round->inputs, round->ours, .first_failing = -1};
    NEED(cx, round->theirs = CTX_NEW(cx, Value *, (size_t)plan->output_count));
    NEED(cx, round->failing = CTX_NEW(cx, bool, (size_t)plan->output_count));
    TRY(session_fetch(cx, session, plan, round->inputs, plan->model->graph.outputs, plan->output_count,
                      round->theirs));
    for (int k = 0; k < plan->output_count; k++)
        TRY(judge_output(audit, round, k));
    return OK;
}

static Status sample_compute(void *owner, const Sample *sample, Trial *trial) {
    const Audit *audit = owner;
    const Plan *plan = audit->plan;
    TRY(plan_run(audit->cx, plan, sample->candidate, trial->expected));
    trial->has_expected = true;
    if (sample->index == 0)
        TRY(outputs_warn_if_weak(audit->run, plan, trial->expected));
    return session_fetch(audit->cx, audit->session, plan, sample->candidate, plan->model->graph.outputs,
                         plan->output_count, trial->got);
}

/* Leaves the worst sample's round in the current scope. */
static Status judge_samples(Audit *audit) {
    Ctx *cx = audit->cx;
    Sample sample;
    TRY(open_untouched(audit, audit->level, &audit->session));
    TRY(workload_run(&audit->workload, sample_compute, audit));
    audit->attempt.pick = audit->workload.picks.items[0];
    TRY(workload_read(&audit->workload, audit->attempt.pick.sample, &sample));
    audit->shown = (Round){sample.candidate, values_new(cx, audit->plan->output_count)};
    NEED(cx, audit->shown.ours);
    TRY(plan_run(cx, audit->plan, sample.candidate, audit->shown.ours));
    TRY(round_judge(audit, audit->session, &audit->shown));
    session_close(&audit->session);
    audit->session = NULL;
    return OK;
}

static Status find_lowest_level(Audit *audit) {
    for (int level = 0; level < audit->level; level++) {
        CTX_SCOPE(audit->cx);
        CLEANUP(session_close) Session *session = NULL;
        Round round = audit->shown;
        TRY(open_untouched(audit, level, &session));
        TRY(round_judge(audit, session, &round));
        if (round.first_failing >= 0)
            audit->level = level;
    }
    return OK;
}

static Status save_and_load(Audit *audit, const char *path, const Plan **plan) {
    CLEANUP(session_close) Session *session = NULL;
    TRY(open_encoded(audit, (SessionSetup){.level = audit->level, .optimised_path = path}, &session));
    return run_load(audit->run, "optimised", path, 0, plan);
}

static Status load_optimised(Audit *audit, const Plan **plan) {
    Ctx *cx = audit->cx;
    const char *parent = getenv("TMPDIR");
    char *folder = ctx_printf(cx, "%s/lockstep-XXXXXX", parent && parent[0] ? parent : "/tmp");
    NEED(cx, folder);
    if (!mkdtemp(folder))
        return FAIL(&cx->err, ERR_IO, "cannot make the folder %s for the optimised graph", folder);
    const char *path = ctx_printf(cx, "%s/optimised.onnx", folder);
    Status status = path ? save_and_load(audit, path, plan) : ERR_MEMORY;
    if (path)
        unlink(path);
    rmdir(folder);
    return status;
}

/* Optimisation keeps the inputs' names and the outputs' order. */
static Status pair_ends(const Audit *audit, Comparison *comparison, Value ***optimised_inputs) {
    Ctx *cx = audit->cx;
    const Plan *plan = audit->plan, *optimised = comparison->models[CANDIDATE];
    int *inputs = CTX_NEW(cx, int, (size_t)optimised->input_count);
    int *outputs = CTX_NEW(cx, int, (size_t)plan->output_count);
    Value **values = CTX_NEW(cx, Value *, (size_t)optimised->input_count);
    NEED(cx, inputs && outputs && values);
    for (int k = 0; k < optimised->input_count; k++) {
        const char *name = optimised->slots[optimised->inputs[k]].name;
        while (inputs[k] < plan->input_count && strcmp(plan->slots[plan->inputs[inputs[k]]].name, name) != 0)
            inputs[k]++;
        if (inputs[k] == plan->input_count)
            return INVALID(cx, "the optimised graph has the new input '%s'", name);
        values[k] = audit->shown.inputs[inputs[k]];
    }
    if (optimised->output_count != plan->output_count)
        return INVALID(cx, "the optimised graph has other outputs");
    for (int k = 0; k < plan->output_count; k++)
        outputs[k] = k;
    *optimised_inputs = values;
    comparison->input_pairs = inputs;
    comparison->output_pairs = outputs;
    return OK;
}

static Status blame_kernels(Audit *audit, const Plan *plan, Value *const *inputs) {
    CTX_SCOPE(audit->cx);
    Value **results;
    TRY(session_results(audit->cx, plan, inputs, &results));
    return analyse_runtime(audit->cx, plan, inputs, results, audit->shown.failing, &audit->attempt.findings);
}

/* Either the optimised graph computes something else, or a kernel that it brings in is at fault. */
static Status blame_optimisation(Audit *audit) {
    Ctx *cx = audit->cx;
    const Options *options = audit->run->options;
    Findings *findings = &audit->attempt.findings;
    const Plan *optimised = NULL;
    TRY(load_optimised(audit, &optimised));
    Comparison comparison;
    LOCAL_EXECUTION(execution);
    Value **inputs = NULL, **outputs = values_new(cx, optimised->output_count);
    NEED(cx, outputs);
    TRY(comparison_for(audit->run, audit->plan, optimised, &comparison));
    TRY(pair_ends(audit, &comparison, &inputs));
    comparison.ranks = true;
    TRY(execution_open(&execution, &comparison, (Value *const *[]){audit->shown.inputs, inputs},
                       PURPOSE_ANALYSIS));
    TRY(execution_run(&execution, BASELINE, NULL));
    TRY(execution_run(&execution, CANDIDATE, outputs));
    TRY(analyse(&execution, findings));
    const Round *round = &audit->shown;
    Judgement faithful;
    int k = round->first_failing;
    Tolerance tolerance = options_tolerance(options, audit->plan->outputs[k].info->name);
    TRY(judge_values(cx, outputs[k], round->theirs[k], &tolerance, &faithful));
    const Culprit *first = findings->culprits.count ? &findings->culprits.items[0] : NULL;
    if (faithful.outcome == OUTCOME_SUCCESS || (first && cause_is_logic(first->cause))) {
        audit->finding = "The optimised graph, here the candidate, computes something else.";
        return OK;
    }
    findings_close(findings);
    *findings = (Findings){0};
    audit->finding = "The optimised graph does not explain that, so the rows follow onnxruntime through it.";
    return blame_kernels(audit, optimised, inputs);
}

static Status blame(Audit *audit) {
    CTX_SCOPE(audit->cx);
    run_tell(audit->run, "narrowing", 0);
    TRY(find_lowest_level(audit));
    if (audit->level > ORT_LEVEL_NONE)
        return blame_optimisation(audit);
    return blame_kernels(audit, audit->plan, audit->shown.inputs);
}

/* The verdict stands even if its cause cannot be found. */
static Status blame_or_warn(Audit *audit) {
    if (blame(audit) == OK)
        return OK;
    Error cause = audit->cx->err;
    return report_warn(&audit->run->report, &audit->cx->err, "The search for the cause stopped early: %s.",
                       cause.message);
}

static Status add_output_rows(Audit *audit) {
    Ctx *cx = audit->cx;
    const Plan *plan = audit->plan;
    RowVec *rows = &audit->attempt.findings.rows;
    if (rows->count && rows->items[rows->count - 1].baseline &&
        rows->items[rows->count - 1].baseline->kind == ROW_OUTPUT)
        return OK;
    for (int k = 0; k < plan->output_count; k++) {
        Row row = {audit->shown.failing[k] ? '~' : '='};
        TRY(runtime_row(cx, plan, plan->outputs[k].slot, audit->shown.ours[k], audit->shown.theirs[k], &row));
        NEED(cx, row.baseline = side_of_output(cx, plan, k, row.baseline));
        NEED(cx, row.candidate = side_of_output(cx, plan, k, row.candidate));
        TRY(vec_push(rows, row, &cx->err));
    }
    return OK;
}

/* The rows and culprits take the form that they have in a compare, with logic first. */
static Status report_findings(Audit *audit) {
    Attempt *attempt = &audit->attempt;
    Findings *findings = &attempt->findings;
    RowVec *rows = &audit->run->report.rows;
    Compare compare = {audit->run, .attempts = {attempt, 1, 1}, .shown = attempt};
    *rows = findings->rows;
    findings->rows = (RowVec){0};
    int *places = CTX_NEW(audit->cx, int, findings->culprits.count + 1);
    NEED(audit->cx, places);
    NEED(audit->cx, compare.culprits.items = CTX_NEW(audit->cx, Listed, findings->culprits.count));
    for (int logic = 1; logic >= 0; logic--) {
        VEC_EACH (culprit, &findings->culprits) {
            if (cause_is_logic(culprit->cause) != logic)
                continue;
            compare.culprits.items[compare.culprits.count++] = (Listed){culprit, &attempt->pick, -1};
            places[culprit - findings->culprits.items + 1] = (int)compare.culprits.count;
        }
    }
    VEC_EACH (row, rows)
        row->culprit = places[row->culprit];
    return compare_report(&compare);
}

static void summarise_failure(const Audit *audit, const char *version, Text *text) {
    const Round *round = &audit->shown;
    text_printf(text, "Output '%s' differs in onnxruntime %s",
                audit->plan->outputs[round->first_failing].info->name, version);
    if (audit->workload.samples.count > 1)
        text_printf(text, " on %s", audit->attempt.pick.label);
    if (audit->level == ORT_LEVEL_NONE)
        text_add(text, ", even without optimisations.");
    else
        text_printf(text, ", from optimisation level '%s' on.", level_name(audit->level));
    if (audit->finding)
        text_printf(text, " %s", audit->finding);
    const Culprit *first = NULL;
    VEC_EACH (culprit, &audit->attempt.findings.culprits)
        if (!first || culprit->reaches_output > first->reaches_output)
            first = culprit;
    if (first)
        text_printf(text, " Cause: %s", first->message);
}

static Status audit_conclude(Audit *audit, const char *version) {
    Report *report = &audit->run->report;
    Error *err = &audit->cx->err;
    const Round *round = &audit->shown;
    const char *asked = level_name((int)audit->run->options->ort_level);
    bool agrees = round->first_failing < 0, identical = true, passed;
    double largest = 0;
    for (int k = 0; k < audit->plan->output_count; k++) {
        identical &= audit->workload.outputs[k].worst.identical;
        largest = MAX(largest, audit->workload.outputs[k].worst.metrics.abs);
    }
    Facts facts = {.undecided = !agrees && !audit->attempt.findings.culprits.count};
    VEC_EACH (culprit, &audit->attempt.findings.culprits)
        facts.logic_culprits += culprit_is_proven(culprit);
    TRY(workload_report(&audit->workload));
    TRY(json_put(report->head, "onnxruntime",
                 json_pack("{so ss so}", "version", json_text(version), "level", asked,
                           "lowest_failing_level", json_text(agrees ? NULL : level_name(audit->level))),
                 err));
    LOCAL_TEXT(summary);
    if (!agrees)
        summarise_failure(audit, version, &summary);
    else
        text_printf(&summary,
                    "onnxruntime %s agrees at optimisation level '%s': the largest difference is %.3g.",
                    version, asked, largest);
    TRY(workload_gate(&audit->workload, facts, &summary, &passed));
    TRY(text_status(&summary, err));
    const char *verdict = identical ? "identical" : "close";
    return report_conclude(report, agrees ? verdict : "different", passed, text_string(&summary), err);
}

Status run_against(Run *run) {
    const Options *options = run->options;
    const char *version = NULL;
    CLEANUP(audit_close)
    Audit audit = {run, run->cx, .shown.first_failing = -1, .level = (int)options->ort_level};
    if (options->expected.count || options->references.count)
        return INVALID(run->cx,
                       "'against' judges a runtime, and 'expected' and 'references' judge the model; "
                       "make two checks");
    TRY(onnxruntime_version(run->cx, &version));
    TRY(run_load(run, "model", options->model, 0, &audit.plan));
    if (audit.plan->output_count == 0)
        return report_conclude(&run->report, "different", false, "No output was compared.", &run->cx->err);
    TRY(workload_open(&audit.workload, run, NULL, audit.plan));
    TRY(judge_samples(&audit));
    if (audit.shown.first_failing >= 0)
        TRY(blame_or_warn(&audit));
    TRY(add_output_rows(&audit));
    TRY(report_findings(&audit));
    return audit_conclude(&audit, version);
}
