/* Pages of runs, of rows, and of a trend. */
#include <math.h>
#include <string.h>

#include "api/call.h"
#include "setup/options.h"
#include "store/history.h"
#include "store/rows.h"

enum { USUAL_PAGE = 100, LARGEST_PAGE = 10000 };

static Status page_open(Call *call, Page *page, FILE **out) {
    const char *cursor = query_value(call->request, "cursor");
    *page = (Page){-1, USUAL_PAGE};
    if (cursor && *cursor && !count_parse(cursor, &page->cursor))
        return REFUSE(call->request, 400, "'cursor' must be the 'next' of an earlier page, not '%.80s'",
                      cursor);
    TRY(query_integer(call->request, "limit", 1, LARGEST_PAGE, &page->limit));
    TRY(reply_open(call->request, out));
    fputc('{', *out);
    return OK;
}

static Status page_send(Call *call, FILE *out) {
    fputs("}\n", out);
    return reply_spool(call->request, 200, MEDIA_JSON);
}

/* NULL if the parameter is absent. */
static Status query_one_of(Request *request, const char *name, const char *const *choices,
                           const char **value) {
    int choice = -1;
    TRY(query_choice(request, name, choices, &choice));
    *value = choice < 0 ? NULL : choices[choice];
    return OK;
}

static Status run_filter_read(Call *call, Txn *txn, RunFilter *filter, Text *label_key) {
    static const char *const verdicts[] = {"identical", "close", "different", NULL};
    static const char *const states[] = {"queued", "running", "done", "failed", "cancelled", NULL};
    Request *request = call->request;
    *filter = (RunFilter){
        .branch = query_value(request, "branch"), .commit = query_value(request, "commit"), .since = -1};
    TRY(access_project(call, query_value(request, "project"), &filter->project));
    TRY(query_one_of(request, "verdict", verdicts, &filter->verdict));
    TRY(query_one_of(request, "state", states, &filter->state));
    TRY(query_one_of(request, "kind", run_kind_names, &filter->kind));
    bool passed = false;
    TRY(query_flag(request, "passed", &passed));
    filter->passed = query_value(request, "passed") ? passed : -1;

    const char *since = query_value(request, "since"), *label = query_value(request, "label");
    if (since)
        TRY(history_parse_time(txn, since, &filter->since));
    if (since && filter->since < 0)
        return REFUSE(request, 400,
                      "'since' must be as 2025-01-31, 2025-01-31T12:00:00Z or 1738324800, not '%.80s'",
                      since);
    if (label) {
        text_append(label_key, label, strcspn(label, "="));
        filter->label_key = text_string(label_key);
        filter->label_value = strchr(label, '=') ? strchr(label, '=') + 1 : "";
    }
    return text_status(label_key, call->err);
}

Status answer_runs(Call *call) {
    RunFilter filter;
    Page page;
    FILE *out;
    LOCAL_TEXT(label_key);
    READ_TXN(txn, call->store, call->err);
    TRY(run_filter_read(call, &txn, &filter, &label_key));
    TRY(page_open(call, &page, &out));
    TRY(history_write_runs(&txn, &filter, page, out));
    return page_send(call, out);
}

/* A + that the client did not escape arrives as a space. */
static Status marks_read(Request *request, char marks[static 5]) {
    const char *given = query_value(request, "mark");
    if (given && given[strspn(given, "=~-+ ,")])
        return REFUSE(request, 400, "'mark' takes any of = ~ - and +, not '%.80s'", given);
    size_t count = 0;
    for (const char *mark = "=~-+"; given && *mark; mark++)
        if (strchr(given, *mark) || (*mark == '+' && strchr(given, ' ')))
            marks[count++] = *mark;
    marks[count] = 0;
    return OK;
}

Status answer_rows(Call *call) {
    static const char *const kinds[] = {
        "INITIALIZER", "SPARSE_INITIALIZER", "INPUT", "NODE", "RESULT", "OUTPUT", NULL};
    static const char *const orders[] = {"index", "error", "local_error", NULL};
    Request *request = call->request;
    char marks[5];
    int order = ROWS_BY_INDEX;
    TRY(marks_read(request, marks));
    TRY(query_choice(request, "sort", orders, &order));
    RowFilter filter = {.marks = *marks ? marks : NULL,
                        .op_type = query_value(request, "op-type"),
                        .name = query_value(request, "name"),
                        .min_error = -1,
                        .min_local_error = -1,
                        .order = (RowOrder)order};
    TRY(query_one_of(request, "kind", kinds, &filter.kind));
    TRY(query_number(request, "min-error", INFINITY, &filter.min_error));
    TRY(query_number(request, "min-local-error", INFINITY, &filter.min_local_error));

    Page page;
    FILE *out;
    int64_t from = -1;
    TRY(page_open(call, &page, &out));
    TRY(query_integer(request, "from", 0, INT32_MAX, &from));
    page.cursor = page.cursor < 0 ? from : page.cursor;
    READ_TXN(txn, call->store, call->err);
    TRY(rows_write_page(&txn, call->run.seq, &filter, page, out));
    return page_send(call, out);
}

Status answer_trend(Call *call) {
    TrendFilter filter = {NULL, query_value(call->request, "output"), query_value(call->request, "branch")};
    TRY(access_query_project(call, &filter.project));
    if (!filter.output)
        return REFUSE(call->request, 400, "name the output, as in /v1/trend?project=P&output=logits");
    Page page;
    FILE *out;
    TRY(page_open(call, &page, &out));
    READ_TXN(txn, call->store, call->err);
    TRY(history_write_trend(&txn, &filter, page, out));
    return page_send(call, out);
}
