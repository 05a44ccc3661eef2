/* Pages of runs, of rows, of culprits and of a trend, and what changed between two runs. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "api/call.h"
#include "base/parse.h"
#include "setup/options.h"
#include "store/changes.h"
#include "store/history.h"
#include "store/rows.h"

enum { USUAL_PAGE = 100, LARGEST_PAGE = 10000, MOST_FIELDS = 32 };

static Status page_open(Call *call, Page *page, FILE **out) {
    const char *cursor = query_value(call->request, "cursor");
    *page = (Page){-1, USUAL_PAGE};
    if (cursor && *cursor && integer_parse(cursor, 0, INT64_MAX, &page->cursor, call->err) != OK)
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

/* -1 if the parameter is absent. */
static Status query_truth(Request *request, const char *name, int64_t *value) {
    bool flag = false;
    TRY(query_flag(request, name, &flag));
    *value = query_value(request, name) ? flag : -1;
    return OK;
}

/* Leaves `key` and `value` as they are if there is no label. `spare` holds the key. */
static Status label_read(Call *call, Text *spare, const char **key, const char **value) {
    const char *label = query_value(call->request, "label");
    if (!label)
        return OK;
    text_append(spare, label, strcspn(label, "="));
    *key = text_string(spare);
    *value = strchr(label, '=') ? strchr(label, '=') + 1 : "";
    return text_status(spare, call->err);
}

static Status run_filter_read(Call *call, Txn *txn, RunFilter *filter, Text *label_key) {
    static const char *const verdicts[] = {"identical", "close", "different", NULL};
    static const char *const diagnoses[] = {"equivalent", "rounding", "fault", "undecided", NULL};
    static const char *const states[] = {"queued", "running", "done", "failed", "cancelled", NULL};
    Request *request = call->request;
    *filter = (RunFilter){
        .branch = query_value(request, "branch"), .commit = query_value(request, "commit"), .since = -1};
    TRY(access_project(call, query_value(request, "project"), &filter->project));
    TRY(query_one_of(request, "verdict", verdicts, &filter->verdict));
    TRY(query_one_of(request, "state", states, &filter->state));
    TRY(query_one_of(request, "kind", run_kind_names, &filter->kind));
    TRY(query_one_of(request, "diagnosis", diagnoses, &filter->diagnosis));
    TRY(query_truth(request, "passed", &filter->passed));

    const char *since = query_value(request, "since");
    if (since)
        TRY(history_parse_time(txn, since, &filter->since));
    if (since && filter->since < 0)
        return REFUSE(request, 400,
                      "'since' must be as 2025-01-31, 2025-01-31T12:00:00Z or 1738324800, not '%.80s'",
                      since);
    return label_read(call, label_key, &filter->label_key, &filter->label_value);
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

Status answer_culprits(Call *call) {
    static const char *const natures[] = {"logic", "precision", NULL};
    static const char *const evidences[] = {"repaired", "isolated", "suspected", NULL};
    Request *request = call->request;
    CulpritFilter filter = {.op_type = query_value(request, "op-type"),
                            .cause = query_value(request, "cause"),
                            .fingerprint = query_value(request, "fingerprint")};
    Page page;
    FILE *out;
    LOCAL_TEXT(label_key);
    TRY(query_one_of(request, "nature", natures, &filter.nature));
    TRY(query_one_of(request, "evidence", evidences, &filter.evidence));
    TRY(query_truth(request, "accepted", &filter.accepted));
    READ_TXN(txn, call->store, call->err);
    TRY(run_filter_read(call, &txn, &filter.of_run, &label_key));
    TRY(page_open(call, &page, &out));
    TRY(history_write_culprits(&txn, &filter, page, out));
    return page_send(call, out);
}

/* Of a run that was not done, culprits would seem gone that were never looked for. */
Status answer_changes(Call *call) {
    int64_t earlier;
    FILE *out;
    READ_TXN(txn, call->store, call->err);
    TRY(call_find_run(call, &txn, call->run.id));
    if (strcmp(call->run.state, "done") != 0)
        return REFUSE(call->request, 409, "the run is %s, so it has no result to compare", call->run.state);
    TRY(call_find_earlier(call, &txn, &earlier));
    TRY(page_open(call, &(Page){0}, &out));
    TRY(changes_write(&txn, call->run.seq, earlier, out));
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

/* The paths become SQL, so they may hold nothing but the letters of field names. */
static Status fields_read(Request *request, const char **fields) {
    const char *at = *fields = query_value(request, "fields");
    for (int count = 1; at; count += *at++ == ',') {
        size_t length = strspn(at, "abcdefghijklmnopqrstuvwxyz0123456789_");
        at += length;
        if (!length || !strchr(".,", *at) || count > MOST_FIELDS)
            return REFUSE(request, 400,
                          "'fields' must be up to %d paths, as in index,metrics.l2; not '%.80s'", MOST_FIELDS,
                          *fields);
        if (!*at)
            break;
    }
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
    TRY(fields_read(request, &filter.fields));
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
        return REFUSE(call->request, 400, "name the output, as in %s/v1/trend?project=P&output=logits",
                      call_base(call));
    const char *metric = filter.metric = query_value(call->request, "metric");
    if (metric &&
        (!islower((unsigned char)*metric) || metric[strspn(metric, "abcdefghijklmnopqrstuvwxyz0123456789_")]))
        return REFUSE(call->request, 400, "'metric' must be a name such as l2 or top1, not '%.80s'", metric);
    Page page;
    FILE *out;
    LOCAL_TEXT(label_key);
    TRY(label_read(call, &label_key, &filter.label_key, &filter.label_value));
    TRY(page_open(call, &page, &out));
    READ_TXN(txn, call->store, call->err);
    TRY(history_write_trend(&txn, &filter, page, out));
    return page_send(call, out);
}
