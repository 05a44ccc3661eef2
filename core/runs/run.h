/* A run is a function from files and options to a report. */
#pragma once

#include "setup/load.h"

/* Does the run. Whatever goes wrong with it ends in a report whose state is "failed"; this function
 * itself fails only if not even that can be made. Close the run in either case. */
MUST_USE Status run_execute(Run *run, const Options *options, Progress progress);
void run_close(Run *run);

/* 0 passed, 1 failed, 2 could not run. */
int run_exit_status(const Run *run);

/* For the kinds of run. Each fills the report and concludes it. */
MUST_USE Status run_compare(Run *run);
MUST_USE Status run_compare_nodes(Run *run);
MUST_USE Status run_fix(Run *run);
MUST_USE Status run_check(Run *run);
MUST_USE Status run_against(Run *run);
MUST_USE Status run_trace(Run *run);
MUST_USE Status run_einsum(Run *run);
