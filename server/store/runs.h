/* A run's life in the database: queued, running, and then ended exactly once. */
#pragma once

#include "store/tokens.h"

enum { RUN_ID_LENGTH = 24 };

/* What is known of a run without reading its report. */
typedef struct RunRecord {
    int64_t seq; /* 0 if there is no such run */
    char id[RUN_ID_LENGTH + 1], kind[16], state[16], project[LONGEST_NAME + 1];
    bool ended, passed;
} RunRecord;

typedef struct NewRun {
    const char *kind, *project, *branch, *commit;
    const json_t *labels, *fields;
    const char *idempotency_key, *fingerprint; /* both or neither */
} NewRun;

MUST_USE Status run_insert(Txn *txn, const NewRun *run, RunRecord *record);

/* With a project, only a run of that project is found. */
MUST_USE Status run_find(Txn *txn, const char *id, const char *project, RunRecord *record);
MUST_USE Status run_find_queued_after(Txn *txn, int64_t seq, RunRecord *record);

/* The run that was made under the same key, and whether it was for the same request. */
MUST_USE Status run_find_repeat(Txn *txn, const NewRun *run, RunRecord *record, bool *same);

/* A NULL project stands for all. */
MUST_USE Status runs_count_unfinished(Txn *txn, const char *state, const char *project, int64_t *count);
MUST_USE Status run_read_fields(Txn *txn, int64_t seq, json_t **fields);

/* `started` is false if it is no longer queued. */
MUST_USE Status run_start(Txn *txn, int64_t seq, bool *started);

/* Ends a run with the files of its head and of its rows, one a line, which may be NULL. A run that has
 * ended already is left as it is, and `ended` is false. */
MUST_USE Status run_end(Txn *txn, int64_t seq, FILE *head, FILE *rows, bool *ended);

/* The same, for a run that has no report. `state` is "failed" or "cancelled". */
MUST_USE Status run_abort(Txn *txn, int64_t seq, const char *state, const char *reason, bool *ended);

/* Puts back a run that an orderly stop interrupted, as if it had never started. */
MUST_USE Status run_requeue(Txn *txn, int64_t seq);

/* After a crash: queues again what was running, unless that has happened to it too often. */
MUST_USE Status runs_recover(Storage *store, Error *err);

/* Its bulk stays until space_purge. */
MUST_USE Status run_delete(Txn *txn, int64_t seq);
