/* A run's rows. They are stored, filtered and served as text, without being built into trees. */
#pragma once

#include "store/sql.h"

/* Reads one JSON row a line. */
MUST_USE Status rows_insert(Txn *txn, int64_t run, FILE *lines);

typedef enum RowOrder { ROWS_BY_INDEX, ROWS_BY_ERROR, ROWS_BY_LOCAL_ERROR } RowOrder;

/* A NULL text or a negative number lets every row through. */
typedef struct RowFilter {
    const char *marks, *kind, *op_type, *name;
    double min_error, min_local_error;
    RowOrder order;
    const char
        *fields; /* paths between commas, checked by the caller; a row is then a list of these values */
} RowFilter;

/* In every order, a cursor is the index of the page's first row. */
MUST_USE Status rows_write_page(Txn *txn, int64_t run, const RowFilter *filter, Page page, FILE *out);

/* A row's side as strings: its "name" and "path", which are null if it has no such side, all its JSON as
 * "text", and the "sample" that it shows. NULL if there is no such row. */
MUST_USE Status row_read_side(Txn *txn, int64_t run, int64_t index, const char *side, json_t **found);
