/* A compare run's diagnosis, verdict and summary, over all its samples. */
#include <math.h>
#include <strings.h>

#include "runs/compare.h"

typedef struct Tally {
    int compared, failed, missing, left_out;
    bool identical;
    const Judged *worst; /* of those that fail */
    double largest;      /* difference among the outputs */
    int proven, unaccepted, suspected;
} Tally;

/* Integers are often classes or ids, whose distance means nothing, so they are counted. */
static double output_error(const Judged *output) {
    const Pooled *pooled = &output->pooled;
    if (output->new_non_finite || output->misshapen)
        return INFINITY;
    return pooled->floats ? pooled_value(pooled, METRIC_L2)
                          : (double)pooled->unequal / (double)MAX(pooled->elements, 1);
}

/* Which failure leads the summary: scores tell more than the labels that follow from them. */
static int output_standing(const Judged *output) {
    return output_is_cache(output->name) ? 0 : output->pooled.floats || output->misshapen ? 2 : 1;
}

static void tally_add(Tally *tally, const Judged *output) {
    tally->left_out += output->partner == KEPT_APART;
    tally->missing += output->partner == UNPAIRED;
    if (!output->compared)
        return;
    tally->compared++;
    tally->identical &= output->worst.identical;
    tally->largest = MAX(tally->largest, output->worst.metrics.abs);
    if (output->worst.outcome == OUTCOME_SUCCESS)
        return;
    int lead = tally->worst ? output_standing(output) - output_standing(tally->worst) : 1;
    if (lead > 0 || (lead == 0 && output_error(output) > output_error(tally->worst)))
        tally->worst = output;
    tally->failed++;
}

static Tally tally_of(const Compare *compare) {
    Tally tally = {.identical = true};
    for (int output = 0; output < compare->baseline->output_count; output++)
        tally_add(&tally, &compare->workload.outputs[output]);
    VEC_EACH (listed, &compare->culprits) {
        tally.proven += culprit_is_proven(listed->culprit);
        tally.unaccepted += culprit_is_proven(listed->culprit) && !listed->accepted;
        tally.suspected += cause_is_logic(listed->culprit->cause) && !culprit_is_proven(listed->culprit);
    }
    return tally;
}

static const Findings *first_findings(const Compare *compare) {
    return &compare->attempts.items[0].findings;
}

static int site_count(const Compare *compare) {
    return first_findings(compare)->twins ? twins_site_count(first_findings(compare)->twins) : 0;
}

static bool differs_only_in_padding(const Compare *compare) {
    return !site_count(compare) && first_findings(compare)->padding_differs && !compare->culprits.count;
}

/* Why no all-clear can be given, or NULL. */
static const char *doubt_of(const Compare *compare, const Tally *tally) {
    if (compare->doubt)
        return compare->doubt;
    if (tally->suspected)
        return "The search has only a suspicion.";
    if (compare->workload.unsearchable)
        return "Generated steps differ, and cannot be searched, since only one model has a KV cache.";
    if (!tally->compared)
        return "No output was compared.";
    if (!compare->has_numbers)
        return "Every output is empty or NaN, so nothing was compared. Give inputs on which the baseline has "
               "a result.";
    if (tally->failed && first_findings(compare)->draws_differ)
        return "The two models draw their random numbers in different ways, so their outputs cannot be "
               "compared.";
    return NULL;
}

static Diagnosis diagnose(const Compare *compare, const Tally *tally) {
    if (tally->proven)
        return DIAGNOSIS_FAULT;
    if (doubt_of(compare, tally))
        return DIAGNOSIS_UNDECIDED;
    return tally->failed && !differs_only_in_padding(compare) ? DIAGNOSIS_ROUNDING : DIAGNOSIS_EQUIVALENT;
}

static void summarise_failure(const Tally *tally, Text *text) {
    static const char *const verbs[] = {[OUTCOME_RESULT_DIFFERS] = "differs",
                                        [OUTCOME_TYPE_MISMATCH] = "has another type",
                                        [OUTCOME_SHAPE_MISMATCH] = "has another shape",
                                        [OUTCOME_NOT_SUPPORT] = "cannot be compared"};
    const Judged *output = tally->worst;
    bool differs = output->worst.outcome == OUTCOME_RESULT_DIFFERS;
    text_printf(text, "Output '%s' %s", output->name,
                differs && output->new_non_finite ? "has NaN or infinity" : verbs[output->worst.outcome]);
    bool sized = differs && isfinite(output_error(output)) && output_error(output) > 0;
    if (sized && output->pooled.floats) {
        text_add(text, " by ");
        share_describe(output_error(output), text);
    } else if (sized) {
        text_printf(text, " in %llu of %llu element%s", (unsigned long long)output->pooled.unequal,
                    (unsigned long long)output->pooled.elements, output->pooled.elements == 1 ? "" : "s");
    }
    if (tally->failed > 1)
        text_printf(text, ", and %d more %s outside the tolerance", tally->failed - 1,
                    tally->failed == 2 ? "is" : "are");
}

