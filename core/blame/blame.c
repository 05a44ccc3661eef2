#include <unistd.h>

#include "blame/results.h"

void findings_close(Findings *findings) {
    vec_free(&findings->rows);
    vec_free(&findings->culprits);
    vec_free(&findings->weights_changed);
    vec_free(&findings->keep_float32);
    vec_free(&findings->keep_float32_baseline);
    vec_free(&findings->warnings);
}

static void search_close(Search *search) {
    store_close(&search->store);
    baseline_close(&search->baseline);
}

/* What the two stores may keep between them. The rest is for the values in use. */
static size_t store_budget(const Ctx *cx) {
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return (cx->heap.limit ? MIN(cx->heap.limit, memory) : memory / 2) / 2 + 4;
}

static Status run_baseline(Search *search) {
    Ctx *cx = search->cx;
    const Comparison *comparison = search->comparison;
    const Plan *plan = comparison->baseline;

    for (int index = 0; index < plan->step_count; index++) {
        comparison->tell(comparison->listener, "baseline", (double)index / plan->step_count);
        TRY(baseline_step(&search->baseline, index));
    }
    Value **outputs = search->findings->baseline_outputs = CTX_NEW(cx, Value *, (size_t)plan->output_count);
    NEED(cx, outputs);
    for (int k = 0; k < plan->output_count; k++) {
        CTX_SCOPE(cx);
        TRY(store_get(search->baseline.store, plan->outputs[k].slot, &outputs[k]));
        NEED(cx, ctx_keep(cx, outputs[k]));
    }
    return baseline_index(&search->baseline);
}

static Status list_baseline_so_far(Search *search) {
    Error err;
    const Baseline *baseline = &search->baseline;
    for (int base = 0; baseline->sides && base < baseline->plan->slot_count; base++)
        if (baseline->sides[base] &&
            vec_push(&search->findings->rows, ((Row){'-', baseline->sides[base]}), &err) != OK)
            break;
    error_prefix(&search->cx->err, "the baseline stopped");
    return ctx_failure(search->cx);
}

static Status open_candidate(Search *search) {
    Ctx *cx = search->cx;
    const Comparison *comparison = search->comparison;
    const Plan *plan = search->plan;
    search->roles = roles_assign(cx, plan);
    search->links = CTX_NEW(cx, Link, (size_t)plan->slot_count);
    search->goals = CTX_NEW(cx, int, (size_t)plan->slot_count);
    search->claims = CTX_NEW(cx, int, (size_t)comparison->baseline->slot_count);
    NEED(cx, search->roles && search->links && search->goals && search->claims);
    memset(search->goals, -1, (size_t)plan->slot_count * sizeof(int));
    for (int k = 0; k < comparison->baseline->output_count; k++)
        if (comparison->output_pairs[k] >= 0)
            search->goals[plan->outputs[comparison->output_pairs[k]].slot] =
                comparison->baseline->outputs[k].slot;
    TRY(store_open(cx, plan, comparison->candidate_inputs, store_budget(cx) / 4, &search->store));
    store_set_supplier(search->store, link_supply, search);
    return OK;
}

/* Whether a chain of results that all differ leads from the culprit to an output. */
static Status trace_reach(Search *search, const Actual *actual, Culprit *culprit) {
    const Plan *plan = search->plan;
    CTX_SCOPE(search->cx);
    bool *reached = ctx_scratch(search->cx, (size_t)plan->slot_count, sizeof(bool));
    NEED(search->cx, reached);
    memset(reached, 0, (size_t)plan->slot_count * sizeof(bool));
    reached[culprit->candidate.slot] = true;
    for (int slot = culprit->candidate.slot; slot < plan->slot_count && !culprit->reaches_output; slot++) {
        const Metrics *metrics = actual[slot].metrics;
        const Link *link = &search->links[slot];
        /* Not by the relative L2 error, which a mask swamps. */
        double noise = fmin(dtype_tolerance(link->dtype), culprit->local_error / 1000) *
                       fmax(link->sketch.highest, -link->sketch.lowest);
        bool agrees = metrics && link_matched(link) && !metrics->dnan && metrics->abs <= noise &&
                      shape_equal(&actual[slot].side->shape, &link->shape);
        if (!reached[slot] || (agrees && slot != culprit->candidate.slot))
            continue;
        culprit->reaches_output = plan->slots[slot].is_output;
        EACH_READER (reader, plan, slot)
            EACH_OUTPUT (output, &plan->steps[*reader])
                reached[output] = true;
    }
    return OK;
}

static int graph_order(const void *first, const void *second) {
    const Culprit *a = first, *b = second;
    return a->baseline.slot != b->baseline.slot ? a->baseline.slot - b->baseline.slot
                                                : a->candidate.slot - b->candidate.slot;
}

static Status warn_of_random_steps(Search *search) {
    const char *warning = "Random operators' results are not comparable. Where both models draw alike, the "
                          "candidate goes on from the baseline's numbers.";
    for (int index = 0; index < search->plan->step_count; index++)
        if (step_flags(&search->plan->steps[index]) & OP_RANDOM)
            return vec_push(&search->findings->warnings, warning, &search->cx->err);
    return OK;
}

static Status conclude(Search *search, const Pairs *pairs, const Actual *actual, bool ran) {
    Findings *findings = search->findings;
    if (findings->culprits.count)
        qsort(findings->culprits.items, findings->culprits.count, sizeof(Culprit), graph_order);
    if (ran)
        TRY(losses_rank(search, actual));
    VEC_EACH (culprit, &findings->culprits) {
        culprit->reaches_output = culprit->harm > 0;
        if (isnan(culprit->harm))
            TRY(trace_reach(search, actual, culprit));
    }
    TRY(warn_of_random_steps(search));
    return rows_list(search, pairs, actual);
}

Status comparison_unroll(Ctx *cx, Comparison *comparison, Unrolled unrolled[2]) {
    TRY(plan_unroll_pair(cx, (const Plan *[]){comparison->baseline, comparison->candidate},
                         (Value *const *[]){comparison->baseline_inputs, comparison->candidate_inputs},
                         unrolled));
    comparison->baseline = unrolled[0].plan;
    comparison->candidate = unrolled[1].plan;
    return OK;
}

Status blame_compare(Ctx *cx, const Comparison *comparison, Findings *findings) {
    CLEANUP(search_close) Search search = {cx, comparison, findings, .plan = comparison->candidate};
    TRY(baseline_open(&search.baseline, cx, comparison->baseline, comparison->baseline_inputs,
                      store_budget(cx) / 4 * 3));
    TRY(open_candidate(&search));
    TRY(match_identical_sources(&search));
    TRY(foresee_spare_results(&search));
    if (run_baseline(&search) != OK)
        return list_baseline_so_far(&search);
    Pairs pairs;
    Actual *actual = CTX_NEW(cx, Actual, (size_t)search.plan->slot_count);
    NEED(cx, actual);

    TRY(resync_run(&search));
    TRY(pairs_assign(&search, &pairs));
    Status status = free_run(&search, &pairs, actual);
    Error failure = cx->err;
    TRY(conclude(&search, &pairs, actual, status == OK));
    if (status != OK) {
        cx->err = failure;
        error_prefix(&cx->err, "the candidate stopped");
    }
    return status;
}
