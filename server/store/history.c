#include "store/history.h"

/* clang-format off */
#define SUMMARY \
    "json_object('id', id, 'kind', kind, 'state', state, 'verdict', verdict, 'diagnosis', diagnosis, " \
    "'passed', json(iif(passed, 'true', 'false')), " \
    "'summary', (SELECT summary FROM reports WHERE run = seq), " \
    "'project', nullif(project, ''), 'branch', branch, 'commit', commit_id, " \
    "'labels', json(label_set), 'file_names', json((SELECT json_group_object(value ->> 'name', value ->> 'file_name') " \
    "FROM reports, json_each(request) WHERE run = seq AND value ->> 'name' IN ('baseline', 'candidate', 'model') " \
    "AND value ->> 'external_data' IS NOT 1)), " \
    "'created_at', " SQL_TIME("created_at") ", 'started_at', " SQL_TIME("started_at") ", " \
    "'finished_at', " SQL_TIME("finished_at") ", 'row_count', row_count)"

#define ORIGIN \
    "'branch', branch, 'commit', commit_id, 'labels', json(label_set), 'created_at', " SQL_TIME("created_at")

#define POINT \
    "(SELECT json_object('run', id, " ORIGIN ", 'diagnosis', diagnosis, 'status', status, " \
    "'metrics', json(metrics), 'pooled', json(pooled)) FROM runs WHERE seq = run)"

#define CULPRIT \
    "json_set(unpack(packed), '$.index', id & 0xFFFFFFFF, '$.run', json((SELECT json_object('id', runs.id, " \
    "'project', nullif(project, ''), " ORIGIN ") FROM runs WHERE seq = culprits.id >> 32)))"

/* Where few runs are as new as a time, a list can stop at the first of them. A clock may go back, so
 * that need not be the one with the earliest time. With no such run this is NULL, and the list empty. */
#define FIRST_SINCE \
    "(SELECT iif(count(*) < 5000, min(seq), 0) FROM " \
    "(SELECT seq FROM runs INDEXED BY runs_by_time WHERE created_at >= ? LIMIT 5000))"
/* clang-format on */

Status history_read_summary(Txn *txn, int64_t seq, json_t **summary) {
    return SQL_JSON(txn, summary, "SELECT " SUMMARY " FROM runs WHERE seq = ?", P_INT(seq));
}

Status history_write_summary(Txn *txn, int64_t seq, FILE *out) {
    LOCAL_QUERY(query);
    TRY(query_start(&query, txn, "SELECT " SUMMARY " FROM runs WHERE seq = ?", PARAMS(P_INT(seq))));
    return query_write_json(&query, 0, out);
}

