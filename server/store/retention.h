/* Removing what is too old, or does not fit the quota. Named baselines, runs in progress and
 * whatever is in its period of grace are always spared. */
#pragma once

#include "store/sql.h"

/* Times are in milliseconds. A `max_age` or `quota` of 0 is no limit. */
typedef struct Retention {
    int64_t max_age, quota, grace;
    bool disk_is_tight;
} Retention;

typedef struct Sweep {
    int64_t runs, bytes; /* removed */
    bool over_quota;     /* still */
} Sweep;

/* Also gives the disk back what deleted runs took. Does nothing while a backup is being made. */
MUST_USE Status retention_sweep(Storage *store, const Retention *policy, Sweep *sweep, Error *err);

/* The bytes of blobs and reports, which is what the quota counts. */
MUST_USE Status retention_usage(Txn *txn, int64_t *bytes);
