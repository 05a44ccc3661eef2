/* From a path to a plan. */
#pragma once

#include "setup/state.h"

/* Loads a model from a file, or from a zip or tar that holds it with its external data, and plans
 * it. `role` ("baseline", "candidate", "model") starts its errors and warnings, and names its entry
 * under the report's "models". */
MUST_USE Status run_load(Run *run, const char *role, const char *path, unsigned plan_flags,
                         const Plan **plan);
