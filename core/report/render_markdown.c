/* For a comment on a pull request, in GitHub's and GitLab's Markdown. */
#include <ctype.h>
#include <string.h>

#include "base/checked.h"
#include "report/changes.h"
#include "report/einsum.h"

/* A comment on GitHub may have 65,536 characters. The blocks stay far enough below that, in bytes, for
 * what follows them. A long block leaves some of its room to the later ones. */
enum { ROOM_FOR_BLOCKS = 56000, ROOM_FOR_LATER_BLOCKS = 12000, LONGEST_LINE = 2000 };

/* Whether a character could start markup, a link or a list. An underscore within a word cannot. */
static bool needs_escape(const char *line, const char *at) {
    if (*at == '_')
        return at == line || !isalnum((unsigned char)at[-1]) || !isalnum((unsigned char)at[1]);
    if (*at == '.' || *at == ')')
        return (at > line && line + strspn(line, "0123456789") == at && (!at[1] || at[1] == ' ')) ||
               (at - line >= 3 && strncmp(at - 3, "www", 3) == 0);
    return strchr("\\`*[]<>|&~#$", *at) || (at == line && strchr("+-=", *at)) || strncmp(at, "://", 3) == 0;
}

static void add_escaped(Text *text, const char *line) {
    line += strspn(line, " "); /* an indent would start code */
    size_t start = text->length;
    for (const char *at = line; *at; at++) {
        if (text->length - start >= LONGEST_LINE && (*at & 0xC0) != 0x80) {
            text_add(text, "…");
            return;
        }
        text_add(text, needs_escape(line, at) ? "\\" : "");
        text_append(text, at, 1);
        /* No escape stops a mention from notifying someone; a zero-width space does. */
        text_add(text, *at == '@' ? "&#8203;" : "");
    }
}

static void add_table_row(Text *text, const Block *block, size_t *at) {
    for (size_t c = 0; c < block->columns; c++) {
        text_add(text, "| ");
        add_escaped(text, at ? block_next_cell(block, at) : block->headings[c]);
        text_add(text, " ");
    }
    text_add(text, "|\n");
}

static void add_table_top(Text *text, const Block *block) {
    add_table_row(text, block, NULL);
    for (size_t c = 0; c < block->columns; c++)
        text_add(text, "| --- ");
    text_add(text, "|\n");
}

static void add_list_item(Text *text, const Block *block, size_t row, size_t *at) {
    size_t start = text->length;
    if (block->numbered)
        text_printf(text, "%zu. ", row + 1);
    else
        text_add(text, "- ");
    int indent = (int)(text->length - start);
    for (size_t c = 0; c < block->columns; c++) {
        if (c)
            text_printf(text, "%*s- ", indent, "");
        add_escaped(text, block_next_cell(block, at));
        text_add(text, "\n");
    }
}

/* The length that the page may reach with its next block. */
static size_t block_limit(const Text *text) {
    size_t left = ROOM_FOR_BLOCKS - MIN(text->length, (size_t)ROOM_FOR_BLOCKS);
    return text->length + left - MIN(left / 2, (size_t)ROOM_FOR_LATER_BLOCKS);
}

static void add_block(Text *text, const Block *block) {
    size_t limit = block_limit(text), shown = 0;
    text_printf(text, "\n### %s\n\n", block->title);
    if (block->headings)
        add_table_top(text, block);
    for (size_t at = 0; shown < block->rows; shown++) {
        size_t start = text->length;
        if (block->headings)
            add_table_row(text, block, &at);
        else
            add_list_item(text, block, shown, &at);
        if (text->length > limit) {
            text_cut(text, start);
            break;
        }
    }
    if (block->omitted || shown < block->rows)
        text_printf(text, "\nAnd %zu more.\n", block->omitted + block->rows - shown);
}

/* Cuts text that is to go on the page after its last whole line that fits. */
static void lines_fit(Text *lines, const Text *text) {
    size_t room = block_limit(text) - text->length;
    if (lines->length <= room)
        return;
    const char *end = memrchr(lines->bytes, '\n', room);
    text_cut(lines, end ? (size_t)(end - lines->bytes) : 0);
    text_add(lines, "\n…\n");
}

static void add_models(Text *text, const json_t *models) {
    const char *role;
    const json_t *model;
    json_object_foreach ((json_t *)models, role, model) {
        if (!field_given(model, "file"))
            continue;
        text_printf(text, "%s%s: ", text->length ? "; " : "", role);
        text_add_line(text, field_text(model, "file"));
    }
}

/* Appends the part between `before` and `after` unless it is empty, and empties it. */
static void add_part(Text *text, Text *part, const char *before, const char *after, bool escaped) {
    if (part->length) {
        text_add(text, before);
        (escaped ? add_escaped : text_add)(text, text_string(part));
        text_add(text, after);
    }
    text->failed |= part->failed;
    text_clear(part);
}

void render_markdown(Page *page) {
    Text *text = &page->text;
    LOCAL_TEXT(part);
    text_printf(text, "## Lockstep: %s\n", digest_outcome(page->head));
    text_add_line(&part, field_text(page->head, "summary"));
    add_part(text, &part, "\n", "\n", true);
    add_models(&part, field(page->head, "models"));
    add_part(text, &part, "\n", "\n", true);
    text_add_line(&part, field_text(page->head, "url"));
    add_part(text, &part, "\n[Open this run](<", ">)\n", false);
    changes_add_summary(&part, page->head);
    add_part(text, &part, "\n", "\n", true);
    changes_write_blocks(page->head, add_block, text);
    digest_write(page, add_block, text);
    text_add_einsum(&part, page->head);
    lines_fit(&part, text);
    add_part(text, &part, "\n```", "```\n", false);
    digest_add_facts(&part, page->head);
    add_part(text, &part, "\n<sub>", "</sub>\n", true);
}
