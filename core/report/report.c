#include "report/report.h"

Status report_open(Report *report, const char *kind, Error *err) {
    *report = (Report){0};
    report->head = json_pack("{ss ss sn sb ss s[] s[] s[]}", "kind", kind, "state", "running", "verdict",
                             "passed", false, "summary", "", "outputs", "culprits", "warnings");
    return report->head ? OK : FAIL_MEMORY(err);
}

void report_close(Report *report) {
    json_decref(report->head);
    vec_free(&report->rows);
    *report = (Report){0};
}

Status report_warn(Report *report, Error *err, const char *format, ...) {
    LOCAL_TEXT(text);
    va_list args;
    va_start(args, format);
    text_vprintf(&text, format, args);
    va_end(args);
    TRY(text_status(&text, err));

    json_t *warnings = json_object_get(report->head, "warnings"), *earlier;
    json_auto_t *sentence = json_text(text_string(&text));
    size_t i;
    json_array_foreach (warnings, i, earlier)
        if (json_equal(earlier, sentence))
            return OK;
    return json_push(warnings, json_incref(sentence), err);
}

/* The rows' marks by run length, as "120=3~1+", from which a viewer can fold and place rows unseen. */
static Status report_outline(Report *report, Error *err) {
    const RowVec *rows = &report->rows;
    LOCAL_TEXT(marks);
    for (size_t start = 0, end = 0; start < rows->count; start = end) {
        while (end < rows->count && rows->items[end].mark == rows->items[start].mark)
            end++;
        text_printf(&marks, "%zu%c", end - start, rows->items[start].mark);
    }
    TRY(text_status(&marks, err));
    return rows->count ? json_put(report->head, "marks", json_text(text_string(&marks)), err) : OK;
}

/* Gives each culprit that has no "row" the first row that names it. */
static Status report_place_culprits(Report *report, Error *err) {
    const json_t *culprits = json_object_get(report->head, "culprits");
    VEC_EACH (row, &report->rows) {
        json_t *culprit = row->culprit ? json_array_get(culprits, (size_t)row->culprit - 1) : NULL;
        if (culprit && !json_object_get(culprit, "row"))
            TRY(json_put(culprit, "row", json_integer(row - report->rows.items), err));
    }
    return OK;
}

static Status report_end(Report *report, const char *state, const char *verdict, bool passed,
                         const char *summary, Error *err) {
    TRY(report_outline(report, err));
    TRY(report_place_culprits(report, err));
    TRY(json_put(report->head, "verdict", json_text(verdict), err));
    TRY(json_put(report->head, "summary", json_text(summary), err));
    TRY(json_put(report->head, "state", json_text(state), err));
    return json_put(report->head, "passed", json_boolean(passed), err);
}

Status report_conclude(Report *report, const char *verdict, bool passed, const char *summary, Error *err) {
    return report_end(report, "done", verdict, passed, summary, err);
}

Status report_fail(Report *report, const Error *cause, Error *err) {
    TRY(json_put(report->head, "error", json_text(cause->message), err));
    return report_end(report, "failed", NULL, false, cause->message, err);
}

json_t *texts_json(const char *const *texts, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = json_with_item(list, json_text(texts[i]));
    return list;
}

static json_t *attributes_json(const Node *node) {
    LOCAL_TEXT(text);
    json_t *attributes = json_object();
    for (int i = 0; i < node->attr_count; i++) {
        text_clear(&text);
        attr_describe(&node->attrs[i], &text);
        attributes =
            json_with(attributes, node->attrs[i].name, text.failed ? NULL : json_text(text_string(&text)));
    }
    return attributes;
}

json_t *step_json(const Step *step) {
    const Node *node = step->node;
    json_t *json = json_with(json_object(), "name", json_text(node->name));
    json = json_with(json, "op_type", json_text(node->op_type));
    json = json_with(json, "domain", json_text(node->domain));
    json = json_with(json, "opset", json_integer(step->opset));
    json = json_with(json, "path", json_text(step->path ? step->path : ""));
    json = json_with(json, "inputs", texts_json(node->inputs, (size_t)node->input_count));
    json = json_with(json, "outputs", texts_json(node->outputs, (size_t)node->output_count));
    return json_with(json, "attributes", attributes_json(node));
}

