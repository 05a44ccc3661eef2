/* The daemon's settings. cli/serve.c has their flags, defaults and help. */
#pragma once

#include "base/error.h"

/* Sizes are in bytes and times in seconds. A text that was not given is NULL. */
typedef struct Config {
    const char *listen, *data;
    const char *tls_cert, *tls_key, *allow_host;
    const char *public_url; /* without a slash at its end */
    bool allow_unauthenticated;

    int64_t max_upload, max_queue, max_connections, min_free;
    double idle_timeout, drain_time;

    int64_t workers, threads, memory_limit, max_scratch;
    double time_limit;
    const char *worker_launcher;

    double max_age, grace;
    int64_t quota;
} Config;
