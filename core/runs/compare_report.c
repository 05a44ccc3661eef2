/* A compare run's findings as fields of the report's head. */
#include <math.h>
#include <stdio.h>

#include "runs/compare.h"

static json_t *blamed_json(const Blamed *blamed) {
    json_t *nodes = json_array();
    for (int k = 0; k < blamed->step_count; k++)
        nodes = json_with_item(nodes, step_json(blamed->steps[k]));
    return json_pack("{s:o}", "nodes", nodes);
}

static json_t *index_json(int index) {
    return index >= 0 ? json_integer(index) : json_null();
}

static json_t *focus_json(const Blamed *blamed) {
    int index = blamed->step_count - 1;
    while (index >= 0 && blamed->steps[index] != blamed->focus)
        index--;
    return index_json(index);
}

Fingerprint fingerprint_of(const Culprit *culprit) {
    Fingerprint fingerprint;
    snprintf(fingerprint.text, sizeof fingerprint.text, "%016llx", (unsigned long long)culprit->fingerprint);
    return fingerprint;
}

static json_t *measured_json(double value) {
    return isnan(value) ? json_null() : json_double(value);
}

/* Its elements too, if they are few. */
static json_t *constant_json(const Value *value) {
    enum { MOST_LISTED = 16 };
    json_t *elements = value_is_real(value) && value->count <= MOST_LISTED ? json_array() : json_null();
    for (size_t k = 0; json_is_array(elements) && k < value->count; k++)
        elements = json_with_item(elements, value_is_float(value) ? json_double(tensor_get(value, k))
                                                                  : json_integer(tensor_get_int(value, k)));
    return json_pack("{s:s,s:o,s:o}", "dtype", dtype_name(value->dtype), "shape",
                     shape_json(NULL, &value->shape), "elements", elements);
}

static json_t *attr_json(const Attr *attr) {
    LOCAL_TEXT(words);
    if (!attr || attr->kind == ATTR_INT || attr->kind == ATTR_FLOAT || attr->kind == ATTR_STRING)
        return !attr                      ? json_null()
               : attr->kind == ATTR_INT   ? json_integer(attr->i)
               : attr->kind == ATTR_FLOAT ? json_double(attr->f)
                                          : json_text(attr->s.bytes);
    if (attr->kind != ATTR_INTS && attr->kind != ATTR_FLOATS && attr->kind != ATTR_STRINGS) {
        attr_describe(attr, &words);
        return json_text(text_string(&words));
    }
    json_t *items = json_array();
    for (size_t k = 0; k < attr->count; k++)
        items = json_with_item(items, attr->kind == ATTR_INTS     ? json_integer(attr->ints[k])
                                      : attr->kind == ATTR_FLOATS ? json_double(attr->floats[k])
                                                                  : json_text(attr->strings[k].bytes));
    return items;
}

static json_t *edit_json(const Culprit *culprit) {
    static const char *const kinds[] = {"",      "attribute", "opset", "operator", "constant",
                                        "input", "insert",    "swap",  "drop"};
    const Edit *edit = &culprit->edit;
    if (!edit->kind)
        return json_null();
    json_t *json = json_pack("{s:s,s:s,s:o}", "kind", kinds[edit->kind], "rule", edit->rule, "node",
                             json_text(step_label(culprit->sides[CANDIDATE].focus)));
    if (edit->attribute) {
        json = json_with(json, "attribute", json_text(edit->attribute));
        json = json_with(json, "value",
                         attr_json(op_effective_attr(edit->edited.def, edit->edited.node, edit->attribute)));
    }
    if (edit->kind == EDIT_OPERATOR)
        json = json_with(json, "op_type", json_text(edit->edited.node->op_type));
    if (edit->kind == EDIT_OPSET)
        json = json_with(json, "opset", json_integer(edit->edited.opset));
    if (edit->input >= 0)
        json = json_with(json_with(json, "input", json_integer(edit->input)), "baseline_name",
                         json_text(culprit->sides[BASELINE].operand));
    if (edit->kind == EDIT_CONSTANT)
        json = json_with(json, "value",
                         edit->values[edit->input] ? constant_json(edit->values[edit->input]) : json_null());
    return json;
}