json_t *shape_json(const Ctx *cx, const Shape *shape) {
    if (shape->rank == RANK_UNKNOWN)
        return json_null();
    json_t *dims = json_array();
    for (int i = 0; i < shape->rank; i++) {
        int64_t dim = shape->dims[i];
        dims = json_with_item(dims, dim_known(dim) ? json_integer(dim)
                                                   : json_text(cx ? ctx_symbol_name(cx, dim) : NULL));
    }
    return dims;
}

json_t *side_json(const Ctx *cx, const Side *side) {
    static const char *const kinds[] = {"INITIALIZER", "SPARSE_INITIALIZER", "INPUT", "NODE", "RESULT",
                                        "OUTPUT"};
    static const char *const containers[] = {
        [VALUE_SEQUENCE] = "sequence", [VALUE_MAP] = "map", [VALUE_NONE] = "none"};
    if (!side)
        return json_null();
    json_t *json = json_with(json_object(), "kind", json_text(kinds[side->kind]));
    json = json_with(json, "name", json_text(side->name));
    json = json_with(json, "path", json_text(side->path ? side->path : ""));
    json = json_with(json, "op_type", json_text(side->op_type));
    json = json_with(json, "dtype", json_text(side->dtype == DT_UNKNOWN ? NULL : dtype_name(side->dtype)));
    json = json_with(json, "shape", side->kind == ROW_NODE ? json_null() : shape_json(cx, &side->shape));
    json = json_with(json, "summary", json_text(side->summary));
    if (side->value_kind != VALUE_TENSOR)
        json = json_with(json, "container", json_text(containers[side->value_kind]));
    if (side->quantisation)
        json = json_with(json, "quantisation",
                         json_pack("{s:o,s:o,s:o,s:o}", "scale", json_double(side->quantisation->scale),
                                   "zero_point", json_double(side->quantisation->zero), "low",
                                   json_double(side->quantisation->low), "high",
                                   json_double(side->quantisation->high)));
    return side->step ? json_with(json, "node", step_json(side->step)) : json;
}

static json_t *layout_json(const Ctx *cx, const Layout *layout) {
    if (!layout || layout->shape.rank <= 0)
        return json_null();
    json_t *perm = json_array();
    for (int i = 0; i < layout->shape.rank; i++)
        perm = json_with_item(perm, json_integer(layout->perm[i]));
    return json_with(json_with(json_object(), "shape", shape_json(cx, &layout->shape)), "perm", perm);
}

static json_t *row_json(const Ctx *cx, const Row *row, size_t index) {
    json_t *json = json_with(json_object(), "index", json_integer((json_int_t)index));
    json = json_with(json, "mark", json_stringn(&row->mark, 1));
    json = json_with(json, "baseline", side_json(cx, row->baseline));
    json = json_with(json, "candidate", side_json(cx, row->candidate));
    json = json_with(json, "metrics", row->metrics ? metrics_json(row->metrics) : json_null());
    json =
        json_with(json, "local_metrics", row->local_metrics ? metrics_json(row->local_metrics) : json_null());
    json = json_with(json, "layout", layout_json(cx, row->layout));
    json = json_with(json, "note", json_text(row->note));
    return json_with(json, "culprit", row->culprit ? json_integer(row->culprit - 1) : json_null());
}

static Status report_next_row(RowSource *source, json_t **row, Error *err) {
    const Report *report = source->owner;
    *row = NULL;
    if (source->position == report->rows.count)
        return OK;
    *row = row_json(source->context, &report->rows.items[source->position], source->position);
    source->position++;
    return *row ? OK : FAIL_MEMORY(err);
}

RowSource report_rows(const Ctx *cx, const Report *report) {
    return (RowSource){.next = report_next_row, .owner = report, .context = cx};
}
