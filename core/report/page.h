/* What the renderers share: the page being written, and ways to read a report's JSON.
 *
 * A stored report may come from any version, so a missing field reads as empty and is never an error. */
#pragma once

#include "base/text.h"
#include "report/render.h"

typedef struct Page {
    const json_t *head;
    const Rendering *how;
    Text text; /* not yet written */
    json_t *row;
    RowSource *rows;
    FILE *out;
    Status status; /* the first failure; report_render returns it */
    Error *err;
} Page;

/* Writes out what has gathered, once that is much. */
void page_relieve(Page *page);

/* The next row, which the page owns. NULL after the last or after a failure. */
const json_t *page_next_row(Page *page);

#define field json_object_get
const char *field_text(const json_t *object, const char *key); /* "" if it is not a string */
double field_number(const json_t *object, const char *key);    /* NaN if it is absent */
bool field_given(const json_t *object, const char *key);       /* neither absent nor null */
bool field_is(const json_t *object, const char *key, const char *value);

/* "2x3", "batchx?"; nothing for a scalar or an unknown rank. */
void text_add_shape(Text *text, const json_t *shape);

/* A row's side, by its name with its path before it. */
void text_add_side_name(Text *text, const json_t *side);

/* "MatMul 'name'", by its first result if it has no name, with " in PATH" if nested. */
void text_add_node(Text *text, const json_t *node);

/* A line with the address of a stored run, if the server knows it. */
void text_add_link(Text *text, const json_t *head);

/* A line for each row. */
void page_add_rows(Page *page);

/* The head, then any further members, then any rows. */
void page_add_json(Page *page, TextSource *members, TextSource *rows);

void render_csv(Page *page);
void render_html(Page *page);
void render_json(Page *page);
void render_junit(Page *page);
void render_markdown(Page *page);
void render_rows(Page *page);
void render_text(Page *page);
