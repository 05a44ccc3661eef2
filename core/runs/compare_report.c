/* A compare run's findings as fields of the report's head. */
#include <math.h>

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

static json_t *culprit_json(const Compare *compare, const Listed *listed) {
    const Culprit *c = listed->culprit;
    json_t *channel = c->channel.found
                          ? json_pack("{s:i,s:I,s:o}", "axis", c->channel.axis, "index",
                                      (json_int_t)c->channel.index, "error", json_double(c->channel.error))
                          : json_null();
    json_t *difference =
        json_pack("{s:o,s:o,s:o,s:o,s:o}", "baseline_node", focus_json(&c->baseline), "candidate_node",
                  focus_json(&c->candidate), "attribute", json_text(c->attribute), "baseline_input",
                  json_text(c->baseline.operand), "candidate_input", json_text(c->candidate.operand));
    return json_pack("{s:s,s:s,s:o,s:b,s:o,s:o,s:o,s:o,s:i,s:o,s:o,s:o,s:o,s:i}", "nature",
                     cause_is_logic(c->cause) ? "logic" : "precision", "cause", cause_name(c->cause),
                     "message", json_text(c->message), "reaches_output", c->reaches_output, "baseline",
                     blamed_json(&c->baseline), "candidate", blamed_json(&c->candidate), "difference",
                     difference, "row", index_json(listed->row), "sample", listed->sample, "sample_label",
                     json_text(compare->samples.items[listed->sample].label), "local_error",
                     json_double(c->local_error), "harm", isnan(c->harm) ? json_null() : json_double(c->harm),
                     "channel", channel, "repeats", c->repeats);
}

static json_t *culprits_json(Compare *compare) {
    const RowVec *rows = &compare->run->report.rows;
    for (size_t k = rows->count; k > 0; k--)
        if (rows->items[k - 1].culprit)
            compare->culprits.items[rows->items[k - 1].culprit - 1].row = (int)k - 1;
    json_t *culprits = json_array();
    VEC_EACH (listed, &compare->culprits)
        culprits = json_with_item(culprits, culprit_json(compare, listed));
    return culprits;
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
                     coverage->results ? (double)coverage->matched / coverage->results : 1.0);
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

static json_t *keep_float32_json(const Compare *compare, bool of_baseline) {
    json_t *names = json_array();
    LOCAL_TABLE(seen);
    Error err;
    VEC_EACH (attempt, &compare->attempts) {
        const NameList *kept =
            of_baseline ? &attempt->findings.keep_float32_baseline : &attempt->findings.keep_float32;
        VEC_EACH (name, kept) {
            if (table_get_name(&seen, *name) < 0)
                names = json_with_item(names,
                                       table_set_name(&seen, *name, 0, &err) == OK ? json_text(*name) : NULL);
        }
    }
    return names;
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
    const Findings *findings = &compare->shown->findings;
    TRY(json_put(head, "culprits", culprits_json(compare), err));
    TRY(json_put(head, "sample", json_integer(compare->shown->sample), err));
    TRY(json_put(head, "tolerance",
                 json_pack("{s:f,s:f}", "atol", run->options->atol, "rtol", run->options->rtol), err));
    TRY(json_put(head, "counts", counts_json(&run->report.rows, findings->folded_rows), err));
    TRY(json_put(head, "coverage",
                 json_pack("{s:o,s:o}", "baseline", coverage_json(&findings->baseline_coverage), "candidate",
                           coverage_json(&findings->candidate_coverage)),
                 err));
    TRY(json_put(head, "weights", weights_json(findings), err));
    TRY(json_put(head, "keep_float32", keep_float32_json(compare, false), err));
    TRY(json_put(head, "keep_float32_baseline", keep_float32_json(compare, true), err));
    return json_put(head, "profile", profile_json(&run->report.rows), err);
}
