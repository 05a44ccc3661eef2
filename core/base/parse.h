/* Values as people write them: in flags, variables, form fields and queries.
 *
 * Each function fails with ERR_INVALID and a message about the text. The caller says where it came from. */
#pragma once

#include "base/error.h"

/* true, 1, yes or on, and their opposites. */
MUST_USE Status flag_parse(const char *text, bool *flag, Error *err);

/* The place among `choices`, which ends with NULL. Case does not matter. */
MUST_USE Status choice_parse(const char *text, const char *const *choices, int *choice, Error *err);

MUST_USE Status integer_parse(const char *text, int64_t lowest, int64_t highest, int64_t *number, Error *err);

/* Decimal and finite, but for "inf" where that is the highest. */
MUST_USE Status number_parse(const char *text, double lowest, double highest, double *number, Error *err);

/* "512M", "2G", or bytes. */
MUST_USE Status size_parse(const char *text, int64_t *bytes, Error *err);

/* "10m", "12h", "30d", or seconds. */
MUST_USE Status time_parse(const char *text, double *seconds, Error *err);

/* Reads a finite decimal number at the start of a text. Returns where it ends, or NULL. */
const char *number_scan(const char *text, double *number);
