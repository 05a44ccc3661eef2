/* Renderers. Each takes a head and a source of rows, so it serves a live run and a stored one alike. */
#pragma once

#include <stdio.h>

#include "base/file.h"
#include "report/report.h"

typedef enum Format {
    FORMAT_TEXT,
    FORMAT_ROWS,
    FORMAT_JSON,
    FORMAT_MARKDOWN,
    FORMAT_JUNIT,
    FORMAT_CSV,
    FORMAT_HTML
} Format;

/* In the order of Format, ending with NULL. */
extern const char *const format_names[];
const char *format_media_type(Format format);

/* By the ending of a file's name, as ".md". */
MUST_USE Status format_of_file(const char *path, Format *format, Error *err);

typedef struct Rendering {
    Format format;
    int column_width; /* of a side in FORMAT_ROWS; 0 for the default */
    bool verbose;
    bool without_discrepancies; /* FORMAT_ROWS leaves out its last column */
} Rendering;

/* With NULL rows, JSON has no "rows" and the other formats list none. */
MUST_USE Status report_render(const json_t *head, RowSource *rows, const Rendering *how, FILE *out,
                              Error *err);

/* JSON that is text already, escaped for MEDIUM_JSON, a piece at a time. An empty piece ends it. */
typedef struct TextSource {
    Status (*next)(void *reader, Bytes *piece, Error *err);
    void *reader;
} TextSource;

/* FORMAT_JSON for a stored report, without the cost of parsing it. `members` continues the head, with
 * `,\n"KEY": VALUE` for each, in pieces of any length. `rows` gives a row a piece. Either may be NULL. */
MUST_USE Status report_write_json(const json_t *head, TextSource *members, TextSource *rows, FILE *out,
                                  Error *err);

/* report_render for a head and rows that are text. */
MUST_USE Status report_render_stored(Bytes head, TextSource *rows, const Rendering *how, FILE *out,
                                     Error *err);

/* Whether that format of that kind of run lists rows. */
bool format_lists_rows(Format format, const char *kind);

/* The viewer's files, compiled in. NULL for an unknown name. */
typedef struct Asset {
    const char *name; /* as "index.html" */
    const char *media_type;
    const unsigned char *bytes; /* with a NUL after them */
    size_t size;
} Asset;
extern const Asset assets[]; /* ends with a NULL name */
const Asset *asset_find(const char *name);
