/* Making, cancelling and deleting runs. */
#include <string.h>

#include "api/fields.h"
#include "store/baselines.h"
#include "store/space.h"
#include "watch/log.h"

#define IDEMPOTENCY_KEY "Idempotency-Key"

/* So that one project cannot shut the others out, a full queue still takes one run of each, up to twice its
 * limit. The project is NULL while it is not known. */
static Status queue_check(Call *call, Txn *txn, const char *project) {
    int64_t most = call->service->config->max_queue, queued, own = 0;
    TRY(runs_count_unfinished(txn, "queued", NULL, &queued));
    if (queued >= most && project)
        TRY(runs_count_unfinished(txn, "queued", project, &own));
    if (own || queued >= 2 * most)
        return REFUSE(call->request, 429, "the queue is at its limit of %lld runs; try again shortly",
                      (long long)most);
    return OK;
}

Status admit_run(Call *call) {
    const char *key = request_header(call->request, IDEMPOTENCY_KEY);
    TRY(wish_read(call, &(Wish){0}));
    /* A retry must get its run even when the queue is full. */
    if (key)
        return *key ? name_check(IDEMPOTENCY_KEY, key, call->err)
                    : REFUSE(call->request, 400, IDEMPOTENCY_KEY " is empty");
    READ_TXN(txn, call->store, call->err);
    return queue_check(call, &txn, access_scope(call));
}

/* Of content alone: a retry may name by its hash a file that the first attempt uploaded. */
static Status fingerprint_take(const Submission *form, const char *kind, Digest *fingerprint, Error *err) {
    json_auto_t *content = json_pack("[s, s?, s?, s?, O, o]", kind, form->branch, form->commit,
                                     form->baseline_name, form->labels, json_deep_copy(form->fields));
    const json_t *fields = json_array_get(content, 5);
    for (size_t i = 0; i < json_array_size(fields); i++) {
        json_t *field = json_array_get(fields, i);
        json_object_del(field, "size");
        if (!json_object_get(field, "external_data"))
            json_object_del(field, "file_name");
    }
    LOCAL_STRING(text) = json_compact(content);
    if (!text)
        return FAIL_MEMORY(err);
    *fingerprint = digest_text(text);
    return OK;
}

static Status baseline_apply(Call *call, Txn *txn, const Submission *form, const char *project) {
    json_auto_t *baseline = NULL;
    TRY(baseline_read(txn, project, form->baseline_name, &baseline));
    if (!baseline)
        return REFUSE(call->request, 422,
                      "there is no baseline '%s' %s%s%s; PUT it to %s/v1/baselines/ first",
                      form->baseline_name, *project ? "in the project '" : "outside a project", project,
                      *project ? "'" : "", call_base(call));
    return fields_inherit(form->fields, json_object_get(baseline, "request"), call->err);
}

/* A retry goes by the fields of its run, since the baseline that it names may have changed or gone. */
static Status run_repeat(Call *call, Txn *txn, Submission *form, Rendering *rendering) {
    json_decref(form->fields);
    TRY(run_read_fields(txn, call->run.seq, &form->fields));
    return fields_check(call, call->run.kind, form->fields, rendering);
}

static Status run_accept(Call *call, Submission *form, const NewRun *run, Rendering *rendering) {
    WRITE_TXN(txn, call->store, call->err);
    bool same = true;
    if (run->idempotency_key)
        TRY(run_find_repeat(&txn, run, &call->run, &same));
    if (!same)
        return REFUSE(call->request, 422,
                      "this " IDEMPOTENCY_KEY " was used for a different request (run %s); use a new key",
                      call->run.id);
    if (call->run.seq)
        return run_repeat(call, &txn, form, rendering);
    TRY(fields_resolve(call, &txn, form->fields));
    if (form->baseline_name)
        TRY(baseline_apply(call, &txn, form, run->project));
    TRY(fields_check(call, run->kind, form->fields, rendering));

    TRY(queue_check(call, &txn, run->project));
    TRY(form_store_uploads(&call->form, &txn, run->project));
    TRY(run_insert(&txn, run, &call->run));
    return txn_commit(&txn);
}

/* The form may say how to render the answer, as the command line does. The query comes first. */
static Status run_submit(Call *call, Wish *wish) {
    CLEANUP(submission_free) Submission form = {0};
    TRY(submission_read(call, &form));
    Digest fingerprint;
    NewRun run = {.kind = form.kind ? form.kind : "compare",
                  .branch = form.branch,
                  .commit = form.commit,
                  .labels = form.labels,
                  .fields = form.fields,
                  .idempotency_key = request_header(call->request, IDEMPOTENCY_KEY),
                  .fingerprint = fingerprint.hex};
    TRY(access_project(call, form.project ? form.project : "", &run.project));
    TRY(fingerprint_take(&form, run.kind, &fingerprint, call->err));
    TRY(run_accept(call, &form, &run, &wish->rendering));
    queue_tell_added(call->service->queue);
    wish->has_format = fields_find(form.fields, "format") != NULL;
    return OK;
}

Status answer_create_run(Call *call) {
    Wish wish = {0};
    TRY(run_submit(call, &wish));
    TRY(wish_read(call, &wish));
    form_free(&call->form);
    return reply_new_run(call, &wish);
}

/* Cancels the run unless it has ended, and may then delete it. */
static Status run_withdraw(Call *call, bool remove) {
    bool cancelled;
    DELETING_TXN(txn, call->store, call->err);
    TRY(call_find_run(call, &txn, call->arguments[0]));
    TRY(run_abort(&txn, call->run.seq, "cancelled", "The run was cancelled.", &cancelled));
    if (remove)
        TRY(run_delete(&txn, call->run.seq));
    TRY(txn_commit(&txn));
    queue_tell_ended(call->service->queue, call->run.seq, remove);
    if (cancelled) {
        meters_add(call->service->meters, METER_RUNS_ENDED, "state=\"cancelled\"", 1);
        log_event("info", "run_ended", json_pack("{s:s, s:s}", "run", call->run.id, "state", "cancelled"));
    }
    return OK;
}

Status answer_cancel_run(Call *call) {
    TRY(run_withdraw(call, false));
    if (call->run.ended && strcmp(call->run.state, "cancelled") != 0)
        return REFUSE(call->request, 409, "the run has ended already, as '%s'", call->run.state);
    return answer_run(call);
}

Status answer_delete_run(Call *call) {
    TRY(run_withdraw(call, true));
    return reply_static(call->request, 204, NULL, "", 0);
}
