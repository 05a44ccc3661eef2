/* One try at a job: makes its folder, has a worker do it under the server's limits, and takes the result. */
#pragma once

#include <stdatomic.h>

#include "config.h"
#include "jobs/process.h"
#include "store/runs.h"
#include "store/stored.h"

typedef struct Attempt {
    const Config *config;
    Storage *store;
    Watch watch;
    const atomic_bool *withdrawn;
    Path folder; /* empty while there is none */
} Attempt;

/* Stores the run's report, with the warning unless that is NULL. `ended` is false if the run had been ended
 * meanwhile. */
MUST_USE Status attempt_run(Attempt *attempt, const RunRecord *run, const char *warning, bool *ended,
                            Error *err);

/* Both open the file that the job wrote. ERR_INVALID if the job failed. */
MUST_USE Status attempt_product(Attempt *attempt, json_t *description, int *fd, Error *err);
MUST_USE Status attempt_rendering(Attempt *attempt, StoredReport *report, const Rendering *how, int *fd,
                                  Error *err);

/* Removes the folder. Call it in the end, whatever has happened. */
void attempt_clear(Attempt *attempt);
