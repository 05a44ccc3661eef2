/* JUnit XML: a case for the verdict, which fails exactly when the run does, and one for each requirement and
 * each output. */
#include <math.h>
#include <string.h>

#include "report/dataset.h"
#include "report/digest.h"

static void add_xml(Text *text, const char *string) {
    LOCAL_TEXT(visible);
    text_add_for(&visible, string, strlen(string), MEDIUM_LINES);
    text->failed |= visible.failed;
    for (const char *at = text_string(&visible); *at; at++) {
        if (strchr("<>&\"", *at)) {
            text_printf(text, "&#%d;", *at);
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

/* Requirements replace the tolerance, but excuse no missing output, nor another shape or type. */
static bool output_fails(const json_t *head, const json_t *output) {
    return !field_is(output, "status", "SUCCESS") && !field_given(output, "box_count_differs") &&
           !(field_given(head, "requirements") && field_is(output, "status", "RESULT_DIFFERS"));
}

static void add_requirement(Text *text, const json_t *head, const json_t *requirement) {
    LOCAL_TEXT(name);
    text_add(&name, field_text(requirement, "requirement"));
    if (field_given(requirement, "output"))
        text_printf(&name, " (%s)", field_text(requirement, "output"));
    text->failed |= name.failed;
    const char *message = field_text(requirement, "message");
    add_case(text, head,
             (Case){".requirements", text_string(&name), requirement_is_unmet(requirement) ? "failure" : NULL,
                    "NOT_MET", message, message});
}

static void add_suite_start(Text *text, const json_t *head, bool ended, bool passed) {
    const json_t *outputs = field(head, "outputs"), *requirements = field(head, "requirements"), *item;
    size_t failures = ended && !passed, i;
    json_array_foreach (outputs, i, item)
        failures += output_fails(head, item);
    json_array_foreach (requirements, i, item)
        failures += requirement_is_unmet(item);
    double seconds = field_number(head, "seconds");
    text_add(text, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    text_printf(
        text, "  <testsuite name=\"lockstep\" tests=\"%zu\" failures=\"%zu\" errors=\"%d\" time=\"%.3f\">\n",
        json_array_size(outputs) + json_array_size(requirements) + 1, failures, !ended,
        isfinite(seconds) ? seconds : 0);
}

void render_junit(Page *page) {
    Text *text = &page->text;
    const json_t *head = page->head, *requirement, *output;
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
    json_array_foreach (field(head, "requirements"), i, requirement)
        add_requirement(text, head, requirement);
    json_array_foreach (field(head, "outputs"), i, output) {
        const char *status = field_text(output, "status"), *message = field_text(output, "message");
        element = output_fails(head, output) ? "failure" : NULL;
        add_case(text, head,
                 (Case){".outputs", field_text(output, "name"), element, status, message, message});
    }
    text_add(text, "  </testsuite>\n</testsuites>\n");
}
