/* JSON with a line for each of the head's fields and each row, so that grep and diff work on it. */
#include "report/page.h"

static void add_pieces(Page *page, TextSource *source, const char *first_separator, const char *separator) {
    for (const char *before = first_separator; page->status == OK; before = separator) {
        Bytes piece;
        page->status = source->next(source->reader, &piece, page->err);
        if (page->status != OK || !piece.size)
            return;
        text_add(&page->text, before);
        text_append(&page->text, piece.data, piece.size);
        page_relieve(page);
    }
}

void page_add_json(Page *page, TextSource *members, TextSource *rows) {
    Text *text = &page->text;
    const char *key, *separator = "\n";
    const json_t *value;
    text_add(text, "{");
    json_object_foreach ((json_t *)page->head, key, value) {
        json_auto_t *name = json_string(key);
        text_add(text, separator);
        text_add_json(text, name);
        text_add(text, ": ");
        text_add_json(text, value);
        separator = ",\n";
    }
    if (members)
        add_pieces(page, members, "", "");
    if (rows) {
        text_printf(text, "%s\"rows\": [", separator);
        add_pieces(page, rows, "\n", ",\n");
        text_add(text, "\n]");
    }
    text_add(text, "\n}\n");
}

typedef struct RowPrinter {
    RowSource *rows;
    Text line;
} RowPrinter;

static Status row_print(void *reader, Bytes *piece, Error *err) {
    RowPrinter *printer = reader;
    json_auto_t *row = NULL;
    TRY(printer->rows->next(printer->rows, &row, err));
    text_clear(&printer->line);
    if (row)
        text_add_json(&printer->line, row);
    *piece = text_bytes(&printer->line);
    return text_status(&printer->line, err);
}

void render_json(Page *page) {
    RowPrinter printer = {page->rows};
    page_add_json(page, NULL, page->rows ? &(TextSource){row_print, &printer} : NULL);
    text_free(&printer.line);
}
