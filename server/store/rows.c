#include "store/rows.h"

#include <string.h>

#include "base/checked.h"

/* A block ends at either size. Larger ones would pack better, but a sorted page unpacks one for each row. */
enum { BLOCK_ROWS = 48, BLOCK_BYTES = 256 << 10, LONGEST_ROW = 4 << 20 };

/* Unlike getline, it cannot be made to take any amount of memory. `line` is empty at the end. */
static Status line_read(FILE *lines, Text *line, Error *err) {
    char piece[4096];
    text_clear(line);
    while (fgets(piece, sizeof piece, lines)) {
        text_add(line, piece);
        TRY(text_status(line, err));
        if (line->length > LONGEST_ROW)
            return FAIL(err, ERR_INVALID, "a row is longer than the limit of %d MiB", LONGEST_ROW >> 20);
        if (line->length && line->bytes[line->length - 1] == '\n')
            return OK;
    }
    return line->length || ferror(lines) ? FAIL(err, ERR_IO, "the rows are cut short") : OK;
}

/* Indexes a block's worth of rows, and gathers their text. `block` is empty at the end. */
static Status block_gather(Query *index, int64_t run, FILE *lines, int64_t *count, Text *block) {
    LOCAL_TEXT(line);
    text_clear(block);
    for (int rows = 0; rows < BLOCK_ROWS && block->length < BLOCK_BYTES; rows++) {
        TRY(line_read(lines, &line, index->txn->err));
        if (!line.length)
            break;
        TRY(query_run(index, PARAMS(P_INT(run), P_INT((*count)++), P_TEXT(line.bytes))));
        text_add_for(block, line.bytes, line.length, MEDIUM_JSON);
    }
    return text_status(block, index->txn->err);
}

Status rows_insert(Txn *txn, int64_t run, FILE *lines) {
    LOCAL_QUERY(index);
    LOCAL_TEXT(block);
    int64_t count = 0, bytes = 0;
    TRY(query_prepare(&index, txn, "INSERT INTO reported_rows VALUES ((? << 32) + ?, ?)"));
    for (int64_t first = 0;; first = count) {
        TRY(block_gather(&index, run, lines, &count, &block));
        if (!block.length)
            break;
        TRY(SQL_DO(txn, "INSERT INTO row_blocks VALUES ((? << 32) + ?, pack(?))", P_INT(run), P_INT(first),
                   P_BYTES(text_bytes(&block))));
        bytes += (int64_t)block.length;
    }
    TRY(SQL_DO(txn, "UPDATE reports SET row_bytes = ? WHERE run = ?", P_INT(bytes), P_INT(run)));
    return SQL_DO(txn, "UPDATE runs SET row_count = ? WHERE seq = ?", P_INT(count), P_INT(run));
}

/* Finds rows by their ids, and is quickest when they come in order. */
typedef struct Finder {
    Query blocks;
    int64_t next; /* the id of the row that `rest` starts with */
    Bytes rest;
} Finder;

static Status finder_open(Finder *finder, Txn *txn) {
    return query_prepare(&finder->blocks, txn,
                         "SELECT id, unpack(packed) FROM row_blocks WHERE id BETWEEN ?1 >> 32 << 32 AND ?1 "
                         "ORDER BY id DESC LIMIT 1");
}

static void finder_close(Finder *finder) {
    query_close(&finder->blocks);
}

/* Empty unless the row is in what is left of the block. */
static Bytes finder_advance(Finder *finder, int64_t id) {
    while (finder->rest.size && finder->next <= id) {
        Bytes row = line_take(&finder->rest);
        if (finder->next++ == id)
            return row;
    }
    return (Bytes){0};
}

/* Empty if there is no such row. Valid until the next call. */
static Status finder_find(Finder *finder, int64_t id, Bytes *row) {
    *row = finder_advance(finder, id);
    if (row->size)
        return OK;
    TRY(query_run(&finder->blocks, PARAMS(P_INT(id))));
    finder->next = query_int(&finder->blocks, 0);
    finder->rest = query_blob(&finder->blocks, 1);
    *row = finder_advance(finder, id);
    return OK;
}

