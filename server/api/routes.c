/* The table of routes, and what every call goes through. */
#include <stdlib.h>
#include <string.h>

#include "api/call.h"
#include "api/fields.h"
#include "base/checked.h"
#include "base/clock.h"
#include "base/file.h"
#include "watch/log.h"

#define RENDERING "format column-size verbose"
#define RUN_FILTERS "project branch commit verdict diagnosis state kind passed label since "
#define PAGING "limit cursor"
#define OF_A_RUN "/v1/runs/*"

static const Route routes[] = {
    {"POST", "/v1/runs", "createRun", ROLE_WRITE, "wait gate " RENDERING, answer_create_run, BODY_FORM,
     admit_run},
    {"GET", "/v1/runs", "listRuns", ROLE_READ, RUN_FILTERS PAGING, answer_runs},
    {"GET", OF_A_RUN, "getRun", ROLE_READ, "wait since " RENDERING, answer_run},
    {"DELETE", OF_A_RUN, "deleteRun", ROLE_ADMIN, "", answer_delete_run},
    {"GET", OF_A_RUN "/rows", "listRows", ROLE_READ,
     "mark kind op-type name min-error min-local-error sort from fields " PAGING, answer_rows},
    {"GET", OF_A_RUN "/gate", "getGate", ROLE_READ, "wait since " RENDERING, answer_gate},
    {"GET", OF_A_RUN "/changes", "getChanges", ROLE_READ, "since", answer_changes},
    {"POST", OF_A_RUN "/cancel", "cancelRun", ROLE_WRITE, "", answer_cancel_run},
    {"GET", OF_A_RUN "/culprits/*/reproducer", "getReproducer", ROLE_READ, "", answer_reproducer},
    {"GET", OF_A_RUN "/rows/*/tensor", "getTensor", ROLE_READ, "side", answer_tensor},
    {"GET", OF_A_RUN "/model", "getModel", ROLE_READ, "", answer_model},
    {"GET", "/v1/trend", "getTrend", ROLE_READ, "output metric project branch label " PAGING, answer_trend},
    {"GET", "/v1/culprits", "listCulprits", ROLE_READ,
     "op-type cause nature evidence fingerprint accepted " RUN_FILTERS PAGING, answer_culprits},
    {"PUT", "/v1/blobs/*", "putBlob", ROLE_WRITE, "project", answer_put_blob, BODY_FILE, admit_blob},
    {"HEAD", "/v1/blobs/*", "hasBlob", ROLE_READ, "", answer_has_blob},
    {"GET", "/v1/baselines", "listBaselines", ROLE_READ, "project", answer_baselines},
    {"PUT", "/v1/baselines/*", "putBaseline", ROLE_WRITE, "project", answer_put_baseline, BODY_FORM,
     admit_baseline},
    {"GET", "/v1/baselines/*", "getBaseline", ROLE_READ, "project", answer_baseline},
    {"DELETE", "/v1/baselines/*", "deleteBaseline", ROLE_ADMIN, "project", answer_delete_baseline},
    {"GET", "/metrics", "getMetrics", ROLE_READ, NULL, answer_metrics},
    {"GET", "/healthz", "getHealth", ROLE_NONE, NULL, answer_health},
    {"GET", "/openapi.json", "getOpenapi", ROLE_NONE, NULL, answer_openapi},
    {"GET", "/", "getViewer", ROLE_NONE, NULL, answer_asset},
    {"GET", "/static/*", "getAsset", ROLE_NONE, NULL, answer_asset},
};

enum { ROOM_CHECK_BYTES = 1 << 20 };

static bool pattern_matches(const char *pattern, const char *path, Call *call) {
    memset(call->arguments, 0, sizeof call->arguments);
    for (int stars = 0; *pattern; pattern++) {
        size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (!length || length >= sizeof call->arguments[0])
            return false;
        if (*pattern == '*')
            memcpy(call->arguments[stars++], path, length);
        path += length;
    }
    return !*path;
}

static Status route_find(Call *call) {
    Request *request = call->request;
    bool head = strcmp(request->method, "HEAD") == 0;
    LOCAL_TEXT(allowed);
    for (const Route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (!pattern_matches(route->pattern, request->path, call))
            continue;
        if (strcmp(route->method, request->method) == 0 || (head && strcmp(route->method, "GET") == 0)) {
            call->route = route;
            return OK;
        }
        text_printf(&allowed, "%s%s", allowed.length ? ", " : "", route->method);
    }
    if (!allowed.length)
        return REFUSE(request, 404, "there is no route '%.200s'; %s/openapi.json lists them", request->path,
                      call_base(call));
    Status refusal =
        REFUSE(request, 405, "this route takes %s, not %.20s", text_string(&allowed), request->method);
    TRY(reply_problem(request, NULL));
    TRY(reply_header(request, MHD_HTTP_HEADER_ALLOW, text_string(&allowed)));
    return refusal;
}

