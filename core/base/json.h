/* Safe constructors for jansson, which otherwise drops NaN and invalid UTF-8 without a word.
 *
 * Each returns a new reference, or NULL only when memory runs out. NULL then spreads through
 * json_pack's "o" and the two functions below, so that one check covers a whole document. */
#pragma once

#include <jansson.h>

#include "base/text.h"

/* Invalid UTF-8 is replaced. A NULL text gives JSON's null. */
json_t *json_text(const char *text);
json_t *json_textf(const char *format, ...) PRINTF_LIKE(1, 2);

/* Non-finite numbers become the strings "NaN", "Infinity" and "-Infinity", and read back as numbers. */
json_t *json_double(double value);
double json_double_value(const json_t *value);

/* Both take the value's reference, even when they fail. */
MUST_USE Status json_put(json_t *object, const char *key, json_t *value, Error *err);
MUST_USE Status json_push(json_t *array, json_t *value, Error *err);

/* Both take their arguments' references and return the container. If either is NULL, or memory runs out,
 * they free it and return NULL, so that one check at the end is enough. */
json_t *json_with(json_t *object, const char *key, json_t *value);
json_t *json_with_item(json_t *array, json_t *item);

/* Appends compact JSON, escaped for MEDIUM_JSON. */
void text_add_json(Text *text, const json_t *value);
