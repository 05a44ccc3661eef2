#include "formats/csv_rows.h"

#include <csv.h>
#include <string.h>

#include "base/checked.h"
#include "formats/csv_number.h"

enum { ROWS_STUDIED = 40, LONGEST_ROW = 64 << 20, MOST_CELLS = 1 << 20, CELL_GROWTH = 1 << 16 };

void csv_row_free(CsvRow *row) {
    text_free(&row->cells);
    vec_free(&row->starts);
}

const char *csv_cell(const CsvRow *row, size_t column) {
    return column < row->width ? row->cells.bytes + row->starts.items[column] : "";
}

/* A cell ends at a NUL, with which exports of fixed width pad their text. */
static void cell_take(void *cell, size_t length, void *context) {
    CsvRow *row = context;
    Error err;
    if (row->starts.count > MOST_CELLS)
        return;
    length = length ? strnlen(cell, length) : 0;
    row->cells.failed |= vec_push(&row->starts, row->cells.length, &err) != OK;
    text_append(&row->cells, length ? cell : "", length);
    text_append(&row->cells, "", 1);
    row->filled += length > 0;
    row->width = length ? row->starts.count : row->width;
}

static void row_end(int terminator, void *row) {
    (void)terminator;
    ((CsvRow *)row)->ended = true;
}

static void row_restart(CsvRow *row, CsvPlace place) {
    text_clear(&row->cells);
    row->starts.count = row->width = row->filled = 0;
    row->place = place;
    row->ended = false;
}

/* libcsv gets a line at a time, so that we know where each row starts. */
Status csv_row_next(Ctx *cx, Bytes bytes, char delimiter, CsvPlace *place, CsvRow *row) {
    CLEANUP(csv_free) struct csv_parser parser;
    csv_init(&parser, CSV_REPALL_NL);
    csv_set_delim(&parser, (unsigned char)delimiter);
    csv_set_blk_size(&parser, CELL_GROWTH);
    row_restart(row, *place);
    for (Bytes rest = {bytes.data + place->offset, bytes.size - place->offset}; rest.size && !row->ended;) {
        Bytes line = line_next(&rest);
        *place = (CsvPlace){place->offset + line.size, place->line + 1};
        if (place->offset - row->place.offset > LONGEST_ROW)
            return FAIL(&cx->err, ERR_LIMIT, "the row at line %zu is over %d MiB long; is a quote left open?",
                        row->place.line, LONGEST_ROW >> 20);
        row->cells.failed |= csv_parse(&parser, line.data, line.size, cell_take, row_end, row) != line.size;
        /* The last line may lack its end. */
        if (!rest.size && !row->ended)
            row->cells.failed |= csv_parse(&parser, "\n", 1, cell_take, row_end, row) != 1;
        TRY(text_status(&row->cells, &cx->err));
        if (row->starts.count > MOST_CELLS)
            return FAIL(&cx->err, ERR_LIMIT, "line %zu has over %d cells", row->place.line, MOST_CELLS);
        if (row->stands_alone && row->starts.count == 1 && bytes.data[row->place.offset] == '"')
            row->width = 1;
        if (row->ended && !row->width)
            row_restart(row, *place);
    }
    if (!row->ended && row->place.offset < bytes.size)
        return INVALID(cx, "a quote in the row at line %zu is never closed", row->place.line);
    return OK;
}

/* What matters of a row in finding the table. */
typedef struct Sketch {
    CsvPlace place;
    size_t cells, width, filled, numbers, words;
    bool indexed;  /* only its first cell is empty, as in the header over pandas' index */
    bool counting; /* 0, 1, 2, ...: the header that pandas gives to columns without names */
    bool fractions;
} Sketch;

typedef struct Study {
    Sketch rows[ROWS_STUDIED];
    size_t count;
    size_t cells, agreeing; /* the commonest number of cells, and how many rows have it */
} Study;

/* As #DIV/0! and #NAME?, which a spreadsheet writes in place of a number. */
static bool is_formula_error(const char *cell) {
    return *cell == '#' && strchr("!?", cell[strlen(cell) - 1]);
}

