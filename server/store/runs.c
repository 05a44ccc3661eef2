#include "store/runs.h"

#include <string.h>

#include "store/blobs.h"
#include "store/heads.h"
#include "store/rows.h"

enum { MOST_ATTEMPTS = 10 };

#define SELECT_RECORD "SELECT seq, id, kind, state, finished_at IS NOT NULL, passed, project FROM runs "

static Status record_read(Txn *txn, const char *sql, const Param *params, RunRecord *record) {
    LOCAL_QUERY(query);
    *record = (RunRecord){0};
    TRY(query_start(&query, txn, sql, params));
    if (!query.has_row)
        return OK;
    record->seq = query_int(&query, 0);
    snprintf(record->id, sizeof record->id, "%s", query_text(&query, 1));
    snprintf(record->kind, sizeof record->kind, "%s", query_text(&query, 2));
    snprintf(record->state, sizeof record->state, "%s", query_text(&query, 3));
    record->ended = query_int(&query, 4);
    record->passed = query_int(&query, 5);
    snprintf(record->project, sizeof record->project, "%s", query_text(&query, 6));
    return OK;
}

Status run_find(Txn *txn, const char *id, const char *project, RunRecord *record) {
    return record_read(txn, SELECT_RECORD "WHERE id = ? AND project = ifnull(?, project)",
                       PARAMS(P_TEXT(id), P_TEXT(project)), record);
}

Status run_find_queued_after(Txn *txn, int64_t seq, RunRecord *record) {
    return record_read(txn,
                       SELECT_RECORD
                       "INDEXED BY runs_unfinished "
                       "WHERE finished_at IS NULL AND state = 'queued' AND seq > ? ORDER BY seq LIMIT 1",
                       PARAMS(P_INT(seq)), record);
}

Status run_find_repeat(Txn *txn, const NewRun *run, RunRecord *record, bool *same) {
    LOCAL_QUERY(query);
    *record = (RunRecord){0};
    TRY(query_start(&query, txn,
                    "SELECT run, fingerprint FROM idempotency_keys WHERE project = ? AND key = ?",
                    PARAMS(P_TEXT(run->project), P_TEXT(run->idempotency_key))));
    if (!query.has_row)
        return OK;
    *same = strcmp(query_text(&query, 1), run->fingerprint) == 0;
    return record_read(txn, SELECT_RECORD "WHERE seq = ?", PARAMS(P_INT(query_int(&query, 0))), record);
}

Status run_insert(Txn *txn, const NewRun *run, RunRecord *record) {
    LOCAL_STRING(fields) = json_compact(run->fields);
    LOCAL_STRING(labels) = json_compact(run->labels);
    if (!fields || !labels)
        return FAIL_MEMORY(txn->err);
    char id[RUN_ID_LENGTH + 1];
    TRY(random_hex(id, RUN_ID_LENGTH, txn->err));
    TRY(SQL_DO(txn,
               "INSERT INTO runs (id, kind, project, branch, commit_id, created_at, label_set) SELECT ?, ?, "
               "?, ?, ?, ?, "
               "json_group_object(key, value) FROM (SELECT key, value FROM json_each(?) ORDER BY key)",
               P_TEXT(id), P_TEXT(run->kind), P_TEXT(run->project), P_TEXT(run->branch), P_TEXT(run->commit),
               P_INT(clock_wall()), P_TEXT(labels)));
    TRY(run_find(txn, id, NULL, record));
    Param seq = P_INT(record->seq);
    TRY(SQL_DO(txn, "INSERT INTO reports (run, request) VALUES (?, ?)", seq, P_TEXT(fields)));
    TRY(SQL_DO(
        txn,
        "INSERT INTO labels SELECT key, value, seq, passed, created_at, kind, state, verdict, project, "
        "branch, commit_id FROM runs, json_each(?2) WHERE seq = ?1",
        seq, P_TEXT(labels)));
    if (run->idempotency_key)
        TRY(SQL_DO(txn, "INSERT INTO idempotency_keys VALUES (?, ?, ?, ?)", seq, P_TEXT(run->project),
                   P_TEXT(run->idempotency_key), P_TEXT(run->fingerprint)));
    return blobs_use(txn, fields, run->project, record->seq, 0);
}

Status runs_count_unfinished(Txn *txn, const char *state, const char *project, int64_t *count) {
    return SQL_INT(txn, count,
                   "SELECT count(*) FROM runs INDEXED BY runs_unfinished "
                   "WHERE finished_at IS NULL AND state = ?1 AND (?2 IS NULL OR project = ?2)",
                   P_TEXT(state), P_TEXT(project));
}

Status run_read_fields(Txn *txn, int64_t seq, json_t **fields) {
    return SQL_JSON(txn, fields, "SELECT request FROM reports WHERE run = ?", P_INT(seq));
}

Status run_start(Txn *txn, int64_t seq, bool *started) {
    TRY(SQL_DO(txn,
               "UPDATE runs SET state = 'running', started_at = ?, attempts = attempts + 1 "
               "WHERE seq = ? AND state = 'queued'",
               P_INT(clock_wall()), P_INT(seq)));
    *started = sqlite3_changes(txn->db) > 0;
    return OK;
}

Status run_end(Txn *txn, int64_t seq, FILE *head, FILE *rows, bool *ended) {
    TRY(SQL_DO(txn, "UPDATE runs SET finished_at = ? WHERE seq = ? AND finished_at IS NULL",
               P_INT(clock_wall()), P_INT(seq)));
    *ended = sqlite3_changes(txn->db) > 0;
    if (!*ended)
        return OK;
    TRY(head_insert(txn, seq, head));
    if (rows)
        TRY(rows_insert(txn, seq, rows));
    return SQL_DO(txn, "UPDATE runs SET size = (SELECT size FROM report_sizes WHERE run = ?1) WHERE seq = ?1",
                  P_INT(seq));
}

Status run_abort(Txn *txn, int64_t seq, const char *state, const char *reason, bool *ended) {
    json_auto_t *head =
        json_pack("{s:s, s:o, s:o, s:[], s:[], s:[]}", "state", state, "summary", json_text(reason), "error",
                  json_text(reason), "outputs", "culprits", "warnings");
    LOCAL_STRING(text) = json_compact(head);
    CLEANUP(stream_close) FILE *file = text ? fmemopen(text, strlen(text), "r") : NULL;
    return file ? run_end(txn, seq, file, NULL, ended) : FAIL_MEMORY(txn->err);
}

Status run_requeue(Txn *txn, int64_t seq) {
    return SQL_DO(txn,
                  "UPDATE runs SET state = 'queued', started_at = NULL, attempts = attempts - 1 "
                  "WHERE seq = ? AND state = 'running'",
                  P_INT(seq));
}

Status runs_recover(Storage *store, Error *err) {
    WRITE_TXN(txn, store, err);
    for (;;) {
        int64_t seq;
        bool ended;
        TRY(SQL_INT(&txn, &seq, "SELECT seq FROM runs WHERE finished_at IS NULL AND attempts >= ?",
                    P_INT(MOST_ATTEMPTS)));
        if (!seq)
            break;
        TRY(run_abort(&txn, seq, "failed",
                      "The server died each time it tried this run, so it is not tried again.", &ended));
    }
    TRY(SQL_DO(&txn,
               "UPDATE runs SET state = 'queued', started_at = NULL "
               "WHERE finished_at IS NULL AND state = 'running'",
               NO_PARAMS));
    return txn_commit(&txn);
}

Status run_delete(Txn *txn, int64_t seq) {
    return SQL_DO(txn, "DELETE FROM runs WHERE seq = ?", P_INT(seq));
}
