/* A report is a JSON head and a list of rows. docs/report.md describes the fields. */
#pragma once

#include "base/json.h"
#include "compare/row.h"

/* Rows point into the run's context, so use the report before closing that. */
typedef struct Report {
    json_t *head;
    RowVec rows;
} Report;

/* Starts a head with empty "outputs", "culprits" and "warnings". Close it even if this fails. */
MUST_USE Status report_open(Report *report, const char *kind, Error *err);
void report_close(Report *report);

/* Adds a sentence to "warnings", unless it is there already. */
MUST_USE Status report_warn(Report *report, Error *err, const char *format, ...) PRINTF_LIKE(3, 4);

/* Sets the state "done", once all rows are there. `verdict` is NULL for a run that compares nothing. */
MUST_USE Status report_conclude(Report *report, const char *verdict, bool passed, const char *summary,
                                Error *err);

/* Sets the state "failed", with the cause as "summary" and "error". What was gathered stays. */
MUST_USE Status report_fail(Report *report, const Error *cause, Error *err);

json_t *texts_json(const char *const *texts, size_t count);

/* Null for an unknown rank. A symbol is its name, or null without a context. */
json_t *shape_json(const Ctx *cx, const Shape *shape);

/* A node, as docs/report.md describes it. */
json_t *step_json(const Step *step);

/* A side of a row, likewise. Null for none. */
json_t *side_json(const Ctx *cx, const Side *side);

/* Rows one at a time, as JSON: 100,000 in one tree would take 400 MB. */
typedef struct RowSource {
    /* Gives a new reference, or NULL after the last row. */
    Status (*next)(struct RowSource *source, json_t **row, Error *err);
    const void *owner, *context;
    size_t position;
} RowSource;

RowSource report_rows(const Ctx *cx, const Report *report);
