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

#define OF_TREND "FROM outputs WHERE project = ?1 AND name = ?2 AND (?3 IS NULL OR branch = ?3) "
#define FAILURES "SELECT " POINT OF_TREND "AND status != 'SUCCESS' "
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
static const char *index_for(const RunFilter *filter) {
    if (filter->commit)
        return "INDEXED BY runs_by_commit";
    if (filter->branch)
        return "INDEXED BY runs_by_branch";
    if (filter->project)
        return "INDEXED BY runs_by_project";
    if (filter->verdict)
        return "INDEXED BY runs_by_verdict";
    return filter->state ? "INDEXED BY runs_by_state" : "";
}

Status history_write_runs(Txn *txn, const RunFilter *filter, Page page, FILE *out) {
    LOCAL_SELECT(select);
    select_add(&select, "SELECT seq, " SUMMARY, NO_PARAMS);
    /* Walking the label's own index finds a rare label as quickly as a common one. */
    text_printf(&select.sql, "FROM %s %s ",
                filter->label_key ? "labels CROSS JOIN runs ON seq = run" : "runs",
                filter->label_key ? "" : index_for(filter));
    select_add(&select, filter->label_key ? "WHERE run <= ?" : "WHERE seq <= ?",
               P_INT(page.cursor < 0 ? INT64_MAX : page.cursor));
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
    if (filter->since >= 0)
        select_add(&select, "AND created_at >= ?", P_INT(filter->since));
    select_add(&select, filter->label_key ? "ORDER BY run DESC" : "ORDER BY seq DESC", NO_PARAMS);
    return select_write_page(&select, txn, "runs", page.limit, out);
}

static Status point_write(Txn *txn, const TrendFilter *filter, const char *name, const char *sql, FILE *out) {
    LOCAL_QUERY(query);
    TRY(query_start(&query, txn, sql,
                    PARAMS(P_TEXT(filter->project), P_TEXT(filter->output), P_TEXT(filter->branch))));
    fprintf(out, ",\n\"%s\":%s", name, query.has_row ? query_text(&query, 0) : "null");
    return OK;
}

Status history_write_trend(Txn *txn, const TrendFilter *filter, Page page, FILE *out) {
    LOCAL_SELECT(select);
    select_add(&select, "SELECT run, " POINT " FROM outputs WHERE project = ?", P_TEXT(filter->project));
    select_filter(&select, "AND name = ?", filter->output);
    select_filter(&select, "AND branch = ?", filter->branch);
    select_add(&select, "AND run <= ? ORDER BY run DESC", P_INT(page.cursor < 0 ? INT64_MAX : page.cursor));
    TRY(select_write_page(&select, txn, "points", page.limit, out));
    TRY(point_write(txn, filter, "first_failure", FAILURES "ORDER BY run LIMIT 1", out));
    return point_write(txn, filter, "failing_since",
                       FAILURES "AND run > ifnull((SELECT max(run) " OF_TREND "AND status = 'SUCCESS'), 0) "
                                "ORDER BY run LIMIT 1",
                       out);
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