/* Sites are ranked on one sample, so among several, what they show holds only for that one. */
static void summarise_loss(const Compare *compare, Text *text) {
    const char *loss = compare->diagnosis == DIAGNOSIS_ROUNDING ? compare_loss(compare) : NULL;
    if (!loss || strcmp(loss, "rounding") == 0)
        return;
    if (compare->workload.samples.count > 1)
        text_printf(text, ". On %s the error is mostly from %s", compare->attempts.items[0].pick.label, loss);
    else
        text_printf(text, ", mostly from %s", loss);
}

static void summarise_outputs(const Compare *compare, const Tally *tally, Text *text) {
    if (!tally->compared || !compare->has_numbers)
        return;
    text_add(text, " ");
    if (tally->failed) {
        summarise_failure(tally, text);
        summarise_loss(compare, text);
        text_add(text, differs_only_in_padding(compare) ? ", but only at padded positions." : ".");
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

static void summarise_culprit(const Compare *compare, const Listed *listed, Text *text) {
    text_printf(text, " %s", listed->culprit->message);
    const Blamed *sides = listed->culprit->sides;
    bool of_interface = sides[BASELINE].slot < 0 && sides[CANDIDATE].slot < 0;
    if (listed->pick->kind != SAMPLE_JUDGED ||
        (compare->workload.samples.count > 1 && cause_is_logic(listed->culprit->cause) && !of_interface))
        text_printf(text, " It shows on %s.", listed->pick->label);
}

/* Whether all faults are of weights, and so many that they are one story. A wrong number in every layer, such
 * as an epsilon, is another story. */
static bool is_retrained(const Compare *compare, const Tally *tally) {
    enum { FEWEST = 4 };
    int weights = 0;
    VEC_EACH (listed, &compare->culprits) {
        const Culprit *culprit = listed->culprit;
        const Value *repair =
            culprit->edit.kind == EDIT_CONSTANT ? culprit->edit.values[culprit->edit.input] : NULL;
        if (cause_is_logic(culprit->cause) && culprit->cause != CAUSE_WEIGHT)
            return false;
        weights += culprit_is_proven(culprit) && (!repair || (repair->count > 1 && value_is_float(repair)));
    }
    return weights >= FEWEST && 2 * weights > tally->proven;
}

static void summarise_faults(const Compare *compare, const Tally *tally, Text *text) {
    const Listed *first = NULL;
    VEC_EACH (listed, &compare->culprits)
        if (culprit_is_proven(listed->culprit) && (!first || first->accepted > listed->accepted))
            first = listed;
    text_add(text, tally->unaccepted ? "Fault:" : "Fault, accepted:");
    if (is_retrained(compare, tally)) {
        text_printf(text,
                    " %d nodes have other weights or constants than the baseline's, as in a fine-tuned or "
                    "pruned copy.",
                    tally->proven);
        return;
    }
    summarise_culprit(compare, first, text);
    if (tally->proven > 1)
        text_printf(text, " There %s %d more fault%s of logic.", tally->proven == 2 ? "is" : "are",
                    tally->proven - 1, tally->proven == 2 ? "" : "s");
}

static void summarise_rounding(const Compare *compare, Text *text) {
    int sites = site_count(compare),
        unverified = sites ? twins_unverified(first_findings(compare)->twins) : 0;
    if (unverified && unverified == first_findings(compare)->twins->sides[CANDIDATE].corrected_count)
        text_printf(text,
                    "Consistent with rounding: no fault was found, and %d bias%s shifted against the "
                    "rounding's mean error.",
                    unverified, unverified == 1 ? " is" : "es are");
    else if (unverified)
        text_printf(text,
                    "Consistent with rounding: no fault was found, but %d weight%s cannot be traced to the "
                    "other model's exactly.",
                    unverified, unverified == 1 ? "" : "s");
    else if (!sites)
        text_add(text, "Rounding, not a fault: step by step the two agree, as far as float32 can tell.");
    else if (compare->gap.identical)
        text_add(text, "Rounding, not a fault: with all rounding switched off, the outputs are identical.");
    else
        text_add(text, "Rounding, not a fault: with all rounding switched off, the two agree step by step.");
}

static void summarise(const Compare *compare, const Tally *tally, Text *text) {
    const Listed *first = compare->culprits.count ? &compare->culprits.items[0] : NULL;
    if (compare->diagnosis == DIAGNOSIS_FAULT)
        summarise_faults(compare, tally, text);
    else if (compare->diagnosis == DIAGNOSIS_ROUNDING)
        summarise_rounding(compare, text);
    else if (compare->diagnosis == DIAGNOSIS_UNDECIDED)
        text_printf(text, "Undecided. %s", doubt_of(compare, tally));
    else
        text_add(text, "Equivalent.");
    if (compare->diagnosis == DIAGNOSIS_UNDECIDED && tally->suspected)
        summarise_culprit(compare, first, text);
    summarise_outputs(compare, tally, text);
    if (compare->diagnosis == DIAGNOSIS_ROUNDING && first && first->culprit->evidence != EVIDENCE_SUSPECTED) {
        bool one_of_many = compare->workload.samples.count > 1 && first->pick->kind == SAMPLE_JUDGED;
        text_printf(text, " The worst loss%s%s:", one_of_many ? " on " : "",
                    one_of_many ? first->pick->label : "");
        summarise_culprit(compare, first, text);
    }
    if (compare->diagnosis == DIAGNOSIS_FAULT && compare->doubt)
        text_printf(text, " %s", compare->doubt);
}

static void suggest_accepting(const Compare *compare, const Tally *tally, Text *text) {
    enum { MOST_NAMED = 3 };
    if (tally->unaccepted > MOST_NAMED) {
        text_add(text, " If these are intended, give each one's fingerprint with --accept.");
        return;
    }
    text_add(text, " If that is intended, give");
    VEC_EACH (listed, &compare->culprits)
        if (culprit_is_proven(listed->culprit) && !listed->accepted)
            text_printf(text, " --accept %s", fingerprint_of(listed->culprit).text);
    text_add(text, ".");
}

static Status warn_of_unused_accepts(const Compare *compare) {
    Run *run = compare->run;
    VEC_EACH (fingerprint, &run->options->accept) {
        bool used = false;
        VEC_EACH (listed, &compare->culprits)
            used |= listed->accepted && strcasecmp(*fingerprint, fingerprint_of(listed->culprit).text) == 0;
        if (!used)
            TRY(report_warn(&run->report, &run->cx->err,
                            "No proven culprit has the fingerprint '%s' that was to be accepted.",
                            *fingerprint));
    }
    return OK;
}

Status compare_conclude(Compare *compare) {
    static const char *const names[] = {"equivalent", "rounding", "fault", "undecided"};
    Run *run = compare->run;
    Error *err = &run->cx->err;
    Tally tally = tally_of(compare);
    LOCAL_TEXT(summary);
    LOCAL_TEXT(unused);
    bool passed, would_pass;
    compare->diagnosis = diagnose(compare, &tally);
    TRY(workload_report(&compare->workload));
    TRY(json_put(run->report.head, "diagnosis", json_string(names[compare->diagnosis]), err));
    TRY(warn_of_unused_accepts(compare));
    if (plan_draws(compare->candidate))
        TRY(report_warn(&run->report, err,
                        "Random operators' results are not comparable. Where both models draw alike, the "
                        "candidate goes on from the baseline's numbers."));
    summarise(compare, &tally, &summary);
    bool undecided = doubt_of(compare, &tally) != NULL;
    TRY(workload_gate(&compare->workload, (Facts){undecided}, &unused, &would_pass));
    TRY(workload_gate(&compare->workload, (Facts){undecided, tally.unaccepted}, &summary, &passed));
    if (run->options->against != AGAINST_NOTHING) {
        bool passes_there;
        TRY(compare_in_runtime(compare, would_pass, &summary, &passes_there));
        passed &= passes_there, would_pass &= passes_there;
    }
    passed &= compare->has_numbers && !(tally.unaccepted && run->options->fail_on == FAIL_ON_LOGIC);
    if (would_pass && !passed && compare->has_numbers)
        suggest_accepting(compare, &tally, &summary);
    TRY(text_status(&summary, err));
    compare->passed = passed;
    bool agree = tally.compared && !tally.failed && !tally.missing;
    return report_conclude(&run->report,
                           !agree            ? "different"
                           : tally.identical ? "identical"
                                             : "close",
                           passed, text_string(&summary), err);
}
