#include "report/page.h"

static void add_messages(Text *text, const json_t *list, const char *label) {
    size_t i;
    const json_t *item;
    json_array_foreach (list, i, item) {
        text_printf(text, "%s: ", label);
        text_add_line(text, json_is_string(item) ? json_string_value(item) : field_text(item, "message"));
        text_add(text, "\n");
    }
}

void render_text(Page *page) {
    text_add(&page->text, json_is_true(field(page->head, "passed")) ? "PASSED: " : "FAILED: ");
    text_add_line(&page->text, field_text(page->head, "summary"));
    text_add(&page->text, "\n");
    add_messages(&page->text, field(page->head, "outputs"), "Output");
    add_messages(&page->text, field(page->head, "culprits"), "Culprit");
    add_messages(&page->text, field(page->head, "warnings"), "Warning");
    if (field_is(page->head, "kind", "trace"))
        render_rows(page);
}
