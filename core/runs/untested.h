/* Branches and loop bodies that no sample ran. A comparison says nothing about them, so it says that. */
#pragma once

#include "runs/run.h"

/* Fills the report's "untested", with any structural difference in each, and warns. The plans are as
 * loaded, not unrolled; the pairs are those of samples.h. `bodies_run` was the context's while they ran. */
MUST_USE Status untested_report(Run *run, const Plan *baseline, const Plan *candidate, const int *input_pairs,
                                const int *output_pairs, const Table *bodies_run);