static void filter_select(Select *select, const RowFilter *filter) {
    if (filter->min_error >= 0)
        select_add(select, "AND error >= ?", P_REAL(filter->min_error));
    if (filter->min_local_error >= 0)
        select_add(select, "AND local_error >= ?", P_REAL(filter->min_local_error));
    select_filter(select, "AND instr(?, mark)", filter->marks);
    select_filter(select, "AND ? IN (baseline_kind, candidate_kind)", filter->kind);
    select_filter(select, "AND ? IN (baseline_op, candidate_op)", filter->op_type);
    select_filter(select, "AND (instr(baseline_name, lower(?))", filter->name);
    select_filter(select, "OR instr(candidate_name, lower(?)))", filter->name);
}

/* The ids of the page's rows, and then of the next page's first. */
static void page_select(Select *select, int64_t run, const RowFilter *filter, Page page) {
    static const char *const ranks[] = {[ROWS_BY_ERROR] = "error", [ROWS_BY_LOCAL_ERROR] = "local_error"};
    const char *rank = ranks[filter->order];
    int64_t first = run << 32, cursor = first + MIN(MAX(page.cursor, 0), UINT32_MAX);
    select_add(select, "SELECT id FROM row_keys WHERE id >= ?", P_INT(rank ? first : cursor));
    select_add(select, "AND id < ?", P_INT((run + 1) << 32));
    if (rank && page.cursor >= 0) {
        text_printf(&select->sql, "AND (%s, -id) <= (SELECT %s, -id FROM row_keys ", rank, rank);
        select_add(select, "WHERE id = ?)", P_INT(cursor));
    }
    filter_select(select, filter);
    text_printf(&select->sql, "ORDER BY %s%s id ", rank ?: "", rank ? " DESC," : "");
    select_add(select, "LIMIT ? + 1", P_INT(page.limit));
}

static Status projection_prepare(Query *projection, Txn *txn, const char *fields) {
    LOCAL_TEXT(sql);
    text_add(&sql, "SELECT json_array(?1 -> '$.");
    text_add_replacing(&sql, fields, ',', "', ?1 -> '$.");
    text_add(&sql, "')");
    TRY(text_status(&sql, txn->err));
    return query_prepare(projection, txn, text_string(&sql));
}

Status rows_write_page(Txn *txn, int64_t run, const RowFilter *filter, Page page, FILE *out) {
    LOCAL_SELECT(select);
    LOCAL_QUERY(ids);
    LOCAL_QUERY(projection);
    CLEANUP(finder_close) Finder finder = {0};
    page_select(&select, run, filter, page);
    TRY(select_start(&select, txn, &ids));
    TRY(finder_open(&finder, txn));
    if (filter->fields)
        TRY(projection_prepare(&projection, txn, filter->fields));
    fputs("\"rows\":[", out);
    for (int64_t count = 0; ids.has_row && count < page.limit; count++) {
        Bytes row;
        TRY(finder_find(&finder, query_int(&ids, 0), &row));
        if (!row.size)
            return FAIL(txn->err, ERR_IO, "a stored row is missing; 'lockstep verify' lists what is damaged");
        if (filter->fields) {
            TRY(query_run(&projection, PARAMS(P_BYTES(row))));
            row = query_blob(&projection, 0);
        }
        fputs(count ? ",\n" : "\n", out);
        fwrite(row.data, 1, row.size, out);
        TRY(query_next(&ids));
    }
    page_write_end(out, ids.has_row ? query_int(&ids, 0) - (run << 32) : -1);
    return OK;
}

Status row_read_side(Txn *txn, int64_t run, int64_t index, const char *side, json_t **found) {
    CLEANUP(finder_close) Finder finder = {0};
    Bytes row;
    *found = NULL;
    TRY(finder_open(&finder, txn));
    TRY(finder_find(&finder, (run << 32) + MIN(index, UINT32_MAX), &row));
    if (!row.size)
        return OK;
    return SQL_JSON(
        txn, found,
        "SELECT json_object('name', (?1 -> ?2 ->> 'name') || '', 'path', (?1 -> ?2 ->> 'path') || '', "
        "'text', (?1 -> ?2) || '', 'sample', sample || '') FROM reports WHERE run = ?3",
        P_BYTES(row), P_TEXT(side), P_INT(run));
}
