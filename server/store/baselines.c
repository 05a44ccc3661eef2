#include "store/baselines.h"

#include "store/blobs.h"

#define BASELINE                                                                                             \
    "json_object('name', name, 'project', nullif(project, ''), 'updated_at', " SQL_TIME(                     \
        "updated_at") ", 'request', json(request))"

Status baseline_put(Txn *txn, const char *project, const char *name, const json_t *fields) {
    LOCAL_STRING(text) = json_compact(fields);
    if (!text)
        return FAIL_MEMORY(txn->err);
    TRY(baseline_delete(txn, project, name));
    TRY(SQL_DO(txn, "INSERT INTO baselines (project, name, updated_at, request) VALUES (?, ?, ?, ?)",
               P_TEXT(project), P_TEXT(name), P_INT(clock_wall()), P_TEXT(text)));
    return blobs_use(txn, text, project, 0, sqlite3_last_insert_rowid(txn->db));
}

Status baseline_read(Txn *txn, const char *project, const char *name, json_t **baseline) {
    return SQL_JSON(txn, baseline, "SELECT " BASELINE " FROM baselines WHERE project = ? AND name = ?",
                    P_TEXT(project), P_TEXT(name));
}

Status baselines_read(Txn *txn, const char *project, json_t **baselines) {
    return SQL_JSON(txn, baselines,
                    "SELECT json_group_array(" BASELINE ") FROM "
                    "(SELECT * FROM baselines WHERE project = ifnull(?, project) ORDER BY project, name)",
                    P_TEXT(project));
}

Status baseline_delete(Txn *txn, const char *project, const char *name) {
    return SQL_DO(txn, "DELETE FROM baselines WHERE project = ? AND name = ?", P_TEXT(project), P_TEXT(name));
}
