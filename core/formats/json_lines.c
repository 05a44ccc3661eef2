/* JSON Lines: a record on each line, as an object of values by name or as one bare list. Only an index
 * of the lines, and the last one that was read, stay in memory. */
#include <ctype.h>
#include <string.h>

#include "formats/readers.h"

typedef struct Line {
    Bytes text;
    size_t number;
} Line;

typedef struct Lines {
    Series series;
    const char *label;
    VEC(Line) index;
    json_t *parsed;
    size_t parsed_record;
} Lines;

/* Moves on to the next line that is not blank, without the space at its end. */
static bool line_advance(Bytes *rest, Line *line) {
    for (line->text.size = 0; !line->text.size && rest->size; line->number++) {
        line->text = line_next(rest);
        while (line->text.size && isspace(line->text.data[line->text.size - 1]))
            line->text.size--;
    }
    return line->text.size;
}

bool json_lines_recognise(Ctx *cx, Bytes bytes) {
    Line first = {0};
    json_auto_t *value = NULL;
    bytes = without_bom(bytes);
    return line_advance(&bytes, &first) && line_advance(&bytes, &(Line){0}) &&
           json_tensors_parse(cx, first.text, 1, &value) == OK;
}

static Status line_parse(Ctx *cx, Lines *lines, size_t record) {
    if (lines->parsed && lines->parsed_record == record)
        return OK;
    json_decref(lines->parsed);
    lines->parsed = NULL;
    lines->parsed_record = record;
    return json_tensors_parse(cx, lines->index.items[record].text, lines->index.items[record].number,
                              &lines->parsed);
}

static Status lines_read(Ctx *cx, const Entry *entry, size_t record, const Type *type, Value **value) {
    Lines *lines = (Lines *)entry->series;
    TRY(line_parse(cx, lines, record));
    const json_t *json = entry->key ? json_object_get(lines->parsed, entry->key) : lines->parsed;
    if (!json && !(type && type->optional))
        return INVALID(cx, "the line has no '%s', though the first one has", entry->key);
    return json_tensors_value(cx, json ? json : json_null(), type, value);
}

static void lines_describe(const Series *series, size_t record, Text *label) {
    const Lines *lines = (const Lines *)series;
    text_printf(label, "%s line %zu", lines->label, lines->index.items[record].number);
}

static void lines_close(Series *series) {
    Lines *lines = (Lines *)series;
    vec_free(&lines->index);
    json_decref(lines->parsed);
}

/* The first line gives the names. */
static Status entries_add(Reading *reading, Lines *lines) {
    Ctx *cx = reading->cx;
    TRY(line_parse(cx, lines, 0));
    bool named = json_is_object(lines->parsed);
    Group *group = group_add(reading, lines->label, named ? json_object_size(lines->parsed) : 1);
    NEED(cx, group);
    Entry *entry = group->entries;
    entry->series = &lines->series;
    group->lone = !named;
    if (!named)
        NEED(cx, entry->hint = path_stem(cx, lines->label));
    const char *name;
    json_t *json;
    json_object_foreach (lines->parsed, name, json) {
        NEED(cx, entry->name = entry->key = ctx_string(cx, name, strlen(name)));
        entry++->series = &lines->series;
    }
    return OK;
}

Status json_lines_read(Reading *reading, const char *label, Bytes bytes) {
    Ctx *cx = reading->cx;
    Lines *lines = CTX_NEW(cx, Lines, 1);
    NEED(cx, lines);
    *lines = (Lines){{0, false, lines_read, lines_describe, lines_close}, label};
    TRY(vec_push(&reading->dataset->series, &lines->series, &cx->err));
    bytes = without_bom(bytes);
    for (Line line = {0}; line_advance(&bytes, &line);) {
        TRY(series_grow(cx, &lines->series));
        TRY(vec_push(&lines->index, line, &cx->err));
    }
    return entries_add(reading, lines);
}
