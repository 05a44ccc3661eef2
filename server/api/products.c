/* Downloads. But for a fix's model they are not stored: a worker makes each by doing the run's job again with
 * a few more options, and holds it against the stored report. */
#include <fcntl.h>
#include <string.h>

#include "api/call.h"
#include "base/parse.h"
#include "base/path.h"
#include "jobs/job.h"
#include "store/blobs.h"
#include "store/history.h"
#include "store/rows.h"

typedef struct Product {
    const char *path, *media_type; /* the path is within the job's folder */
    /* Adds to the job what makes it. */
    Status (*order)(Call *call, Txn *txn, const char *path, json_t *job);
} Product;

static Status index_read(Call *call, const char *what, int64_t *index) {
    if (integer_parse(call->arguments[1], 0, INT64_MAX, index, call->err) != OK)
        return REFUSE(call->request, 400, "a %s is named by its number from 0, not '%s'", what,
                      call->arguments[1]);
    return OK;
}

/* Takes the reference of an object of options. */
static Status options_add(Call *call, json_t *job, json_t *given) {
    json_auto_t *options = given;
    const char *name;
    json_t *value;
    json_object_foreach (options, name, value)
        TRY(job_set(job, name, json_incref(value), call->err));
    return options ? OK : FAIL_MEMORY(call->err);
}

static Status reproducer_order(Call *call, Txn *txn, const char *path, json_t *job) {
    json_t *culprit;
    int64_t index, count;
    TRY(index_read(call, "culprit", &index));
    TRY(history_read_culprit(txn, call->run.seq, index, &culprit, &count));
    if (!culprit)
        return REFUSE(call->request, 404, "there is no culprit %lld: the run has %lld, counted from 0",
                      (long long)index, (long long)count);
    TRY(json_put(job, JOB_STORED_CULPRIT, culprit, call->err));
    return options_add(call, job, json_pack("{s:s, s:s}", "reproducer", path, "culprit", call->arguments[1]));
}

static Status tensor_order(Call *call, Txn *txn, const char *path, json_t *job) {
    static const char *const sides[] = {"candidate", "baseline", NULL};
    json_auto_t *side = NULL;
    int64_t index;
    int which = 0;
    TRY(index_read(call, "row", &index));
    TRY(query_choice(call->request, "side", sides, &which));
    TRY(row_read_side(txn, call->run.seq, index, sides[which], &side));
    if (!side)
        return REFUSE(call->request, 404, "the run has no row %lld", (long long)index);
    if (!member_text(side, "name"))
        return REFUSE(call->request, 404, "row %lld has no %s side", (long long)index, sides[which]);
    TRY(json_put(job, JOB_STORED_SIDE, json_incref(json_object_get(side, "text")), call->err));
    return options_add(call, job,
                       json_pack("{s:s, s:s*, s:s, s:s, s:s}", "result", member_text(side, "name"),
                                 "result-path", member_text(side, "path"), "side", sides[which], "sample",
                                 member_text(side, "sample"), "save", path));
}

static Status model_order(Call *call, Txn *txn, const char *path, json_t *job) {
    (void)txn;
    if (strcmp(call->run.kind, "einsum") != 0)
        return REFUSE(call->request, 404, "only a fix or an einsum run has a model, and this is a %s",
                      call->run.kind);
    return options_add(call, job, json_pack("{s:s, s:s}", "export", path, "export-only", "true"));
}

static Status run_find_ended(Call *call, Txn *txn) {
    TRY(call_find_run(call, txn, call->run.id));
    if (!call->run.ended)
        return REFUSE(call->request, 409, "the run is still %s; wait for it with ?wait=", call->run.state);
    return OK;
}

static Status product_describe(Call *call, const Product *product, json_t **job) {
    json_auto_t *fields = NULL;
    READ_TXN(txn, call->store, call->err);
    TRY(run_find_ended(call, &txn));
    if (strcmp(call->run.kind, "fix") == 0)
        return REFUSE(
            call->request, 404,
            "a fix has no tensors or reproducers; start a comparison with the model that it wrote, as "
            "candidate=sha256:HEX from its 'written'");
    TRY(run_read_fields(&txn, call->run.seq, &fields));
    TRY(job_describe(call->run.kind, fields, job, call->err));
    TRY(json_put(*job, JOB_PRODUCT, json_string(product->path), call->err));
    return product->order(call, &txn, product->path, *job);
}

static Status reply_download(Call *call, const char *name, const char *media_type, int fd) {
    char disposition[80];
    snprintf(disposition, sizeof disposition, "attachment; filename=\"%s\"", name);
    TRY(reply_file(call->request, 200, media_type, fd));
    return reply_header(call->request, MHD_HTTP_HEADER_CONTENT_DISPOSITION, disposition);
}

static Status reply_product(Call *call, const Product *product) {
    json_auto_t *job = NULL;
    const char *name = strrchr(product->path, '/') + 1;
    int fd = -1;
    TRY(product_describe(call, product, &job));
    Status status =
        queue_make_product(call->service->queue, &call->run, job, call_client(call), &fd, call->err);
    if (status != OK)
        return call_explain_failure(call, name);
    return reply_download(call, name, product->media_type, fd);
}

Status answer_reproducer(Call *call) {
    return reply_product(call, &(Product){JOB_OUT "/reproducer.zip", "application/zip", reproducer_order});
}

Status answer_tensor(Call *call) {
    return reply_product(call, &(Product){JOB_OUT "/tensor.npy", "application/octet-stream", tensor_order});
}

static Status written_find(Call *call, json_t **written) {
    READ_TXN(txn, call->store, call->err);
    TRY(run_find_ended(call, &txn));
    TRY(blob_read_made(&txn, call->run.seq, written));
    return *written ? OK : REFUSE(call->request, 404, "the fix wrote no model; the run's summary says why");
}

static Status reply_written(Call *call) {
    json_auto_t *written = NULL;
    bool sound;
    TRY(written_find(call, &written));
    const char *sha256 = member_text(written, "sha256"), *name = member_text(written, "file_name");
    TRY(blob_inspect(call->store, sha256, NULL, &sound, call->err));
    int fd = sound ? open(blob_path(call->store->folder.text, sha256).text, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return REFUSE(
            call->request, 422,
            "the server's copy of the model (sha256:%s) is damaged or missing; submit the fix again", sha256);
    return reply_download(call, name,
                          path_ends_with(name, ".zip") ? "application/zip" : "application/octet-stream", fd);
}

Status answer_model(Call *call) {
    if (strcmp(call->run.kind, "fix") == 0)
        return reply_written(call);
    return reply_product(call, &(Product){JOB_OUT "/einsum.onnx", "application/octet-stream", model_order});
}
