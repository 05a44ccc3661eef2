#include "report/digest.h"

#include <math.h>
#include <string.h>

#include "report/dataset.h"

enum { MOST_OPERATORS_NAMED = 4 };

const char *block_next_cell(const Block *block, size_t *at) {
    if (*at >= block->cells.length)
        return "";
    const char *cell = block->cells.bytes + *at;
    *at += strlen(cell) + 1;
    return cell;
}

static void end_cell(Text *cells) {
    text_append(cells, "", 1);
}

static void add_cell(Text *cells, const char *string) {
    text_add_line(cells, string);
    end_cell(cells);
}

static void add_figure_cell(Text *cells, const json_t *object, const char *key) {
    if (field_given(object, key))
        text_printf(cells, "%.3g", field_number(object, key));
    end_cell(cells);
}

/* Starts the next of several facts, in a text whose list of them began at `start`. */
static void add_separator(Text *text, size_t start) {
    text_add(text, text->length > start ? "; " : "");
}

static bool output_failed(const json_t *output) {
    return !field_is(output, "status", "SUCCESS");
}

static void add_output(Text *cells, const json_t *output) {
    const json_t *metrics = field(output, "metrics");
    add_cell(cells, field_text(output, "name"));
    add_cell(cells, field_text(output, "status"));
    add_figure_cell(cells, metrics, "abs");
    add_figure_cell(cells, metrics, "rel");
    add_figure_cell(cells, metrics, "l2");
    size_t start = cells->length;
    double least = field_number(output, "least_tolerance");
    if (field_is(output, "status", "RESULT_DIFFERS") && isfinite(least) && least > 0)
        text_printf(cells, "passes at atol = rtol = %.3g", least * 1.005); /* never rounded down */
    /* These are of one sample. */
    if (field_given(output, "top1") && !pooled_is_telling(output) &&
        (output_failed(output) || field_number(output, "top1") < 1)) {
        add_separator(cells, start);
        text_printf(cells, "top-1 %.4g%%, top-5 %.4g%%", 100 * field_number(output, "top1"),
                    100 * field_number(output, "top5"));
    }
    end_cell(cells);
}

static void add_failure(Text *cells, const json_t *output) {
    text_add_line(cells, field_text(output, "name"));
    text_add(cells, ": ");
    add_cell(cells, field_text(output, "message"));
}

/* Names the node to look at, and the rest of the stretch by their operators. */
static void add_stretch(Text *cells, const json_t *culprit, const char *role, const char *focus_key) {
    const json_t *nodes = field(field(culprit, role), "nodes");
    size_t count = json_array_size(nodes), named = 0;
    size_t focus = (size_t)json_integer_value(field(field(culprit, "difference"), focus_key));
    text_printf(cells, "%s:%*s", role, 10 - (int)strlen(role), "");
    if (count)
        text_add_node(cells, json_array_get(nodes, focus));
    else
        text_add(cells, "no node");
    for (size_t i = 0; i < count && named < MOST_OPERATORS_NAMED; i++) {
        if (i != focus) {
            text_add(cells, named++ ? ", " : ", with ");
            text_add_line(cells, field_text(json_array_get(nodes, i), "op_type"));
        }
    }
    if (count > named + 1)
        text_printf(cells, " and %zu more", count - named - 1);
    end_cell(cells);
}

static bool is_logic(const json_t *culprit) {
    return field_is(culprit, "nature", "logic");
}

