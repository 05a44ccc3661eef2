/* Named baselines: a form's fields, kept under a name within a project. */
#pragma once

#include "store/sql.h"

/* Replaces any of that name. */
MUST_USE Status baseline_put(Txn *txn, const char *project, const char *name, const json_t *fields);

/* {"name", "project", "updated_at", "request"}, or NULL. */
MUST_USE Status baseline_read(Txn *txn, const char *project, const char *name, json_t **baseline);

/* An array. A NULL project stands for all. */
MUST_USE Status baselines_read(Txn *txn, const char *project, json_t **baselines);

MUST_USE Status baseline_delete(Txn *txn, const char *project, const char *name);
