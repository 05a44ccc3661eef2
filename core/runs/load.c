/* From a path to a plan. */
#include <libgen.h>
#include <limits.h>
#include <string.h>

#include "model/codec.h"
#include "runs/run.h"

static const char *path_folder(Ctx *cx, const char *path) {
    char *copy = ctx_string(cx, path, strlen(path));
    return copy ? dirname(copy) : NULL;
}

static Status file_decode(Ctx *cx, const char *path, Bytes bytes, bool data_optional, const Model **model) {
    char real_path[PATH_MAX];
    ModelFiles files = {.folder = path_folder(cx, path), .optional = data_optional};
    NEED(cx, files.folder);
    files.linked_folder = realpath(path, real_path) ? dirname(real_path) : NULL;
    return model_decode(cx, bytes, &files, model);
}

static json_t *opsets_json(const Opsets *opsets) {
    json_t *object = json_object();
    for (int k = 0; object && k < opsets->count; k++) {
        const char *domain = opsets->items[k].domain;
        json_t *version = json_integer(opsets_version(opsets, domain));
        if (json_object_set_new(object, domain[0] ? domain : "ai.onnx", version) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

static Status model_record(Run *run, const char *role, const char *path, size_t size, const Model *model) {
    Error *err = &run->cx->err;
    size_t parameters = 0;
    for (int k = 0; k < model->graph.initializer_count; k++)
        parameters += model->graph.initializers[k].tensor->count;
    if (!json_object_get(run->report.head, "models"))
        TRY(json_put(run->report.head, "models", json_object(), err));
    const char *slash = strrchr(path, '/');
    json_t *entry =
        json_pack("{s:o, s:I, s:o, s:I, s:o, s:i, s:I}", "file", json_text(slash ? slash + 1 : path), "bytes",
                  (json_int_t)size, "producer", json_text(model->producer), "ir_version",
                  (json_int_t)model->ir_version, "opsets", opsets_json(&model->opsets), "nodes",
                  model->graph.node_count, "parameters", (json_int_t)parameters);
    return json_put(json_object_get(run->report.head, "models"), role, entry, err);
}

static Status model_load(Run *run, const char *role, const char *path, unsigned plan_flags,
                         const Plan **plan) {
    Ctx *cx = run->cx;
    Bytes bytes;
    const Model *model;
    TRY(ctx_map(cx, path, &bytes));
    /* Structure can be compared without the weights. */
    TRY(file_decode(cx, path, bytes, (plan_flags & PLAN_ALLOW_UNKNOWN) != 0, &model));
    TRY(model_record(run, role, path, bytes.size, model));
    TRY(plan_build(cx, model, plan_flags, plan));
    for (int k = 0; k < (*plan)->warning_count; k++)
        TRY(report_warn(&run->report, &cx->err, "%s: %s", role, (*plan)->warnings[k]));
    return OK;
}

Status run_load(Run *run, const char *role, const char *path, unsigned plan_flags, const Plan **plan) {
    run_tell(run, "loading", 0);
    Status status = model_load(run, role, path, plan_flags, plan);
    if (status != OK)
        error_prefix(&run->cx->err, "%s", role);
    return status;
}
