/* For a comment on a pull request, in GitHub's and GitLab's Markdown. */
#include <ctype.h>
#include <string.h>

#include "report/digest.h"
#include "report/einsum.h"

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
    for (const char *at = line; *at; at++) {
        text_add(text, needs_escape(line, at) ? "\\" : "");
        text_append(text, at, 1);
        /* No escape stops a mention from notifying someone; a zero-width space does. */
        text_add(text, *at == '@' ? "&#8203;" : "");
    }
}

static void add_table(Text *text, const Block *block) {
    for (size_t r = 0, at = 0; r < block->rows + 2; r++) {
        for (size_t c = 0; c < block->columns; c++) {
            text_add(text, "| ");
            if (r == 1)
                text_add(text, "---");
            else
                add_escaped(text, r ? block_next_cell(block, &at) : block->headings[c]);
            text_add(text, " ");
        }
        text_add(text, "|\n");
    }
}

static void add_list(Text *text, const Block *block) {
    for (size_t r = 0, at = 0; r < block->rows; r++) {
        size_t start = text->length;
        if (block->numbered)
            text_printf(text, "%zu. ", r + 1);
        else
            text_add(text, "- ");
        int indent = (int)(text->length - start);
        for (size_t c = 0; c < block->columns; c++) {
            if (c)
                text_printf(text, "%*s- ", indent, "");
            add_escaped(text, block_next_cell(block, &at));
            text_add(text, "\n");
        }
    }
}

static void add_block(Text *text, const Block *block) {
    text_printf(text, "\n### %s\n\n", block->title);
    (block->headings ? add_table : add_list)(text, block);
    if (block->omitted)
        text_printf(text, "\nAnd %zu more.\n", block->omitted);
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
    digest_write(page, add_block, text);
    text_add_einsum(&part, page->head);
    add_part(text, &part, "\n```", "```\n", false);
    digest_add_facts(&part, page->head);
    add_part(text, &part, "\n<sub>", "</sub>\n", true);
}
