/* Stored runs as the API shows them: one run, lists of runs, and an output's trend. */
#pragma once

#include "store/sql.h"

/* The fields that lists show. NULL if there is no such run. */
MUST_USE Status history_read_summary(Txn *txn, int64_t seq, json_t **summary);

/* Those fields, the report's head and the request. NULL if there is no such run. */
MUST_USE Status history_read_run(Txn *txn, int64_t seq, json_t **run);

/* A NULL text or a negative number lets every run through. */
typedef struct RunFilter {
    const char *project, *branch, *commit, *verdict, *state, *kind;
    const char *label_key, *label_value;
    int64_t passed, since;
} RunFilter;

MUST_USE Status history_write_runs(Txn *txn, const RunFilter *filter, Page page, FILE *out);

typedef struct TrendFilter {
    const char *project, *output;
    const char *branch; /* NULL for all */
} TrendFilter;

/* Writes the members "points", "next", "first_failure" and "failing_since". */
MUST_USE Status history_write_trend(Txn *txn, const TrendFilter *filter, Page page, FILE *out);

/* Reads an RFC 3339 time, a date, or seconds since 1970. Anything else gives -1. */
MUST_USE Status history_parse_time(Txn *txn, const char *text, int64_t *milliseconds);
