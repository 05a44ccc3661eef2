/* The compare kind of run: two models and their twins on every sample, and then a search of the few that
 * stand out. */
#include "runs/compare.h"

#include <math.h>

#include "eval/stepper.h"
#include "explain/inquiry.h"
#include "runs/tracing.h"
#include "runs/untested.h"

void compare_close(Compare *compare) {
    VEC_EACH (attempt, &compare->attempts)
        findings_close(&attempt->findings);
    execution_close(&compare->kept);
    vec_free(&compare->attempts);
    vec_free(&compare->culprits);
    table_free(&compare->bodies_run);
    workload_close(&compare->workload);
}

static void tell_run(const void *run, const char *phase, double share) {
    run_tell(run, phase, share);
}

static Status join_rules(Run *run, const char **joined) {
    LOCAL_TEXT(known);
    LOCAL_TEXT(names);
    VEC_EACH (name, &run->options->skip_rule) {
        size_t index = 0;
        for (text_clear(&known); rule_name(index) && strcmp(rule_name(index), *name) != 0; index++)
            text_printf(&known, "%s%s", index ? ", " : "", rule_name(index));
        if (!rule_name(index))
            return INVALID(run->cx, "option 'skip-rule': there is no rule '%s'; the rules are %s", *name,
                           text_string(&known));
        text_printf(&names, "%s,", *name);
    }
    NEED(run->cx, *joined = ctx_string(run->cx, text_string(&names), names.length));
    return OK;
}

Status comparison_for(Run *run, const Plan *baseline, const Plan *candidate, Comparison *comparison) {
    const Options *options = run->options;
    *comparison = (Comparison){run->cx,
                               {baseline, candidate},
                               .tolerance = options_tolerance(options, NULL),
                               .harm_trials = (int)options->harm_trials,
                               .reproduce = options->reproducer != NULL,
                               .grafts = options->kind == RUN_FIX,
                               .traces = options->trace_search,
                               .tell = tell_run,
                               .listener = run};
    return join_rules(run, &comparison->skipped_rules);
}

/* A probe's values may make a model do far more work, as when it speaks more slowly. Such a probe is left
 * out. */
static uint64_t baseline_begin(Compare *compare, const Sample *sample) {
    const uint64_t times = 12, least = 50000000;
    Ctx *cx = compare->run->cx;
    cx->most_elements = sample->kind == SAMPLE_PROBE ? cx->elements + times * compare->usual_work + least : 0;
    return cx->elements;
}

static Status baseline_end(Compare *compare, const Sample *sample, uint64_t start, Status status) {
    Ctx *cx = compare->run->cx;
    cx->most_elements = 0;
    if (sample->kind == SAMPLE_JUDGED)
        compare->usual_work = MAX(compare->usual_work, cx->elements - start);
    return status;
}

static Status model_run(Compare *compare, const char *role, const Plan *plan, Value *const *inputs,
                        Value **outputs) {
    Ctx *cx = compare->run->cx;
    cx->bodies_run = &compare->bodies_run;
    Status status = plan_run(cx, plan, inputs, outputs);
    cx->bodies_run = NULL;
    if (status != OK)
        error_prefix(&cx->err, "the %s stopped", role);
    return status;
}

/* Judges one output. An unpaired one leaves the judgement as it is. */
static Status output_judge(const Compare *compare, int k, Value *const *expected, Value *const *got,
                           Judgement *judgement) {
    const Judged *output = &compare->workload.outputs[k];
    Tolerance tolerance = options_tolerance(compare->run->options, output->name);
    return output->partner < 0
               ? OK
               : judge_values(compare->run->cx, expected[k], got[output->partner], &tolerance, judgement);
}

/* Control flow may run otherwise on each sample, and so needs other twins. Only the samples that are searched
 * get them. */
