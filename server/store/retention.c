#include "store/retention.h"

#include <sys/file.h>

#include "base/checked.h"
#include "store/blobs.h"
#include "store/runs.h"

Status retention_usage(Txn *txn, int64_t *bytes) {
    return SQL_INT(txn, bytes, "SELECT (SELECT total(size) FROM blobs) + (SELECT total(size) FROM runs)",
                   NO_PARAMS);
}

/* Each run goes in a transaction of its own, so that no upload waits long. `after` is the last one
 * removed, and becomes 0 when there are no more. */
static Status run_remove_next(Storage *store, int64_t ended_before, int64_t *after, Sweep *sweep,
                              Error *err) {
    int64_t size;
    {
        READ_TXN(txn, store, err);
        TRY(SQL_INT(&txn, after,
                    "SELECT seq FROM runs WHERE seq > ? AND finished_at <= ? ORDER BY seq LIMIT 1",
                    P_INT(*after), P_INT(ended_before)));
        TRY(SQL_INT(&txn, &size, "SELECT size FROM runs WHERE seq = ?", P_INT(*after)));
    }
    if (!*after)
        return OK;
    WRITE_TXN(txn, store, err);
    TRY(run_delete(&txn, *after));
    TRY(txn_commit(&txn));
    sweep->runs++;
    sweep->bytes += size;
    return OK;
}

static Status usage_read(Storage *store, int64_t recent, int64_t *usage, int64_t *spared, Error *err) {
    READ_TXN(txn, store, err);
    TRY(retention_usage(&txn, usage));
    return SQL_INT(&txn, spared,
                   "SELECT total(size) FROM blobs WHERE used_at > ?1 OR sha256 IN ("
                   "SELECT sha256 FROM blob_uses WHERE baseline IS NOT NULL UNION ALL "
                   "SELECT sha256 FROM runs CROSS JOIN blob_uses ON run = seq "
                   "WHERE finished_at IS NULL OR finished_at > ?1)",
                   P_INT(recent));
}

static Status quota_enforce(Storage *store, int64_t quota, int64_t recent, Sweep *sweep, Error *err) {
    int64_t usage, spared, after = 0;
    TRY(usage_read(store, recent, &usage, &spared, err));
    int64_t enough = sweep->bytes + usage - quota;
    /* Where even removing every run would not do, one huge upload must not cost the whole history. */
    while (spared < quota && sweep->bytes < enough) {
        TRY(run_remove_next(store, recent, &after, sweep, err));
        if (!after)
            break;
        TRY(blobs_drop_unused(store, recent, &sweep->bytes, err));
    }
    sweep->over_quota = sweep->bytes < enough;
    return OK;
}

Status retention_sweep(Storage *store, const Retention *policy, Sweep *sweep, Error *err) {
    *sweep = (Sweep){0};
    CLEANUP(descriptor_close) int lock = blobs_lock(store, LOCK_EX | LOCK_NB);
    if (lock < 0)
        return OK;
    int64_t now = clock_wall(), recent = now - policy->grace, after = 0;
    while (policy->max_age) {
        TRY(run_remove_next(store, MIN(now - policy->max_age, recent), &after, sweep, err));
        if (!after)
            break;
    }
    TRY(blobs_drop_unused(store, recent, &sweep->bytes, err));
    return policy->quota ? quota_enforce(store, policy->quota, recent, sweep, err) : OK;
}
