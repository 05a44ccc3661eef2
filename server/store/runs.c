#include "store/runs.h"

#include <string.h>

#include "store/blobs.h"
#include "store/rows.h"

enum { MOST_ATTEMPTS = 10 };

#define SELECT_RECORD "SELECT seq, id, kind, state, finished_at IS NOT NULL, passed FROM runs "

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
    return OK;
}

Status run_find(Txn *txn, const char *id, const char *project, RunRecord *record) {
    return record_read(txn, SELECT_RECORD "WHERE id = ? AND project = ifnull(?, project)",
                       PARAMS(P_TEXT(id), P_TEXT(project)), record);
}

Status run_find_next_queued(Txn *txn, RunRecord *record) {
    return record_read(txn,
                       SELECT_RECORD "INDEXED BY runs_unfinished "
                                     "WHERE finished_at IS NULL AND state = 'queued' ORDER BY seq LIMIT 1",
                       PARAMS(NO_PARAMS), record);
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
               "INSERT INTO runs (id, kind, project, branch, commit_id, created_at) VALUES (?,?,?,?,?,?)",
               P_TEXT(id), P_TEXT(run->kind), P_TEXT(run->project), P_TEXT(run->branch), P_TEXT(run->commit),
               P_INT(clock_wall())));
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

Status runs_count_unfinished(Txn *txn, const char *state, int64_t *count) {
    return SQL_INT(txn, count, "SELECT count(*) FROM runs WHERE finished_at IS NULL AND state = ?",
                   P_TEXT(state));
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

static Status report_insert(Txn *txn, int64_t seq, const char *head, FILE *rows) {
    int64_t count = 0, size = 0;
    if (rows)
        TRY(rows_insert(txn, seq, rows, &count, &size));
    TRY(SQL_DO(txn, "UPDATE runs SET row_count = ?, size = ? WHERE seq = ?", P_INT(count),
               P_INT(size + (int64_t)strlen(head)), P_INT(seq)));
    TRY(SQL_DO(txn, "UPDATE reports SET head = ?1, summary = ifnull(?1 ->> 'summary', '') WHERE run = ?2",
               P_TEXT(head), P_INT(seq)));
    return SQL_DO(txn,
                  "INSERT OR IGNORE INTO outputs "
                  "SELECT seq, value ->> 'name', project, branch, value ->> 'status', value -> 'metrics' "
                  "FROM runs, json_each(?, '$.outputs') WHERE seq = ?",
                  P_TEXT(head), P_INT(seq));
}

Status run_end(Txn *txn, int64_t seq, const json_t *head, FILE *rows, bool *ended) {
    LOCAL_STRING(text) = json_compact(head);
    if (!text)
        return FAIL_MEMORY(txn->err);
    TRY(SQL_DO(txn,
               "UPDATE runs SET state = ?, verdict = ?, passed = ?, finished_at = ? "
               "WHERE seq = ? AND finished_at IS NULL",
               P_TEXT(json_string_value(json_object_get(head, "state"))),
               P_TEXT(json_string_value(json_object_get(head, "verdict"))),
               P_INT(json_is_true(json_object_get(head, "passed"))), P_INT(clock_wall()), P_INT(seq)));
    *ended = sqlite3_changes(txn->db) > 0;
    return *ended ? report_insert(txn, seq, text, rows) : OK;
}

Status run_abort(Txn *txn, int64_t seq, const char *state, const char *reason, bool *ended) {
    json_auto_t *head = json_pack("{s:s, s:o, s:o}", "state", state, "summary", json_text(reason), "error",
                                  json_text(reason));
    return run_end(txn, seq, head, NULL, ended);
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