static void add_culprit(Text *cells, const json_t *culprit) {
    double others = field_number(culprit, "others");
    text_add_line(cells, field_text(culprit, "message"));
    if (others > 0)
        text_printf(cells, " The same kind of %s is in %.0f more node%s.",
                    is_logic(culprit) ? "fault" : "loss", others, others == 1 ? "" : "s");
    end_cell(cells);
    text_add_line(cells, field_text(culprit, "nature"));
    text_add(cells, ", ");
    text_add_line(cells, field_text(culprit, "cause"));
    if (is_logic(culprit) && field_given(culprit, "evidence"))
        text_printf(cells, "; %s%s; fingerprint ",
                    field_is(culprit, "evidence", "repaired")   ? "an edit repairs it"
                    : field_is(culprit, "evidence", "isolated") ? "isolated"
                                                                : "only suspected",
                    json_is_true(field(culprit, "accepted")) ? "; accepted" : ""),
            text_add_line(cells, field_text(culprit, "fingerprint"));
    if (json_is_false(field(culprit, "reaches_output")))
        text_add(cells, "; reaches no output");
    if (!is_logic(culprit) && field_given(culprit, "harm"))
        text_printf(cells, "; harm %.3g", field_number(culprit, "harm"));
    if (field_number(culprit, "sample") > 0) {
        text_add(cells, "; on the sample ");
        text_add_line(cells, field_text(culprit, "sample_label"));
    }
    end_cell(cells);
    add_stretch(cells, culprit, "baseline", "baseline_node");
    add_stretch(cells, culprit, "candidate", "candidate_node");
}

/* The first culprit of each group, with the number of its `others`. */
static json_t *culprits_grouped(const json_t *culprits) {
    json_t *leaders = json_array(), *all = json_array(), *culprit;
    size_t i;
    json_array_foreach (culprits, i, culprit) {
        json_t *leader = field_given(culprit, "group")
                             ? json_array_get(all, (size_t)field_number(culprit, "group"))
                             : NULL;
        json_t *copy = json_copy(culprit);
        if (leader && json_object_set_new(leader, "others",
                                          json_integer(json_integer_value(field(leader, "others")) + 1)) != 0)
            leaders = json_with_item(leaders, NULL);
        if (!leader)
            leaders = json_with_item(leaders, json_incref(copy));
        all = json_with_item(all, copy);
    }
    leaders = all ? leaders : json_with_item(leaders, NULL);
    json_decref(all);
    return leaders;
}

static void add_point(Text *cells, const json_t *point) {
    add_figure_cell(cells, point, "edits");
    add_figure_cell(cells, point, "l2");
    text_printf(cells, "%.3g MB", field_number(point, "weight_bytes") / 1e6);
    end_cell(cells);
    text_printf(cells, "%.0f%%", 100 * field_number(point, "low_precision_share"));
    end_cell(cells);
}

static void add_weight(Text *cells, const json_t *weight) {
    text_add_line(cells, field_text(weight, "candidate"));
    text_add(cells, ": ");
    add_cell(cells, field_text(weight, "message"));
}

static void add_message(Text *cells, const json_t *item) {
    add_cell(cells, field_text(item, "message"));
}

/* One that inherits its error says nothing new. */
static bool reference_at_fault(const json_t *reference) {
    return field_is(reference, "status", "differs") || field_is(reference, "status", "unmatched");
}

static void add_reference(Text *cells, const json_t *reference) {
    add_cell(cells, field_text(reference, "ref_name"));
    add_cell(cells, field_text(reference, "status"));
    add_figure_cell(cells, field(reference, "metrics"), "abs");
    add_figure_cell(cells, field(reference, "metrics"), "l2");
    add_cell(cells, field_text(reference, "layout"));
    add_cell(cells, field_text(reference, "run_name"));
}

static void add_sentence(Text *cells, const json_t *sentence) {
    add_cell(cells, json_is_string(sentence) ? json_string_value(sentence) : "");
}

/* A block, and the list in the head that it shows. */
typedef struct Topic {
    Block block;
    const char *list, *inner_list;
    void (*add)(Text *cells, const json_t *item);
    bool (*urgent)(const json_t *item); /* these come first; NULL if all are alike */
    size_t most_urgent, most;           /* the others only fill up to `most` */
} Topic;

#define HEADINGS(...) (const char *const[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__}))
#define ONLY_URGENT 0

