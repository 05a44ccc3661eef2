#include "base/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *json_text(const char *text) {
    if (!text)
        return json_null();
    json_t *valid = json_string(text);
    if (valid)
        return valid;
    LOCAL_TEXT(mended);
    text_add_utf8(&mended, text, strlen(text));
    return mended.failed ? NULL : json_string(text_string(&mended));
}

json_t *json_textf(const char *format, ...) {
    LOCAL_TEXT(text);
    va_list args;
    va_start(args, format);
    text_vprintf(&text, format, args);
    va_end(args);
    return text.failed ? NULL : json_text(text_string(&text));
}

json_t *json_double(double value) {
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

double json_double_value(const json_t *value) {
    return json_is_string(value) ? strtod(json_string_value(value), NULL) : json_number_value(value);
}

Status json_put(json_t *object, const char *key, json_t *value, Error *err) {
    return json_object_set_new(object, key, value) == 0 ? OK : FAIL_MEMORY(err);
}

Status json_push(json_t *array, json_t *value, Error *err) {
    return json_array_append_new(array, value) == 0 ? OK : FAIL_MEMORY(err);
}

json_t *json_with(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *json_with_item(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

/* jansson never hands over part of a character. */
static int json_sink(const char *bytes, size_t length, void *text) {
    text_add_for(text, bytes, length, MEDIUM_JSON);
    return 0;
}

void text_add_json(Text *text, const json_t *value) {
    if (json_dump_callback(value, json_sink, text, JSON_COMPACT | JSON_ENCODE_ANY) != 0)
        text->failed = true;
}
