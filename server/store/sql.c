#include "store/sql.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

Status sql_failure(sqlite3 *db, Error *err) {
    int code = sqlite3_errcode(db);
    if (code == SQLITE_NOMEM)
        return FAIL_MEMORY(err);
    int cause = code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(db) : 0;
    if (code == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT) {
        errno = ENOSPC;
        return disk_failure("write to the database", err);
    }
    return FAIL(err, ERR_IO, "the database says: %s", sqlite3_errmsg(db));
}

Status sql_script(sqlite3 *db, const char *sql, Error *err) {
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK ? OK : sql_failure(db, err);
}

static sqlite3 *reader_borrow(Storage *store) {
    pthread_mutex_lock(&store->lending);
    while (!store->idle_count)
        pthread_cond_wait(&store->returned, &store->lending);
    sqlite3 *db = store->idle[--store->idle_count];
    pthread_mutex_unlock(&store->lending);
    return db;
}

static void reader_return(Storage *store, sqlite3 *db) {
    pthread_mutex_lock(&store->lending);
    store->idle[store->idle_count++] = db;
    pthread_cond_signal(&store->returned);
    pthread_mutex_unlock(&store->lending);
}

Status txn_begin(Txn *txn, Storage *store, bool writes, Error *err) {
    if (writes)
        pthread_mutex_lock(&store->writing);
    *txn = (Txn){store, writes ? store->writer : reader_borrow(store), err};
    return sql_script(txn->db, writes ? "BEGIN IMMEDIATE" : "BEGIN", err);
}

Status txn_commit(Txn *txn) {
    TRY(sql_script(txn->db, "COMMIT", txn->err));
    txn_end(txn);
    return OK;
}

void txn_end(Txn *txn) {
    if (!txn->db)
        return;
    if (!sqlite3_get_autocommit(txn->db))
        sqlite3_exec(txn->db, "ROLLBACK", NULL, NULL, NULL);
    if (txn->db == txn->store->writer)
        pthread_mutex_unlock(&txn->store->writing);
    else
        reader_return(txn->store, txn->db);
    txn->db = NULL;
}

Status query_prepare(Query *query, Txn *txn, const char *sql) {
    query->txn = txn;
    if (sqlite3_prepare_v2(txn->db, sql, -1, &query->statement, NULL) != SQLITE_OK)
        return sql_failure(txn->db, txn->err);
    return OK;
}

static int param_bind(sqlite3_stmt *statement, int place, const Param *param) {
    if (param->type == PARAM_INT)
        return sqlite3_bind_int64(statement, place, param->integer);
    if (param->type == PARAM_REAL)
        return sqlite3_bind_double(statement, place, param->real);
    if (param->type == PARAM_BYTES)
        return sqlite3_bind_text64(statement, place, (const char *)param->bytes.data, param->bytes.size,
                                   SQLITE_STATIC, SQLITE_UTF8);
    return sqlite3_bind_text(statement, place, param->text, -1, SQLITE_STATIC);
}

Status query_run(Query *query, const Param *params) {
    sqlite3_reset(query->statement);
    for (int i = 0; params[i].type != PARAM_END; i++)
        if (param_bind(query->statement, i + 1, &params[i]) != SQLITE_OK)
            return sql_failure(query->txn->db, query->txn->err);
    return query_next(query);
}

Status query_start(Query *query, Txn *txn, const char *sql, const Param *params) {
    TRY(query_prepare(query, txn, sql));
    return query_run(query, params);
}

Status query_next(Query *query) {
    int code = sqlite3_step(query->statement);
    query->has_row = code == SQLITE_ROW;
    return query->has_row || code == SQLITE_DONE ? OK : sql_failure(query->txn->db, query->txn->err);
}

int64_t query_int(const Query *query, int column) {
    return sqlite3_column_int64(query->statement, column);
}

Bytes query_blob(const Query *query, int column) {
    const uint8_t *data = sqlite3_column_blob(query->statement, column);
    return (Bytes){data, (size_t)sqlite3_column_bytes(query->statement, column)};
}

const char *query_text(const Query *query, int column) {
    const unsigned char *text = sqlite3_column_text(query->statement, column);
    return text ? (const char *)text : "";
}

void query_close(Query *query) {
    sqlite3_finalize(query->statement);
}

Status query_write_json(const Query *query, int column, FILE *out) {
    LOCAL_TEXT(visible);
    Bytes json = query_blob(query, column);
    text_add_for(&visible, (const char *)json.data, json.size, MEDIUM_JSON);
    fputs(json.size ? text_string(&visible) : "null", out);
    return text_status(&visible, query->txn->err);
}

Status sql_int(Txn *txn, int64_t *value, const char *sql, const Param *params) {
    LOCAL_QUERY(query);
    TRY(query_start(&query, txn, sql, params));
    *value = query.has_row ? query_int(&query, 0) : 0;
    return OK;
}

Status sql_json(Txn *txn, json_t **value, const char *sql, const Param *params) {
    LOCAL_QUERY(query);
    *value = NULL;
    TRY(query_start(&query, txn, sql, params));
    if (!query.has_row || !*query_text(&query, 0))
        return OK;
    json_error_t fault;
    *value = json_loads(query_text(&query, 0), JSON_ALLOW_NUL, &fault);
    return *value ? OK : FAIL(txn->err, ERR_IO, "cannot read stored JSON: %s", fault.text);
}

void select_add(Select *select, const char *clause, Param param) {
    assert(select->count + 1 < COUNT_OF(select->params));
    text_printf(&select->sql, "%s ", clause);
    select->params[select->count++] = param;
}

void select_filter(Select *select, const char *clause, const char *text) {
    if (text)
        select_add(select, clause, P_TEXT(text));
}

Status select_start(const Select *select, Txn *txn, Query *query) {
    TRY(text_status(&select->sql, txn->err));
    return query_start(query, txn, text_string(&select->sql), select->params);
}

void select_free(Select *select) {
    text_free(&select->sql);
}

Status select_write_page(Select *select, Txn *txn, const char *name, int64_t limit, FILE *out) {
    LOCAL_QUERY(query);
    TRY(select_start(select, txn, &query));
    fprintf(out, "\"%s\":[", name);
    for (int64_t count = 0; query.has_row && count < limit; count++) {
        fputs(count ? ",\n" : "\n", out);
        TRY(query_write_json(&query, 1, out));
        TRY(query_next(&query));
    }
    page_write_end(out, query.has_row ? query_int(&query, 0) : -1);
    return OK;
}

void page_write_end(FILE *out, int64_t next) {
    if (next >= 0)
        fprintf(out, "],\"next\":\"%lld\"", (long long)next);
    else
        fputs("],\"next\":null", out);
}

char *json_compact(const json_t *value) {
    return value ? json_dumps(value, JSON_COMPACT) : NULL;
}

void string_free(char **string) {
    free(*string);
}
