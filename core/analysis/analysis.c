#include "analysis/parts.h"

void findings_close(Findings *findings) {
    vec_free(&findings->rows);
    vec_free(&findings->culprits);
    vec_free(&findings->losses);
    vec_free(&findings->weights_changed);
    vec_free(&findings->keep_float32[BASELINE]);
    vec_free(&findings->keep_float32[CANDIDATE]);
}

static void analysis_close(Analysis *analysis) {
    search_close(&analysis->search);
    align_close(&analysis->al);
}

const Link *analysis_link(const Analysis *analysis, int slot) {
    slot = analysis->twins[CANDIDATE].slot_of[slot];
    return slot >= 0 ? align_link(&analysis->al, slot) : NULL;
}

static Status note_region(void *owner, const Region *region, Culprit *culprit) {
    const Analysis *analysis = owner;
    if (analysis->execution->comparison->grafts)
        TRY(graft_build(analysis, region, culprit));
    return analysis->execution->comparison->reproduce
               ? reproducer_build(analysis, region, &culprit->reproducer)
               : OK;
}

static int graph_order(const void *first, const void *second) {
    const Blamed *a = ((const Culprit *)first)->sides, *b = ((const Culprit *)second)->sides;
    return a[BASELINE].slot != b[BASELINE].slot ? a[BASELINE].slot - b[BASELINE].slot
                                                : a[CANDIDATE].slot - b[CANDIDATE].slot;
}

static Status find_faults(Analysis *analysis) {
    Execution *execution = analysis->execution;
    const Comparison *comparison = execution->comparison;
    Findings *findings = analysis->findings;
    Search *search = &analysis->search;
    comparison->tell(comparison->listener, "search", 0);
    *search = (Search){&analysis->al, comparison->skipped_rules, comparison->traces, note_region, analysis};
    Status status = search_run(search);
    findings->culprits = search->culprits;
    search->culprits = (Culprits){0};
    if (findings->culprits.count)
        qsort(findings->culprits.items, findings->culprits.count, sizeof(Culprit), graph_order);
    findings->searched = status == OK;
    findings->padding_differs = analysis->al.skipped_padding;
    VEC_EACH (excused, &search->excused)
        findings->draws_differ |= excused->acquittal == ACQUITTAL_RANDOM;
    if (search->gave_up)
        findings->doubt =
            "The search ran out of trials, so a culprit may be wider than it need be, or stand for several.";
    return status;
}

static Status analysis_open(Analysis *analysis, Execution *execution, Findings *findings) {
    Ctx *cx = execution->cx;
    const Twins *twins = findings->twins = execution->twins;
    *analysis = (Analysis){cx, execution, twins->sides, findings, &execution->oracle};
    TRY(oracle_finish(cx, &execution->oracle));
    analysis->al =
        (Alignment){cx, twins, .oracle = analysis->oracle, execution->exact[CANDIDATE], execution->mask};
    return align_open(&analysis->al, execution->exact_inputs[CANDIDATE], store_budget(cx) / 2);
}

Status analyse_as_it_runs(Execution *execution) {
    CLEANUP(findings_close) Findings unused = {0};
    CLEANUP(analysis_close) Analysis analysis = {0};
    Pairs pairs;
    if (execution->comparison->rowless || !execution->real[CANDIDATE] || execution->steps_run[CANDIDATE] ||
        !execution_is_proven(execution))
        return OK;
    TRY(analysis_open(&analysis, execution, &unused));
    TRY(align_settle(&analysis.al, analysis.al.plan->step_count));
    TRY(pairs_assign(&analysis, &pairs));
    return rows_stream(&analysis, &pairs);
}

Status analyse(Execution *execution, Findings *findings) {
    const Twins *twins = execution->twins;
    CLEANUP(analysis_close) Analysis analysis = {0};
    Pairs pairs;
    TRY(analysis_open(&analysis, execution, findings));
    for (int side = BASELINE; side <= CANDIDATE; side++)
        TRY(lowerings_check(execution, side, &findings->doubt));
    bool unsound = findings->doubt;
    TRY(find_faults(&analysis));
    VEC_EACH (culprit, &findings->culprits)
        culprit->evidence = unsound ? EVIDENCE_SUSPECTED : culprit->evidence;
    TRY(pairs_assign(&analysis, &pairs));
    if (execution->comparison->ranks &&
        execution->steps_run[CANDIDATE] == twins->sides[CANDIDATE].model->step_count)
        TRY(losses_find(&analysis));
    return execution->comparison->rowless ? OK : rows_list(&analysis, &pairs);
}

Status analyse_stopped_baseline(Execution *execution, Findings *findings) {
    const Plan *model = execution->twins->sides[BASELINE].model;
    for (int slot = 0;
         slot < model->slot_count && model->slots[slot].producer < execution->steps_run[BASELINE]; slot++) {
        CTX_SCOPE(execution->cx);
        Value *value;
        TRY(execution_value(execution, BASELINE, slot, &value));
        Row row = {'-', side_of_value(execution->cx, model, slot, value)};
        NEED(execution->cx, row.baseline);
        TRY(vec_push(&findings->rows, row, &execution->cx->err));
    }
    return OK;
}
