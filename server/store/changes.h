/* What changed from one run to another: culprits and outputs' metrics. */
#pragma once

#include "store/sql.h"

/* The last run before this one that was done, of the same kind, project, branch and labels. 0 if none. */
MUST_USE Status changes_find_previous(Txn *txn, int64_t run, int64_t *previous);

/* Writes the members of openapi.json's Changes. `since` is 0 if there is no run to compare with. */
MUST_USE Status changes_write(Txn *txn, int64_t run, int64_t since, FILE *out);

/* The little of that which a rendered report shows. core/report/changes.h describes it. */
MUST_USE Status changes_read_brief(Txn *txn, int64_t run, int64_t since, json_t **brief);
