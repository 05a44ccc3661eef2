/* A CSV file as a series of rows, with an entry for each column. Only an index of the rows, and the last
 * one that was read, stay in memory. */
#include <math.h>
#include <string.h>
#include <utf8proc.h>

#include "base/checked.h"
#include "formats/csv_number.h"
#include "formats/csv_rows.h"
#include "tensor/lane.h"

typedef struct Column {
    const char *name; /* "" if it has none */
    Marks marks;      /* the decimal marks that its numbers show beyond doubt */
    bool has_numbers;
} Column;

typedef struct Sheet {
    Series series;
    const char *label;
    Bytes bytes;
    CsvLayout layout;
    Column *columns;
    Marks marks;  /* of all columns */
    size_t width; /* without empty columns at the end */
    VEC(CsvPlace) index;
    CsvRow row;
    Table known; /* each text is kept once, however many cells have it */
    VEC(const char *) texts;
} Sheet;

static void sheet_close(Series *series) {
    Sheet *sheet = (Sheet *)series;
    vec_free(&sheet->index);
    csv_row_free(&sheet->row);
    table_free(&sheet->known);
    vec_free(&sheet->texts);
}

static void sheet_describe(const Series *series, size_t record, Text *label) {
    const Sheet *sheet = (const Sheet *)series;
    text_printf(label, "%s line %zu", sheet->label, sheet->index.items[record].line);
}

static void pointer_free(void *pointer) {
    free(*(void **)pointer);
}

/* Accents are composed, as they are in a model's vocabulary. */
static Status text_keep(Ctx *cx, Sheet *sheet, const char *cell, const char **text) {
    CLEANUP(pointer_free) char *composed = (char *)utf8proc_NFC((const utf8proc_uint8_t *)cell);
    if (!composed)
        return INVALID(cx, "the text is not UTF-8; save the file as \"CSV UTF-8\"");
    int known = table_get_name(&sheet->known, composed);
    NEED(cx, *text = known >= 0 ? sheet->texts.items[known] : ctx_string(cx, composed, strlen(composed)));
    if (known >= 0)
        return OK;
    TRY(vec_push(&sheet->texts, *text, &cx->err));
    return table_set_name(&sheet->known, *text, (int)sheet->texts.count - 1, &cx->err);
}

/* 1,234 and 1.234 can each be read in two ways. The column's other numbers decide, or else the file's. */
static Status number_read(Ctx *cx, const Sheet *sheet, const Column *column, const char *cell,
                          Number *number) {
    Marks mark = strpbrk(cell, ".,") ? cell_marks(cell) : MARK_POINT;
    if (mark == MARK_EITHER)
        mark = column->marks ? column->marks : sheet->marks;
    if (mark == MARK_NONE && cell_marks(cell) && !strchr(cell, ',') && sheet->layout.delimiter != ';')
        mark = MARK_POINT;
    if ((mark == MARK_POINT || mark == MARK_COMMA) && cell_number(cell, mark, number))
        return OK;
    if (!cell_marks(cell))
        return INVALID(cx, "'%.60s' is not a number", cell);
    return INVALID(
        cx,
        "'%.60s' is ambiguous: its mark may be a decimal one, or set thousands apart; save the file with "
        "commas between cells, decimal points, and no thousands separators",
        cell);
}

static Status cell_store(Ctx *cx, Sheet *sheet, int column, Tensor *x, size_t index) {
    const char *cell = csv_cell(&sheet->row, (size_t)column);
    const DTypeInfo *info = dtype_info(x->dtype);
    if (x->dtype == DT_STRING) {
        TRY(text_keep(cx, sheet, cell, &cell));
        ((Str *)x->data)[index] = (Str){cell, strlen(cell)};
        return OK;
    }
    Number number = {NAN};
    if (!cell_is_missing(cell))
        TRY(number_read(cx, sheet, &sheet->columns[column], cell, &number));
    if (dtype_is_float(x->dtype)) {
        tensor_set(x, index, number.real);
        bool overflows = isfinite(number.real) && !isfinite(tensor_get(x, index));
        return overflows ? INVALID(cx, "'%.60s' is too large for %s", cell, info->name) : OK;
    }
    if (cell_is_missing(cell))
        return INVALID(cx, "the value is missing, and %s has no NaN", info->name);
    if (!number.is_whole || number.real < info->lowest || number.real > info->highest)
        return INVALID(cx, "'%.60s' is not a whole number that fits %s", cell, info->name);
    lane_store(LANE_I64, &number.whole, x->dtype, tensor_at(x, index), 1);
    return OK;
}

/* The shape of one row. Columns fill all the axes after the first, where the model fixes those. */
static Shape row_shape(const Type *type, int columns) {
    Shape shape = type ? type->shape : *SHAPE_UNKNOWN;
    if (shape.rank < 1 || shape_product(&shape, 1, shape.rank) != columns)
        return *SHAPE(1, columns);
    shape.dims[0] = 1;
    return shape;
}

