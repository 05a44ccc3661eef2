/* Stored runs as the API shows them: one run, lists of runs and of culprits, and an output's trend. */
#pragma once

#include "store/sql.h"

/* The fields that lists show. NULL, or null, if there is no such run. */
MUST_USE Status history_read_summary(Txn *txn, int64_t seq, json_t **summary);
MUST_USE Status history_write_summary(Txn *txn, int64_t seq, FILE *out);

/* A NULL text or a negative number lets every run through. */
typedef struct RunFilter {
    const char *project, *branch, *commit, *verdict, *diagnosis, *state, *kind;
    const char *label_key, *label_value;
    int64_t passed, since;
} RunFilter;

MUST_USE Status history_write_runs(Txn *txn, const RunFilter *filter, Page page, FILE *out);

typedef struct CulpritFilter {
    RunFilter of_run;
    const char *op_type, *nature, *cause, *evidence, *fingerprint;
    int64_t accepted;
} CulpritFilter;

MUST_USE Status history_write_culprits(Txn *txn, const CulpritFilter *filter, Page page, FILE *out);

/* A culprit's JSON, as a string. NULL if the run has not that many. */
MUST_USE Status history_read_culprit(Txn *txn, int64_t run, int64_t index, json_t **text, int64_t *count);

typedef struct TrendFilter {
    const char *project, *output;
    const char *branch, *label_key, *label_value; /* NULL for all */
    const char *metric;                           /* if not NULL, each point has its "value" */
} TrendFilter;

/* Writes the members "points", "next", "first_failure" and "failing_since". */
MUST_USE Status history_write_trend(Txn *txn, const TrendFilter *filter, Page page, FILE *out);

/* Reads an RFC 3339 time, a date, or seconds since 1970. Anything else gives -1. */
MUST_USE Status history_parse_time(Txn *txn, const char *text, int64_t *milliseconds);
