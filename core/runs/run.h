/* A run is a function from files and options to a report. */
#pragma once

#include "runs/options.h"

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

/* Does the run. Whatever goes wrong with it ends in a report whose state is "failed"; this function
 * itself fails only if not even that can be made. Close the run in either case. */
MUST_USE Status run_execute(Run *run, const Options *options, Progress progress);
void run_close(Run *run);

/* 0 passed, 1 failed, 2 could not run. */
int run_exit_status(const Run *run);

/* For the kinds of run. Each fills the report and concludes it. */
MUST_USE Status run_compare(Run *run);
MUST_USE Status run_compare_nodes(Run *run);
MUST_USE Status run_check(Run *run);
MUST_USE Status run_against(Run *run);
MUST_USE Status run_trace(Run *run);
MUST_USE Status run_einsum(Run *run);

void run_tell(const Run *run, const char *phase, double share);

/* Loads a model from a file, or from a zip or tar that holds it with its external data, and plans
 * it. `role` ("baseline", "candidate", "model") starts its errors and warnings, and names its entry
 * under the report's "models". */
MUST_USE Status run_load(Run *run, const char *role, const char *path, unsigned plan_flags,
                         const Plan **plan);
