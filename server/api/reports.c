/* Answering with one run: its report in any format, after any wait, and its gate. */
#include <math.h>
#include <string.h>

#include "api/call.h"
#include "jobs/job.h"
#include "store/history.h"
#include "store/rows.h"

enum { LONGEST_WAIT = 7 * 24 * 3600 };

/* An HTML report carries its script and style within it. The sandbox gives it an origin of its own,
 * away from the viewer's token. */
#define REPORT_POLICY                                                                                        \
    "sandbox allow-scripts allow-downloads; default-src 'none'; script-src 'unsafe-inline'; "                \
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"

Status wish_read(Call *call, Wish *wish) {
    Request *request = call->request;
    int format = (int)wish->rendering.format;
    int64_t width = wish->rendering.column_width;
    wish->wait = -1;
    wish->has_format |= query_value(request, "format") != NULL;
    TRY(query_number(request, "wait", LONGEST_WAIT, &wish->wait));
    TRY(query_flag(request, "gate", &wish->gate));
    TRY(query_flag(request, "verbose", &wish->rendering.verbose));
    TRY(query_choice(request, "format", format_names, &format));
    TRY(query_integer(request, "column-size", 1, 1000, &width));
    wish->rendering.format = wish->has_format ? (Format)format : FORMAT_JSON;
    wish->rendering.column_width = (int)width;
    return OK;
}

Status call_find_run(Call *call, Txn *txn, const char *id) {
    RunRecord found;
    TRY(run_find(txn, id, access_scope(call), &found));
    if (!found.seq)
        return REFUSE(call->request, 404, "there is no run '%s'; it may have been deleted", id);
    call->run = found;
    return OK;
}

Client call_client(const Call *call) {
    return (Client){request_client_is_gone, call->request};
}

static Status run_await(Call *call, const Wish *wish) {
    double seconds = wish->wait < 0 && wish->gate ? INFINITY : wish->wait;
    return seconds > 0 ? queue_wait(call->service->queue, call->run.id, seconds, call_client(call), call->err)
                       : OK;
}

/* The rows are JSON already. Parsing them only to print them again would cost more than many runs do. */
static Status json_write_with_rows(Call *call, Txn *txn, const json_t *head, FILE *out) {
    LOCAL_STRING(text) = json_dumps(head, JSON_INDENT(2));
    if (!text)
        return FAIL_MEMORY(call->err);
    fwrite(text, 1, strlen(text) - strlen("\n}"), out);
    fputs(",\n  \"rows\": ", out);
    TRY(rows_write_all(txn, call->run.seq, out));
    fputs("\n}\n", out);
    return OK;
}

static Status reply_report(Call *call, Txn *txn, unsigned status, const Rendering *how, bool with_rows) {
    json_auto_t *head = NULL;
    TRY(history_read_run(txn, call->run.seq, &head));
    json_t *progress =
        strcmp(call->run.state, "running") ? NULL : queue_progress(call->service->queue, call->run.seq);
    if (progress)
        TRY(json_put(head, "progress", progress, call->err));
    if (!call->run.ended)
        TRY(json_put(head, "summary", json_textf("The run %s is %s.", call->run.id, call->run.state),
                     call->err));
    if (how->format == FORMAT_JSON && !with_rows)
        return reply_json(call->request, status, MEDIA_JSON, head);

    FILE *out;
    RowSource rows = rows_source(txn, &call->run.seq);
    TRY(reply_open(call->request, &out));
    TRY(how->format == FORMAT_JSON ? json_write_with_rows(call, txn, head, out)
                                   : report_render(head, &rows, how, out, call->err));
    TRY(reply_spool(call->request, status, format_media_type(how->format)));
    return reply_header(call->request, "Content-Security-Policy", REPORT_POLICY);
}

static Status reply_gate(Call *call, Txn *txn, const Wish *wish) {
    const RunRecord *run = &call->run;
    unsigned status = run->passed ? 200 : run->ended && strcmp(run->state, "cancelled") != 0 ? 422 : 409;
    if (run->passed || (run->ended && wish->has_format))
        return reply_report(call, txn, status, &wish->rendering, wish->has_format);

    json_auto_t *summary = NULL;
    TRY(history_read_summary(txn, run->seq, &summary));
    json_auto_t *more = json_pack("{s:O}", "run", summary);
    if (run->ended) {
        TRY(json_put(more, "detail", json_incref(json_object_get(summary, "summary")), call->err));
    } else {
        status = call->service->draining ? 503 : 409;
        error_format(call->err, ERR_INVALID, "the run is still %s%s; ask /v1/runs/%s/gate again", run->state,
                     status == 503 ? " and the server is stopping" : "", run->id);
    }
    call->request->status = status;
    return reply_problem(call->request, more);
}

static Status reply_run(Call *call, const Wish *wish, bool is_new) {
    TRY(run_await(call, wish));
    READ_TXN(txn, call->store, call->err);
    TRY(call_find_run(call, &txn, call->run.id));
    if (wish->gate)
        return reply_gate(call, &txn, wish);
    if (!is_new)
        return reply_report(call, &txn, 200, &wish->rendering, wish->has_format);
    if (call->run.ended && wish->wait >= 0)
        return reply_report(call, &txn, 201, &wish->rendering, true);
    return reply_report(call, &txn, 202, &(Rendering){FORMAT_JSON}, false);
}

Status reply_new_run(Call *call, const Wish *wish) {
    TRY(reply_run(call, wish, true));
    char location[64];
    snprintf(location, sizeof location, "/v1/runs/%s", call->run.id);
    return reply_header(call->request, MHD_HTTP_HEADER_LOCATION, location);
}

Status answer_run(Call *call) {
    Wish wish = {0};
    TRY(wish_read(call, &wish));
    return reply_run(call, &wish, false);
}

Status answer_gate(Call *call) {
    Wish wish = {.gate = true};
    TRY(wish_read(call, &wish));
    return reply_run(call, &wish, false);
}