static json_t *culprit_json(const Listed *listed, int group) {
    static const char *const evidence[] = {"suspected", "isolated", "repaired"};
    const Culprit *c = listed->culprit;
    const Blamed *theirs = &c->sides[BASELINE], *ours = &c->sides[CANDIDATE];
    json_t *channel = c->channel.found
                          ? json_pack("{s:i,s:I,s:o}", "axis", c->channel.axis, "index",
                                      (json_int_t)c->channel.index, "error", json_double(c->channel.error))
                          : json_null();
    json_t *difference =
        json_pack("{s:o,s:o,s:o,s:o,s:o}", "baseline_node", focus_json(theirs), "candidate_node",
                  focus_json(ours), "attribute", json_text(c->attribute), "baseline_input",
                  json_text(theirs->operand), "candidate_input", json_text(ours->operand));
    json_t *json =
        json_pack("{s:s,s:s,s:o,s:b,s:o,s:o,s:o,s:o,s:i,s:o,s:o,s:o,s:o,s:i}", "nature",
                  cause_is_logic(c->cause) ? "logic" : "precision", "cause", cause_name(c->cause), "message",
                  json_text(c->message), "reaches_output", c->reaches_output, "baseline", blamed_json(theirs),
                  "candidate", blamed_json(ours), "difference", difference, "row", index_json(listed->row),
                  "sample", listed->pick->sample, "sample_label", json_text(listed->pick->label),
                  "local_error", json_double(c->local_error), "harm", measured_json(c->harm), "channel",
                  channel, "repeats", c->repeats);
    json = json_with(json, "evidence", json_string(evidence[c->evidence]));
    json = json_with(json, "edit", edit_json(c));
    json = json_with(json, "fingerprint", json_string(fingerprint_of(c).text));
    json = json_with(json, "accepted", json_boolean(listed->accepted));
    return json_with(json, "group", json_integer(group));
}

/* Faults are of one group if they are the same mistake in nodes of one kind, as in each layer of a model. */
static uint64_t group_key(const Listed *listed) {
    const Culprit *culprit = listed->culprit;
    const Step *focus = culprit->sides[CANDIDATE].focus;
    if (!focus || !cause_is_logic(culprit->cause))
        return culprit->fingerprint;
    uint64_t key =
        hash_text(focus->node->op_type, hash_mix(culprit->cause, 2 * culprit->edit.kind + listed->accepted));
    return hash_text(culprit->attribute          ? culprit->attribute
                     : culprit->edit.edited.node ? culprit->edit.edited.node->op_type
                                                 : "",
                     key);
}

static json_t *culprits_json(Compare *compare) {
    const RowVec *rows = &compare->run->report.rows;
    LOCAL_TABLE(groups);
    for (size_t k = rows->count; k > 0; k--)
        if (rows->items[k - 1].culprit)
            compare->culprits.items[rows->items[k - 1].culprit - 1].row = (int)k - 1;
    json_t *culprits = json_array();
    VEC_EACH (listed, &compare->culprits) {
        int group = table_get(&groups, group_key(listed));
        bool noted = group >= 0 ||
                     table_set(&groups, group_key(listed), group = (int)(listed - compare->culprits.items),
                               &compare->run->cx->err) == OK;
        culprits = json_with_item(culprits, noted ? culprit_json(listed, group) : NULL);
    }
    return culprits;
}

static const char *loss_name(Cause cause) {
    return cause == CAUSE_SATURATION ? "clipping" : cause_name(cause);
}

