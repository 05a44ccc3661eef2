/* Renderers. Each takes a head and a source of rows, so it serves a live run and a stored one alike. */
#pragma once

#include <stdio.h>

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

/* The viewer's files, compiled in. NULL for an unknown name. */
typedef struct Asset {
    const char *name; /* as "index.html" */
    const char *media_type;
    const unsigned char *bytes; /* with a NUL after them */
    size_t size;
} Asset;
extern const Asset assets[]; /* ends with a NULL name */
const Asset *asset_find(const char *name);
