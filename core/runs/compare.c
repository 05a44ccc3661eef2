/* The compare kind of run: two models, on each sample in turn. */
#include "runs/compare.h"

#include "runs/tracing.h"
#include "runs/untested.h"

static void compare_close(Compare *compare) {
    VEC_EACH (attempt, &compare->attempts)
        findings_close(&attempt->findings);
    vec_free(&compare->attempts);
    vec_free(&compare->culprits);
    table_free(&compare->bodies_run);
}

static void tell_run(const void *run, const char *phase, double share) {
    run_tell(run, phase, share);
}

static Status unroll(Compare *compare, Comparison *comparison) {
    Unrolled unrolled[2];
    TRY(comparison_unroll(compare->run->cx, comparison, unrolled));
    TRY(untested_note(compare->run, &unrolled[0], &compare->bodies_run));
    return untested_note(compare->run, &unrolled[1], &compare->bodies_run);
}

static Status judge_outputs(Compare *compare, Attempt *attempt) {
    Run *run = compare->run;
    const Findings *findings = &attempt->findings;
    Judgement *judgements = CTX_NEW(run->cx, Judgement, (size_t)compare->baseline->output_count);
    NEED(run->cx, judgements);
    for (int k = 0; k < compare->baseline->output_count; k++) {
        Tolerance tolerance = options_tolerance(run->options, compare->baseline->outputs[k].info->name);
        if (compare->output_pairs[k] >= 0)
            TRY(judge_values(run->cx, findings->baseline_outputs[k],
                             findings->candidate_outputs[compare->output_pairs[k]], &tolerance,
                             &judgements[k]));
    }
    attempt->judgements = judgements;
    TRY(outputs_warn_if_undeclared(run, "baseline", compare->baseline, findings->baseline_outputs));
    TRY(outputs_warn_if_undeclared(run, "candidate", compare->candidate, findings->candidate_outputs));
    return outputs_warn_if_weak(run, compare->baseline, findings->baseline_outputs);
}

static Status attempt_run(Compare *compare, Attempt *attempt) {
    Run *run = compare->run;
    CTX_SCOPE(run->cx);
    const Options *options = run->options;
    const Sample *sample = &compare->samples.items[attempt->sample];
    Comparison comparison = {.baseline = compare->baseline,
                             .candidate = compare->candidate,
                             .baseline_inputs = sample->baseline,
                             .candidate_inputs = sample->candidate,
                             .input_pairs = compare->samples.input_pairs,
                             .output_pairs = compare->output_pairs,
                             .tolerance = {options->atol, options->rtol},
                             .harm_trials = (int)options->harm_trials,
                             .reproduce = options->reproducer != NULL,
                             .tell = tell_run,
                             .listener = run};
    TRY(unroll(compare, &comparison));
    TRY(blame_compare(run->cx, &comparison, &attempt->findings));
    VEC_EACH (warning, &attempt->findings.warnings)
        TRY(report_warn(&run->report, &run->cx->err, "%s", *warning));
    return judge_outputs(compare, attempt);
}

/* The rows shown are those of the first sample that has most to tell. */
static int attempt_interest(const Compare *compare, const Attempt *attempt) {
    if (!attempt->judgements)
        return 4;
    bool fails = false, has_logic = attempt->findings.culprits.count &&
                                    cause_is_logic(attempt->findings.culprits.items[0].cause);
    for (int k = 0; k < compare->baseline->output_count; k++)
        fails |= attempt->judgements[k].outcome != OUTCOME_SUCCESS;
    return 2 * fails + has_logic;
}

static const Node *culprit_origin(const Culprit *culprit) {
    const Blamed *blamed = &culprit->candidate;
    return blamed->focus        ? blamed->focus->origin
           : blamed->step_count ? blamed->steps[blamed->step_count - 1]->origin
                                : NULL;
}

static bool is_listed(const Compare *compare, const Culprit *culprit) {
    VEC_EACH (listed, &compare->culprits) {
        const Blamed *blamed = &listed->culprit->candidate;
        for (int k = 0; k < blamed->step_count; k++)
            if (blamed->steps[k]->origin == culprit_origin(culprit) &&
                cause_is_logic(listed->culprit->cause) == cause_is_logic(culprit->cause))
                return true;
    }
    return false;
}

