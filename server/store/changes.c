#include "store/changes.h"

#include "store/history.h"

/* clang-format off */
/* The culprits of the run ?1 and of the earlier run ?2, each with the `change` that it is. Places are compared
 * in place of fingerprints if either run is from before there were any. */
#define WITH_CHANGES \
    "WITH both AS MATERIALIZED (SELECT id, fingerprint, place FROM culprits WHERE " OF_RUN("?1") " OR " OF_RUN("?2") "), " \
    "method AS MATERIALIZED (SELECT iif(min(known) = 0, 'place', 'fingerprint') AS matched_by " \
    "FROM (SELECT count(fingerprint) AS known FROM both GROUP BY id >> 32)), " \
    "keyed AS MATERIALIZED (SELECT id, iif(matched_by = 'place', place, ifnull(fingerprint, place)) AS key " \
    "FROM both, method), " \
    "changes AS (SELECT id, iif(key IN (SELECT key FROM keyed WHERE id >> 32 = ?2), 'unchanged', 'new') AS change " \
    "FROM keyed WHERE id >> 32 = ?1 UNION ALL SELECT id, 'gone' FROM keyed WHERE id >> 32 = ?2 " \
    "AND key NOT IN (SELECT key FROM keyed WHERE id >> 32 = ?1)) "

#define MEASURES(run) \
    "json((SELECT json_object('status', status, 'metrics', json(metrics), 'pooled', json(pooled)) " \
    "FROM outputs WHERE run = " run " AND name = names.name))"

/* The outputs of either run. */
#define SELECT_OUTPUTS \
    "SELECT json_object('name', name, 'before', " MEASURES("?2") ", 'after', " MEASURES("?1") ") AS output " \
    "FROM (SELECT DISTINCT name FROM outputs WHERE run IN (?1, ?2) ORDER BY name) AS names"

#define BRIEF_LIST(change) \
    "json((SELECT json_group_array(substr(unpack(packed) ->> 'message', 1, 1000)) FROM (SELECT packed " \
    "FROM changes JOIN culprits USING (id) WHERE change = '" change "' ORDER BY id LIMIT 5)))"

/* Pooled figures are compared only with pooled ones. */
#define FIGURE(run) \
    "iif(metric = 'status', " run ".status, " \
    "iif(was.pooled NOT NULL AND now.pooled NOT NULL, " run ".pooled, " run ".metrics) ->> metric)"

/* What differs in the outputs of the two runs. A change of status comes first, and caches last. */
#define WITH_MOVES \
    ", shown (rank, metric) AS (SELECT key, value FROM json_each(json_array(" \
    "'status', 'abs', 'l2', 'top1', 'kl', 'accuracy_drop', 'boxes'))), " \
    "moves AS MATERIALIZED (SELECT substr(names.name, 1, 200) AS output, metric, " \
    FIGURE("was") " AS earlier, " FIGURE("now") " AS later " \
    "FROM (SELECT DISTINCT name FROM outputs WHERE run IN (?1, ?2)) AS names " \
    "LEFT JOIN outputs AS now ON now.run = ?1 AND now.name = names.name " \
    "LEFT JOIN outputs AS was ON was.run = ?2 AND was.name = names.name CROSS JOIN shown " \
    "WHERE earlier IS NOT later AND (metric = 'status' OR (earlier NOT NULL AND later NOT NULL)) " \
    "AND (now.is_scores OR metric NOT IN ('top1', 'kl')) " \
    "ORDER BY was.status IS now.status, now.pooled ->> 'cache' IS 1, names.name, rank) "

static const char select_brief[] = WITH_CHANGES WITH_MOVES
    "SELECT json_object('since', json((SELECT json_object('id', id, 'commit', commit_id, "
    "'passed', json(iif(passed, 'true', 'false'))) FROM runs WHERE seq = ?2)), "
    "'matched_by', (SELECT matched_by FROM method), "
    "'counts', json((SELECT json_group_object(change, n) FROM (SELECT change, count(*) AS n FROM changes GROUP BY 1 "
    "UNION ALL SELECT 'moves', count(*) FROM moves))), "
    "'new', " BRIEF_LIST("new") ", 'gone', " BRIEF_LIST("gone") ", "
    "'moves', json((SELECT json_group_array(json_array(output, metric, earlier, later)) "
    "FROM (SELECT * FROM moves LIMIT 24))))";
/* clang-format on */

Status changes_find_previous(Txn *txn, int64_t run, int64_t *previous) {
    return SQL_INT(txn, previous,
                   "SELECT (SELECT max(seq) FROM runs INDEXED BY runs_by_series WHERE state = 'done' AND "
                   "project = own.project AND branch IS own.branch AND label_set = own.label_set AND "
                   "kind = own.kind AND seq < own.seq) FROM runs AS own WHERE seq = ?",
                   P_INT(run));
}

static Status list_write(Txn *txn, const char *name, const char *sql, const Param *params, FILE *out) {
    LOCAL_QUERY(query);
    TRY(query_start(&query, txn, sql, params));
    fprintf(out, ",\n\"%s\":[", name);
    for (const char *separator = "\n"; query.has_row; separator = ",\n") {
        fputs(separator, out);
        TRY(query_write_json(&query, 0, out));
        TRY(query_next(&query));
    }
    fputc(']', out);
    return OK;
}

Status changes_write(Txn *txn, int64_t run, int64_t since, FILE *out) {
    static const char *const changes[] = {"new", "gone", "unchanged"};
    LOCAL_QUERY(method);
    fputs("\"run\":", out);
    TRY(history_write_summary(txn, run, out));
    fputs(",\n\"since\":", out);
    TRY(history_write_summary(txn, since, out));
    TRY(query_start(&method, txn, WITH_CHANGES "SELECT matched_by FROM method",
                    PARAMS(P_INT(run), P_INT(since))));
    fprintf(out, ",\n\"matched_by\":\"%s\"", query_text(&method, 0));
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        TRY(list_write(txn, changes[i],
                       WITH_CHANGES
                       "SELECT json_set(unpack(packed), '$.index', id & 0xFFFFFFFF) FROM culprits "
                       "WHERE id IN (SELECT id FROM changes WHERE change = ?3) ORDER BY id",
                       PARAMS(P_INT(run), P_INT(since), P_TEXT(changes[i])), out));
    return list_write(txn, "outputs", SELECT_OUTPUTS, PARAMS(P_INT(run), P_INT(since)), out);
}

Status changes_read_brief(Txn *txn, int64_t run, int64_t since, json_t **brief) {
    return SQL_JSON(txn, brief, select_brief, P_INT(run), P_INT(since));
}
