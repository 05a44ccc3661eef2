/* A job folder: all that a worker needs, and all that it may see.
 *
 *   job.json         {"kind", "options": [[NAME, VALUE], ...], "files": {PATH: SHA256}, "max_scratch"}
 *   baseline/ ...    the files, as links to blobs; the worker can only read them
 *   out/             the worker's scratch files, its report and any product
 *
 * With a "product" in job.json, the worker writes that file or a refusal, and no report. With a "rendering"
 * ([FORMAT, COLUMN WIDTH, VERBOSE]) it does no run, but renders the stored report in its folder.
 */
#pragma once

#include "setup/options.h"
#include "store/storage.h"

#define JOB_FILE "job.json"
#define JOB_MAX_SCRATCH "max_scratch"
#define JOB_WARNING "warning" /* to add to the report */
#define JOB_PRODUCT "product"
#define JOB_STORED_SIDE "stored_side"       /* of a row, as text, which the product must match */
#define JOB_STORED_CULPRIT "stored_culprit" /* likewise */
#define JOB_RENDERING "rendering"

#define JOB_STORED_HEAD "head.json"
#define JOB_STORED_ROWS "rows.jsonl"
#define JOB_OUT "out"
#define JOB_REFUSAL JOB_OUT "/refusal.txt"
#define JOB_RENDERED JOB_OUT "/rendered"
#define JOB_HEAD JOB_OUT "/head.json"
#define JOB_MODEL JOB_OUT "/model.onnx" /* of a fix; a zip, if it has external data */
#define JOB_ROWS JOB_OUT "/rows.jsonl"

/* A worker prints "progress SHARE PHASE" lines. Whatever else it prints is a complaint. */
#define JOB_PROGRESS "progress "

/* A member that is a string, or else NULL. */
const char *member_text(const json_t *object, const char *key);

/* Makes job.json's content from a request's fields (the Field of openapi.json). */
MUST_USE Status job_describe(const char *kind, const json_t *fields, json_t **description, Error *err);

/* Takes the value's reference. A later value of an option overrides an earlier one. */
MUST_USE Status job_set(json_t *description, const char *option, json_t *value, Error *err);

/* Opens no file, so the daemon checks a request with it. Free the options even if this fails. */
MUST_USE Status job_options(const json_t *description, Options *options, Error *err);

MUST_USE Status job_make_folder(const json_t *description, const Storage *store, const char *folder,
                                Error *err);

/* Opens what a worker wrote, if it is a plain file. Otherwise -1. */
int job_open_output(const char *folder, const char *name);

/* False if there is no such kind. */
bool job_kind_find(const char *name, RunKind *kind);
