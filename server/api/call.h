/* A request that has been matched to a route. For the files of api/ alone. */
#pragma once

#include "api/api.h"
#include "http/form.h"
#include "report/render.h"
#include "store/runs.h"
#include "store/tokens.h"

#define MEDIA_JSON "application/json"

typedef struct Call Call;

typedef enum Body { BODY_NONE, BODY_FORM, BODY_FILE } Body;

typedef struct Route {
    const char *method, *pattern; /* a * stands for one segment */
    const char *operation;        /* its id in openapi.json */
    Role role;
    const char *parameters; /* of the query, with spaces between */
    Status (*answer)(Call *call);
    Body body;
    Status (*admit)(Call *call); /* checks that can spare the client its upload; may be NULL */
} Route;

struct Call {
    Request *request;
    Error *err;
    Service *service;
    Storage *store;
    const Route *route;
    char arguments[2][128]; /* what the pattern's stars matched */
    Grant grant;
    RunRecord run; /* the one that the path names, or that the call has made */
    Form form;
    Upload upload;
    int64_t room_checked_at; /* in bytes received */
};

/* What goes before a path in a link or a hint. */
static inline const char *call_base(const Call *call) {
    return call->service->config->public_url ?: "";
}

/* access.c */

/* Fills the grant, or refuses. */
MUST_USE Status access_check(Call *call);

/* The project that the token is confined to, or NULL. */
const char *access_scope(const Call *call);

/* Settles which project is meant, given the one asked for. Either may be NULL. */
MUST_USE Status access_project(Call *call, const char *asked, const char **project);

/* The same for the query's `project`, where "" stands for no project. */
MUST_USE Status access_query_project(Call *call, const char **project);

/* room.c */

/* Refuses an upload of this many more bytes if, even after a sweep, there is no room for it. */
MUST_USE Status room_check(const Call *call, int64_t coming);

/* reports.c */

/* How the client wants a run shown. */
typedef struct Wish {
    double wait; /* negative if not given */
    bool gate, has_format;
    Rendering rendering;
} Wish;

MUST_USE Status wish_read(Call *call, Wish *wish);

/* Finds the run anew, or refuses with 404. */
MUST_USE Status call_find_run(Call *call, Txn *txn, const char *id);

/* The run to hold the call's against: the query's `since`, or else the last one like it. 0 if there is none.
 */
MUST_USE Status call_find_earlier(Call *call, Txn *txn, int64_t *earlier);
Client call_client(const Call *call);

/* Refuses with the status that suits the error of making something, as "tensor.npy", from the call's run. */
Status call_explain_failure(Call *call, const char *what);

/* Waits as wished, and answers a POST with the run. */
MUST_USE Status reply_new_run(Call *call, const Wish *wish);

/* The routes. */
Status admit_run(Call *call);
Status answer_create_run(Call *call);
Status answer_cancel_run(Call *call);
Status answer_delete_run(Call *call);

Status answer_run(Call *call);
Status answer_gate(Call *call);

Status answer_runs(Call *call);
Status answer_rows(Call *call);
Status answer_culprits(Call *call);
Status answer_changes(Call *call);
Status answer_trend(Call *call);

Status answer_reproducer(Call *call);
Status answer_tensor(Call *call);
Status answer_model(Call *call);

Status admit_blob(Call *call);
Status answer_put_blob(Call *call);
Status answer_has_blob(Call *call);
Status admit_baseline(Call *call);
Status answer_put_baseline(Call *call);
Status answer_baseline(Call *call);
Status answer_baselines(Call *call);
Status answer_delete_baseline(Call *call);

Status answer_health(Call *call);
Status answer_metrics(Call *call);
Status answer_openapi(Call *call);
Status answer_asset(Call *call);
