/* Answering with one run: its report in any format, after any wait, and its gate. */
#include <math.h>
#include <string.h>

#include "api/call.h"
#include "base/links.h"
#include "store/changes.h"
#include "store/history.h"
#include "store/stored.h"

enum { LONGEST_WAIT = 7 * 24 * 3600 };

/* Rendering builds trees, of up to 80 times the text's size. A larger report is left to a process of its own.
 */
enum { LARGEST_RENDERED_HERE = 512 << 10, LARGEST_COPIED_AT_ONCE = 8 << 20 };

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

Status call_find_earlier(Call *call, Txn *txn, int64_t *earlier) {
    const char *id = query_value(call->request, "since");
    RunRecord found;
    if (!id || !*id)
        return changes_find_previous(txn, call->run.seq, earlier);
    TRY(run_find(txn, id, access_scope(call), &found));
    if (!found.seq)
        return REFUSE(call->request, 404, "'since' must be a run's id, and there is no run '%.80s'", id);
    if (strcmp(found.state, "done") != 0)
        return REFUSE(call->request, 409, "the run that 'since' names is %s, so it has no result to compare",
                      found.state);
    *earlier = found.seq;
    return OK;
}

Client call_client(const Call *call) {
    return (Client){request_client_is_gone, call->request};
}

Status call_explain_failure(Call *call, const char *what) {
    Error cause = *call->err;
    READ_TXN(txn, call->store, call->err);
    TRY(call_find_run(call, &txn, call->run.id));
    if (cause.status == ERR_UNSUPPORTED || (cause.status == ERR_INVALID && call->service->draining))
        return REFUSE(call->request, call->service->draining ? 503 : 429, "%s", cause.message);
    if (cause.status == ERR_INVALID)
        return REFUSE(call->request, 422, "cannot make %s: %s", what, cause.message);
    return cause.status;
}

static Status run_await(Call *call, const Wish *wish) {
    double seconds = wish->wait < 0 && wish->gate ? INFINITY : wish->wait;
    return seconds > 0 ? queue_wait(call->service->queue, call->run.id, seconds, call_client(call), call->err)
                       : OK;
}

static Status report_open_stored(Call *call, Txn *txn, StoredReport *report) {
    const RunRecord *run = &call->run;
    TRY(stored_open(txn, run->seq, report));
    if (*call_base(call))
        TRY(json_put(report->head, "url", json_textf("%s/#/runs/%s", call_base(call), run->id), call->err));
    json_t *progress = strcmp(run->state, "running") ? NULL : queue_progress(call->service->queue, run->seq);
    if (progress)
        TRY(json_put(report->head, "progress", progress, call->err));
    return run->ended ? OK
                      : json_put(report->head, "summary",
                                 json_textf("The run %s is %s.", run->id, run->state), call->err);
}

static Status changes_attach(Call *call, Txn *txn, json_t *head) {
    int64_t earlier;
    json_t *brief;
    TRY(call_find_earlier(call, txn, &earlier));
    if (!earlier || strcmp(call->run.state, "done") != 0 || !strcmp(call->run.kind, "trace") ||
        !strcmp(call->run.kind, "einsum"))
        return OK;
    TRY(changes_read_brief(txn, call->run.seq, earlier, &brief));
    return json_put(head, "changes", brief, call->err);
}

static Status report_copy(Call *call, StoredReport *report, bool with_rows, FILE *out) {
    if (report->members.bytes + (with_rows ? report->rows.bytes : 0) <= LARGEST_COPIED_AT_ONCE)
        return stored_write_json(report, with_rows, out, call->err);
    HOLD(&call->service->copying);
    return stored_write_json(report, with_rows, out, call->err);
}

static Status render_here(Call *call, StoredReport *report, const Rendering *how, FILE *out) {
    HOLD(&call->service->rendering);
    return stored_render(report, how, out, call->err);
}

static Status reply_rendered(Call *call, unsigned status, StoredReport *report, const Rendering *how,
                             bool with_rows) {
    const char *media_type = format_media_type(how->format);
    if (!format_lists_rows(how->format, call->run.kind))
        report->rows.bytes = 0;
    if (how->format != FORMAT_JSON && report->members.bytes + report->rows.bytes > LARGEST_RENDERED_HERE) {
        int fd;
        TRY(queue_render(call->service->queue, &call->run, report, how, call_client(call), &fd, call->err));
        return reply_file(call->request, status, media_type, fd);
    }
    FILE *out;
    TRY(reply_open(call->request, &out));
    Status written = how->format == FORMAT_JSON ? report_copy(call, report, with_rows, out)
                                                : render_here(call, report, how, out);
    TRY(reply_spool(call->request, status, media_type)); /* first, since it knows of a full disk */
    return written;
}

/* Ends the transaction, so that a long report keeps no other reader waiting. */
static Status reply_report(Call *call, Txn *txn, unsigned status, const Rendering *how, bool with_rows) {
    CLEANUP(stored_close) StoredReport report = {0};
    TRY(report_open_stored(call, txn, &report));
    if (how->format == FORMAT_MARKDOWN)
        TRY(changes_attach(call, txn, report.head));
    txn_end(txn);
    if (reply_rendered(call, status, &report, how, with_rows) == OK)
        return reply_header(call->request, "Content-Security-Policy", REPORT_POLICY);
    reply_withdraw(call->request);
    return call_explain_failure(call, "the report");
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
        error_format(call->err, ERR_INVALID, "the run is still %s%s; ask %s/v1/runs/%s/gate again",
                     run->state, status == 503 ? " and the server is stopping" : "", call_base(call),
                     run->id);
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
    LOCAL_TEXT(location);
    text_printf(&location, "%s/v1/runs/%s", call_base(call), call->run.id);
    TRY(text_status(&location, call->err));
    return reply_header(call->request, MHD_HTTP_HEADER_LOCATION, text_string(&location));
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
