/* Branches and loop bodies that no sample ran. A comparison says nothing about them, so it says that. */
#pragma once

#include "runs/run.h"

/* `bodies_run` starts empty. Add each unrolling of either model to it. */
MUST_USE Status untested_note(Run *run, const Unrolled *unrolled, Table *bodies_run);

/* Fills the report's "untested", with any structural difference in each, and warns. The plans are as
 * loaded, not unrolled; the pairs are those of samples.h. */
MUST_USE Status untested_report(Run *run, const Plan *baseline, const Plan *candidate, const int *input_pairs,
                                const int *output_pairs, const Table *bodies_run);
