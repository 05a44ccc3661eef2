/* The trace kind of run: one model's results, in order. */
#include "formats/write.h"
#include "inputs/samples.h"
#include "runs/tracing.h"

typedef struct Saver {
    Run *run;
    ZipWriter *zip;
    Table saved; /* by name: whether it is a part of another value */
} Saver;

static void saver_close(Saver *saver) {
    zip_close(&saver->zip);
    table_free(&saver->saved);
}

/* An .npz holds only tensors, so the parts of other values are saved as NAME.0, NAME.1 and so on. */
static Status save_value(Saver *saver, const char *name, Value *value, bool is_part) {
    Ctx *cx = saver->run->cx;
    CTX_SCOPE(cx);
    NEED(cx, name);
    int saved = table_get_name(&saver->saved, name);
    if (saved == 0 && !is_part)
        return OK; /* a result that is also an output */
    if (saved >= 0)
        return INVALID(cx, "'%s' names both a result and a part of another, so both cannot be saved", name);
    TRY(table_set_name(&saver->saved, name, is_part, &cx->err));
    if (value->kind == VALUE_TENSOR)
        return npz_add(cx, saver->zip, name, value);
    size_t parts = value->kind == VALUE_MAP ? 2 : value->kind == VALUE_SEQUENCE ? value->count : 0;
    for (size_t k = 0; k < parts; k++)
        TRY(save_value(saver, ctx_printf(cx, "%s.%zu", name, k), value->items[k], true));
    return OK;
}

static Status save_side(void *observer, const Side *side, Value *value) {
    Saver *saver = observer;
    if (side->kind != ROW_OUTPUT && !(side->kind == ROW_RESULT && saver->run->options->all))
        return OK;
    return save_value(saver, path_join(saver->run->cx, side->path, side->name), value, false);
}

Status run_trace(Run *run) {
    Ctx *cx = run->cx;
    const Options *options = run->options;
    const Plan *plan;
    CLEANUP(samples_close) Samples samples = {0};
    Sample sample;
    TRY(run_load(run, "model", options->model, 0, &plan));
    TRY(samples_open(&samples, run, NULL, plan));
    TRY(samples_read(&samples, 0, &sample));
    if (samples.count > 1)
        TRY(report_warn(&run->report, &cx->err,
                        "A trace runs one sample, so only the first of the %d was used.", samples.count));

    CLEANUP(saver_close) Saver saver = {run};
    CLEANUP(trace_close) Trace trace = {"model", options->nested, options->save ? save_side : NULL, &saver};
    if (options->save)
        TRY(zip_open(options->save, NULL, &saver.zip, &cx->err));
    Status status = trace_model(run, plan, sample.candidate, &trace);
    TRY(trace_report_rows(run, &trace));
    TRY(status);
    if (options->save)
        TRY(zip_finish(saver.zip, &cx->err));
    TRY(outputs_warn_if_undeclared(run, "model", plan, trace.outputs));
    TRY(outputs_warn_if_weak(run, plan, trace.outputs));

    const char *summary = ctx_printf(cx, "The model ran: %zu rows, %d output%s.", trace.sides.count,
                                     plan->output_count, plan->output_count == 1 ? "" : "s");
    NEED(cx, summary);
    return report_conclude(&run->report, NULL, true, summary, &cx->err);
}
