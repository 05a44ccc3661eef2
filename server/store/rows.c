#include "store/rows.h"

#include "base/checked.h"

enum { LONGEST_ROW = 16 << 20 };

#define SELECT_BODY "SELECT body FROM row_bodies WHERE id = (?1 << 32) + ?2 AND " ROWS_OF_RUN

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
            return row_keys_insert(txn, run, size);
        TRY(query_run(&insert, PARAMS(P_INT(run), P_INT(*count), P_TEXT(line.bytes))));
        *count += 1;
        *size += (int64_t)line.length;
    }
}

Status rows_write_page(Txn *txn, int64_t run, const RowFilter *filter, Page page, FILE *out) {
    CLEANUP(vec_free) RowRanks found = {0};
    LOCAL_QUERY(body);
    TRY(row_keys_search(txn, run, filter, page, &found));
    TRY(query_prepare(&body, txn, SELECT_BODY));
    size_t shown = MIN(found.count, (size_t)page.limit);
    fputs("\"rows\":[", out);
    for (size_t i = 0; i < shown; i++) {
        TRY(query_run(&body, PARAMS(P_INT(run), P_INT(found.items[i].index))));
        fputs(i ? ",\n" : "\n", out);
        fputs(query_text(&body, 0), out);
    }
    page_write_end(out, shown < found.count ? found.items[shown].index : -1);
    return OK;
}

Status rows_write_all(Txn *txn, int64_t run, FILE *out) {
    LOCAL_QUERY(query);
    TRY(query_start(&query, txn, "SELECT body FROM row_bodies WHERE " ROWS_OF_RUN " ORDER BY id",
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
    return SQL_JSON(txn, row, SELECT_BODY, P_INT(run), P_INT(index));
}

static Status source_next(RowSource *source, json_t **row, Error *err) {
    Txn txn = *(const Txn *)source->context;
    txn.err = err;
    return row_read(&txn, *(const int64_t *)source->owner, (int64_t)source->position++, row);
}

RowSource rows_source(Txn *txn, const int64_t *run) {
    return (RowSource){.next = source_next, .owner = run, .context = txn};
}
