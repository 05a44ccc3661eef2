/* A comparison's second opinion: the same pair on the same samples, in onnxruntime. */
#include <math.h>

#include "runs/compare.h"
#include "runs/sessions.h"

typedef struct Rerun {
    Run run;
    Workload workload;
    Session *sessions[2];
} Rerun;

static void rerun_close(Rerun *rerun) {
    session_close(&rerun->sessions[BASELINE]);
    session_close(&rerun->sessions[CANDIDATE]);
    workload_close(&rerun->workload);
    report_close(&rerun->run.report);
}

static Status fetch_outputs(Ctx *cx, Session *session, const Plan *plan, Value *const *inputs,
                            Value **outputs) {
    return session_fetch(cx, session, plan, inputs, plan->model->graph.outputs, plan->output_count, outputs);
}

static Status sample_compute(void *owner, const Sample *sample, Trial *trial) {
    Rerun *rerun = owner;
    Ctx *cx = rerun->run.cx;
    TRY_IN(&cx->err,
           fetch_outputs(cx, rerun->sessions[BASELINE], rerun->workload.baseline, sample->baseline,
                         trial->expected),
           "the baseline");
    trial->has_expected = true;
    TRY_IN(&cx->err,
           fetch_outputs(cx, rerun->sessions[CANDIDATE], rerun->workload.candidate, sample->candidate,
                         trial->got),
           "the candidate");
    return OK;
}

static double largest_error(const Workload *workload) {
    double error = 0;
    for (const Judged *output = workload->outputs; output < workload->outputs + workload->output_count;
         output++)
        if (output->compared)
            error = fmax(error, output->new_non_finite ? INFINITY : pooled_value(&output->pooled, METRIC_L2));
    return error;
}

static void describe_disagreement(const Compare *compare, const char *version, bool passes, double error,
                                  Text *text) {
    const char *loss = compare_loss(compare);
    bool overflows = loss && (strcmp(loss, "overflow") == 0 || strcmp(loss, "underflow") == 0);
    text_printf(text, " In onnxruntime %s the outputs %s: they differ by ", version,
                passes ? "pass" : "fail");
    share_describe(error, text);
    text_add(text, ".");
    if (overflows && error < largest_error(&compare->workload) / 2)
        text_printf(text,
                    " Its CPU provider computes many float16 nodes in float32, which hides the %s; a device "
                    "that computes in float16 will not.",
                    loss);
}

Status compare_in_runtime(Compare *compare, bool ours_pass, Text *summary, bool *passes) {
    Run *run = compare->run;
    Ctx *cx = run->cx;
    const Options *options = run->options;
    const char *version;
    CLEANUP(rerun_close) Rerun rerun = {{.cx = cx, .options = options, .progress = run->progress}};
    LOCAL_TEXT(unused);
    TRY(onnxruntime_version(cx, &version));
    TRY(report_open(&rerun.run.report, "compare", &cx->err));
    TRY_IN(&cx->err,
           session_of_file(cx, options->baseline, compare->baseline, (int)options->ort_level,
                           &rerun.sessions[BASELINE]),
           "the baseline");
    TRY_IN(&cx->err,
           session_of_file(cx, compare->candidate_path, compare->candidate, (int)options->ort_level,
                           &rerun.sessions[CANDIDATE]),
           "the candidate");
    TRY(workload_open(&rerun.workload, &rerun.run, compare->baseline, compare->candidate));
    rerun.workload.samples.probes = 0;
    TRY(workload_run(&rerun.workload, sample_compute, &rerun));
    TRY(workload_gate(&rerun.workload, (Facts){0}, &unused, passes));
    double error = largest_error(&rerun.workload), ours = largest_error(&compare->workload);
    bool agrees = *passes == ours_pass && !(!*passes && (error < ours / 10 || ours < error / 10));
    if (agrees)
        text_printf(summary, " onnxruntime %s agrees.", version);
    else
        describe_disagreement(compare, version, *passes, error, summary);
    return json_put(run->report.head, "onnxruntime",
                    json_pack("{s:o,s:s,s:b,s:b,s:o}", "version", json_text(version), "level",
                              option_choice("ort-level", (int)options->ort_level), "agrees", agrees, "passed",
                              *passes, "l2", json_double(error)),
                    &cx->err);
}
