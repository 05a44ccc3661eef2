/* The worker process. */
#pragma once

#include "base/error.h"

/* Does the job in a folder, sandboxed and under its limits. A run that fails is still a report; this
 * fails only if none can be written. */
MUST_USE Status worker_work(const char *folder, Error *err);
