/* Transactions and statements. Users' text reaches SQL only as a Param. */
#pragma once

#include <stdio.h>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "store/storage.h"

typedef struct Txn {
    Storage *store;
    sqlite3 *db;
    Error *err;
} Txn;

/* There is one writer at a time; readers never wait for it. A thread holds one Txn at most. */
MUST_USE Status txn_begin(Txn *txn, Storage *store, bool writes, Error *err);
MUST_USE Status txn_commit(Txn *txn);
void txn_end(Txn *txn);

/* Each declares a transaction that ends with its block, rolled back unless it was committed. */
#define SCOPED_TXN(name, store, writes, err)                                                                 \
    CLEANUP(txn_end) Txn name = {0};                                                                         \
    TRY(txn_begin(&(name), store, writes, err))
#define READ_TXN(name, store, err) SCOPED_TXN(name, store, false, err)
#define WRITE_TXN(name, store, err) SCOPED_TXN(name, store, true, err)

/* A list of parameters ends with a zeroed one. A NULL text is SQL's NULL. Texts are borrowed. */
typedef struct Param {
    enum { PARAM_END, PARAM_INT, PARAM_REAL, PARAM_TEXT, PARAM_BYTES } type;
    union {
        int64_t integer;
        double real;
        const char *text;
        Bytes bytes; /* as text */
    };
} Param;

#define P_INT(value) ((Param){PARAM_INT, .integer = (value)})
#define P_REAL(value) ((Param){PARAM_REAL, .real = (value)})
#define P_TEXT(value) ((Param){PARAM_TEXT, .text = (value)})
#define P_BYTES(value) ((Param){PARAM_BYTES, .bytes = (value)})
#define NO_PARAMS ((Param){PARAM_END})
#define PARAMS(...) ((const Param[]){__VA_ARGS__, NO_PARAMS})

/* A column of milliseconds, in RFC 3339. */
#define SQL_TIME(column) "strftime('%Y-%m-%dT%H:%M:%fZ', " column " / 1000.0, 'unixepoch')"

/* The ids under which a run's rows, blocks and culprits lie. */
#define OF_RUN(run) "(id >= " run " << 32 AND id < (" run " + 1) << 32)"

typedef struct Query {
    Txn *txn;
    sqlite3_stmt *statement;
    bool has_row;
} Query;

#define LOCAL_QUERY(name) CLEANUP(query_close) Query name = {0}
MUST_USE Status query_prepare(Query *query, Txn *txn, const char *sql);

/* Runs it, or runs it again, up to its first row. */
MUST_USE Status query_run(Query *query, const Param *params);
MUST_USE Status query_start(Query *query, Txn *txn, const char *sql, const Param *params);
MUST_USE Status query_next(Query *query);
int64_t query_int(const Query *query, int column);
Bytes query_blob(const Query *query, int column);       /* until the next row */
const char *query_text(const Query *query, int column); /* "" for NULL; until the next row */
void query_close(Query *query);

/* Writes a column of JSON, escaped for MEDIUM_JSON. Without a row, or for NULL, it writes null. */
MUST_USE Status query_write_json(const Query *query, int column, FILE *out);

/* Without a row, the first column counts as 0, or as a NULL pointer. */
MUST_USE Status sql_int(Txn *txn, int64_t *value, const char *sql, const Param *params);
MUST_USE Status sql_json(Txn *txn, json_t **value, const char *sql, const Param *params);
#define SQL_INT(txn, value, sql, ...) sql_int(txn, value, sql, PARAMS(__VA_ARGS__))
#define SQL_JSON(txn, value, sql, ...) sql_json(txn, value, sql, PARAMS(__VA_ARGS__))
#define SQL_DO(txn, sql, ...) SQL_INT(txn, &(int64_t){0}, sql, __VA_ARGS__)

MUST_USE Status sql_script(sqlite3 *db, const char *sql, Error *err);
Status sql_failure(sqlite3 *db, Error *err);

/* A statement put together from clauses, with their parameters. */
typedef struct Select {
    Text sql;
    Param params[24];
    size_t count;
} Select;

#define LOCAL_SELECT(name) CLEANUP(select_free) Select name = {0}
void select_add(Select *select, const char *clause, Param param);

/* Adds the clause unless the text is NULL. */
void select_filter(Select *select, const char *clause, const char *text);
MUST_USE Status select_start(const Select *select, Txn *txn, Query *query);
void select_free(Select *select);

typedef struct Page {
    int64_t cursor; /* the key of its first item; negative for the first page */
    int64_t limit;
} Page;

/* Writes `"NAME":[ITEM,...],"next":CURSOR`, from a statement that gives keys and JSON texts. */
MUST_USE Status select_write_page(Select *select, Txn *txn, const char *name, int64_t limit, FILE *out);

/* Ends a page's array, and writes "next". A negative cursor is null. */
void page_write_end(FILE *out, int64_t next);

/* Compact text, to be freed; NULL if the value is NULL or memory runs out. */
char *json_compact(const json_t *value);
void string_free(char **string);
#define LOCAL_STRING(name) CLEANUP(string_free) char *name
