/* For a terminal or a build's log: the verdict first, and about one screen in all. */
#include "base/checked.h"
#include "report/digest.h"
#include "report/einsum.h"

static void add_table_line(Text *text, const char *const *cells, const size_t *widths, size_t columns) {
    size_t gap = 2;
    for (size_t c = 0; c < columns; c++) {
        if (*cells[c]) {
            text_printf(text, "%*s%s", (int)gap, "", cells[c]);
            gap = 0;
        }
        gap += widths[c] + 2 - text_width(cells[c]);
    }
    text_add(text, "\n");
}

static void add_table(Text *text, const Block *block) {
    size_t widths[MOST_COLUMNS] = {0}, at = 0;
    const char *cells[MOST_COLUMNS];
    for (size_t r = 0; r <= block->rows; r++) {
        for (size_t c = 0; c < block->columns; c++) {
            size_t width = text_width(r ? block_next_cell(block, &at) : block->headings[c]);
            widths[c] = MAX(widths[c], width);
        }
    }
    add_table_line(text, block->headings, widths, block->columns);
    at = 0;
    for (size_t r = 0; r < block->rows; r++) {
        for (size_t c = 0; c < block->columns; c++)
            cells[c] = block_next_cell(block, &at);
        add_table_line(text, cells, widths, block->columns);
    }
}

static void add_list(Text *text, const Block *block) {
    for (size_t r = 0, at = 0; r < block->rows; r++) {
        if (block->numbered)
            text_printf(text, "%3zu.", r + 1);
        text_printf(text, "%s%s\n", block->numbered ? " " : "  ", block_next_cell(block, &at));
        for (size_t c = 1; c < block->columns; c++)
            text_printf(text, "     %s\n", block_next_cell(block, &at));
    }
}

static void add_block(Text *text, const Block *block) {
    text_printf(text, "\n%s\n", block->title);
    (block->headings ? add_table : add_list)(text, block);
    if (block->omitted)
        text_printf(text, "  and %zu more (--verbose lists all)\n", block->omitted);
}

void text_add_digest(Page *page, Text *text) {
    const char *summary = field_text(page->head, "summary");
    text_printf(text, "%s%s", digest_outcome(page->head), *summary ? ": " : "");
    text_add_line(text, summary);
    text_add(text, "\n");
    digest_write(page, add_block, text);
    text_add_einsum(text, page->head);

    LOCAL_TEXT(facts);
    digest_add_facts(&facts, page->head);
    if (facts.length)
        text_printf(text, "\n%s\n", text_string(&facts));
    text->failed |= facts.failed;
    text_add_link(text, page->head);
}

void render_text(Page *page) {
    text_add_digest(page, &page->text);
    if (page->rows && field_is(page->head, "kind", "trace") && field(page->head, "marks")) {
        text_add(&page->text, "\n");
        page_add_rows(page);
    }
}
