/* Counters and histograms in Prometheus's text format. For any thread. */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "base/vec.h"

typedef enum Meter {
    METER_REQUESTS,
    METER_REQUEST_SECONDS,
    METER_RECEIVED_BYTES,
    METER_RUNS_ENDED,
    METER_RUN_SECONDS,
    METER_RUNS_REMOVED,
    METER_COUNT
} Meter;

typedef struct Meters {
    pthread_mutex_t lock;
    VEC(struct Series) series;
} Meters;

/* Adds to a counter, or observes in a histogram. `labels` is as `state="done"`, or empty. It must
 * never hold a user's text, or the series would have no end. */
void meters_add(Meters *meters, Meter meter, const char *labels, double value);

void meters_write(Meters *meters, FILE *out);
void meters_write_gauge(FILE *out, const char *name, const char *help, double value);
void meters_free(Meters *meters);
