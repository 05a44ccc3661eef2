/* What a person should read of a report, as blocks of plain text that text, Markdown and JUnit lay out. */
#pragma once

#include "report/page.h"

enum { MOST_COLUMNS = 8 };

/* A table, or without headings a list, in which an item's later cells are its further lines. */
typedef struct Block {
    const char *title;
    const char *const *headings;
    size_t columns;
    bool numbered;
    Text cells; /* row by row, each ended by a NUL and free of control characters */
    size_t rows, omitted;
} Block;

/* Gives a cell and moves `*at`, which starts at 0, to the next. */
const char *block_next_cell(const Block *block, size_t *at);

/* "PASSED", "FAILED", "COULD NOT RUN", or the state of a run that has no end. */
const char *digest_outcome(const json_t *head);

/* Hands over each block that has rows. Lists are cut to fit a screen unless the page is verbose. */
void digest_write(Page *page, void (*lay_out)(Text *text, const Block *block), Text *text);

/* One line on what was compared and how. It may be empty. */
void digest_add_facts(Text *text, const json_t *head);

/* The whole of the text format but a trace's rows. */
void text_add_digest(Page *page, Text *text);
