/* Rows by sequence alignment: the two traces side by side, paired by their order and look alone. */
#include "compare/align.h"
#include "eval/store.h"
#include "runs/compare.h"
#include "runs/tracing.h"

static Status keep_value(void *store, const Side *side, Value *value) {
    store_put(store, side->slot, value);
    return OK;
}

static Status trace_into_store(Run *run, const Plan *plan, Value *const *inputs, Trace *trace,
                               Store **store) {
    TRY(store_open(run->cx, plan, inputs, run->cx->heap.limit / 4, store));
    trace->observe = keep_value;
    trace->observer = *store;
    return trace_model(run, plan, inputs, trace);
}

static Status measure_row(Ctx *cx, Store *baseline, Store *candidate, Row *row) {
    CTX_SCOPE(cx);
    Value *expected, *got;
    TRY(store_get(baseline, row->baseline->slot, &expected));
    TRY(store_get(candidate, row->candidate->slot, &got));
    if (!metrics_possible(expected, got))
        return OK;
    Metrics *metrics = CTX_NEW(cx, Metrics, 1);
    NEED(cx, row->metrics = metrics);
    row->charted = row->candidate->kind == ROW_RESULT && dtype_is_float(got->dtype);
    return metrics_measure(cx, expected, got, metrics);
}

Status compare_align_sequences(Compare *compare) {
    Run *run = compare->run;
    Sample sample;
    TRY(workload_read(&compare->workload, compare->shown->pick.sample, &sample));
    CLEANUP(trace_close) Trace theirs = {"baseline"};
    CLEANUP(trace_close) Trace ours = {"candidate"};
    CLEANUP(store_close) Store *baseline = NULL;
    CLEANUP(store_close) Store *candidate = NULL;
    TRY(trace_into_store(run, compare->baseline, sample.baseline, &theirs, &baseline));
    TRY(trace_into_store(run, compare->candidate, sample.candidate, &ours, &candidate));
    run->report.rows.count = 0;
    compare->shown->findings.folded_rows = 0;
    TRY(align_sequences(run->cx, theirs.sides.items, theirs.sides.count, ours.sides.items, ours.sides.count,
                        &run->report.rows));
    VEC_EACH (row, &run->report.rows) {
        if (row->baseline && row->candidate)
            TRY(measure_row(run->cx, baseline, candidate, row));
        for (size_t k = 0;
             row->candidate && row->candidate->kind == ROW_RESULT && k < compare->culprits.count; k++) {
            const Blamed *blamed = &compare->culprits.items[k].culprit->sides[CANDIDATE];
            if (!row->culprit && blamed->step_count &&
                blamed->steps[blamed->step_count - 1]->origin == row->candidate->step->origin)
                row->culprit = (int)k + 1;
        }
    }
    return OK;
}
