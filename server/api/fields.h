/* From a form's parts to a request's fields: the JSON that is stored with a run or a baseline. */
#pragma once

#include "api/call.h"

/* Texts point into the form; each is NULL if it was not given. */
typedef struct Submission {
    const char *kind, *project, *branch, *commit, *baseline_name;
    json_t *labels, *fields;
} Submission;

bool field_takes_files(const char *name);

/* Free the submission even if this fails. */
MUST_USE Status submission_read(Call *call, Submission *submission);
void submission_free(Submission *submission);

/* Refuses a sha256:HEX that the token cannot reach, and gives the others their sizes. */
MUST_USE Status fields_resolve(Call *call, Txn *txn, json_t *fields);

/* Puts before the fields those of `saved` whose options they do not give themselves. */
MUST_USE Status fields_inherit(json_t *fields, const json_t *saved, Error *err);

/* Whether they make a whole run within the server's limits. Also gives the rendering they ask for. */
MUST_USE Status fields_check(Call *call, const char *kind, const json_t *fields, Rendering *rendering);

/* The first field of an option, or NULL. */
const json_t *fields_find(const json_t *fields, const char *option);

MUST_USE Status form_store_uploads(Form *form, Txn *txn, const char *project);
