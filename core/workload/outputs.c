/* Each output over all samples: its worst judgement, its pooled metrics, and its entry in the report. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "compare/declared.h"
#include "compare/elements.h"
#include "workload/workload.h"

/* A difference of structure outranks any difference of values. */
static int severity(const Judgement *judgement) {
    if (judgement->outcome == OUTCOME_SUCCESS)
        return !judgement->identical;
    return judgement->outcome == OUTCOME_RESULT_DIFFERS ? 2 : 3;
}

static void judgement_keep(Judged *output, const Sample *sample, const Judgement *judgement) {
    Judgement *worst = &output->worst;
    double least_atol = MAX(worst->least_atol, judgement->least_atol);
    double least_tolerance = MAX(worst->least_tolerance, judgement->least_tolerance);
    int rise = severity(judgement) - severity(worst);
    if (!output->compared || rise > 0 || (rise == 0 && judgement->metrics.abs > worst->metrics.abs)) {
        *worst = *judgement;
        output->worst_sample.sample = sample->index;
        memcpy(output->worst_sample.label, sample->label, LABEL_SIZE);
    }
    worst->least_atol = least_atol;
    worst->least_tolerance = least_tolerance;
    output->compared = true;
}

static Status note_non_finite(Ctx *cx, Judged *output, Value *expected, Value *got) {
    NEED(cx, expected = elements_flatten(cx, expected));
    NEED(cx, got = elements_flatten(cx, got));
    for (size_t k = 0; k < got->count && !output->new_non_finite; k++) {
        double e = tensor_get(expected, k), g = tensor_get(got, k);
        output->new_non_finite = !isfinite(g) && e != g && !(isnan(e) && isnan(g));
    }
    return OK;
}

static Status output_pool(Workload *workload, Judged *output, const Sample *sample, const Trial *trial,
                          const Judgement *judgement, double *error) {
    Ctx *cx = workload->run->cx;
    Value *expected = trial->expected[output - workload->outputs], *got = trial->got[output->partner];
    Pooled own = pooled_empty();
    own.samples = 1;
    own.failing = judgement->outcome != OUTCOME_SUCCESS;
    if (judgement->measured && (judgement->metrics.dnan || isinf(judgement->metrics.abs)))
        TRY(note_non_finite(cx, output, expected, got));
    if (sample->kind == SAMPLE_STEP) {
        *error = fmax(*error, judgement->measured && !isnan(judgement->metrics.l2) ? judgement->metrics.l2
                                                                                   : INFINITY);
        return OK;
    }
    if (workload->run->options->post_processing)
        NEED(cx, got = value_clamped(cx, got));
    View view;
    TRY(mask_find(workload, output, sample, expected, &view.mask));
    TRY(labels_next(workload, output, expected, &view.labels));
    TRY(pooled_add(cx, &own, expected, got, view));
    if (output == workload->detector[DETECTOR_BOXES])
        TRY(detector_pool(workload, trial, &own));
    pooled_merge(&output->pooled, &own);
    for (int metric = METRIC_ABS; metric <= METRIC_BOXES; metric++)
        spread_add(&output->spreads[metric], pooled_value(&own, (Metric)metric));
    double l2 = own.numbers ? pooled_value(&own, METRIC_L2) : (double)own.failing;
    if (l2 != 0)
        shortlist_offer(&output->furthest, sample, l2);
    *error = isnan(l2) ? INFINITY : MAX(*error, l2);
    return OK;
}

Status outputs_judge(Workload *workload, const Sample *sample, const Trial *trial, bool *fails,
                     double *error) {
    Ctx *cx = workload->run->cx;
    *fails = false;
    *error = 0;
    for (int k = 0; k < workload->output_count; k++) {
        CTX_SCOPE(cx);
        Judged *output = &workload->outputs[k];
        if (output->partner < 0)
            continue;
        Value *expected = trial->expected[k], *got = trial->got[output->partner];
        Tolerance tolerance = options_tolerance(workload->run->options, output->name);
        Judgement judgement = {OUTCOME_SUCCESS};
        if (expected)
            TRY(judge_values(cx, expected, got, &tolerance, &judgement));
        /* With two models, a departure from the declaration is only a warning. */
        if (!workload->baseline)
            TRY(judge_declared(cx, &workload->candidate->outputs[k].info->type, got, &judgement));
        if (expected || judgement.outcome != OUTCOME_SUCCESS)
            judgement_keep(output, sample, &judgement);
        output->misshapen |= severity(&judgement) == 3 && !detector_explains(workload, output, trial);
        if (expected)
            TRY(output_pool(workload, output, sample, trial, &judgement, error));
        *fails |= judgement.outcome != OUTCOME_SUCCESS;
    }
    return OK;
}

