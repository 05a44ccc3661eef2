/* What became of a check's references. docs/references.md describes the fields. */
#pragma once

#include "references/references.h"
#include "report/report.h"

/* Sets "references", "brackets" and "matches", and appends sentences to `summary`. `sides` are the report's
 * rows: one for each slot of the plan, and the outputs. */
MUST_USE Status references_report(const References *references, const Plan *plan, const SideVec *sides,
                                  Report *report, Text *summary);