// clang-format off
static const Topic topics[] = {
    {{"Requirements", HEADINGS("requirement", "result", "found")}, "requirements", NULL, cells_add_requirement,
     requirement_is_unmet, 20, 20},
    {{"Culprits", NULL, 4, true}, "culprits", NULL, add_culprit, is_logic, 5, 3},
    {{"Edits", NULL, 1, true}, "edits", NULL, add_message, NULL, 0, 5},
    {{"Error against cost", HEADINGS("edits", "l2", "weights", "low precision")}, "curve", NULL, add_point, NULL, 0, 16},
    {{"Faults", NULL, 1, true}, "brackets", NULL, add_message, NULL, 0, 4},
    {{"References", HEADINGS("name", "status", "abs", "l2", "layout", "result")}, "references", NULL, add_reference,
     reference_at_fault, 10, 10},
    {{"Outputs", HEADINGS("name", "status", "abs", "rel", "l2", "")}, "outputs", NULL, add_output, output_failed, 6, 6},
    {{"Over all samples", NULL, 2}, "outputs", NULL, cells_add_pooled, pooled_is_telling, 3, ONLY_URGENT},
    {{"Failing outputs", NULL, 1}, "outputs", NULL, add_failure, output_failed, 2, ONLY_URGENT},
    {{"Weights that differ", NULL, 1}, "weights", "different", add_weight, NULL, 0, 3},
    {{"Best kept in float32", NULL, 1}, "keep_float32", NULL, add_sentence, NULL, 0, 4},
    {{"Warnings", NULL, 1}, "warnings", NULL, add_sentence, NULL, 0, 5},
};
// clang-format on

static void block_gather(Block *block, const Topic *topic, const json_t *list, bool urgent, size_t most) {
    size_t i;
    const json_t *item;
    json_array_foreach (list, i, item) {
        if ((topic->urgent && topic->urgent(item)) != urgent)
            continue;
        if (block->rows < most && !block->omitted) {
            topic->add(&block->cells, item);
            block->rows++;
        } else {
            block->omitted++;
        }
    }
}

void digest_write(Page *page, void (*lay_out)(Text *text, const Block *block), Text *text) {
    bool verbose = page->how->verbose;
    for (const Topic *topic = topics; topic < topics + COUNT_OF(topics); topic++) {
        const json_t *list = field(page->head, topic->list);
        if (topic->inner_list)
            list = field(list, topic->inner_list);
        json_t *grouped =
            topic->add == add_culprit && !verbose ? culprits_grouped(list) : json_incref((json_t *)list);
        text->failed |= list && !grouped;
        list = grouped;
        Block block = topic->block;
        block_gather(&block, topic, list, true, verbose ? SIZE_MAX : topic->most_urgent);
        if (topic->most != ONLY_URGENT)
            block_gather(&block, topic, list, false, verbose ? SIZE_MAX : topic->most);
        if (block.rows)
            lay_out(text, &block);
        text->failed |= block.cells.failed;
        text_free(&block.cells);
        json_decref(grouped);
    }
}

const char *digest_outcome(const json_t *head) {
    if (field_is(head, "state", "done"))
        return json_is_true(field(head, "passed")) ? "PASSED" : "FAILED";
    if (field_is(head, "state", "failed"))
        return "COULD NOT RUN";
    if (field_is(head, "state", "cancelled"))
        return "CANCELLED";
    return field_is(head, "state", "queued") ? "QUEUED" : "RUNNING";
}

void digest_add_facts(Text *text, const json_t *head) {
    const json_t *counts = field(head, "counts"), *coverage = field(head, "coverage");
    const json_t *tolerance = field(head, "tolerance");
    size_t start = text->length;
    if (counts)
        text_printf(text, "Rows: %.0f agree, %.0f differ, %.0f baseline only, %.0f candidate only",
                    field_number(counts, "equal"), field_number(counts, "different"),
                    field_number(counts, "baseline_only"), field_number(counts, "candidate_only"));
    if (field_number(field(coverage, "baseline"), "results") > 0) {
        add_separator(text, start);
        text_printf(text, "%.0f%% of the baseline and %.0f%% of the candidate matched",
                    floor(100 * field_number(field(coverage, "baseline"), "share")),
                    floor(100 * field_number(field(coverage, "candidate"), "share")));
    }
    if (tolerance) {
        add_separator(text, start);
        text_printf(text, "atol %s%g, rtol %g", json_is_true(field(tolerance, "scaled")) ? "up to " : "",
                    field_number(tolerance, "atol"), field_number(tolerance, "rtol"));
    }
    if (field_given(head, "id")) {
        add_separator(text, start);
        text_add(text, "run ");
        text_add_line(text, field_text(head, "id"));
    }
}
