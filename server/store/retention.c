#include "store/retention.h"

#include <sys/file.h>

#include "base/checked.h"
#include "base/vec.h"
#include "store/blobs.h"
#include "store/runs.h"
#include "store/space.h"

/* The blobs that must stay, where ?1 is the time at which the period of grace begins. */
#define WITH_SPARED                                                                                          \
    "WITH spared AS MATERIALIZED (SELECT sha256 FROM blobs WHERE awaited AND used_at > ?1 UNION "            \
    "SELECT sha256 FROM blob_uses WHERE baseline IS NOT NULL UNION "                                         \
    "SELECT sha256 FROM runs CROSS JOIN blob_uses ON run = seq WHERE finished_at IS NULL OR finished_at > "  \
    "?1) "

typedef VEC(int64_t) Runs;

Status retention_usage(Txn *txn, int64_t *bytes) {
    return SQL_INT(txn, bytes, "SELECT (SELECT total(size) FROM blobs) + (SELECT total(size) FROM runs)",
                   NO_PARAMS);
}

static Status runs_list(Txn *txn, Runs *runs, const char *sql, const Param *params) {
    LOCAL_QUERY(query);
    TRY(query_start(&query, txn, sql, params));
    while (query.has_row) {
        TRY(vec_push(runs, query_int(&query, 0), txn->err));
        TRY(query_next(&query));
    }
    return OK;
}

/* Each run goes in a transaction of its own, so that no upload waits long. */
static Status run_remove(Storage *store, int64_t seq, Sweep *sweep, Error *err) {
    int64_t size;
    DELETING_TXN(txn, store, err);
    TRY(SQL_INT(&txn, &size, "SELECT size FROM runs WHERE seq = ?", P_INT(seq)));
    TRY(run_delete(&txn, seq));
    TRY(txn_commit(&txn));
    sweep->runs++;
    sweep->bytes += size;
    return OK;
}

static Status age_enforce(Storage *store, int64_t ended_before, Sweep *sweep, Error *err) {
    CLEANUP(vec_free) Runs old = {0};
    {
        READ_TXN(txn, store, err);
        TRY(runs_list(&txn, &old, "SELECT seq FROM runs WHERE finished_at <= ?",
                      PARAMS(P_INT(ended_before))));
    }
    VEC_EACH (seq, &old)
        TRY(run_remove(store, *seq, sweep, err));
    return OK;
}

/* The bytes over the quota, and the runs to remove for that, in order. There are none if what is spared does
 * not fit by itself, since then no removal could help. A run that cannot fit beside what is spared comes
 * first: it has to go in any case, and must not take the older ones with it. */
static Status quota_plan(Storage *store, int64_t quota, int64_t recent, int64_t *excess, Runs *runs,
                         Error *err) {
    int64_t usage, spared;
    READ_TXN(txn, store, err);
    TRY(retention_usage(&txn, &usage));
    *excess = usage - quota;
    if (*excess <= 0)
        return OK;
    TRY(SQL_INT(&txn, &spared,
                WITH_SPARED "SELECT (SELECT total(size) FROM blobs WHERE sha256 IN spared) + "
                            "(SELECT total(size) FROM runs WHERE finished_at > ?1)",
                P_INT(recent)));
    if (spared > quota)
        return OK;
    return runs_list(
        &txn, runs,
        WITH_SPARED
        "SELECT seq FROM runs WHERE finished_at <= ?1 ORDER BY size + (SELECT total(size) "
        "FROM blobs WHERE sha256 IN (SELECT sha256 FROM blob_uses WHERE run = seq) AND sha256 NOT IN spared) "
        "<= ?2, seq",
        PARAMS(P_INT(recent), P_INT(quota - spared)));
}

static Status quota_enforce(Storage *store, int64_t quota, int64_t recent, Sweep *sweep, Error *err) {
    CLEANUP(vec_free) Runs runs = {0};
    int64_t excess;
    TRY(quota_plan(store, quota, recent, &excess, &runs, err));
    int64_t enough = sweep->bytes + excess;
    for (size_t next = 0; sweep->bytes < enough; next++) {
        TRY(blobs_drop_unused(store, recent, true, &sweep->bytes, err));
        if (sweep->bytes >= enough || next == runs.count)
            break;
        TRY(run_remove(store, runs.items[next], sweep, err));
    }
    sweep->over_quota = sweep->bytes < enough;
    return OK;
}

Status retention_sweep(Storage *store, const Retention *policy, Sweep *sweep, Error *err) {
    *sweep = (Sweep){0};
    CLEANUP(descriptor_close) int lock = blobs_lock(store, LOCK_EX | LOCK_NB);
    if (lock < 0)
        return OK;
    int64_t now = clock_wall(), recent = now - policy->grace;
    if (policy->max_age)
        TRY(age_enforce(store, MIN(now - policy->max_age, recent), sweep, err));
    TRY(blobs_drop_unused(store, recent, policy->disk_is_tight, &sweep->bytes, err));
    if (policy->quota)
        TRY(quota_enforce(store, policy->quota, recent, sweep, err));
    return space_reclaim(store, err);
}
