#include "report/render.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "report/page.h"

const char *const format_names[] = {"text", "rows", "json", "markdown", "junit", "csv", "html", NULL};

static const struct {
    const char *ending, *media_type;
    void (*render)(Page *page);
} formats[] = {
    [FORMAT_TEXT] = {".txt", "text/plain; charset=utf-8", render_text},
    [FORMAT_ROWS] = {".rows", "text/plain; charset=utf-8", render_rows},
    [FORMAT_JSON] = {".json", "application/json", render_json},
    [FORMAT_MARKDOWN] = {".md", "text/markdown; charset=utf-8", render_markdown},
    [FORMAT_JUNIT] = {".xml", "application/xml", render_junit},
    [FORMAT_CSV] = {".csv", "text/csv; charset=utf-8", render_csv},
    [FORMAT_HTML] = {".html", "text/html; charset=utf-8", render_html},
};

const char *format_media_type(Format format) {
    return formats[format].media_type;
}

bool format_lists_rows(Format format, const char *kind) {
    return format == FORMAT_TEXT ? strcmp(kind, "trace") == 0
                                 : format != FORMAT_MARKDOWN && format != FORMAT_JUNIT;
}

Status format_of_file(const char *path, Format *format, Error *err) {
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < COUNT_OF(formats); i++) {
        if (strcasecmp(ending, formats[i].ending) == 0) {
            *format = (Format)i;
            return OK;
        }
    }
    return FAIL(err, ERR_INVALID,
                "the name '%s' gives no format; end it in .txt, .rows, .json, .md, .xml, .csv or .html",
                path);
}

const Asset *asset_find(const char *name) {
    for (const Asset *asset = assets; asset->name; asset++)
        if (strcmp(asset->name, name) == 0)
            return asset;
    return NULL;
}

static Status page_flush(Page *page) {
    TRY(text_status(&page->text, page->err));
    size_t length = page->text.length;
    if (fwrite(text_string(&page->text), 1, length, page->out) != length || fflush(page->out) != 0)
        return FAIL(page->err, ERR_IO, "cannot write the report: %s", strerror(errno));
    text_clear(&page->text);
    return OK;
}

void page_relieve(Page *page) {
    enum { FLUSH_BYTES = 1 << 16 };
    if (page->status == OK && page->text.length > FLUSH_BYTES)
        page->status = page_flush(page);
}

const json_t *page_next_row(Page *page) {
    json_decref(page->row);
    page->row = NULL;
    page_relieve(page);
    if (page->status == OK && page->rows)
        page->status = page->rows->next(page->rows, &page->row, page->err);
    return page->status == OK ? page->row : NULL;
}

static Status page_close(Page *page) {
    if (page->status == OK)
        page->status = page_flush(page);
    json_decref(page->row);
    text_free(&page->text);
    return page->status;
}

Status report_render(const json_t *head, RowSource *rows, const Rendering *how, FILE *out, Error *err) {
    Page page = {.head = head, .how = how, .rows = rows, .out = out, .err = err};
    formats[how->format].render(&page);
    return page_close(&page);
}

Status report_write_json(const json_t *head, TextSource *members, TextSource *rows, FILE *out, Error *err) {
    Page page = {.head = head, .out = out, .err = err};
    page_add_json(&page, members, rows);
    return page_close(&page);
}

static Status text_parse(Bytes text, json_t **value, Error *err) {
    json_error_t fault;
    *value = json_loadb((const char *)text.data, text.size, JSON_ALLOW_NUL, &fault);
    return *value ? OK : FAIL(err, ERR_IO, "cannot read the stored report: %s", fault.text);
}

static Status row_parse(RowSource *source, json_t **row, Error *err) {
    const TextSource *lines = source->owner;
    Bytes line;
    *row = NULL;
    TRY(lines->next(lines->reader, &line, err));
    return line.size ? text_parse(line, row, err) : OK;
}

Status report_render_stored(Bytes head, TextSource *rows, const Rendering *how, FILE *out, Error *err) {
    json_auto_t *tree = NULL;
    TRY(text_parse(head, &tree, err));
    return report_render(tree, &(RowSource){.next = row_parse, .owner = rows}, how, out, err);
}
