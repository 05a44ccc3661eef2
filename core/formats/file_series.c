/* Files of one value each, as the records of a series. */
#include <string.h>

#include "formats/dataset.h"

typedef struct Files {
    Series series;
    const char *label;
    const Entry *entries;
} Files;

static const char *file_name(const Entry *file) {
    return file->name[0] ? file->name : file->hint;
}

static int file_order(const void *a, const void *b) {
    return strverscmp(file_name(a), file_name(b));
}

static Status files_read(Ctx *cx, const Entry *entry, size_t record, const Type *type, Value **value) {
    return entry_value(cx, &((const Files *)entry->series)->entries[record], 0, type, value);
}

static void files_describe(const Series *series, size_t record, Text *label) {
    const Files *files = (const Files *)series;
    text_printf(label, "%s/%s", files->label, file_name(&files->entries[record]));
}

Status files_as_series(Ctx *cx, const char *label, Entry *entries, size_t count, Entry *series) {
    Files *files = CTX_NEW(cx, Files, 1);
    NEED(cx, files);
    qsort(entries, count, sizeof *entries, file_order);
    *files = (Files){{count, false, files_read, files_describe}, label, entries};
    *series = (Entry){"", "", -1, .series = &files->series};
    return OK;
}
