/* A run's rows. They are stored, filtered and served as text, without being built into trees. */
#pragma once

#include "report/report.h"
#include "store/row_keys.h"

/* Reads one JSON row a line. `size` is about what they take on disk. */
MUST_USE Status rows_insert(Txn *txn, int64_t run, FILE *lines, int64_t *count, int64_t *size);

/* In every order, a cursor is the index of the page's first row. */
MUST_USE Status rows_write_page(Txn *txn, int64_t run, const RowFilter *filter, Page page, FILE *out);

/* Writes every row, as an array. */
MUST_USE Status rows_write_all(Txn *txn, int64_t run, FILE *out);

/* NULL if there is no such row. */
MUST_USE Status row_read(Txn *txn, int64_t run, int64_t index, json_t **row);

/* For the renderers. It borrows both. */
RowSource rows_source(Txn *txn, const int64_t *run);
