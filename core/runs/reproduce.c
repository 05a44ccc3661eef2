/* Writes culprits' reproducers: baseline.onnx, candidate.onnx and inputs.npz, in a folder or a zip. */
#include "base/path.h"
#include "formats/write.h"
#include "model/codec.h"
#include "runs/compare.h"

enum { FILE_COUNT = 3 };

static const char *const file_names[FILE_COUNT] = {"baseline.onnx", "candidate.onnx", "inputs.npz"};

typedef struct Files {
    Text contents[FILE_COUNT];
} Files;

static void files_free(Files *files) {
    for (int k = 0; k < FILE_COUNT; k++)
        text_free(&files->contents[k]);
}

static Status encode_files(Ctx *cx, const Reproducer *reproducer, Files *files) {
    CLEANUP(zip_close) ZipWriter *npz = NULL;
    if (!reproducer->baseline)
        return UNSUPPORTED(cx, "this culprit is no region that both models compute");
    const Graph *graph = &reproducer->baseline->graph;
    TRY(model_encode(cx, reproducer->baseline, &files->contents[0]));
    TRY(model_encode(cx, reproducer->candidate, &files->contents[1]));
    TRY(zip_open(NULL, &files->contents[2], &npz, &cx->err));
    for (int k = 0; k < graph->input_count; k++) {
        if (reproducer->inputs[k]->kind != VALUE_TENSOR)
            return UNSUPPORTED(cx, "this culprit reads a sequence, map or optional, which a reproducer's "
                                   "inputs.npz cannot hold");
        TRY(npz_add(cx, npz, graph->inputs[k].name, reproducer->inputs[k]));
    }
    return zip_finish(npz, &cx->err);
}

static Status write_zip(Ctx *cx, const Files *files, const char *path) {
    CLEANUP(zip_close) ZipWriter *zip = NULL;
    TRY(zip_open(path, NULL, &zip, &cx->err));
    for (int k = 0; k < FILE_COUNT; k++)
        TRY(zip_add(zip, file_names[k], files->contents[k].bytes, files->contents[k].length, &cx->err));
    return zip_finish(zip, &cx->err);
}

static Status write_reproducer(Ctx *cx, const Culprit *culprit, const char *path) {
    CLEANUP(files_free) Files files = {0};
    NEED(cx, path);
    TRY(encode_files(cx, &culprit->reproducer, &files));
    if (path_ends_with(path, ".zip"))
        return write_zip(cx, &files, path);
    TRY(folder_make(path, &cx->err));
    for (int k = 0; k < FILE_COUNT; k++) {
        const char *file = ctx_printf(cx, "%s/%s", path, file_names[k]);
        NEED(cx, file);
        TRY(file_write(file, files.contents[k].bytes, files.contents[k].length, &cx->err));
    }
    return OK;
}

/* The first culprit's files stand in the folder itself, and each culprit's in a numbered folder within. */
Status compare_write_reproducers(Compare *compare) {
    Run *run = compare->run;
    const char *path = run->options->reproducer;
    int64_t only = run->options->culprit;
    size_t count = compare->culprits.count;
    if (only >= (int64_t)count)
        return INVALID(run->cx, "there is no culprit %lld: the run has %zu", (long long)only, count);
    if (!count)
        return report_warn(&run->report, &run->cx->err, "There is no culprit, so no reproducer was written.");
    if (only >= 0 || path_ends_with(path, ".zip"))
        return write_reproducer(run->cx, compare->culprits.items[MAX(only, 0)].culprit, path);
    for (size_t k = 0; k < count; k++) {
        const Culprit *culprit = compare->culprits.items[k].culprit;
        Status status = write_reproducer(run->cx, culprit, ctx_printf(run->cx, "%s/%zu", path, k));
        if (status == OK && k == 0)
            status = write_reproducer(run->cx, culprit, path);
        if (status == ERR_UNSUPPORTED)
            status = report_warn(&run->report, &run->cx->err, "Culprit %zu has no reproducer: %s.", k,
                                 run->cx->err.message);
        TRY(status);
    }
    return OK;
}
