#include "store/rows.h"

#include <stdlib.h>

enum { LONGEST_ROW = 16 << 20, KEY_BYTES = 160 };

#define OF_RUN "id >= ?1 << 32 AND id < (?1 + 1) << 32"

/* A non-finite figure is a string. */
#define ERROR_OF(metrics)                                                                                    \
    "iif(json_type(body, '$." metrics ".abs') = 'text' OR body ->> '$." metrics ".dnan' > 0, 9e999, "        \
    "ifnull(body ->> '$." metrics ".abs', -1))"

static const char insert_keys[] = "INSERT INTO row_keys SELECT ?1, id & 0xFFFFFFFF, body ->> '$.mark', "
    /* clang-format off */
    ERROR_OF("metrics") ", " ERROR_OF("local_metrics") ", "
                         /* clang-format on */
                         "body ->> '$.baseline.kind', body ->> '$.candidate.kind', "
                         "body ->> '$.baseline.op_type', body ->> '$.candidate.op_type', "
                         "lower(ifnull(body ->> '$.baseline.name', '') || char(10) || "
                         "ifnull(nullif(body ->> '$.candidate.name', body ->> '$.baseline.name'), '')) "
                         "FROM row_bodies WHERE " OF_RUN;

/* Unlike getline, it cannot be made to take any amount of memory. `line` is empty at the end. */
static Status line_read(FILE *lines, Text *line, Error *err) {
    char piece[4096];
    text_clear(line);
    while (fgets(piece, sizeof piece, lines)) {
        text_add(line, piece);
        TRY(text_status(line, err));
        if (line->length && line->bytes[line->length - 1] == '\n') {
            line->bytes[line->length - 1] = 0;
            return OK;
        }
        if (line->length > LONGEST_ROW)
            return FAIL(err, ERR_INVALID, "a row is longer than the limit of %d MiB", LONGEST_ROW >> 20);
    }
    return line->length || ferror(lines) ? FAIL(err, ERR_IO, "the rows are cut short") : OK;
}

Status rows_insert(Txn *txn, int64_t run, FILE *lines, int64_t *count, int64_t *size) {
    LOCAL_QUERY(insert);
    LOCAL_TEXT(line);
    TRY(query_prepare(&insert, txn, "INSERT INTO row_bodies VALUES ((? << 32) + ?, ?)"));
    for (;;) {
        TRY(line_read(lines, &line, txn->err));
        if (!line.length)
            return SQL_DO(txn, insert_keys, P_INT(run));
        TRY(query_run(&insert, PARAMS(P_INT(run), P_INT(*count), P_TEXT(line.bytes))));
        *count += 1;
        *size += (int64_t)line.length + KEY_BYTES;
    }
}

static void filters_add(Select *select, const RowFilter *filter) {
    select_filter(select, "AND instr(?, mark)", filter->marks);
    select_filter(select, "AND ? IN (baseline_kind, candidate_kind)", filter->kind);
    select_filter(select, "AND ? IN (baseline_op, candidate_op)", filter->op_type);
    select_filter(select, "AND instr(names, lower(?))", filter->name);
    if (filter->min_error >= 0)
        select_add(select, "AND error >= ?", P_REAL(filter->min_error));
    if (filter->min_local_error >= 0)
        select_add(select, "AND local_error >= ?", P_REAL(filter->min_local_error));
}

#define AT_CURSOR(column) "(SELECT " column " FROM row_keys WHERE run = ?1 AND position = ?2)"
#define FROM_CURSOR(column)                                                                                  \
    "AND " column " <= " AT_CURSOR(column) " AND (position >= ?2 OR " column " < " AT_CURSOR(column) ")"

Status rows_write_page(Txn *txn, int64_t run, const RowFilter *filter, Page page, FILE *out) {
    static const char *const starts[] = {"AND position >= ?2", FROM_CURSOR("error"),
                                         FROM_CURSOR("local_error")};
    static const char *const orders[] = {"ORDER BY position", "ORDER BY error DESC, position",
                                         "ORDER BY local_error DESC, position"};
    /* An index of errors gives their order, but each row must then be looked up to be filtered. Where few
     * pass, reading all in place and sorting those is several times quicker. */
    static const char *const indexes[] = {"sqlite_autoindex_row_keys_1", "rows_by_error",
                                          "rows_by_local_error"};
    bool filtered = filter->marks || filter->kind || filter->op_type || filter->name ||
                    (filter->order == ROWS_BY_ERROR ? filter->min_local_error : filter->min_error) >= 0;
    LOCAL_SELECT(select);
    text_printf(&select.sql,
                "SELECT position, (SELECT body FROM row_bodies WHERE id = (?1 << 32) + position) FROM "
                "(SELECT position, error, local_error FROM row_keys INDEXED BY %s ",
                indexes[filtered ? ROWS_BY_INDEX : filter->order]);
    select_add(&select, "WHERE run = ?1", P_INT(run));
    if (page.cursor >= 0)
        select_add(&select, starts[filter->order], P_INT(page.cursor));
    filters_add(&select, filter);
    select_add(&select, orders[filter->order], NO_PARAMS);
    select_add(&select, "LIMIT ? + 1)", P_INT(page.limit));
    select_add(&select, orders[filter->order], NO_PARAMS);
    return select_write_page(&select, txn, "rows", page.limit, out);
}

Status rows_write_all(Txn *txn, int64_t run, FILE *out) {
    LOCAL_QUERY(query);
    TRY(query_start(&query, txn, "SELECT body FROM row_bodies WHERE " OF_RUN " ORDER BY id",
                    PARAMS(P_INT(run))));
    fputc('[', out);
    for (const char *separator = "\n"; query.has_row; separator = ",\n") {
        fputs(separator, out);
        fputs(query_text(&query, 0), out);
        TRY(query_next(&query));
    }
    fputc(']', out);
    return OK;
}

Status row_read(Txn *txn, int64_t run, int64_t index, json_t **row) {
    return SQL_JSON(txn, row, "SELECT body FROM row_bodies WHERE id = (?1 << 32) + ?2 AND " OF_RUN,
                    P_INT(run), P_INT(index));
}

static Status source_next(RowSource *source, json_t **row, Error *err) {
    Txn txn = *(const Txn *)source->context;
    txn.err = err;
    return row_read(&txn, *(const int64_t *)source->owner, (int64_t)source->position++, row);
}

RowSource rows_source(Txn *txn, const int64_t *run) {
    return (RowSource){.next = source_next, .owner = run, .context = txn};
}
