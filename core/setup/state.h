/* What all parts of one run share. runs/run.h starts and ends it. */
#pragma once

#include "setup/options.h"

/* Told of each phase, and often within one. `share` goes from 0 to 1 within the phase. */
typedef struct Progress {
    void (*tell)(void *listener, const char *phase, double share);
    void *listener;
} Progress;

typedef struct Run {
    Ctx context, *cx;
    const Options *options;
    Progress progress;
    Report report;
} Run;

static inline void run_tell(const Run *run, const char *phase, double share) {
    if (run->progress.tell)
        run->progress.tell(run->progress.listener, phase, share);
}
