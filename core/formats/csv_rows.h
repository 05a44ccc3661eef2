/* The rows of a CSV file, through libcsv, and how its table lies in it. */
#pragma once

#include "formats/readers.h"

/* Where a row starts. */
typedef struct CsvPlace {
    size_t offset, line;
} CsvPlace;

/* A zeroed one is empty. */
typedef struct CsvRow {
    CsvPlace place;
    Text cells; /* each ended by a NUL */
    VEC(size_t) starts;
    size_t width;  /* up to the last cell that is not empty */
    size_t filled; /* cells that are not empty */
    bool ended;
    bool stands_alone; /* set it for a table of one column: there "" is how pandas writes a missing value */
} CsvRow;

void csv_row_free(CsvRow *row);

/* Reads the next row that has anything in it, and moves `place` past it. At the end its width is 0. */
MUST_USE Status csv_row_next(Ctx *cx, Bytes bytes, char delimiter, CsvPlace *place, CsvRow *row);

/* "" beyond the row's end. */
const char *csv_cell(const CsvRow *row, size_t column);

typedef struct CsvLayout {
    char delimiter;
    CsvPlace start; /* of the header, or else of the first row */
    bool has_header;
    size_t width;
} CsvLayout;

/* Tells the layout from the first rows. Notes what it passes over, and any guess. */
MUST_USE Status csv_layout_find(Reading *reading, const char *label, Bytes bytes, CsvLayout *layout);