Status output_judge_part(Workload *workload, Judged *output, const Sample *sample, Value *expected,
                         Value *got, bool *fails) {
    Tolerance tolerance = options_tolerance(workload->run->options, output->name);
    Judgement judgement;
    TRY(judge_values(workload->run->cx, expected, got, &tolerance, &judgement));
    judgement_keep(output, sample, &judgement);
    *fails |= judgement.outcome != OUTCOME_SUCCESS;
    return OK;
}

bool output_has_metric(const Workload *workload, const Judged *output, Metric metric) {
    switch (metric) {
    case METRIC_SAMPLES:
    case METRIC_FAILING:
        return true;
    case METRIC_TOP1:
    case METRIC_KL:
        return output->pooled.floats;
    case METRIC_ACCURACY_DROP:
        return output->labelled;
    case METRIC_BOXES:
        return output == workload->detector[DETECTOR_BOXES];
    case METRIC_SAME_TOKENS:
        return false;
    default:
        return output->pooled.numbers;
    }
}

static json_t *furthest_json(const Shortlist *list) {
    json_t *items = json_array();
    for (const Scored *item = list->items; item < list->items + list->count; item++)
        items = json_with_item(items, json_pack("{si so so}", "sample", item->sample, "label",
                                                json_text(item->label), "l2", json_double(item->score)));
    return items;
}

/* What lies behind the metrics of the task. */
static json_t *with_task(json_t *json, const Workload *workload, const Judged *output) {
    const Pooled *p = &output->pooled;
    json = json_with(json, "mask", json_text(output->masked_by));
    if (output->cache)
        json = json_with(json, "cache", json_true());
    if (output->labelled)
        json = json_with(json, "accuracy",
                         json_pack("{so so}", "baseline",
                                   json_double((double)p->expected_right / (double)p->labelled), "candidate",
                                   json_double((double)p->got_right / (double)p->labelled)));
    if (output_has_metric(workload, output, METRIC_BOXES))
        json = json_with(json, "box_counts",
                         json_pack("{sI sI sI}", "baseline", (json_int_t)p->expected_boxes, "candidate",
                                   (json_int_t)p->got_boxes, "matched", (json_int_t)p->matched_boxes));
    return json;
}

static json_t *pooled_json(const Workload *workload, const Judged *output) {
    const Pooled *pooled = &output->pooled;
    json_t *json =
        json_pack("{sI sI}", "samples", (json_int_t)pooled->samples, "failing", (json_int_t)pooled->failing);
    json_t *spread = json_object();
    for (Metric metric = METRIC_ABS; metric < METRIC_COUNT; metric++) {
        if (!output_has_metric(workload, output, metric))
            continue;
        json = json_with(json, metric_specs[metric].name, json_double(pooled_value(pooled, metric)));
        spread = json_with(spread, metric_specs[metric].name, spread_json(&output->spreads[metric]));
    }
    json = json_with(json, "vectors", json_integer((json_int_t)pooled->vectors));
    json = json_with(with_task(json, workload, output), "spread", spread);
    return json_with(json, "worst", furthest_json(&output->furthest));
}

static json_t *missing_json(const char *name) {
    Judgement judgement = {OUTCOME_NOT_SUPPORT, .least_atol = INFINITY, .least_tolerance = INFINITY};
    snprintf(judgement.message, sizeof judgement.message,
             "the candidate has no such output; pair-output %s= leaves it out", name);
    return judgement_json(name, &judgement);
}

static json_t *output_json(const Workload *workload, const Judged *output) {
    Judgement judgement = output->worst;
    /* With a margin for the rounding in atol + rtol * |expected|, so that these pass when they are used. */
    if (judgement.least_atol > 0)
        judgement.least_atol += 4 * DBL_EPSILON * MAX(output->pooled.abs, judgement.metrics.abs);
    judgement.least_tolerance *= 1 + 8 * DBL_EPSILON;
    json_t *entry = judgement_json(output->name, &judgement);
    if (workload->baseline)
        entry = json_with(entry, "candidate_name",
                          json_text(workload->candidate->outputs[output->partner].info->name));
    entry = json_with(entry, "sample", json_integer(output->worst_sample.sample));
    if (severity(&judgement) == 3 && !output->misshapen)
        entry = json_with(entry, "box_count_differs", json_true());
    return json_with(entry, "pooled", pooled_json(workload, output));
}

Status workload_report(Workload *workload) {
    Run *run = workload->run;
    json_t *entries = json_object_get(run->report.head, "outputs");
    for (const Judged *output = workload->outputs; output < workload->outputs + workload->output_count;
         output++) {
        if (output->partner == UNPAIRED)
            TRY(json_push(entries, missing_json(output->name), &run->cx->err));
        else if (output->compared)
            TRY(json_push(entries, output_json(workload, output), &run->cx->err));
    }
    return OK;
}