static Sketch row_sketch(const CsvRow *row) {
    Sketch sketch = {row->place, row->starts.count, row->width, row->filled};
    sketch.indexed = !*csv_cell(row, 0) && row->filled + 1 == row->width;
    sketch.counting = true;
    for (size_t c = sketch.indexed; c < row->width; c++) {
        const char *cell = csv_cell(row, c);
        char count[24];
        snprintf(count, sizeof count, "%zu", c - sketch.indexed);
        bool number = cell_marks(cell) != MARK_NONE || is_formula_error(cell);
        sketch.numbers += number;
        sketch.words += !number && !cell_is_missing(cell);
        sketch.fractions |= number && strpbrk(cell, ".,");
        sketch.counting &= strcmp(cell, count) == 0;
    }
    return sketch;
}

static Status study_make(Ctx *cx, Bytes bytes, char delimiter, Study *study) {
    CLEANUP(csv_row_free) CsvRow row = {0};
    *study = (Study){0};
    for (CsvPlace place = {0, 1}; study->count < ROWS_STUDIED;
         study->rows[study->count++] = row_sketch(&row)) {
        TRY(csv_row_next(cx, bytes, delimiter, &place, &row));
        if (!row.width)
            break;
    }
    /* A tie goes to the later rows, since titles come first. */
    for (size_t r = 0; r < study->count; r++) {
        size_t agreeing = 0;
        for (size_t other = 0; other < study->count; other++)
            agreeing += study->rows[other].cells == study->rows[r].cells;
        if (agreeing >= study->agreeing)
            study->agreeing = agreeing, study->cells = study->rows[r].cells;
    }
    return OK;
}

/* The delimiter that splits most rows alike. A tie goes against the comma, which may be a decimal one. */
static Status delimiter_find(Ctx *cx, Bytes bytes, char *delimiter, Study *best) {
    Status status = study_make(cx, bytes, *delimiter = ',', best);
    Error failure = cx->err;
    for (const char *other = "|;\t"; *other; other++) {
        Study study;
        if (study_make(cx, bytes, *other, &study) == OK && study.cells > 1 &&
            (status != OK || best->cells < 2 || study.agreeing >= best->agreeing))
            *best = study, *delimiter = *other, status = OK;
    }
    cx->err = failure;
    return status;
}

static bool is_heading(const Sketch *row, size_t width) {
    return !row->numbers && row->words + row->indexed >= width;
}

/* Titles have words, and fill half the columns at most, or two with a name and a value. Where rows of
 * words alone stand above rows that all have numbers, the last of them is the header. */
static size_t first_row_find(const Study *study, size_t width) {
    const Sketch *rows = study->rows;
    size_t first = 0;
    while (first < study->count && rows[first].words && rows[first].width < width &&
           rows[first].filled <= MAX(width / 2, (size_t)2))
        first++;
    if (first == study->count)
        return 0;
    size_t below = first;
    while (below < study->count && !rows[below].numbers)
        below++;
    bool numbers_follow = below > first && below < study->count && is_heading(&rows[below - 1], width);
    for (size_t r = below; r < study->count; r++)
        numbers_follow &= rows[r].numbers > 0;
    return numbers_follow ? below - 1 : first;
}

Status csv_layout_find(Reading *reading, const char *label, Bytes bytes, CsvLayout *layout) {
    Ctx *cx = reading->cx;
    Study study;
    TRY(delimiter_find(cx, bytes, &layout->delimiter, &study));
    if (!study.count)
        return INVALID(cx, "the file is blank");
    size_t width = 0;
    for (size_t r = 0; r < study.count; r++)
        if (study.rows[r].cells == study.cells)
            width = MAX(width, study.rows[r].width);
    size_t first = first_row_find(&study, width);
    const Sketch *top = &study.rows[first];
    bool counting =
        top->counting && top->filled > 1 && first + 1 < study.count && (top[1].fractions || top->indexed);
    /* A first row that is mostly numbers is data, and a word in it is then refused like any other. */
    layout->has_header = counting || (top->words && top->words >= top->numbers && !top->fractions);
    layout->start = first || layout->has_header ? top->place : (CsvPlace){0, 1};
    layout->width = layout->has_header ? top->width : study.cells;
    if (first || (layout->has_header && top->numbers))
        TRY(note_add(reading, ctx_printf(cx, "In '%s', line %zu was taken for the %s%s.", label,
                                         top->place.line, layout->has_header ? "header" : "first row",
                                         first ? ", and what stands above it was left out" : "")));
    return OK;
}