/* Other samples add what is new, apart from their everyday rounding. */
static Status list_culprits(Compare *compare, bool logic) {
    Error *err = &compare->run->cx->err;
    VEC_EACH (culprit, &compare->shown->findings.culprits)
        if (cause_is_logic(culprit->cause) == logic)
            TRY(vec_push(&compare->culprits, ((Listed){culprit, compare->shown->sample, -1}), err));
    VEC_EACH (attempt, &compare->attempts)
        VEC_EACH (culprit, &attempt->findings.culprits)
            if (attempt != compare->shown && cause_is_logic(culprit->cause) == logic &&
                culprit->cause != CAUSE_ROUNDING && !is_listed(compare, culprit))
                TRY(vec_push(&compare->culprits, ((Listed){culprit, attempt->sample, -1}), err));
    return OK;
}

/* Moves the rows into the report, and renumbers their culprits as it lists them. */
static void take_rows(Compare *compare) {
    Findings *findings = &compare->shown->findings;
    RowVec *rows = &compare->run->report.rows;
    *rows = findings->rows;
    findings->rows = (RowVec){0};
    VEC_EACH (row, rows) {
        const Culprit *culprit = row->culprit ? &findings->culprits.items[row->culprit - 1] : NULL;
        for (size_t k = 0; culprit && k < compare->culprits.count; k++)
            if (compare->culprits.items[k].culprit == culprit)
                row->culprit = (int)k + 1;
    }
}

/* An output's row shows its judgement. */
static void mark_outputs(const Compare *compare) {
    const Judgement *judgement = compare->shown->judgements;
    VEC_EACH (row, &compare->run->report.rows) {
        if (!judgement || !row->baseline || row->baseline->kind != ROW_OUTPUT)
            continue;
        if (row->candidate) {
            row->mark = judgement->outcome == OUTCOME_SUCCESS ? '=' : '~';
            row->metrics = judgement->measured ? &judgement->metrics : NULL;
        }
        judgement++;
    }
}

static Status gather(Compare *compare) {
    VEC_EACH (attempt, &compare->attempts)
        if (!compare->shown || attempt_interest(compare, attempt) > attempt_interest(compare, compare->shown))
            compare->shown = attempt;
    TRY(list_culprits(compare, true));
    TRY(list_culprits(compare, false));
    take_rows(compare);
    mark_outputs(compare);
    if (compare->run->options->align == ALIGN_SEQUENCE && compare->shown->judgements)
        TRY(compare_align_sequences(compare));
    TRY(compare_report(compare));
    return compare->run->options->reproducer ? compare_write_reproducers(compare) : OK;
}

/* The failure stays the run's error, with what is known of its cause. */
static Status report_failure(Compare *compare) {
    Ctx *cx = compare->run->cx;
    Error failure = cx->err;
    TRY(gather(compare));
    cx->err = failure;
    if (compare->samples.count > 1)
        error_prefix(&cx->err, "on %s", compare->samples.items[compare->shown->sample].label);
    const Listed *first = compare->culprits.count ? &compare->culprits.items[0] : NULL;
    if (first && first->sample == compare->shown->sample)
        error_format(&cx->err, failure.status, "%s. Before that: %.*s", cx->err.message,
                     (int)strlen(first->culprit->message) - 1, first->culprit->message);
    return ctx_failure(cx);
}

Status run_compare(Run *run) {
    const Options *options = run->options;
    CLEANUP(compare_close) Compare compare = {run};
    TRY(run_load(run, "baseline", options->baseline, 0, &compare.baseline));
    TRY(run_load(run, "candidate", options->candidate, 0, &compare.candidate));
    TRY(samples_prepare(run, compare.baseline, compare.candidate, &compare.samples));
    TRY(outputs_pair(run, compare.baseline, compare.candidate, &compare.output_pairs));
    for (int sample = 0; sample < compare.samples.count; sample++) {
        TRY(vec_push(&compare.attempts, ((Attempt){.sample = sample}), &run->cx->err));
        if (attempt_run(&compare, &compare.attempts.items[sample]) != OK)
            return report_failure(&compare);
    }
    TRY(gather(&compare));
    TRY(untested_report(run, compare.baseline, compare.candidate, compare.samples.input_pairs,
                        compare.output_pairs, &compare.bodies_run));
    return compare_conclude(&compare);
}