static Status size_check(const Call *call, int64_t size) {
    int64_t most = call->service->config->max_upload;
    if (size > most)
        return REFUSE(call->request, 413,
                      "the upload is larger than this server's limit of %lld bytes; its operator can raise "
                      "--max-upload",
                      (long long)most);
    return OK;
}

static Status body_admit(Call *call) {
    if (call->service->draining)
        return REFUSE(call->request, 503, "the server is stopping; try again shortly");
    TRY(size_check(call, request_length(call->request)));
    TRY(room_check(call, request_length(call->request)));
    TRY(call->route->admit(call));
    if (call->route->body == BODY_FILE)
        return upload_open(&call->upload, call->store, call->err);
    return form_begin(&call->form, call->request, call->store, field_takes_files);
}

static Status call_begin(void *context, Request *request) {
    Service *service = context;
    Call *call = request->state = malloc(sizeof *call);
    if (!call)
        return FAIL_MEMORY(&request->err);
    *call = (Call){request, &request->err, service, service->store};
    TRY(route_find(call));
    TRY(access_check(call));
    if (call->route->parameters)
        TRY(query_allow(request, call->route->parameters));
    /* Here, once, so that no route can forget whose run it is. */
    if (strncmp(call->route->pattern, OF_A_RUN, strlen(OF_A_RUN)) == 0) {
        READ_TXN(txn, call->store, call->err);
        TRY(call_find_run(call, &txn, call->arguments[0]));
    }
    return call->route->body == BODY_NONE ? OK : body_admit(call);
}

static void uploads_discard(Call *call) {
    form_free(&call->form);
    upload_discard(&call->upload, call->store);
}

static Status body_take(Call *call, const char *bytes, size_t size) {
    int64_t received = call->request->received;
    TRY(size_check(call, received));
    if (call->route->body == BODY_NONE)
        return OK;
    if (received - call->room_checked_at >= ROOM_CHECK_BYTES) {
        call->room_checked_at = received;
        TRY(room_check(call, 0));
    }
    if (call->route->body == BODY_FILE)
        return upload_write(&call->upload, bytes, size, call->err);
    return form_receive(&call->form, bytes, size);
}

static Status call_receive(Request *request, const char *bytes, size_t size) {
    Status status = body_take(request->state, bytes, size);
    if (status != OK)
        uploads_discard(request->state);
    return status;
}

/* An upload that was moved among the blobs by a transaction that then failed. */
static void stray_drop(const Call *call, const Upload *upload) {
    Error err;
    if (upload->digest.hex[0] && !upload->name[0] &&
        blob_drop_if_stray(call->store, upload->digest.hex, &err) != OK)
        log_failure("stray_not_removed", &err);
}

static Status call_answer(Request *request) {
    Call *call = request->state;
    Status status = call->route->body == BODY_FORM ? form_finish(&call->form) : OK;
    if (status == OK)
        status = call->route->answer(call);
    if (status != OK) {
        stray_drop(call, &call->upload);
        VEC_EACH (part, &call->form.parts)
            stray_drop(call, &part->upload);
    }
    uploads_discard(call);
    return status;
}

static void call_record(const Call *call) {
    const Request *request = call->request;
    const char *operation = call->route ? call->route->operation : "none";
    /* As nginx has it, 499 is a client that left before its answer. */
    unsigned status = request->answered ? request->status : 499;
    double seconds = clock_seconds() - request->started;
    char labels[80];
    snprintf(labels, sizeof labels, "operation=\"%s\"", operation);
    meters_add(call->service->meters, METER_REQUEST_SECONDS, labels, seconds);
    snprintf(labels, sizeof labels, "operation=\"%s\",status=\"%u\"", operation, status);
    meters_add(call->service->meters, METER_REQUESTS, labels, 1);
    meters_add(call->service->meters, METER_RECEIVED_BYTES, "", (double)request->received);
    log_event(status >= 500 ? "error" : "info", "request",
              json_pack("{s:o, s:o, s:i, s:f, s:I, s:o*, s:s*, s:o*}", "method", json_text(request->method),
                        "path", json_text(request->path), "status", (int)status, "seconds", seconds,
                        "received", (json_int_t)request->received, "token",
                        call->grant.token ? json_integer(call->grant.token) : NULL, "run",
                        call->run.seq ? call->run.id : NULL, "detail",
                        request->refused ? json_text(request->err.message) : NULL));
}

static void call_end(Request *request) {
    Call *call = request->state;
    if (!call)
        return;
    uploads_discard(call);
    call_record(call);
    free(call);
}

Handler api_handler(Service *service) {
    return (Handler){call_begin, call_receive, call_answer, call_end, service};
}
