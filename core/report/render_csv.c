/* One table for pandas or a spreadsheet: a check's matches or outputs, an einsum's timings, else the rows. */
#include <stdlib.h>
#include <string.h>

#include "report/page.h"

/* A column is named after its path in the item, with _ between the keys; `title` overrides that. */
typedef struct Column {
    const char *key, *inner_key, *title;
} Column;

// clang-format off
#define SIDE(side) {side, "kind"}, {side, "name"}, {side, "path"}, {side, "op_type"}, {side, "dtype"}, \
                   {side, "shape"}, {side, "summary"}
#define METRIC(name) {"metrics", name, name}
#define METRICS METRIC("abs"), METRIC("rel"), METRIC("sum"), METRIC("n"), METRIC("dnan"), METRIC("l2"), \
                METRIC("cosine"), METRIC("snr_db")

static const Column row_columns[] = {
    {"index"}, {"mark"}, SIDE("baseline"), SIDE("candidate"), METRICS,
    {"local_metrics", "abs", "local_abs"}, {"local_metrics", "l2", "local_l2"}, {"culprit"}, {"note"}, {NULL}};
static const Column output_columns[] = {{"name"}, {"status"}, METRICS, {"message"}, {NULL}};
static const Column match_columns[] = {
    {"run_index"}, {"run_name"}, {"ref_name"}, {"abs"}, {"rel"}, {"sum"}, {"n"}, {"dnan"}, {NULL}};
static const Column timing_columns[] = {
    {"eq"}, {"dec"}, {"rt"}, {"shapes"}, {"average"}, {"deviation"}, {"min_exec"}, {"max_exec"},
    {"repeat"}, {"number"}, {"ttime"}, {NULL}};
// clang-format on

static void add_string(Text *text, const char *string) {
    /* A spreadsheet would run these as formulas. A mark by itself is none, and neither is a number. */
    bool formula = *string && strchr("=+-@\t\r", *string) && string[1] && strcmp(string, "-Infinity") != 0;
    bool quoted = formula || strpbrk(string, ",;\"\r\n\t");
    text_printf(text, "%s%s", quoted ? "\"" : "", formula ? "'" : "");
    for (const char *at = string; *at; at++)
        text_append(text, *at == '"' ? "\"\"" : at, *at == '"' ? 2 : 1);
    text_add(text, quoted ? "\"" : "");
}

/* With no more digits than it takes to read the same number back. */
static void add_real(Text *text, double number) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.15g", number);
    text_printf(text, "%.*g", strtod(digits, NULL) == number ? 15 : 17, number);
}

static void add_value(Text *text, const json_t *value) {
    if (json_is_string(value)) {
        add_string(text, json_string_value(value));
    } else if (json_is_real(value)) {
        add_real(text, json_real_value(value));
    } else if (value && !json_is_null(value)) {
        LOCAL_TEXT(json);
        text_add_json(&json, value);
        (json_is_integer(value) ? text_add : add_string)(text, text_string(&json));
        text->failed |= json.failed;
    }
}

static void add_headings(Text *text, const Column *columns) {
    for (const Column *column = columns; column->key; column++) {
        if (column->inner_key && !column->title)
            text_printf(text, "%s_%s", column->key, column->inner_key);
        else
            text_add(text, column->title ? column->title : column->key);
        text_add(text, column[1].key ? "," : "\n");
    }
}

static void add_line(Text *text, const Column *columns, const json_t *item) {
    for (const Column *column = columns; column->key; column++) {
        const json_t *value = field(item, column->key);
        add_value(text, column->inner_key ? field(value, column->inner_key) : value);
        text_add(text, column[1].key ? "," : "\n");
    }
}

static void add_list(Page *page, const Column *columns, const char *key) {
    size_t i;
    const json_t *item;
    add_headings(&page->text, columns);
    json_array_foreach (field(page->head, key), i, item)
        add_line(&page->text, columns, item);
}

void render_csv(Page *page) {
    if (field(page->head, "matches")) {
        add_list(page, match_columns, "matches");
    } else if (field_is(page->head, "kind", "check")) {
        add_list(page, output_columns, "outputs");
    } else if (field_is(page->head, "kind", "einsum")) {
        add_list(page, timing_columns, "timings");
    } else {
        add_headings(&page->text, row_columns);
        for (const json_t *row; (row = page_next_row(page));)
            add_line(&page->text, row_columns, row);
    }
}