static Status compute_plainly(Compare *compare, const Sample *sample, Trial *trial) {
    uint64_t start = baseline_begin(compare, sample);
    TRY(baseline_end(compare, sample, start,
                     model_run(compare, "baseline", compare->baseline, sample->baseline, trial->expected)));
    trial->has_expected = true;
    TRY(model_run(compare, "candidate", compare->candidate, sample->candidate, trial->got));
    for (int k = 0; k < compare->baseline->output_count && sample->kind != SAMPLE_JUDGED; k++) {
        Judgement judgement = {OUTCOME_SUCCESS};
        TRY(output_judge(compare, k, trial->expected, trial->got, &judgement));
        if (judgement.outcome != OUTCOME_SUCCESS)
            trial->suspicion =
                fmax(trial->suspicion, judgement.metrics.l2 > 0 ? judgement.metrics.l2 : INFINITY);
    }
    return OK;
}

static void gap_add(Compare *compare, const TwinGap *gap) {
    TwinGap *sum = &compare->gap;
    *sum =
        (TwinGap){gap->identical && (sum->identical || !compare->gap_known),
                  fmax(sum->distance, gap->distance), sum->squares + gap->squares, sum->whole + gap->whole};
    compare->gap_known = true;
}

static Status compute_with_twins(Compare *compare, const Sample *sample, Trial *trial) {
    LOCAL_EXECUTION(passing);
    bool judged = sample->kind == SAMPLE_JUDGED;
    Execution *execution = judged && compare->workload.samples.count == 1 ? &compare->kept : &passing;
    TwinGap gap;
    execution_close(execution);
    Status status = execution_open(execution, &compare->comparison,
                                   (Value *const *[]){sample->baseline, sample->candidate},
                                   execution == &passing ? PURPOSE_OUTPUTS : PURPOSE_ANALYSIS);
    if (status != OK) { /* the models' own errors say more, and the search will meet this one again */
        execution_close(execution);
        return status_is_refusal(status) ? compute_plainly(compare, sample, trial) : status;
    }
    uint64_t start = baseline_begin(compare, sample);
    TRY(baseline_end(compare, sample, start, execution_run(execution, BASELINE, trial->expected)));
    trial->has_expected = true;
    if (execution->purpose == PURPOSE_ANALYSIS)
        TRY(analyse_as_it_runs(execution));
    TRY(execution_run(execution, CANDIDATE, trial->got));
    TRY(execution_twin_gap(execution, &gap));
    trial->suspicion = gap.distance > MATCH_DISTANCE ? gap.distance : 0;
    if (judged)
        gap_add(compare, &gap);
    return OK;
}

static Status note_numbers(Compare *compare, const Trial *trial) {
    for (int k = 0; k < compare->baseline->output_count && !compare->has_numbers; k++) {
        Sketch sketch;
        if (compare->workload.outputs[k].partner < 0)
            continue;
        TRY(sketch_take(compare->run->cx, trial->expected[k], &sketch));
        compare->has_numbers = sketch.special < sketch.count || trial->expected[k]->kind == VALUE_NONE;
        for (size_t at = 0; !compare->has_numbers && value_is_float(trial->expected[k]) && at < sketch.count;
             at++)
            compare->has_numbers = !isnan(tensor_get(trial->expected[k], at));
    }
    return OK;
}

/* The analysis of every sample: both models' outputs, and whether to search it. */
static Status sample_compute(void *owner, const Sample *sample, Trial *trial) {
    Compare *compare = owner;
    Run *run = compare->run;
    bool branches = plan_has_control_flow(compare->baseline) || plan_has_control_flow(compare->candidate);
    if (branches)
        TRY(compute_plainly(compare, sample, trial));
    if (!branches || plan_draws(compare->candidate))
        TRY(compute_with_twins(compare, sample, trial));
    if (sample->kind == SAMPLE_PROBE && !compare->has_numbers) /* then it is all that we have to go by */
        TRY(note_numbers(compare, trial));
    if (sample->kind != SAMPLE_JUDGED)
        return OK;
    TRY(note_numbers(compare, trial));
    TRY(outputs_warn_if_undeclared(run, "baseline", compare->baseline, trial->expected));
    TRY(outputs_warn_if_undeclared(run, "candidate", compare->candidate, trial->got));
    return sample->index ? OK : outputs_warn_if_weak(run, compare->baseline, trial->expected);
}

