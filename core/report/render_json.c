/* JSON with a line for each of the head's fields and each row, so that grep and diff work on it. */
#include "report/page.h"

void render_json(Page *page) {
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
    if (page->rows) {
        text_printf(text, "%s\"rows\": [", separator);
        for (separator = "\n"; (value = page_next_row(page)); separator = ",\n") {
            text_add(text, separator);
            text_add_json(text, value);
        }
        text_add(text, "\n]");
    }
    text_add(text, "\n}\n");
}
