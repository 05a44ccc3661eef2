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

const json_t *page_next_row(Page *page) {
    enum { FLUSH_BYTES = 1 << 16 };
    json_decref(page->row);
    page->row = NULL;
    if (page->status == OK && page->text.length > FLUSH_BYTES)
        page->status = page_flush(page);
    if (page->status == OK && page->rows)
        page->status = page->rows->next(page->rows, &page->row, page->err);
    return page->status == OK ? page->row : NULL;
}

Status report_render(const json_t *head, RowSource *rows, const Rendering *how, FILE *out, Error *err) {
    Page page = {.head = head, .how = how, .rows = rows, .out = out, .err = err};
    formats[how->format].render(&page);
    if (page.status == OK)
        page.status = page_flush(&page);
    json_decref(page.row);
    text_free(&page.text);
    return page.status;
}
