/* Taking in a report's head. It comes from a worker and may be huge, so it is never parsed whole. */
#pragma once

#include "store/sql.h"

/* Stores the head, indexes its outputs and culprits, and gives the run its state and verdict. ERR_INVALID
 * if it is too large, or no head of a run that has ended. */
MUST_USE Status head_insert(Txn *txn, int64_t run, FILE *file);
