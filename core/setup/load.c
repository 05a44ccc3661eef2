#include "setup/load.h"

#include <libgen.h>
#include <limits.h>
#include <string.h>

#include "base/path.h"
#include "formats/archive.h"
#include "model/codec.h"
#include "setup/defaults.h"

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

/* The one .onnx file. Hidden ones do not count: macOS adds a "._" twin of each file. */
static Status archive_find_model(Ctx *cx, const Archive *archive, const Member **model) {
    bool pickled = false;
    *model = NULL;
    for (size_t k = 0; k < archive->count; k++) {
        const Member *member = &archive->members[k];
        pickled |= path_ends_with(member->name, "data.pkl");
        if (!path_ends_with(member->name, ".onnx") || path_file(member->name)[0] == '.')
            continue;
        if (*model)
            return INVALID(cx, "the archive must hold one model, but has '%s' and '%s'", (*model)->name,
                           member->name);
        *model = member;
    }
    if (!*model && pickled)
        return INVALID(cx,
                       "the file is not an ONNX model: it is a PyTorch checkpoint; export the model to ONNX");
    return *model ? OK : INVALID(cx, "the file is an archive with no .onnx file in it");
}

typedef struct Bundle {
    Ctx *cx;
    Archive archive;
    const Member *model;
} Bundle;

/* A location is relative to the model's own folder within the archive. */
static Status bundle_open(void *source, const char *location, Bytes *bytes) {
    const Bundle *bundle = source;
    const char *model = bundle->model->name;
    while (strncmp(location, "./", 2) == 0)
        location += 2;
    const char *name = ctx_printf(bundle->cx, "%.*s%s", (int)(path_file(model) - model), model, location);
    NEED(bundle->cx, name);
    const Member *member = archive_find(&bundle->archive, name);
    if (member)
        *bytes = member->bytes.data ? member->bytes : (Bytes){(const uint8_t *)""};
    return OK;
}

static Status archive_decode(Ctx *cx, Bytes bytes, bool data_optional, const Model **model) {
    Bundle bundle = {cx};
    ModelFiles files = {.optional = data_optional, .open = bundle_open, .source = &bundle};
    TRY(archive_read(cx, bytes, &bundle.archive));
    TRY(archive_find_model(cx, &bundle.archive, &bundle.model));
    return model_decode(cx, bundle.model->bytes, &files, model);
}

static json_t *opsets_json(const Opsets *opsets) {
    json_t *object = json_object();
    for (int k = 0; k < opsets->count; k++) {
        const char *domain = opsets->items[k].domain;
        object =
            json_with(object, domain[0] ? domain : "ai.onnx", json_integer(opsets_version(opsets, domain)));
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
    json_t *entry = json_pack("{s:o, s:I, s:o, s:I, s:o, s:i, s:I}", "file", json_text(path_file(path)),
                              "bytes", (json_int_t)size, "producer", json_text(model->producer), "ir_version",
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
    bool data_optional = plan_flags & PLAN_ALLOW_UNKNOWN; /* structures can differ without the weights */
    TRY(archive_recognise(bytes) ? archive_decode(cx, bytes, data_optional, &model)
                                 : file_decode(cx, path, bytes, data_optional, &model));
    TRY(model_record(run, role, path, bytes.size, model));
    const Options *options = run->options;
    TRY(defaults_override(
        run, strcmp(role, "baseline") == 0 ? &options->baseline_inputs : &options->candidate_inputs, &model));
    TRY(plan_build(cx, model, plan_flags, plan));
    /* Tolerances go by the baseline's names. With references, they are checked once those are read. */
    if (strcmp(role, "candidate") != 0 && !run->options->references.count)
        TRY(options_check_tolerances(run->options, *plan, &(Strings){0}, &cx->err));
    for (int k = 0; k < (*plan)->warning_count; k++)
        TRY(report_warn(&run->report, &cx->err, "%s: %s", role, (*plan)->warnings[k]));
    return OK;
}

Status run_load(Run *run, const char *role, const char *path, unsigned plan_flags, const Plan **plan) {
    run_tell(run, "loading", 0);
    TRY_IN(&run->cx->err, model_load(run, role, path, plan_flags, plan), "%s", role);
    return OK;
}
