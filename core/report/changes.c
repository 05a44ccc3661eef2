#include "report/changes.h"

#include <string.h>

static size_t count_of(const json_t *changes, const char *key) {
    return (size_t)json_integer_value(field(field(changes, "counts"), key));
}

void changes_add_summary(Text *text, const json_t *head) {
    const json_t *changes = field(head, "changes"), *since = field(changes, "since");
    if (!changes)
        return;
    text_add(text, "Since run ");
    text_add_line(text, field_text(since, "id"));
    if (field_given(since, "commit")) {
        text_add(text, " of commit ");
        text_add_line(text, field_text(since, "commit"));
    }
    text_printf(text, ", which %s, the culprits are: %zu new, %zu gone, %zu unchanged.",
                json_is_true(field(since, "passed")) ? "passed" : "failed", count_of(changes, "new"),
                count_of(changes, "gone"), count_of(changes, "unchanged"));
    if (field_is(changes, "matched_by", "place"))
        text_add(text, " They are matched by their nodes' names, since a run has no fingerprints.");
    if (count_of(changes, "gone") && field_is(head, "diagnosis", "undecided"))
        text_add(text, " This run is undecided, so one that is gone may only have been missed.");
}

static void add_cell(Text *cells, const json_t *string) {
    text_add_line(cells, json_string_value(string) ?: "absent");
    text_append(cells, "", 1);
}

/* The fewest, from three up, that tell two figures apart. */
static int digits_for(double before, double now) {
    int digits = 2;
    char one[32] = "", other[32] = "";
    while (strcmp(one, other) == 0 && digits++ < 16) {
        snprintf(one, sizeof one, "%.*g", digits, before);
        snprintf(other, sizeof other, "%.*g", digits, now);
    }
    return digits;
}

static void add_move(Text *cells, const json_t *move) {
    const json_t *before = json_array_get(move, 2), *now = json_array_get(move, 3);
    int digits = digits_for(json_number_value(before), json_number_value(now));
    size_t i;
    const json_t *cell;
    json_array_foreach (move, i, cell) {
        if (!json_is_number(cell)) {
            add_cell(cells, cell);
            continue;
        }
        text_printf(cells, "%.*g", json_is_number(before) && json_is_number(now) ? digits : 3,
                    json_number_value(cell));
        text_append(cells, "", 1);
    }
}

void changes_write_blocks(const json_t *head, void (*lay_out)(Text *text, const Block *block), Text *text) {
    static const char *const headings[] = {"output", "metric", "before", "now"};
    static const struct {
        Block block;
        const char *list;
        void (*add)(Text *cells, const json_t *item);
    } topics[] = {{{"New culprits", NULL, 1}, "new", add_cell},
                  {{"Culprits that are gone", NULL, 1}, "gone", add_cell},
                  {{"Metrics that moved", headings, COUNT_OF(headings)}, "moves", add_move}};
    const json_t *changes = field(head, "changes"), *item;
    for (size_t t = 0; t < COUNT_OF(topics); t++) {
        Block block = topics[t].block;
        json_array_foreach (field(changes, topics[t].list), block.rows, item)
            topics[t].add(&block.cells, item);
        block.omitted = count_of(changes, topics[t].list) - block.rows;
        if (block.rows)
            lay_out(text, &block);
        text->failed |= block.cells.failed;
        text_free(&block.cells);
    }
}
