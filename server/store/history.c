#include "store/history.h"

/* clang-format off */
#define SUMMARY \
    "json_object('id', id, 'kind', kind, 'state', state, 'verdict', verdict, " \
    "'passed', json(iif(passed, 'true', 'false')), " \
    "'summary', (SELECT summary FROM reports WHERE run = seq), " \
    "'project', nullif(project, ''), 'branch', branch, 'commit', commit_id, " \
    "'labels', json((SELECT json_group_object(key, value) FROM labels WHERE run = seq)), " \
    "'created_at', " SQL_TIME("created_at") ", 'started_at', " SQL_TIME("started_at") ", " \
    "'finished_at', " SQL_TIME("finished_at") ", 'row_count', row_count)"

#define POINT \
    "(SELECT json_object('run', id, 'branch', branch, 'commit', commit_id, " \
    "'created_at', " SQL_TIME("created_at") ", 'status', status, 'metrics', json(metrics)) " \
    "FROM runs WHERE seq = run)"

/* Where few runs are as new as a time, a list can stop at the first of them. A clock may go back, so
 * that need not be the one with the earliest time. With no such run this is NULL, and the list empty. */
#define FIRST_SINCE \
    "(SELECT iif(count(*) < 5000, min(seq), 0) FROM " \
    "(SELECT seq FROM runs INDEXED BY runs_by_time WHERE created_at >= ? LIMIT 5000))"
/* clang-format on */

Status history_read_summary(Txn *txn, int64_t seq, json_t **summary) {
    return SQL_JSON(txn, summary, "SELECT " SUMMARY " FROM runs WHERE seq = ?", P_INT(seq));
}

Status history_read_run(Txn *txn, int64_t seq, json_t **run) {
    TRY(history_read_summary(txn, seq, run));
    if (!*run)
        return OK;
    json_auto_t *head = NULL;
    TRY(SQL_JSON(txn, &head,
                 "SELECT json_insert(ifnull(head, '{}'), '$.outputs', json('[]'), '$.culprits', json('[]'), "
                 "'$.warnings', json('[]'), '$.request', json(request)) FROM reports WHERE run = ?",
                 P_INT(seq)));
    return json_object_update_missing(*run, head) == 0 ? OK : FAIL_MEMORY(txn->err);
}

/* SQLite has no statistics to choose by. Each index holds the columns of the filters after its own. */
static const char *source_for(const RunFilter *filter) {
    if (filter->label_key)
        return "(SELECT run AS seq, * FROM labels)";
    if (filter->commit)
        return "runs INDEXED BY runs_by_commit";
    if (filter->branch)
        return "runs INDEXED BY runs_by_branch";
    if (filter->project)
        return "runs INDEXED BY runs_by_project";
    if (filter->verdict)
        return "runs INDEXED BY runs_by_verdict";
    return filter->state ? "runs INDEXED BY runs_by_state" : "runs INDEXED BY runs_by_seq";
}

static Param newest_of(Page page) {
    return P_INT(page.cursor < 0 ? INT64_MAX : page.cursor);
}

Status history_write_runs(Txn *txn, const RunFilter *filter, Page page, FILE *out) {
    LOCAL_SELECT(select);
    text_printf(&select.sql, "SELECT seq, %s FROM runs WHERE seq IN (SELECT seq FROM %s ", SUMMARY,
                source_for(filter));
    select_add(&select, "WHERE seq <= ?", newest_of(page));
    select_filter(&select, "AND key = ?", filter->label_key);
    select_filter(&select, "AND value = ?", filter->label_value);
    select_filter(&select, "AND project = ?", filter->project);
    select_filter(&select, "AND branch = ?", filter->branch);
    select_filter(&select, "AND commit_id = ?", filter->commit);
    select_filter(&select, "AND verdict = ?", filter->verdict);
    select_filter(&select, "AND state = ?", filter->state);
    select_filter(&select, "AND kind = ?", filter->kind);
    if (filter->passed >= 0)
        select_add(&select, "AND passed = ?", P_INT(filter->passed));
    if (filter->since >= 0) {
        select_add(&select, "AND created_at >= ?", P_INT(filter->since));
        select_add(&select, "AND seq >= " FIRST_SINCE, P_INT(filter->since));
    }
    select_add(&select, "ORDER BY 1 DESC LIMIT ? + 1) ORDER BY seq DESC", P_INT(page.limit));
    return select_write_page(&select, txn, "runs", page.limit, out);
}

static void trend_select(Select *select, const char *columns, const TrendFilter *filter) {
    text_printf(&select->sql, "SELECT %s FROM outputs INDEXED BY %s ", columns,
                filter->branch ? "outputs_by_branch" : "outputs_by_name");
    select_add(select, "WHERE project = ?", P_TEXT(filter->project));
    select_add(select, "AND name = ?", P_TEXT(filter->output));
    select_filter(select, "AND branch = ?", filter->branch);
}

/* Writes the first failure, of all or of those after the latest success. */
static Status failure_write(Txn *txn, const TrendFilter *filter, const char *name, bool since_success,
                            FILE *out) {
    LOCAL_SELECT(select);
    LOCAL_QUERY(query);
    trend_select(&select, POINT, filter);
    if (since_success) {
        text_add(&select.sql, "AND run > ifnull((");
        trend_select(&select, "max(run)", filter);
        text_add(&select.sql, "AND status = 'SUCCESS'), 0) ");
    }
    text_add(&select.sql, "AND status != 'SUCCESS' ORDER BY run LIMIT 1");
    TRY(select_start(&select, txn, &query));
    fprintf(out, ",\n\"%s\":%s", name, query.has_row ? query_text(&query, 0) : "null");
    return OK;
}

Status history_write_trend(Txn *txn, const TrendFilter *filter, Page page, FILE *out) {
    LOCAL_SELECT(select);
    trend_select(&select, "run, " POINT, filter);
    select_add(&select, "AND run <= ? ORDER BY run DESC", newest_of(page));
    TRY(select_write_page(&select, txn, "points", page.limit, out));
    TRY(failure_write(txn, filter, "first_failure", false, out));
    return failure_write(txn, filter, "failing_since", true, out);
}

Status history_parse_time(Txn *txn, const char *text, int64_t *milliseconds) {
    /* A + that the client did not escape arrives as a space. */
    return SQL_INT(txn, milliseconds,
                   "SELECT ifnull(max(0, round(1000 * CASE "
                   "WHEN ?1 GLOB '[0-9][0-9][0-9][0-9]-*' THEN 86400 * (ifnull(julianday(upper(?1)), "
                   "julianday(replace(?1, ' ', '+'))) - 2440587.5) "
                   "WHEN ?1 GLOB '[0-9]*' AND ?1 NOT GLOB '*[^0-9.]*' THEN CAST(?1 AS REAL) END)), -1)",
                   P_TEXT(text));
}
