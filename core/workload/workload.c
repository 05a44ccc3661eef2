#include "workload/workload.h"

#include <math.h>

#include "compare/elements.h"
#include "inputs/inlets.h"
#include "inputs/usage.h"

static Status expected_open(Workload *workload) {
    Run *run = workload->run;
    const Port *ports = plan_ports(run->cx, workload->candidate, DATA_OUTPUTS);
    NEED(run->cx, ports);
    TRY(feed_open(&workload->expected, run, &run->options->expected, DATA_OUTPUTS, ports,
                  workload->output_count, workload->samples.feed));
    if (workload->expected.count != workload->samples.count)
        return INVALID(run->cx, "the number of samples differs: %d of inputs, and %d of expected outputs",
                       workload->samples.count, workload->expected.count);
    return OK;
}

Status workload_expected(Workload *workload, int index, Value **expected) {
    Run *run = workload->run;
    Served served = {0};
    if (workload->expected.count)
        TRY(feed_read(&workload->expected, index, &served));
    for (int k = 0; k < workload->output_count; k++) {
        expected[k] = served.values ? served.values[k] : NULL;
        if (workload->expected.count && !expected[k])
            TRY(report_warn(&run->report, &run->cx->err,
                            "Output '%s' has no expected value, so it was not compared.",
                            workload->outputs[k].name));
    }
    return OK;
}

static bool is_cache(const char *output) {
    return name_has(output, "present") && !name_has(output, "represent");
}

Status workload_open(Workload *workload, Run *run, const Plan *baseline, const Plan *candidate) {
    Ctx *cx = run->cx;
    const Plan *judged = baseline ? baseline : candidate;
    *workload = (Workload){run, baseline, candidate, .output_count = judged->output_count};
    TRY(samples_open(&workload->samples, run, baseline, candidate));
    if (baseline)
        TRY(outputs_pair(run, baseline, candidate, &workload->output_pairs));
    NEED(cx, workload->outputs = CTX_NEW(cx, Judged, (size_t)judged->output_count));
    for (int k = 0; k < judged->output_count; k++)
        workload->outputs[k] =
            (Judged){judged->outputs[k].info->name, baseline ? workload->output_pairs[k] : k,
                     .pooled = pooled_empty(), .cache = is_cache(judged->outputs[k].info->name)};
    if (run->options->expected.count)
        TRY(expected_open(workload));
    TRY(masks_open(workload));
    TRY(labels_open(workload));
    TRY(detector_open(workload));
    TRY(generation_open(workload));
    return gate_open(workload);
}

void workload_close(Workload *workload) {
    samples_close(&workload->samples);
    feed_close(&workload->expected);
    vec_free(&workload->labels);
    vec_free(&workload->picks);
    vec_free(&workload->failed_probes);
}

static SampleKind kind_of(const Workload *workload, int index) {
    if (index < workload->samples.count)
        return SAMPLE_JUDGED;
    return workload->generation && index >= workload->samples.count + workload->samples.probes ? SAMPLE_STEP
                                                                                               : SAMPLE_PROBE;
}

Status workload_read(Workload *workload, int index, Sample *sample) {
    if (kind_of(workload, index) == SAMPLE_STEP)
        return generation_read(workload, index, sample);
    return samples_read(&workload->samples, index, sample);
}

static Value **no_values(Ctx *cx, int count) {
    Value **values = values_new(cx, count);
    for (int k = 0; values && k < count; k++)
        values[k] = NULL;
    return values;
}

static Status trial_open(const Workload *workload, Trial *trial) {
    Ctx *cx = workload->run->cx;
    *trial = (Trial){no_values(cx, workload->output_count), no_values(cx, workload->candidate->output_count)};
    NEED(cx, trial->expected && trial->got);
    return ctx_check_time(cx);
}

static Status pick_add(Workload *workload, Pick pick) {
    Ctx *cx = workload->run->cx;
    VEC_EACH (earlier, &workload->picks) {
        if (earlier->sample == pick.sample) {
            earlier->suspected |= pick.suspected;
            return OK;
        }
    }
    NEED(cx, pick.label = ctx_printf(cx, "%s", pick.label));
    return vec_push(&workload->picks, pick, &cx->err);
}

Status workload_try(Workload *workload, const Sample *sample, Compute *compute, void *owner, Trial *trial) {
    Ctx *cx = workload->run->cx;
    TRY(trial_open(workload, trial));
    /* The progress through one sample would hide that through all of them. */
    Progress progress = workload->run->progress;
    if (workload->samples.count > 1 || sample->kind == SAMPLE_STEP)
        workload->run->progress = (Progress){0};
    Status status = compute(owner, sample, trial);
    workload->run->progress = progress;
    if (status != OK) {
        Error failure = cx->err;
        TRY(pick_add(workload, (Pick){sample->index, sample->kind, sample->label}));
        cx->err = failure;
        return status;
    }
    bool fails;
    double error;
    TRY(outputs_judge(workload, sample, trial, &fails, &error));
    /* A step costs more to read again than a sample, so it is picked only for a reason. */
    if (fails || sample->kind == SAMPLE_JUDGED)
        shortlist_offer(fails ? &workload->failing : &workload->passing, sample, error);
    if (trial->suspicion > 0)
        shortlist_offer(&workload->suspects[sample->kind], sample, trial->suspicion);
    return OK;
}