const char *compare_loss(const Compare *compare) {
    const Findings *findings = &compare->attempts.items[0].findings;
    double squares[CAUSE_ROUNDING + 1] = {0};
    Cause most = CAUSE_ROUNDING;
    VEC_EACH (loss, &findings->losses) {
        double size = isnan(loss->harm) || loss->shared ? 0 : loss->harm;
        if (isinf(size))
            return loss_name(loss->cause);
        squares[loss->cause] += size * size;
    }
    VEC_EACH (culprit, &findings->culprits)
        squares[CAUSE_ROUNDING] += !findings->losses.count && culprit->cause == CAUSE_ROUNDING;
    for (Cause cause = CAUSE_OVERFLOW; cause < CAUSE_ROUNDING; cause++)
        most = squares[cause] > squares[most] ? cause : most;
    return squares[most] > 0 ? loss_name(most) : NULL;
}

static json_t *with_histogram(json_t *site, const Histogram *histogram) {
    json_t *counts = json_array();
    for (int k = 0; k < HISTOGRAM_BINS; k++)
        counts = json_with_item(counts, json_integer((json_int_t)histogram->counts[k]));
    site =
        json_with(site, "range",
                  isfinite(histogram->range[0]) ? json_pack("[f,f]", histogram->range[0], histogram->range[1])
                                                : json_null());
    return json_with(site, "histogram",
                     json_pack("{s:o,s:o,s:o}", "low", json_double(histogram->low), "high",
                               json_double(histogram->high), "counts", counts));
}

static uint64_t row_key(int side, const char *name, const char *path) {
    return hash_text(name, hash_text(path, (uint64_t)side));
}

static json_t *site_json(const Findings *findings, size_t index, const Table *rows) {
    static const char *const sides[] = {"baseline", "candidate"}, *const kinds[] = {"activation", "weight",
                                                                                    "constant"};
    const Loss *loss = &findings->losses.items[index];
    const Site *site = loss->site;
    const Slot *slot = &findings->twins->sides[loss->side].model->slots[site->name];
    json_t *json = json_pack("{s:s,s:s,s:o,s:o,s:s,s:s,s:o,s:o,s:b,s:o}", "side", sides[loss->side], "kind",
                             kinds[site->kind], "name", json_text(slot->name), "counterpart",
                             json_text(findings->counterparts[index]), "dtype", dtype_name(site->dtype),
                             "loss", loss_name(loss->cause), "local_error", json_double(loss->local_error),
                             "harm", measured_json(loss->harm), "measured", loss->measured, "row",
                             index_json(table_get(rows, row_key(loss->side, slot->name, slot->path))));
    return index < findings->histogram_count ? with_histogram(json, &findings->histograms[index]) : json;
}

static json_t *sites_json(const Findings *findings, const RowVec *rows, Error *err) {
    enum { MOST_LISTED = 500 };
    LOCAL_TABLE(places);
    for (size_t k = findings->counterparts && findings->losses.count ? rows->count : 0; k-- > 0;) {
        const Side *sides[] = {rows->items[k].baseline, rows->items[k].candidate};
        for (int side = BASELINE; side <= CANDIDATE; side++)
            if (sides[side] &&
                table_set(&places, row_key(side, sides[side]->name, sides[side]->path), (int)k, err) != OK)
                return NULL;
    }
    json_t *sites = json_array();
    for (size_t k = 0; findings->counterparts && k < MIN(findings->losses.count, (size_t)MOST_LISTED); k++)
        sites = json_with_item(sites, site_json(findings, k, &places));
    return sites;
}

static json_t *twin_json(const Compare *compare, const Twins *twins) {
    const TwinGap *gap = &compare->gap;
    if (!twins || !twins_site_count(twins))
        return json_null();
    return json_pack("{s:i,s:b,s:o,s:i}", "sites", twins_site_count(twins), "identical",
                     compare->gap_known && gap->identical, "l2",
                     compare->gap_known ? json_double(gap->squares > 0 ? sqrt(gap->squares / gap->whole) : 0)
                                        : json_null(),
                     "unverified", twins_unverified(twins));
}

static json_t *counts_json(const RowVec *rows, int folded) {
    int counts[128] = {0};
    VEC_EACH (row, rows)
        counts[(int)row->mark]++;
    return json_pack("{s:i,s:i,s:i,s:i,s:i,s:i}", "rows", (int)rows->count, "equal", counts['='], "different",
                     counts['~'], "baseline_only", counts['-'], "candidate_only", counts['+'], "folded",
                     folded);
}

