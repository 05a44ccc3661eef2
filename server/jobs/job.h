/* A job folder: all that a worker needs, and all that it may see.
 *
 *   job.json         {"kind", "options": [[NAME, VALUE], ...], "files": {PATH: SHA256}, "max_scratch"}
 *   baseline/ ...    the files, as links to blobs; the worker can only read them
 *   out/             the worker's scratch files, its report and any product
 */
#pragma once

#include "setup/options.h"
#include "store/storage.h"

#define JOB_FILE "job.json"
#define JOB_MAX_SCRATCH "max_scratch"
#define JOB_OUT "out"
#define JOB_HEAD JOB_OUT "/head.json"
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

/* ERR_INVALID unless the worker left a whole and well-formed head. */
MUST_USE Status job_read_head(const char *folder, json_t **head, Error *err);

/* False if there is no such kind. */
bool job_kind_find(const char *name, RunKind *kind);