static Status sample_run(Workload *workload, int index, Compute *compute, void *owner) {
    CTX_SCOPE(workload->run->cx);
    Sample sample;
    TRY(workload_read(workload, index, &sample));
    return workload_try(workload, &sample, compute, owner, &(Trial){0});
}

static bool holds_nan(const Value *value) {
    size_t items = value->kind == VALUE_SEQUENCE ? value->count : value->kind == VALUE_MAP ? 2 : 0;
    for (size_t k = 0; k < items; k++)
        if (holds_nan(value->items[k]))
            return true;
    for (size_t k = 0; value->kind == VALUE_TENSOR && dtype_is_float(value->dtype) && k < value->count; k++)
        if (isnan(tensor_get(value, k)))
            return true;
    return false;
}

static bool is_refusal(Status status) {
    return status == ERR_INVALID || status == ERR_UNSUPPORTED;
}

/* A probe is no one's real data, so it counts only where the baseline makes sense of it. */
static Status probe_run(Workload *workload, int index, Compute *compute, void *owner) {
    Ctx *cx = workload->run->cx;
    CTX_SCOPE(cx);
    Sample sample;
    Trial trial;
    TRY(trial_open(workload, &trial));
    Status status = workload_read(workload, index, &sample);
    if (status == OK)
        status = compute(owner, &sample, &trial);
    if (status != OK && !is_refusal(status))
        return status;
    bool usable = trial.has_expected;
    for (int k = 0; usable && k < workload->output_count; k++)
        usable = !trial.expected[k] || !holds_nan(trial.expected[k]);
    if (!usable)
        return samples_leave_out(&workload->samples, index);
    if (status != OK) {
        Pick pick = {index, SAMPLE_PROBE, ctx_printf(cx, "%s", sample.label), true,
                     ctx_printf(cx, "%s", cx->err.message)};
        NEED(cx, pick.label && pick.failure);
        return vec_push(&workload->failed_probes, pick, &cx->err);
    }
    if (trial.suspicion > 0)
        shortlist_offer(&workload->suspects[SAMPLE_PROBE], &sample, trial.suspicion);
    return OK;
}

/* The verdict on the outputs is already in, so a limit costs only the probes. */
static Status probes_run(Workload *workload, Compute *compute, void *owner) {
    Run *run = workload->run;
    const Samples *samples = &workload->samples;
    for (int probe = 0; probe < samples->probes; probe++) {
        run_tell(run, "probes", (double)probe / samples->probes);
        Status status = probe_run(workload, samples->count + probe, compute, owner);
        if (status == ERR_LIMIT) {
            Error cause = run->cx->err;
            return report_warn(&run->report, &run->cx->err, "Not all probes ran: %s.", cause.message);
        }
        TRY(status);
    }
    return OK;
}

static Status picks_take(Workload *workload, const Shortlist *list, bool suspected) {
    for (int k = 0; k < list->count; k++) {
        /* Beyond the first, a sample whose outputs are equal has nothing to add. */
        if (suspected || !workload->picks.count || list->items[k].score > 0)
            TRY(pick_add(workload, (Pick){list->items[k].sample, kind_of(workload, list->items[k].sample),
                                          list->items[k].label, suspected}));
    }
    return OK;
}

static Status picks_gather(Workload *workload) {
    const Shortlist *worst = workload->failing.count ? &workload->failing : &workload->passing;
    TRY(picks_take(workload, worst, false));
    for (int kind = 0; kind < SAMPLE_KINDS; kind++)
        TRY(picks_take(workload, &workload->suspects[kind], true));
    VEC_EACH (pick, &workload->failed_probes)
        TRY(pick_add(workload, *pick));
    return OK;
}

Status workload_run(Workload *workload, Compute *compute, void *owner) {
    const Options *options = workload->run->options;
    int stride = MAX(1, options->part.stride),
        left = options->part.most ? options->part.most : workload->samples.count;
    for (int index = options->part.first; index < workload->samples.count && left--; index += stride) {
        workload->current = index;
        run_tell(workload->run, "samples", (double)index / workload->samples.count);
        TRY(sample_run(workload, index, compute, owner));
        TRY(labels_check(workload, stride == 1 && index + 1 == workload->samples.count));
    }
    if (workload->generation)
        TRY(generation_run(workload, compute, owner));
    TRY(probes_run(workload, compute, owner));
    return picks_gather(workload);
}
