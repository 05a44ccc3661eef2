/* One try at a job: makes its folder, has a worker do it under the server's limits, and takes the result. */
#pragma once

#include "config.h"
#include "jobs/process.h"
#include "store/runs.h"

typedef struct Attempt {
    const Config *config;
    Storage *store;
    Watch watch;
    Path folder; /* empty while there is none */
} Attempt;

/* Stores the run's report, and gives its head. `ended` is false if the run had been ended meanwhile. */
MUST_USE Status attempt_run(Attempt *attempt, const RunRecord *run, json_t **head, bool *ended, Error *err);

/* Opens the file that the job wrote. ERR_INVALID if the job failed. */
MUST_USE Status attempt_product(Attempt *attempt, json_t *description, const char *product, int *fd,
                                Error *err);

/* Removes the folder. Call it in the end, whatever has happened. */
void attempt_clear(Attempt *attempt);
