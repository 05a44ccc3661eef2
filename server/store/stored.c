#include "store/stored.h"

#include <stdlib.h>

#include "store/blobs.h"
#include "store/history.h"

#define SELECT_BLOCK(table)                                                                                  \
    "SELECT id - (?1 << 32), unpack(packed) FROM " table                                                     \
    " WHERE id >= (?1 << 32) + ?2 AND " OF_RUN("?1") " ORDER BY id LIMIT 1"

Status stored_open(Txn *txn, int64_t run, StoredReport *report) {
    LOCAL_QUERY(sizes);
    json_auto_t *more = NULL;
    TRY(query_start(&sizes, txn, "SELECT head_bytes, row_bytes FROM reports WHERE run = ?",
                    PARAMS(P_INT(run))));
    *report = (StoredReport){
        .members = {txn->store, SELECT_BLOCK("head_blocks"), run, .bytes = query_int(&sizes, 0)},
        .rows = {txn->store, SELECT_BLOCK("row_blocks"), run, .bytes = query_int(&sizes, 1)}};
    TRY(history_read_summary(txn, run, &report->head));
    TRY(SQL_JSON(
        txn, &more,
        "SELECT iif(head_bytes, json_object('request', json(request)), json_object('outputs', json('[]'), "
        "'culprits', json('[]'), 'warnings', json('[]'), 'request', json(request))) "
        "FROM reports WHERE run = ?",
        P_INT(run)));
    json_t *written;
    TRY(blob_read_made(txn, run, &written));
    if (written)
        TRY(json_put(more, "written", written, txn->err));
    /* Lists have only the start of a long summary. */
    if (report->members.bytes)
        json_object_del(report->head, "summary");
    return json_object_update(report->head, more) == 0 ? OK : FAIL_MEMORY(txn->err);
}

void stored_close(StoredReport *report) {
    json_decref(report->head);
    text_free(&report->members.block);
    text_free(&report->rows.block);
}

static Status block_next(void *context, Bytes *block, Error *err) {
    BlockReader *reader = context;
    *block = (Bytes){0};
    if (reader->bytes_read >= reader->bytes)
        return OK;
    READ_TXN(txn, reader->store, err);
    LOCAL_QUERY(query);
    TRY(query_start(&query, &txn, reader->sql, PARAMS(P_INT(reader->run), P_INT(reader->position))));
    Bytes found = query_blob(&query, 1);
    if (!found.size)
        return FAIL(err, ERR_IO,
                    "part of the stored report is missing; 'lockstep verify' lists what is damaged");
    reader->position = query_int(&query, 0) + 1;
    reader->bytes_read += (int64_t)found.size;
    text_clear(&reader->block);
    text_append(&reader->block, found.data, found.size);
    *block = text_bytes(&reader->block);
    return text_status(&reader->block, err);
}

static Status line_next(void *context, Bytes *line, Error *err) {
    BlockReader *reader = context;
    if (!reader->rest.size)
        TRY(block_next(reader, &reader->rest, err));
    *line = line_take(&reader->rest);
    return OK;
}

Status stored_write_json(StoredReport *report, bool with_rows, FILE *out, Error *err) {
    TextSource members = {block_next, &report->members}, rows = {line_next, &report->rows};
    return report_write_json(report->head, &members, with_rows ? &rows : NULL, out, err);
}

Status stored_write_rows(StoredReport *report, FILE *out, Error *err) {
    for (Bytes block;;) {
        TRY(block_next(&report->rows, &block, err));
        if (!block.size)
            return OK;
        if (fwrite(block.data, 1, block.size, out) != block.size)
            return disk_failure("write the rows", err);
    }
}

Status stored_render(StoredReport *report, const Rendering *how, FILE *out, Error *err) {
    LOCAL_STRING(head) = NULL;
    size_t length;
    CLEANUP(stream_close) FILE *memory = open_memstream(&head, &length);
    if (!memory)
        return FAIL_MEMORY(err);
    TRY(stored_write_json(report, false, memory, err));
    return report_render_stored((Bytes){(const uint8_t *)head, length},
                                &(TextSource){line_next, &report->rows}, how, out, err);
}