static Status judge_attempt(Compare *compare, Value *const *expected, Value *const *got, Attempt *attempt) {
    Judgement *judgements = CTX_NEW(compare->run->cx, Judgement, (size_t)compare->baseline->output_count + 1);
    NEED(compare->run->cx, judgements);
    for (int k = 0; k < compare->baseline->output_count; k++)
        TRY(output_judge(compare, k, expected, got, &judgements[k]));
    attempt->judgements = judgements;
    return OK;
}

/* A model that stops is the attempt's failure, once the search has said what it can of the cause. */
static Status execution_search(Compare *compare, Execution *execution, Attempt *attempt) {
    Ctx *cx = compare->run->cx;
    Value **expected = values_new(cx, compare->baseline->output_count + compare->candidate->output_count);
    NEED(cx, expected);
    Value **got = expected + compare->baseline->output_count;
    Status status = execution_run(execution, BASELINE, expected);
    bool baseline_ran = status == OK;
    if (baseline_ran && (status = analyse_as_it_runs(execution)) == OK &&
        (status = execution_run(execution, CANDIDATE, got)) == OK) {
        TwinGap gap;
        TRY(judge_attempt(compare, expected, got, attempt));
        if (!compare->gap_known && attempt->pick.kind == SAMPLE_JUDGED) {
            TRY(execution_twin_gap(execution, &gap));
            gap_add(compare, &gap);
        }
        return analyse(execution, &attempt->findings);
    }
    Error failure = cx->err;
    if (ctx_check_time(cx) == OK)
        (void)!(baseline_ran ? analyse(execution, &attempt->findings)
                             : analyse_stopped_baseline(execution, &attempt->findings));
    cx->err = failure;
    return status;
}

/* The analysis of a picked sample: its rows and culprits. */
static Status sample_search(Compare *compare, Attempt *attempt) {
    CTX_SCOPE(compare->run->cx);
    LOCAL_EXECUTION(passing);
    Sample sample;
    if (compare->kept.twins && attempt->pick.kind == SAMPLE_JUDGED)
        return execution_search(compare, &compare->kept, attempt);
    execution_close(&compare->kept);
    TRY(workload_read(&compare->workload, attempt->pick.sample, &sample));
    TRY(execution_open(&passing, &compare->comparison, (Value *const *[]){sample.baseline, sample.candidate},
                       PURPOSE_ANALYSIS));
    return execution_search(compare, &passing, attempt);
}

/* A search that cannot end leaves a doubt, and the verdict on the outputs stands. A probe on which the
 * candidate stops is a culprit instead. */
static Status picks_search(Compare *compare, Error *failure) {
    Ctx *cx = compare->run->cx;
    VEC_EACH (pick, &compare->workload.picks) {
        TRY(vec_push(&compare->attempts, ((Attempt){.pick = *pick}), &cx->err));
        Status status = sample_search(compare, &compare->attempts.items[compare->attempts.count - 1]);
        compare->comparison.ranks = false;
        if (status == ERR_MEMORY && !failure)
            return status;
        if (failure && status_is_refusal(status)) /* with control flow laid flat, it says where */
            *failure = cx->err;
        if (status == OK || pick->failure || failure)
            continue;
        bool late = compare->attempts.items[compare->attempts.count - 1].findings.searched;
        Error cause = cx->err;
        if (late)
            TRY(report_warn(&compare->run->report, &cx->err,
                            "The rows and rounding sites are incomplete: %s.", cause.message));
        else
            NEED(cx, compare->doubt = ctx_printf(cx, "The search for faults stopped: %s.", cause.message));
        if (status == ERR_LIMIT)
            break;
    }
    execution_close(&compare->kept);
    cx->deadline = 0; /* what is left takes no time, and should not lose the verdict */
    return OK;
}

