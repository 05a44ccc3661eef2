/* Reading a stored report as text, a block at a time. Each block takes a transaction of its own, so a long
 * report keeps no other reader waiting. That is sound because a report never changes once it is stored. */
#pragma once

#include "report/render.h"
#include "store/sql.h"

typedef struct BlockReader {
    Storage *store;
    const char *sql;
    int64_t run, position;
    int64_t bytes, bytes_read; /* unpacked */
    Text block;
    Bytes rest; /* of the block */
} BlockReader;

/* A zeroed one may be closed. */
typedef struct StoredReport {
    json_t *head; /* what the server knows of the run; `members` has the rest */
    BlockReader members, rows;
} StoredReport;

/* The run must exist. Reading fails if it is deleted meanwhile. */
MUST_USE Status stored_open(Txn *txn, int64_t run, StoredReport *report);
void stored_close(StoredReport *report);

/* Each of these reads its part once, and outside any transaction. */

MUST_USE Status stored_write_json(StoredReport *report, bool with_rows, FILE *out, Error *err);

/* A row a line. */
MUST_USE Status stored_write_rows(StoredReport *report, FILE *out, Error *err);

/* It builds trees, so it is only for small reports. */
MUST_USE Status stored_render(StoredReport *report, const Rendering *how, FILE *out, Error *err);