static Status sheet_read(Ctx *cx, const Entry *entry, size_t record, const Type *type, Value **value) {
    Sheet *sheet = (Sheet *)entry->series;
    DType dtype = type && type->dtype != DT_UNKNOWN ? type->dtype : DT_F32;
    if ((type && type->kind != VALUE_TENSOR) || dtype_in(dtype, TYPES_COMPLEX))
        return UNSUPPORTED(cx, "a table holds no sequences, maps or complex numbers; use JSON Lines or .npy");
    CsvPlace place = sheet->index.items[record];
    if (!sheet->row.width || sheet->row.place.offset != place.offset)
        TRY(csv_row_next(cx, sheet->bytes, sheet->layout.delimiter, &place, &sheet->row));
    Shape shape = row_shape(type, entry->column_count);
    NEED(cx, *value = tensor_new(cx, dtype, &shape));
    for (int k = 0; k < entry->column_count; k++) {
        int column = entry->columns[k];
        const char *name = sheet->columns[column].name;
        TRY_IN(&cx->err, cell_store(cx, sheet, column, *value, (size_t)k), "column %d%s%.60s", column + 1,
               *name ? ", " : "", name);
    }
    return OK;
}

static Status header_read(Ctx *cx, Sheet *sheet, CsvPlace *place) {
    NEED(cx, sheet->columns = CTX_NEW(cx, Column, sheet->layout.width));
    if (sheet->layout.has_header)
        TRY(csv_row_next(cx, sheet->bytes, sheet->layout.delimiter, place, &sheet->row));
    for (size_t c = 0; c < sheet->layout.width; c++) {
        const char *name = csv_cell(&sheet->row, c);
        /* A name that is not UTF-8 matches no input, but its column may yet bind in order. */
        if (text_keep(cx, sheet, name, &sheet->columns[c].name) != OK)
            NEED(cx, sheet->columns[c].name = ctx_string(cx, name, strlen(name)));
    }
    return OK;
}

static void cell_study(Sheet *sheet, Column *column, const char *cell) {
    if (column->has_numbers && !strpbrk(cell, ".,"))
        return;
    Marks marks = cell_marks(cell);
    column->has_numbers |= marks != MARK_NONE;
    column->marks |= marks == MARK_EITHER ? MARK_NONE : marks;
    sheet->marks |= column->marks;
}

static Status rows_index(Ctx *cx, Sheet *sheet, CsvPlace place) {
    const CsvRow *row = &sheet->row;
    size_t width = sheet->layout.width;
    for (;;) {
        TRY(csv_row_next(cx, sheet->bytes, sheet->layout.delimiter, &place, &sheet->row));
        if (!row->width)
            return sheet->index.count ? OK : INVALID(cx, "it has a header, but no rows below it");
        if (row->width > width || row->starts.count < width)
            return INVALID(cx, "line %zu has %zu cell%s, but the table has %zu column%s", row->place.line,
                           row->starts.count, row->starts.count == 1 ? "" : "s", width,
                           width == 1 ? "" : "s");
        for (size_t c = 0; c < row->width; c++)
            cell_study(sheet, &sheet->columns[c], csv_cell(row, c));
        sheet->width = MAX(sheet->width, row->width);
        TRY(series_grow(cx, &sheet->series));
        TRY(vec_push(&sheet->index, row->place, &cx->err));
    }
}

static Status entries_add(Reading *reading, Sheet *sheet) {
    Ctx *cx = reading->cx;
    size_t width = sheet->layout.has_header ? sheet->layout.width : sheet->width;
    /* pandas and R write their index first, under an empty name. */
    size_t skipped = sheet->layout.has_header && !*sheet->columns[0].name;
    int *columns = CTX_NEW(cx, int, width);
    Group *group = group_add(reading, sheet->label, width - skipped);
    NEED(cx, columns && group);
    group->unordered = sheet->layout.has_header;
    for (size_t c = skipped; c < width; c++) {
        columns[c] = (int)c;
        group->entries[c - skipped] = (Entry){sheet->columns[c].name,
                                              "",
                                              -1,
                                              .series = &sheet->series,
                                              .columns = &columns[c],
                                              .column_count = 1,
                                              .has_numbers = sheet->columns[c].has_numbers};
    }
    return OK;
}

Status csv_table_read(Reading *reading, const char *label, Bytes bytes) {
    Ctx *cx = reading->cx;
    Sheet *sheet = CTX_NEW(cx, Sheet, 1);
    NEED(cx, sheet);
    *sheet = (Sheet){{0, true, sheet_read, sheet_describe, sheet_close}, label, without_bom(bytes)};
    TRY(vec_push(&reading->dataset->series, &sheet->series, &cx->err));
    TRY(csv_layout_find(reading, label, sheet->bytes, &sheet->layout));
    sheet->row.stands_alone = sheet->layout.width == 1;
    CsvPlace place = sheet->layout.start;
    TRY(header_read(cx, sheet, &place));
    TRY(rows_index(cx, sheet, place));
    return entries_add(reading, sheet);
}