static Status report_findings(Compare *compare) {
    TRY(compare_gather(compare));
    if (compare->run->options->align == ALIGN_SEQUENCE && compare->shown->judgements && !compare->doubt)
        TRY(compare_align_sequences(compare));
    TRY(compare_report(compare));
    return compare->run->options->reproducer ? compare_write_reproducers(compare) : OK;
}

/* The failure stays the run's error, with what is known of its cause. */
static Status report_failure(Compare *compare, Error failure) {
    Ctx *cx = compare->run->cx;
    if (compare->attempts.count)
        TRY(report_findings(compare));
    cx->err = failure;
    if (compare->attempts.count && compare->workload.samples.count > 1)
        error_prefix(&cx->err, "on %s", compare->shown->pick.label);
    const Listed *first = compare->culprits.count ? &compare->culprits.items[0] : NULL;
    if (first)
        error_format(&cx->err, failure.status, "%s. Before that: %.*s", cx->err.message,
                     (int)strlen(first->culprit->message) - 1, first->culprit->message);
    return ctx_failure(cx);
}

/* Whether the search of any sample found the weight at fault. */
static bool is_tested(const Compare *compare, const WeightChange *change) {
    VEC_EACH (attempt, &compare->attempts)
        VEC_EACH (other, &attempt->findings.weights_changed)
            if (other->candidate == change->candidate && !other->untested)
                return true;
    return false;
}

/* A difference that no input reached may be a fault, so it stands in the way of an all-clear. */
static Status note_untested(Compare *compare) {
    Ctx *cx = compare->run->cx;
    json_t *list = json_object_get(compare->run->report.head, "untested"), *entry;
    size_t index;
    VEC_EACH (change, &compare->shown->findings.weights_changed) {
        if (!change->untested || is_tested(compare, change))
            continue;
        json_t *message = json_textf("The weight '%s' %s, but these inputs do not test that part of it.",
                                     change->candidate, change->message);
        TRY(json_push(list,
                      json_pack("{s:s,s:o,s:s,s:s,s:n,s:o,s:o}", "side", "both", "name",
                                json_text(change->candidate), "op_type", "", "path", "", "branch",
                                "difference", json_text(change->message), "message", message),
                      &cx->err));
    }
    json_array_foreach (list, index, entry)
        if (!compare->doubt && json_is_string(json_object_get(entry, "difference")))
            NEED(cx, compare->doubt = ctx_printf(cx, "%s Give inputs that reach it.",
                                                 json_string_value(json_object_get(entry, "message"))));
    return OK;
}

Status compare_plans(Compare *compare) {
    Run *run = compare->run;
    Workload *workload = &compare->workload;
    TRY(comparison_for(run, compare->baseline, compare->candidate, &compare->comparison));
    TRY(workload_open(workload, run, compare->baseline, compare->candidate));
    compare->comparison.input_pairs = workload->samples.input_pairs;
    compare->comparison.output_pairs = workload->output_pairs;
    compare->comparison.ranks = !compare->faults_only, compare->comparison.rowless = compare->faults_only;
    Status status = workload_run(workload, sample_compute, compare);
    Error failure = run->cx->err;
    TRY(picks_search(compare, status == OK ? NULL : &failure));
    if (status != OK)
        return report_failure(compare, failure);
    TRY(report_findings(compare));
    TRY(untested_report(run, compare->baseline, compare->candidate, workload->samples.input_pairs,
                        workload->output_pairs, &compare->bodies_run));
    TRY(note_untested(compare));
    return compare_conclude(compare);
}

Status run_compare(Run *run) {
    CLEANUP(compare_close) Compare compare = {run, .candidate_path = run->options->candidate};
    TRY(run_load(run, "baseline", run->options->baseline, 0, &compare.baseline));
    TRY(run_load(run, "candidate", run->options->candidate, 0, &compare.candidate));
    return compare_plans(&compare);
}
