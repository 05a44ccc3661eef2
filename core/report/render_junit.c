/* JUnit XML: a case for the verdict, which fails exactly when the run does, and one for each output. */
#include <math.h>
#include <string.h>

#include "report/digest.h"

static void add_xml(Text *text, const char *string) {
    for (const char *at = string; *at; at++) {
        if (strchr("<>&\"", *at)) {
            text_printf(text, "&#%d;", *at);
        } else if ((unsigned char)*at < 0x20 && *at != '\n') {
            text_printf(text, "\\x%02x", *at);
        } else if (strncmp(at, "\xEF\xBF", 2) == 0 && (unsigned char)at[2] >= 0xBE) {
            text_add(text, "\xEF\xBF\xBD"); /* XML has no way to write U+FFFE and U+FFFF */
            at += 2;
        } else {
            text_append(text, at, 1);
        }
    }
}

static void add_attribute(Text *text, const char *name, const char *value) {
    text_printf(text, " %s=\"", name);
    add_xml(text, value);
    text_add(text, "\"");
}

typedef struct Case {
    const char *group, *name;
    const char *element; /* "failure" or "error"; NULL if it passed */
    const char *type, *message, *body;
} Case;

static void add_case(Text *text, const json_t *head, Case test) {
    text_add(text, "    <testcase classname=\"lockstep.");
    add_xml(text, field_text(head, "kind"));
    text_printf(text, "%s\"", test.group);
    add_attribute(text, "name", test.name);
    text_printf(text, "><%s", test.element ? test.element : "system-out");
    if (test.element) {
        add_attribute(text, "type", test.type);
        add_attribute(text, "message", test.message);
    }
    text_add(text, ">");
    add_xml(text, test.body);
    text_printf(text, "</%s></testcase>\n", test.element ? test.element : "system-out");
}

static void add_suite_start(Text *text, const json_t *head, bool ended, bool passed) {
    const json_t *outputs = field(head, "outputs"), *output;
    size_t failures = ended && !passed, i;
    json_array_foreach (outputs, i, output)
        failures += !field_is(output, "status", "SUCCESS");
    double seconds = field_number(head, "seconds");
    text_add(text, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    text_printf(
        text, "  <testsuite name=\"lockstep\" tests=\"%zu\" failures=\"%zu\" errors=\"%d\" time=\"%.3f\">\n",
        json_array_size(outputs) + 1, failures, !ended, isfinite(seconds) ? seconds : 0);
}

void render_junit(Page *page) {
    Text *text = &page->text;
    const json_t *head = page->head, *output;
    bool ended = field_is(head, "state", "done"), passed = json_is_true(field(head, "passed"));
    add_suite_start(text, head, ended, passed);

    LOCAL_TEXT(digest);
    text_add_digest(page, &digest);
    text->failed |= digest.failed;
    const char *element = ended ? "failure" : "error";
    add_case(text, head,
             (Case){"", "verdict", passed ? NULL : element,
                    field_text(head, field_given(head, "verdict") ? "verdict" : "state"),
                    field_text(head, "summary"), text_string(&digest)});
    size_t i;
    json_array_foreach (field(head, "outputs"), i, output) {
        const char *status = field_text(output, "status"), *message = field_text(output, "message");
        element = strcmp(status, "SUCCESS") == 0 ? NULL : "failure";
        add_case(text, head,
                 (Case){".outputs", field_text(output, "name"), element, status, message, message});
    }
    text_add(text, "  </testsuite>\n</testsuites>\n");
}
