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

static void add_string(Text *text, const char *raw) {
    LOCAL_TEXT(visible);
    text_add_for(&visible, raw, strlen(raw), MEDIUM_LINES);
    text->failed |= visible.failed;
    const char *string = text_string(&visible);
    /* A spreadsheet would run these as formulas. A mark by itself is none, and neither is a number. */
    bool formula = *string && strchr("=+-@", *string) && string[1] && strcmp(string, "-Infinity") != 0;
    bool quoted = formula || strpbrk(string, ",;\"\n");
    text_add(text, formula ? "\"'" : quoted ? "\"" : "");
    text_add_replacing(text, string, '"', "\"\"");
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

static void add_headings(Page *page, const Column *columns) {
    Text *text = &page->text;
    for (const Column *column = columns; column->key; column++) {
        text_add(text, column > columns ? "," : "");
        if (column->inner_key && !column->title)
            text_printf(text, "%s_%s", column->key, column->inner_key);
        else
            text_add(text, column->title ? column->title : column->key);
    }
    text_add(text, field_given(page->head, "url") ? ",url\n" : "\n");
}

static void add_line(Page *page, const Column *columns, const json_t *item) {
    Text *text = &page->text;
    for (const Column *column = columns; column->key; column++) {
        const json_t *value = field(item, column->key);
        text_add(text, column > columns ? "," : "");
        add_value(text, column->inner_key ? field(value, column->inner_key) : value);
    }
    text_add(text, field_given(page->head, "url") ? "," : "");
    add_value(text, field(page->head, "url"));
    text_add(text, "\n");
}

static void add_list(Page *page, const Column *columns, const char *key) {
    size_t i;
    const json_t *item;
    add_headings(page, columns);
    json_array_foreach (field(page->head, key), i, item)
        add_line(page, columns, item);
}

void render_csv(Page *page) {
    if (field(page->head, "matches")) {
        add_list(page, match_columns, "matches");
    } else if (field_is(page->head, "kind", "check")) {
        add_list(page, output_columns, "outputs");
    } else if (field_is(page->head, "kind", "einsum")) {
        add_list(page, timing_columns, "timings");
    } else {
        add_headings(page, row_columns);
        for (const json_t *row; (row = page_next_row(page));)
            add_line(page, row_columns, row);
    }
}
