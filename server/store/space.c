#include "store/space.h"

#include <fcntl.h>
#include <unistd.h>

/* No step below logs more than about half of the reserve. */
enum { RESERVE_BYTES = 1 << 20, QUICK_WAIT_MILLISECONDS = 200 };

/* A long reader, as a backup is, keeps the log in use. Then it stays as it is. */
static void log_empty(Storage *store) {
    pthread_mutex_lock(&store->writing);
    sqlite3_busy_timeout(store->writer, QUICK_WAIT_MILLISECONDS);
    sqlite3_wal_checkpoint_v2(store->writer, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_busy_timeout(store->writer, STORAGE_BUSY_MILLISECONDS);
    pthread_mutex_unlock(&store->writing);
}

void space_lend(Storage *store) {
    if (storage_free_space(store) < RESERVE_BYTES && ftruncate(store->reserve, 0) == 0)
        log_empty(store);
}

#define SOME(table, count)                                                                                   \
    {                                                                                                        \
        "DELETE FROM " table " WHERE id IN (SELECT id FROM " table " WHERE " OF_RUN("?1") " LIMIT " #count   \
                                                                                          ")",               \
            count                                                                                            \
    }

/* Deletes a few of a run's entries, and forgets the run once none is left. */
static Status purge_step(Storage *store, int64_t run, Error *err) {
    static const struct {
        const char *sql;
        int most;
    } steps[] = {SOME("culprits", 100),
                 SOME("row_keys", 2500),
                 SOME("row_blocks", 50),
                 SOME("head_blocks", 10),
                 {"DELETE FROM discarded WHERE run = ?1", 1}};
    DELETING_TXN(txn, store, err);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        TRY(SQL_DO(&txn, steps[i].sql, P_INT(run)));
        if (sqlite3_changes(txn.db) == steps[i].most)
            break;
    }
    return txn_commit(&txn);
}

static Status count_read(Storage *store, const char *sql, int64_t *count, Error *err) {
    READ_TXN(txn, store, err);
    return SQL_INT(&txn, count, sql, NO_PARAMS);
}

Status space_purge(Storage *store, Error *err) {
    for (int64_t run;;) {
        TRY(count_read(store, "SELECT run FROM discarded", &run, err));
        if (!run)
            return OK;
        TRY(purge_step(store, run, err));
    }
}

static Status shrink_step(Storage *store, Error *err) {
    DELETING_TXN(txn, store, err);
    TRY(sql_script(txn.db, "PRAGMA incremental_vacuum(64)", err));
    return txn_commit(&txn);
}

static Status database_shrink(Storage *store, bool *shrunk, Error *err) {
    for (int64_t free_pages;; *shrunk = true) {
        TRY(count_read(
            store, "SELECT freelist_count * (auto_vacuum = 2) FROM pragma_freelist_count, pragma_auto_vacuum",
            &free_pages, err));
        if (!free_pages)
            return OK;
        TRY(shrink_step(store, err));
    }
}

Status space_reclaim(Storage *store, Error *err) {
    bool shrunk = false;
    TRY(space_purge(store, err));
    TRY(database_shrink(store, &shrunk, err));
    if (shrunk)
        log_empty(store);
    if (storage_free_space(store) > 3 * RESERVE_BYTES)
        (void)!posix_fallocate(store->reserve, 0, RESERVE_BYTES);
    return OK;
}
