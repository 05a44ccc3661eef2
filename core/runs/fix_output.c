/* Writes the mended model, so that no input is overwritten and no half of a file is ever seen. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "fix/draft.h"
#include "formats/write.h"
#include "model/codec.h"
#include "runs/fix.h"

static bool same_file(const char *first, const char *second) {
    struct stat a, b;
    return first && stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static bool is_among(const Strings *paths, const char *path) {
    VEC_EACH (item, paths)
        if (same_file(*item, path) || (strchr(*item, '=') && same_file(strchr(*item, '=') + 1, path)))
            return true;
    return false;
}

/* External data is known only by the bytes that were mapped, so an existing file is held against those. */
static bool is_mapped(Ctx *cx, const char *path) {
    struct stat own;
    char line[4352];
    bool found = false;
    FILE *maps = stat(path, &own) == 0 && cx->mappings.count ? fopen("/proc/self/maps", "re") : NULL;
    while (maps && !found && fgets(line, sizeof line, maps)) {
        line[strcspn(line, "\n")] = '\0';
        found = same_file(strchr(line, '/'), path);
    }
    if (maps)
        fclose(maps);
    return found;
}

static Status refuse_input(Run *run, const char *path) {
    const Options *options = run->options;
    struct stat own;
    if (same_file(options->baseline, path) || same_file(options->candidate, path) ||
        is_among(&options->inputs, path) || is_among(&options->baseline_inputs, path) ||
        is_among(&options->candidate_inputs, path) || is_among(&options->labels, path) ||
        is_mapped(run->cx, path))
        return INVALID(run->cx, "option 'output': that would overwrite '%s', which is one of the inputs",
                       path);
    if (stat(path, &own) == 0 && !S_ISREG(own.st_mode))
        return INVALID(run->cx, "option 'output': '%s' is not a regular file", path);
    return OK;
}

static const char *folder_of(Ctx *cx, const char *path) {
    return ctx_printf(cx, "%.*s", (int)(path_file(path) - path), path);
}

Status output_check(Run *run) {
    const char *path = run->options->output;
    if (!path)
        return INVALID(run->cx, "'output' is missing: a fix needs a file to write the model to");
    const char *folder = ctx_printf(run->cx, "%s.", folder_of(run->cx, path));
    NEED(run->cx, folder);
    if (access(folder, W_OK) != 0)
        return FAIL(&run->cx->err, ERR_IO, "option 'output': cannot write to '%s': %s", path,
                    strerror(errno));
    return refuse_input(run, path);
}

static Status write_zip(const char *path, const Text *model, const char *data_name, const Text *data,
                        Error *err) {
    CLEANUP(zip_close) ZipWriter *zip = NULL;
    TRY(zip_open(path, NULL, &zip, err));
    TRY(zip_add(zip, "model.onnx", model->bytes, model->length, err));
    if (data->length)
        TRY(zip_add(zip, data_name, data->bytes, data->length, err));
    return zip_finish(zip, err);
}

Status output_stage(Fix *fix, Staged *staged) {
    Ctx *cx = fix->run->cx;
    const char *path = fix->options.output;
    bool zipped =
        path_ends_with(path, ".zip") || (fix->options.one_file && fix->original->model->external_bytes);
    const char *data_name = ctx_printf(cx, "%s.data", zipped ? "model.onnx" : path_file(path)),
               *parent = folder_of(cx, path);
    char *folder = parent ? ctx_printf(cx, "%s.lockstep-XXXXXX", parent) : NULL;
    LOCAL_TEXT(model);
    LOCAL_TEXT(data);
    NEED(cx, data_name && folder);
    LOCAL_DRAFT(draft); /* which numbers the nodes, if nothing was mended */
    const Model *numbered;
    TRY(draft_open(&draft, cx, fix->mended->model));
    TRY(draft_finish(&draft, &numbered));
    TRY(model_rewrite(cx, fix->original->model, numbered, data_name, &model, &data));
    if (!mkdtemp(folder))
        return FAIL(&cx->err, ERR_IO, "cannot write beside '%s': %s", path, strerror(errno));
    /* A worker's sandbox lets no file change folders, so a single one lies beside the folder. */
    *staged =
        (Staged){folder, ctx_printf(cx, fix->options.one_file ? "%s-%s" : "%s/%s", folder, path_file(path)),
                 .bytes = (double)(model.length + data.length)};
    NEED(cx, staged->model);
    if (zipped || (fix->options.one_file && data.length))
        return write_zip(staged->model, &model, data_name, &data, &cx->err);
    if (data.length) {
        NEED(cx, staged->data = ctx_printf(cx, "%s/%s", folder, data_name));
        TRY(file_write(staged->data, data.bytes, data.length, &cx->err));
    }
    return file_write(staged->model, model.bytes, model.length, &cx->err);
}

Status output_publish(Run *run, Staged *staged) {
    const char *path = run->options->output, *data = ctx_printf(run->cx, "%s.data", path);
    NEED(run->cx, data);
    TRY(refuse_input(run, path));
    if (staged->data)
        TRY(refuse_input(run, data));
    if ((staged->data && rename(staged->data, data) != 0) || rename(staged->model, path) != 0)
        return FAIL(&run->cx->err, ERR_IO, "cannot write '%s': %s", path, strerror(errno));
    return OK;
}

void output_discard(Staged *staged) {
    if (staged->data)
        unlink(staged->data);
    if (staged->model)
        unlink(staged->model);
    if (staged->folder)
        rmdir(staged->folder);
}