/* SQLite has no statistics to choose by. Each index holds the columns of the filters after its own. */
static const char *source_for(const RunFilter *filter) {
    if (filter->label_key)
        return "(SELECT run AS seq, *, (SELECT diagnosis FROM runs WHERE seq = run) AS diagnosis FROM "
               "labels)";
    if (filter->commit)
        return "runs INDEXED BY runs_by_commit";
    if (filter->diagnosis)
        return "runs INDEXED BY runs_by_diagnosis";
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

/* All but the label. */
static void run_filter_select(Select *select, const RunFilter *filter) {
    select_filter(select, "AND project = ?", filter->project);
    select_filter(select, "AND branch = ?", filter->branch);
    select_filter(select, "AND commit_id = ?", filter->commit);
    select_filter(select, "AND verdict = ?", filter->verdict);
    select_filter(select, "AND diagnosis = ?", filter->diagnosis);
    select_filter(select, "AND state = ?", filter->state);
    select_filter(select, "AND kind = ?", filter->kind);
    if (filter->passed >= 0)
        select_add(select, "AND passed = ?", P_INT(filter->passed));
    if (filter->since >= 0)
        select_add(select, "AND created_at >= ?", P_INT(filter->since));
}

static void label_select(Select *select, const char *run, const char *key, const char *value) {
    if (!key)
        return;
    text_printf(&select->sql, "AND EXISTS (SELECT 1 FROM labels WHERE labels.run = %s ", run);
    select_add(select, "AND key = ?", P_TEXT(key));
    select_add(select, "AND value = ?)", P_TEXT(value));
}

Status history_write_runs(Txn *txn, const RunFilter *filter, Page page, FILE *out) {
    LOCAL_SELECT(select);
    text_printf(&select.sql, "SELECT seq, %s FROM runs WHERE seq IN (SELECT seq FROM %s ", SUMMARY,
                source_for(filter));
    select_add(&select, "WHERE seq <= ?", newest_of(page));
    select_filter(&select, "AND key = ?", filter->label_key);
    select_filter(&select, "AND value = ?", filter->label_value);
    run_filter_select(&select, filter);
    if (filter->since >= 0)
        select_add(&select, "AND seq >= " FIRST_SINCE, P_INT(filter->since));
    select_add(&select, "ORDER BY 1 DESC LIMIT ? + 1) ORDER BY seq DESC", P_INT(page.limit));
    return select_write_page(&select, txn, "runs", page.limit, out);
}

/* A source whose `found` is a culprit's id. */
static const char *culprit_source_for(const CulpritFilter *filter) {
    if (filter->fingerprint)
        return "(SELECT id AS found, * FROM culprits INDEXED BY culprits_by_fingerprint)";
    if (filter->op_type)
        return "(SELECT culprit AS found, * FROM culprit_operators CROSS JOIN culprits ON id = culprit)";
    if (filter->cause)
        return "(SELECT id AS found, * FROM culprits INDEXED BY culprits_by_cause)";
    return filter->of_run.project ? "(SELECT id AS found, * FROM culprits INDEXED BY culprits_by_project)"
                                  : "(SELECT id AS found, * FROM culprits)";
}

Status history_write_culprits(Txn *txn, const CulpritFilter *filter, Page page, FILE *out) {
    LOCAL_SELECT(select);
    text_printf(&select.sql, "SELECT id, %s FROM culprits WHERE id IN (SELECT found FROM %s ", CULPRIT,
                culprit_source_for(filter));
    select_add(&select, "WHERE found <= ?", newest_of(page));
    select_filter(&select,
                  filter->fingerprint
                      ? "AND EXISTS (SELECT 1 FROM culprit_operators WHERE op_type = ? AND culprit = found)"
                      : "AND op_type = ?",
                  filter->op_type);
    select_filter(&select, "AND project = ?", filter->of_run.project);
    select_filter(&select, "AND nature = ?", filter->nature);
    select_filter(&select, "AND cause = ?", filter->cause);
    select_filter(&select, "AND evidence = ?", filter->evidence);
    select_filter(&select, "AND fingerprint = ?", filter->fingerprint);
    if (filter->accepted >= 0)
        select_add(&select, "AND accepted = ?", P_INT(filter->accepted));
    text_add(&select.sql, "AND EXISTS (SELECT 1 FROM runs NOT INDEXED WHERE seq = found >> 32 ");
    run_filter_select(&select, &filter->of_run);
    label_select(&select, "seq", filter->of_run.label_key, filter->of_run.label_value);
    select_add(&select, ") ORDER BY 1 DESC LIMIT ? + 1) ORDER BY id DESC", P_INT(page.limit));
    return select_write_page(&select, txn, "culprits", page.limit, out);
}

Status history_read_culprit(Txn *txn, int64_t run, int64_t index, json_t **text, int64_t *count) {
    *text = NULL;
    TRY(SQL_INT(txn, count, "SELECT count(*) FROM culprits WHERE " OF_RUN("?1"), P_INT(run)));
    if (index >= *count)
        return OK;
    LOCAL_QUERY(query);
    TRY(query_start(&query, txn, "SELECT unpack(packed) FROM culprits WHERE id = (? << 32) + ?",
                    PARAMS(P_INT(run), P_INT(index))));
    *text = json_text(query_text(&query, 0));
    return *text ? OK : FAIL_MEMORY(txn->err);
}

static void trend_select_from(Select *select, const TrendFilter *filter) {
    text_printf(&select->sql, " FROM outputs INDEXED BY %s ",
                filter->branch ? "outputs_by_branch" : "outputs_by_name");
    select_add(select, "WHERE project = ?", P_TEXT(filter->project));
    select_add(select, "AND name = ?", P_TEXT(filter->output));
    select_filter(select, "AND branch = ?", filter->branch);
    label_select(select, "outputs.run", filter->label_key, filter->label_value);
}

/* Selects runs and their points. A pooled metric covers every sample, so it comes before the other of its
 * name. */
static void trend_select(Select *select, const TrendFilter *filter) {
    if (filter->metric) {
        select_add(select, "SELECT run, json_set(" POINT ", '$.value', json(ifnull(pooled -> ?,",
                   P_TEXT(filter->metric));
        select_add(select, "metrics -> ?)))", P_TEXT(filter->metric));
    } else {
        text_add(&select->sql, "SELECT run, " POINT);
    }
    trend_select_from(select, filter);
}

/* Writes the first failure, of all or of those after the latest success. */
static Status failure_write(Txn *txn, const TrendFilter *filter, const char *name, bool since_success,
                            FILE *out) {
    LOCAL_SELECT(select);
    LOCAL_QUERY(query);
    trend_select(&select, filter);
    if (since_success) {
        text_add(&select.sql, "AND run > ifnull((SELECT max(run)");
        trend_select_from(&select, filter);
        text_add(&select.sql, "AND status = 'SUCCESS'), 0) ");
    }
    text_add(&select.sql, "AND status != 'SUCCESS' ORDER BY run LIMIT 1");
    TRY(select_start(&select, txn, &query));
    fprintf(out, ",\n\"%s\":", name);
    return query_write_json(&query, 1, out);
}

Status history_write_trend(Txn *txn, const TrendFilter *filter, Page page, FILE *out) {
    LOCAL_SELECT(select);
    trend_select(&select, filter);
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
