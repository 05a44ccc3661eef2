/* Starts one worker process and watches it to its end. */
#pragma once

#include "base/error.h"

/* Told several times a second, with a NULL phase if there is no news. False stops the worker. */
typedef struct Watch {
    bool (*tell)(void *watcher, const char *phase, double share);
    void *watcher;
} Watch;

typedef struct Launch {
    const char *folder;
    const char *launcher; /* a shell command to put before the worker's; NULL for none */
    int64_t threads, memory_limit, max_scratch;
    double time_limit;
    Watch watch;
} Launch;

/* OK if the worker ended of itself and with success. Otherwise the error says what became of it. */
MUST_USE Status process_run(const Launch *launch, Error *err);
