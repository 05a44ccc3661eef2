/* Downloads that are not stored. A worker makes each by doing the run's job again with a few more
 * options, which gives the same values because runs are deterministic. */
#include <string.h>

#include "api/call.h"
#include "jobs/job.h"
#include "store/history.h"
#include "store/rows.h"

typedef struct Product {
    const char *path, *media_type; /* the path is within the job's folder */
    /* Gives the options that make it, as an object. */
    Status (*order)(Call *call, Txn *txn, const json_t *run, const char *path, json_t **options);
} Product;

static Status index_read(Call *call, const char *what, int64_t *index) {
    if (!count_parse(call->arguments[1], index))
        return REFUSE(call->request, 400, "a %s is named by its number from 0, not '%s'", what,
                      call->arguments[1]);
    return OK;
}

static Status reproducer_order(Call *call, Txn *txn, const json_t *run, const char *path, json_t **options) {
    size_t count = json_array_size(json_object_get(run, "culprits"));
    int64_t index;
    (void)txn;
    TRY(index_read(call, "culprit", &index));
    if ((uint64_t)index >= count)
        return REFUSE(call->request, 404, "there is no culprit %lld: the run has %zu, counted from 0",
                      (long long)index, count);
    *options = json_pack("{s:s, s:s}", "reproducer", path, "culprit", call->arguments[1]);
    return OK;
}

static Status tensor_order(Call *call, Txn *txn, const json_t *run, const char *path, json_t **options) {
    static const char *const sides[] = {"candidate", "baseline", NULL};
    json_auto_t *row = NULL;
    int64_t index;
    int which = 0;
    TRY(index_read(call, "row", &index));
    TRY(query_choice(call->request, "side", sides, &which));
    TRY(row_read(txn, call->run.seq, index, &row));
    const json_t *side = json_object_get(row, sides[which]);
    if (!row)
        return REFUSE(call->request, 404, "the run has no row %lld", (long long)index);
    if (!member_text(side, "name"))
        return REFUSE(call->request, 404, "row %lld has no %s side", (long long)index, sides[which]);
    *options =
        json_pack("{s:s, s:s*, s:s, s:o, s:s}", "result", member_text(side, "name"), "result-path",
                  member_text(side, "path"), "side", sides[which], "sample",
                  json_textf("%lld", json_integer_value(json_object_get(run, "sample"))), "save", path);
    return OK;
}

static Status model_order(Call *call, Txn *txn, const json_t *run, const char *path, json_t **options) {
    (void)txn, (void)run;
    if (strcmp(call->run.kind, "einsum") != 0)
        return REFUSE(call->request, 404, "only an einsum run has a model, and this is a %s", call->run.kind);
    *options = json_pack("{s:s, s:s}", "export", path, "export-only", "true");
    return OK;
}

static Status product_describe(Call *call, const Product *product, json_t **description) {
    json_auto_t *run = NULL, *options = NULL;
    READ_TXN(txn, call->store, call->err);
    TRY(call_find_run(call, &txn, call->run.id));
    if (!call->run.ended)
        return REFUSE(call->request, 409, "the run is still %s; wait for it with ?wait=", call->run.state);
    TRY(history_read_run(&txn, call->run.seq, &run));
    TRY(product->order(call, &txn, run, product->path, &options));
    if (!options)
        return FAIL_MEMORY(call->err);
    TRY(job_describe(call->run.kind, json_object_get(run, "request"), description, call->err));
    const char *name;
    json_t *value;
    json_object_foreach (options, name, value)
        TRY(job_set(*description, name, json_incref(value), call->err));
    return OK;
}

static Status reply_product(Call *call, const Product *product) {
    json_auto_t *description = NULL;
    const char *name = strrchr(product->path, '/') + 1;
    int fd = -1;
    TRY(product_describe(call, product, &description));
    Status status = queue_make_product(call->service->queue, description, product->path, call_client(call),
                                       &fd, call->err);
    if (status == ERR_UNSUPPORTED || (status == ERR_INVALID && call->service->draining))
        return REFUSE(call->request, call->service->draining ? 503 : 429, "%s", call->err->message);
    if (status == ERR_INVALID)
        return REFUSE(call->request, 422, "cannot make %s: %s", name, call->err->message);
    TRY(status);
    return reply_file(call->request, product->media_type, name, fd);
}

Status answer_reproducer(Call *call) {
    return reply_product(call, &(Product){JOB_OUT "/reproducer.zip", "application/zip", reproducer_order});
}

Status answer_tensor(Call *call) {
    return reply_product(call, &(Product){JOB_OUT "/tensor.npy", "application/octet-stream", tensor_order});
}

Status answer_model(Call *call) {
    return reply_product(call, &(Product){JOB_OUT "/einsum.onnx", "application/octet-stream", model_order});
}
