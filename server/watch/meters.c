#include "watch/meters.h"

#include <string.h>
#include <unistd.h>

#include "store/disk.h"

static const double bounds[] = {0.005, 0.02, 0.05, 0.25, 1, 5, 30, 120, 600, 3600};

static const struct {
    const char *name, *help;
    bool histogram;
} kinds[METER_COUNT] = {
    [METER_REQUESTS] = {"lockstep_http_requests_total", "Requests, by operation and status."},
    [METER_REQUEST_SECONDS] = {"lockstep_http_request_duration_seconds",
                               "Time from a request's headers to its end, with any upload and wait.", true},
    [METER_RECEIVED_BYTES] = {"lockstep_http_received_bytes_total", "Bytes of request bodies."},
    [METER_RUNS_ENDED] = {"lockstep_runs_ended_total", "Runs that have ended, by state."},
    [METER_RUN_SECONDS] = {"lockstep_run_duration_seconds", "Time that a run held a worker.", true},
    [METER_RUNS_REMOVED] = {"lockstep_runs_removed_total", "Runs that retention has removed."},
};

typedef struct Series {
    Meter meter;
    char labels[80];
    double sum;
    unsigned long long count, within[COUNT_OF(bounds)];
} Series;

static Series *series_find(Meters *meters, Meter meter, const char *labels) {
    VEC_EACH (series, &meters->series)
        if (series->meter == meter && strcmp(series->labels, labels) == 0)
            return series;
    Series fresh = {.meter = meter};
    Error ignored;
    snprintf(fresh.labels, sizeof fresh.labels, "%s", labels);
    if (vec_push(&meters->series, fresh, &ignored) != OK)
        return NULL;
    return &meters->series.items[meters->series.count - 1];
}

void meters_add(Meters *meters, Meter meter, const char *labels, double value) {
    pthread_mutex_lock(&meters->lock);
    Series *series = series_find(meters, meter, labels);
    if (series) {
        series->sum += value;
        series->count++;
        for (size_t i = 0; i < COUNT_OF(bounds); i++)
            series->within[i] += value <= bounds[i];
    }
    pthread_mutex_unlock(&meters->lock);
}

static void sample_write(const Series *series, const char *suffix, double value, FILE *out) {
    fprintf(out, "%s%s", kinds[series->meter].name, suffix);
    if (series->labels[0])
        fprintf(out, "{%s}", series->labels);
    fprintf(out, " %.15g\n", value);
}

static void histogram_write(const Series *series, FILE *out) {
    const char *name = kinds[series->meter].name, *comma = series->labels[0] ? "," : "";
    for (size_t i = 0; i < COUNT_OF(bounds); i++)
        fprintf(out, "%s_bucket{%s%sle=\"%g\"} %llu\n", name, series->labels, comma, bounds[i],
                series->within[i]);
    fprintf(out, "%s_bucket{%s%sle=\"+Inf\"} %llu\n", name, series->labels, comma, series->count);
    sample_write(series, "_sum", series->sum, out);
    sample_write(series, "_count", (double)series->count, out);
}

void meters_write_gauge(FILE *out, const char *name, const char *help, double value) {
    fprintf(out, "# HELP %s %s\n# TYPE %s gauge\n%s %.15g\n", name, help, name, name, value);
}

static void process_write(FILE *out) {
    char sizes[128] = "";
    CLEANUP(stream_close) FILE *statm = fopen("/proc/self/statm", "re");
    const char *resident = statm && fgets(sizes, sizeof sizes, statm) ? strchr(sizes, ' ') : NULL;
    if (resident)
        meters_write_gauge(out, "process_resident_memory_bytes", "The daemon's resident memory.",
                           strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE));
    meters_write_gauge(out, "process_open_fds", "The daemon's open descriptors.",
                       (double)folder_visit("/proc/self/fd", NULL, NULL));
}

void meters_write(Meters *meters, FILE *out) {
    pthread_mutex_lock(&meters->lock);
    for (Meter meter = 0; meter < METER_COUNT; meter++) {
        fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", kinds[meter].name, kinds[meter].help, kinds[meter].name,
                kinds[meter].histogram ? "histogram" : "counter");
        VEC_EACH (series, &meters->series) {
            if (series->meter == meter && kinds[meter].histogram)
                histogram_write(series, out);
            else if (series->meter == meter)
                sample_write(series, "", series->sum, out);
        }
    }
    pthread_mutex_unlock(&meters->lock);
    process_write(out);
}

void meters_free(Meters *meters) {
    vec_free(&meters->series);
}