static json_t *coverage_json(const Coverage *coverage) {
    return json_pack("{s:i,s:i,s:f}", "results", coverage->results, "matched", coverage->matched, "share",
                     coverage->results ? (double)coverage->matched / coverage->results : coverage->counted);
}

static json_t *weights_json(const Findings *findings) {
    json_t *different = json_array();
    VEC_EACH (change, &findings->weights_changed)
        different = json_with_item(
            different, json_pack("{s:o,s:o,s:o}", "baseline", json_text(change->baseline), "candidate",
                                 json_text(change->candidate), "message", json_text(change->message)));
    return json_pack(
        "{s:i,s:i,s:i,s:o}", "paired",
        findings->weights_agreeing + findings->weights_rounded + (int)findings->weights_changed.count,
        "agreeing", findings->weights_agreeing, "rounded", findings->weights_rounded, "different", different);
}

static double row_error(const Metrics *metrics) {
    return !metrics ? 0 : metrics->dnan || isnan(metrics->l2) ? INFINITY : metrics->l2;
}

static bool is_profiled(const Row *row) {
    return row->charted || (row->metrics && row->candidate->kind == ROW_OUTPUT);
}

/* Where there are too many rows to draw, each point is the worst of its neighbours. */
static json_t *profile_json(const RowVec *rows) {
    enum { MOST_POINTS = 600 };
    size_t count = 0, seen = 0, worst = 0;
    VEC_EACH (row, rows)
        count += is_profiled(row);
    size_t group = count / MOST_POINTS + 1;
    double cumulative = 0, local = -1;
    json_t *points = json_array();
    for (size_t k = 0; k < rows->count; k++) {
        const Row *row = &rows->items[k];
        if (!is_profiled(row))
            continue;
        cumulative = fmax(cumulative, row_error(row->metrics));
        worst = row_error(row->local_metrics) > local ? k : worst;
        local = fmax(local, row_error(row->local_metrics));
        if (++seen % group && seen < count)
            continue;
        points = json_with_item(points, json_pack("{s:I,s:o,s:o}", "row", (json_int_t)worst, "cumulative",
                                                  json_double(cumulative), "local", json_double(local)));
        cumulative = 0, local = -1;
    }
    return points;
}

Status compare_report(Compare *compare) {
    Run *run = compare->run;
    Error *err = &run->cx->err;
    json_t *head = run->report.head;
    const Findings *findings = &compare->shown->findings, *ranked = &compare->attempts.items[0].findings;
    const NameList *kept = ranked->keep_float32;
    TRY(json_put(head, "culprits", culprits_json(compare), err));
    TRY(json_put(head, "sample", json_integer(compare->shown->pick.sample), err));
    Tolerance tolerance = options_tolerance(run->options, NULL);
    TRY(json_put(head, "tolerance",
                 json_pack("{s:f,s:f,s:b}", "atol", tolerance.atol, "rtol", tolerance.rtol, "scaled",
                           tolerance.scaled),
                 err));
    TRY(json_put(head, "counts", counts_json(&run->report.rows, findings->folded_rows), err));
    TRY(json_put(head, "coverage",
                 json_pack("{s:o,s:o}", "baseline", coverage_json(&findings->coverage[BASELINE]), "candidate",
                           coverage_json(&findings->coverage[CANDIDATE])),
                 err));
    TRY(json_put(head, "weights", weights_json(findings), err));
    TRY(json_put(head, "keep_float32", texts_json(kept[CANDIDATE].items, kept[CANDIDATE].count), err));
    TRY(json_put(head, "keep_float32_baseline", texts_json(kept[BASELINE].items, kept[BASELINE].count), err));
    TRY(json_put(head, "twin", twin_json(compare, ranked->twins), err));
    TRY(json_put(head, "loss", json_text(compare_loss(compare)), err));
    TRY(json_put(head, "sites", sites_json(ranked, &run->report.rows, err), err));
    return json_put(head, "profile", profile_json(&run->report.rows), err);
}
