#include "report/page.h"

#include <math.h>
#include <string.h>

const char *field_text(const json_t *object, const char *key) {
    const char *text = json_string_value(field(object, key));
    return text ? text : "";
}

double field_number(const json_t *object, const char *key) {
    const json_t *value = field(object, key);
    return json_is_number(value) || json_is_string(value) ? json_double_value(value) : NAN;
}

bool field_given(const json_t *object, const char *key) {
    const json_t *value = field(object, key);
    return value && !json_is_null(value);
}

bool field_is(const json_t *object, const char *key, const char *value) {
    return strcmp(field_text(object, key), value) == 0;
}

void text_add_shape(Text *text, const json_t *shape) {
    size_t i;
    const json_t *dim;
    json_array_foreach (shape, i, dim) {
        text_add(text, i ? "x" : "");
        if (json_is_integer(dim))
            text_printf(text, "%lld", json_integer_value(dim));
        else
            text_add_line(text, json_is_string(dim) ? json_string_value(dim) : "?");
    }
}

void text_add_side_name(Text *text, const json_t *side) {
    const char *path = field_text(side, "path");
    text_add_line(text, path);
    text_add(text, *path ? "/" : "");
    text_add_line(text, field_text(side, "name"));
}

void text_add_node(Text *text, const json_t *node) {
    const char *name = field_text(node, "name"), *path = field_text(node, "path");
    const char *result = json_string_value(json_array_get(field(node, "outputs"), 0));
    text_add_line(text, field_text(node, "op_type"));
    text_add(text, " '");
    text_add_line(text, *name || !result ? name : result);
    text_add(text, *path ? "' in " : "'");
    text_add_line(text, path);
}

void text_add_link(Text *text, const json_t *head) {
    text_add_line(text, field_text(head, "url"));
    text_add(text, field_given(head, "url") ? "\n" : "");
}
