/* Filtering and sorting a run's rows.
 *
 * No index serves every mix of filters, least of all a part of a name, and SQLite takes 20 ms to test
 * 100,000 rows. So what filters read is packed in blocks, which are scanned here much faster. */
#pragma once

#include "base/vec.h"
#include "store/sql.h"

/* The ids in row_bodies and row_keys of the run ?1. */
#define ROWS_OF_RUN "id >= ?1 << 32 AND id < (?1 + 1) << 32"

/* Packs the keys of a run's stored rows, and adds their bytes to `size`. */
MUST_USE Status row_keys_insert(Txn *txn, int64_t run, int64_t *size);

typedef enum RowOrder { ROWS_BY_INDEX, ROWS_BY_ERROR, ROWS_BY_LOCAL_ERROR } RowOrder;

/* A NULL text or a negative number lets every row through. */
typedef struct RowFilter {
    const char *marks, *kind, *op_type, *name;
    double min_error, min_local_error;
    RowOrder order;
} RowFilter;

/* A row's place in an order: the larger error comes first, and then the lower index. */
typedef struct RowRank {
    double error; /* 0 in the order of indices */
    int64_t index;
} RowRank;

typedef VEC(RowRank) RowRanks;

/* The page's rows in order, and then the next page's first, if any. A cursor is a row's index. */
MUST_USE Status row_keys_search(Txn *txn, int64_t run, const RowFilter *filter, Page page, RowRanks *found);
