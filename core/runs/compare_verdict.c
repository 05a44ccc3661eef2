/* A compare run's outputs, verdict and summary, over all its samples. */
#include <math.h>

#include "runs/compare.h"

typedef struct Tally {
    int compared, failed, missing, left_out;
    bool identical;
    const char *first_failed, *first_missing;
    Outcome first_outcome;
    double largest; /* difference among the outputs */
} Tally;

/* The first sample on which the output fails, or else the one on which it is furthest off. */
static const Attempt *worst_attempt(const Compare *compare, int output) {
    const Attempt *worst = compare->shown;
    VEC_EACH (attempt, &compare->attempts) {
        const Judgement *ours = &attempt->judgements[output], *theirs = &worst->judgements[output];
        if (theirs->outcome == OUTCOME_SUCCESS &&
            (ours->outcome != OUTCOME_SUCCESS || ours->metrics.abs > theirs->metrics.abs ||
             (theirs->identical && !ours->identical)))
            worst = attempt;
    }
    return worst;
}

static Status report_missing(Run *run, const char *name, Tally *tally) {
    Judgement judgement = {OUTCOME_NOT_SUPPORT, .least_atol = INFINITY, .least_tolerance = INFINITY};
    NEED(run->cx, judgement.message = ctx_printf(
                      run->cx, "the candidate has no such output; pair-output %s= leaves it out", name));
    if (!tally->missing++)
        tally->first_missing = name;
    return json_push(json_object_get(run->report.head, "outputs"), judgement_json(name, &judgement),
                     &run->cx->err);
}

static Status report_output(Compare *compare, int output, Tally *tally) {
    Run *run = compare->run;
    Error *err = &run->cx->err;
    const char *name = compare->baseline->outputs[output].info->name;
    int other = compare->output_pairs[output];
    tally->left_out += other == KEPT_APART;
    if (other < 0)
        return other == KEPT_APART ? OK : report_missing(run, name, tally);
    const Attempt *attempt = worst_attempt(compare, output);
    const Judgement *judgement = &attempt->judgements[output];
    json_t *entry = judgement_json(name, judgement);
    TRY(json_push(json_object_get(run->report.head, "outputs"), entry, err));
    TRY(json_put(entry, "candidate_name", json_text(compare->candidate->outputs[other].info->name), err));
    TRY(json_put(entry, "sample", json_integer(attempt->sample), err));
    tally->compared++;
    tally->identical &= judgement->identical;
    tally->largest = MAX(tally->largest, judgement->metrics.abs);
    if (judgement->outcome != OUTCOME_SUCCESS && !tally->failed++) {
        tally->first_failed = name;
        tally->first_outcome = judgement->outcome;
    }
    return OK;
}

static void summarise_outputs(const Tally *tally, Text *text) {
    static const char *const verbs[] = {[OUTCOME_RESULT_DIFFERS] = "differs",
                                        [OUTCOME_TYPE_MISMATCH] = "has another type",
                                        [OUTCOME_SHAPE_MISMATCH] = "has another shape",
                                        [OUTCOME_NOT_SUPPORT] = "cannot be compared"};
    if (tally->missing == 1)
        text_printf(text, "The candidate lacks the output '%s'. ", tally->first_missing);
    else if (tally->missing)
        text_printf(text, "The candidate lacks the output '%s' and %d more. ", tally->first_missing,
                    tally->missing - 1);
    if (!tally->compared) {
        text_add(text, "No output was compared.");
    } else if (tally->failed) {
        text_printf(text, "Output '%s' %s", tally->first_failed, verbs[tally->first_outcome]);
        if (tally->failed > 1)
            text_printf(text, ", and %d more fail%s", tally->failed - 1, tally->failed == 2 ? "s" : "");
        text_add(text, ".");
    } else {
        text_printf(text, "The %soutput%s ", tally->missing ? "other " : "",
                    tally->compared == 1 ? " is" : "s are");
        if (tally->identical)
            text_add(text, "identical.");
        else
            text_printf(text, "within tolerance: the largest difference is %.3g.", tally->largest);
    }
    if (tally->left_out)
        text_printf(text, " As asked, %d of the baseline's outputs %s left out.", tally->left_out,
                    tally->left_out == 1 ? "was" : "were");
}

static int summarise_culprits(const Compare *compare, const Tally *tally, Text *text) {
    int logic = 0;
    VEC_EACH (listed, &compare->culprits)
        logic += cause_is_logic(listed->culprit->cause);
    if (!compare->culprits.count)
        return 0;
    const Listed *first = &compare->culprits.items[0];
    const char *lead = tally->failed ? (logic ? "Cause" : "The cause is precision; the worst loss")
                       : logic       ? "But the models differ"
                                     : "The worst loss of precision";
    text_printf(text, " %s: %s", lead, first->culprit->message);
    if (compare->samples.count > 1)
        text_printf(text, " It shows on %s.", compare->samples.items[first->sample].label);
    if (logic > 1)
        text_printf(text, " There %s %d more fault%s of logic.", logic == 2 ? "is" : "are", logic - 1,
                    logic == 2 ? "" : "s");
    return logic;
}

Status compare_conclude(Compare *compare) {
    Run *run = compare->run;
    Tally tally = {.identical = true};
    for (int output = 0; output < compare->baseline->output_count; output++)
        TRY(report_output(compare, output, &tally));
    LOCAL_TEXT(summary);
    summarise_outputs(&tally, &summary);
    int logic = summarise_culprits(compare, &tally, &summary);
    TRY(text_status(&summary, &run->cx->err));
    bool agree = tally.compared && !tally.failed && !tally.missing;
    bool passed = agree && !(logic && run->options->fail_on == FAIL_ON_LOGIC);
    return report_conclude(&run->report,
                           !agree            ? "different"
                           : tally.identical ? "identical"
                                             : "close",
                           passed, text_string(&summary), &run->cx->err);
}
