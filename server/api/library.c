/* Files kept for later runs: blobs and named baselines. */
#include <string.h>

#include "api/fields.h"
#include "store/baselines.h"
#include "store/space.h"

static Status digest_read(Call *call, Digest *digest) {
    if (strlen(call->arguments[0]) != DIGEST_LENGTH || !digest_parse(call->arguments[0], digest))
        return REFUSE(call->request, 400, "a blob is named by the 64 hex digits of its SHA-256");
    return OK;
}

Status admit_blob(Call *call) {
    const char *project;
    TRY(digest_read(call, &(Digest){0}));
    return access_query_project(call, &project);
}

/* The answer is the same whether or not the blob was known, or it would tell of other projects' files. */
Status answer_put_blob(Call *call) {
    Upload *upload = &call->upload;
    const char *project;
    Digest named;
    TRY(digest_read(call, &named));
    TRY(access_query_project(call, &project));
    TRY(upload_finish(upload, call->store, call->err));
    if (strcmp(named.hex, upload->digest.hex) != 0)
        return REFUSE(
            call->request, 422,
            "the body's SHA-256 is %s, not the one in the path; send the file as it is, as curl -T does",
            upload->digest.hex);
    WRITE_TXN(txn, call->store, call->err);
    TRY(blob_add(&txn, upload, project));
    TRY(txn_commit(&txn));
    json_auto_t *blob = json_pack("{s:s, s:I}", "sha256", named.hex, "size", (json_int_t)upload->size);
    return reply_json(call->request, 201, MEDIA_JSON, blob);
}

/* Whoever asks is about to name the blob in a form, so its period of grace starts anew. */
static Status blob_reserve(Call *call, const char *sha256) {
    int64_t size;
    WRITE_TXN(txn, call->store, call->err);
    TRY(blob_size(&txn, sha256, access_scope(call), &size));
    if (size < 0)
        return REFUSE(call->request, 404, "there is no such blob");
    TRY(blob_touch(&txn, sha256));
    return txn_commit(&txn);
}

/* A damaged blob counts as absent, so that the client sends it again. */
Status answer_has_blob(Call *call) {
    Digest named;
    bool sound;
    TRY(digest_read(call, &named));
    TRY(blob_reserve(call, named.hex));
    TRY(blob_inspect(call->store, named.hex, NULL, &sound, call->err));
    if (!sound)
        return REFUSE(call->request, 404, "the blob %s is damaged or missing", named.hex);
    return reply_static(call->request, 200, NULL, "", 0);
}

Status admit_baseline(Call *call) {
    static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-";
    const char *name = call->arguments[0], *project;
    if (name[strspn(name, allowed)] || strchr(".-", name[0]) || strlen(name) > 100)
        return REFUSE(
            call->request, 400,
            "a baseline's name is up to 100 letters, digits and _ . -, and does not start with . or -");
    return access_query_project(call, &project);
}

static Status baseline_check(Call *call, const Submission *form) {
    if (form->kind || form->branch || form->commit || form->baseline_name || json_object_size(form->labels) ||
        fields_find(form->fields, "candidate"))
        return REFUSE(call->request, 400,
                      "a baseline holds a comparison's files and options, but no candidate, kind, branch, "
                      "commit, label or baseline-name");
    json_auto_t *whole = json_pack("[{s:s, s:s}]", "name", "candidate", "value", "to come");
    TRY(fields_inherit(whole, form->fields, call->err));
    return fields_check(call, "compare", whole, &(Rendering){0});
}

static Status baseline_find(Call *call, Txn *txn, const char *project, json_t **baseline) {
    TRY(baseline_read(txn, project, call->arguments[0], baseline));
    if (!*baseline)
        return REFUSE(call->request, 404, "there is no baseline '%s' %s", call->arguments[0],
                      *project ? "in this project" : "outside a project; add ?project=");
    return OK;
}

Status answer_put_baseline(Call *call) {
    CLEANUP(submission_free) Submission form = {0};
    json_auto_t *baseline = NULL;
    const char *project;
    TRY(submission_read(call, &form));
    TRY(access_query_project(call, &project));
    if (form.project && *project && strcmp(form.project, project) != 0)
        return REFUSE(call->request, access_scope(call) ? 403 : 400,
                      "the form names the project '%s', not '%s'", form.project, project);
    project = form.project ? form.project : project;
    TRY(baseline_check(call, &form));

    WRITE_TXN(txn, call->store, call->err);
    TRY(fields_resolve(call, &txn, form.fields));
    TRY(form_store_uploads(&call->form, &txn, project));
    TRY(baseline_put(&txn, project, call->arguments[0], form.fields));
    TRY(baseline_find(call, &txn, project, &baseline));
    TRY(txn_commit(&txn));
    return reply_json(call->request, 200, MEDIA_JSON, baseline);
}

Status answer_baseline(Call *call) {
    json_auto_t *baseline = NULL;
    const char *project;
    TRY(access_query_project(call, &project));
    READ_TXN(txn, call->store, call->err);
    TRY(baseline_find(call, &txn, project, &baseline));
    return reply_json(call->request, 200, MEDIA_JSON, baseline);
}

Status answer_baselines(Call *call) {
    json_auto_t *baselines = NULL;
    const char *project;
    TRY(access_project(call, query_value(call->request, "project"), &project));
    READ_TXN(txn, call->store, call->err);
    TRY(baselines_read(&txn, project, &baselines));
    json_auto_t *page = json_pack("{s:O}", "baselines", baselines);
    return reply_json(call->request, 200, MEDIA_JSON, page);
}

Status answer_delete_baseline(Call *call) {
    json_auto_t *baseline = NULL;
    const char *project;
    TRY(access_query_project(call, &project));
    DELETING_TXN(txn, call->store, call->err);
    TRY(baseline_find(call, &txn, project, &baseline));
    TRY(baseline_delete(&txn, project, call->arguments[0]));
    TRY(txn_commit(&txn));
    return reply_static(call->request, 204, NULL, "", 0);
}
