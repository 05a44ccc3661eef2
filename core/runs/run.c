#include "runs/run.h"

#include "eval/store.h"
#include "formats/write.h"
#include "workload/workload.h"

static Status find_result(Ctx *cx, const Plan *plan, const Options *options, int *slot) {
    const char *path = options->result_path ? options->result_path : "";
    for (*slot = 0; *slot < plan->slot_count; (*slot)++)
        if (strcmp(plan->slots[*slot].name, options->result) == 0 &&
            strcmp(plan->slots[*slot].path, path) == 0)
            return OK;
    return INVALID(cx, "the model has no result '%s'", options->result);
}

static Status save_result(Run *run, const Plan *plan, Value *const *inputs) {
    Ctx *cx = run->cx;
    CLEANUP(store_close) Store *store = NULL;
    LOCAL_TEXT(file);
    Value *value;
    int slot;
    TRY(find_result(cx, plan, run->options, &slot));
    TRY(store_open(cx, plan, inputs, cx->heap.limit / 2, &store));
    TRY(store_get(store, slot, &value));
    if (value->kind != VALUE_TENSOR)
        return UNSUPPORTED(cx, "'%s' is not a tensor, so it has no .npy form", run->options->result);
    const Side *side = side_of_value(cx, plan, slot, value);
    NEED(cx, side);
    TRY(json_put(run->report.head, "result", side_json(cx, side), &cx->err));
    TRY(npy_encode(cx, value, &file));
    return file_write(run->options->save, file.bytes, file.length, &cx->err);
}

/* Recomputes one value of an earlier run. Both models are loaded, since generated inputs depend on both. */
static Status run_result(Run *run) {
    const Options *options = run->options;
    const Plan *baseline = NULL, *candidate;
    LOCAL_WORKLOAD(workload);
    Sample sample;

    if (options->against != AGAINST_NOTHING && options->side == SIDE_CANDIDATE)
        return UNSUPPORTED(run->cx, "onnxruntime's results are not recomputed; the baseline side has ours");
    if (run_kind_has_pair(options->kind))
        TRY(run_load(run, "baseline", options->baseline, 0, &baseline));
    TRY(run_load(run, baseline ? "candidate" : "model", baseline ? options->candidate : options->model, 0,
                 &candidate));
    TRY(workload_open(&workload, run, baseline, candidate));
    TRY(workload_read(&workload, (int)options->sample, &sample));
    Value *const *inputs[] = {sample.baseline, sample.candidate};
    Unrolled unrolled[2];
    TRY(baseline ? plan_unroll_pair(run->cx, (const Plan *[]){baseline, candidate}, inputs, unrolled)
                 : plan_unroll(run->cx, candidate, inputs[1], &unrolled[1]));
    int side = baseline && options->side == SIDE_BASELINE ? 0 : 1;
    TRY(save_result(run, unrolled[side].plan, inputs[side]));
    return report_conclude(&run->report, NULL, true, "The result was saved.", &run->cx->err);
}

static Status run_kind(Run *run) {
    const Options *options = run->options;
    TRY(ctx_open(run->cx, (int)options->threads, (size_t)options->memory_limit));
    run->cx->seed = (uint64_t)options->seed;
    run->cx->deadline = options->time_limit > 0 ? clock_seconds() + options->time_limit : 0;
    TRY(options_check(options, &run->cx->err));
    if (options->result)
        return run_result(run);
    switch (options->kind) {
    case RUN_COMPARE:
        return options->mode == MODE_NODES ? run_compare_nodes(run) : run_compare(run);
    case RUN_CHECK:
        return options->against == AGAINST_NOTHING ? run_check(run) : run_against(run);
    case RUN_FIX:
        return run_fix(run);
    case RUN_TRACE:
        return run_trace(run);
    default:
        return run_einsum(run);
    }
}

Status run_execute(Run *run, const Options *options, Progress progress) {
    *run = (Run){.cx = &run->context, .options = options, .progress = progress};
    Error *err = &run->cx->err;
    double started = clock_seconds();
    TRY(report_open(&run->report, run_kind_names[options->kind], err));
    if (run_kind(run) != OK) {
        Error cause = *err;
        TRY(report_fail(&run->report, &cause, err));
    }
    return json_put(run->report.head, "seconds", json_double(clock_seconds() - started), err);
}

void run_close(Run *run) {
    report_close(&run->report);
    ctx_close(&run->context);
}

int run_exit_status(const Run *run) {
    const char *state = json_string_value(json_object_get(run->report.head, "state"));
    if (!state || strcmp(state, "done") != 0)
        return 2;
    return json_is_true(json_object_get(run->report.head, "passed")) ? 0 : 1;
}
