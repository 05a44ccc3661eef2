/* A download is computed anew, perhaps by a later version, with other defaults or on another processor. It is
 * served only if it is still what the stored report speaks of. */
#pragma once

#include "base/json.h"

/* Holds the head of the new run against what the job's description says was stored. ERR_INVALID, with the
 * difference, unless they match. */
MUST_USE Status recheck_product(const json_t *description, int64_t culprit, const json_t *head, Error *err);
