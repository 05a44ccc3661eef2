/* `--mode nodes`: compares two models' structure and weights, without running either. */
#include "runs/nodes.h"

#include "inputs/inlets.h"
#include "inputs/samples.h"

enum { MOST_CULPRITS = 100 };

typedef struct Tally {
    Run *run;
    size_t count;
    const char *first; /* the first difference's message */
} Tally;

static Status findings_gather(Ctx *cx, NodeFindings *findings) {
    const Matching *matching = &findings->matching;
    int outputs = matching->baseline.plan->output_count;
    NEED(cx, findings->baseline = CTX_NEW(cx, Finding, (size_t)matching->baseline.count));
    NEED(cx, findings->candidate = CTX_NEW(cx, Finding, (size_t)matching->candidate.count));
    NEED(cx, findings->outputs = CTX_NEW(cx, Finding, (size_t)outputs));
    for (int k = 0; k < matching->candidate.count; k++)
        if (matching->candidate.vertices[k].partner >= 0)
            TRY(vertex_differ(matching, &matching->candidate.vertices[k],
                              &findings->candidate[k].difference));
    for (int k = 0; k < outputs; k++)
        if (matching->output_pairs[k] >= 0)
            TRY(output_differ(matching, k, &findings->outputs[k].difference));
    return OK;
}

/* A culprit's nodes on one side: the vertex's own, or the first that reads it. */
static json_t *nodes_json(const Structure *side, int index) {
    const Vertex *vertex = index >= 0 ? &side->vertices[index] : NULL;
    const Step *step = vertex ? vertex->step : NULL;
    if (vertex && !step && side->plan->slots[vertex->slot].reader_count)
        step = &side->plan->steps[side->plan->slots[vertex->slot].readers[0]];
    return step ? json_pack("{s:[o]}", "nodes", step_json(step)) : json_pack("{s:[]}", "nodes");
}

/* One difference. The vertices may be -1, and `finding` NULL. */
typedef struct Item {
    Cause cause;
    int baseline, candidate;
    bool reaches_output;
    Finding *finding;
} Item;

static Status tally_add(Tally *tally, const Matching *matching, Item item, Text *message) {
    Ctx *cx = matching->cx;
    if (++tally->count > MOST_CULPRITS)
        return OK;
    text_add(message, ".");
    TRY(text_status(message, &cx->err));
    if (message->bytes[0] == 'i') /* "input" or "initializer" starts the sentence */
        message->bytes[0] = 'I';
    if (!tally->first)
        NEED(cx, tally->first = ctx_string(cx, message->bytes, message->length));
    if (item.finding)
        item.finding->culprit = (int)tally->count;
    json_t *culprit =
        json_pack("{s:s, s:s, s:o, s:b, s:o, s:o}", "nature", "logic", "cause", cause_name(item.cause),
                  "message", json_text(message->bytes), "reaches_output", item.reaches_output, "baseline",
                  nodes_json(&matching->baseline, item.baseline), "candidate",
                  nodes_json(&matching->candidate, item.candidate));
    return json_push(json_object_get(tally->run->report.head, "culprits"), culprit, &cx->err);
}

static Status changed_tally(Tally *tally, const NodeFindings *findings, bool consequent) {
    const Structure *side = &findings->matching.candidate;
    for (int k = 0; k < side->count; k++) {
        const Vertex *vertex = &side->vertices[k];
        Finding *finding = &findings->candidate[k];
        if (!finding->difference.cause || finding->difference.consequent != consequent)
            continue;
        LOCAL_TEXT(message);
        vertex_describe(side, vertex, &message);
        text_printf(&message, " %s", finding->difference.words);
        Item item = {finding->difference.cause, vertex->partner, k, vertex->reaches_output, finding};
        TRY(tally_add(tally, &findings->matching, item, &message));
    }
    return OK;
}

/* Whether the vertex is a constant that goes with a node that has no partner either. */
static bool vertex_goes_along(const Structure *side, const Vertex *vertex) {
    if (!vertex_constant(side, vertex) || (vertex->step && vertex->step->outputs[0] < 0))
        return false;
    const Slot *slot = &side->plan->slots[vertex->step ? vertex->step->outputs[0] : vertex->slot];
    int reader = slot->reader_count ? side->step_vertices[slot->readers[0]] : -1;
    return reader >= 0 && side->vertices[reader].partner < 0;
}

static Status lone_tally(Tally *tally, const NodeFindings *findings, bool of_baseline) {
    const Structure *side = of_baseline ? &findings->matching.baseline : &findings->matching.candidate;
    for (int k = 0; k < side->count; k++) {
        const Vertex *vertex = &side->vertices[k];
        if (vertex->partner >= 0 || vertex_goes_along(side, vertex))
            continue;
        LOCAL_TEXT(message);
        vertex_describe(side, vertex, &message);
        text_printf(&message, " is only in the %s", of_baseline ? "baseline" : "candidate");
        Cause cause = vertex_constant(side, vertex) ? CAUSE_WEIGHT
                      : vertex->step                ? CAUSE_OPERATOR
                                                    : CAUSE_WIRING;
        Item item = {cause, of_baseline ? k : -1, of_baseline ? -1 : k, vertex->reaches_output,
                     of_baseline ? &findings->baseline[k] : &findings->candidate[k]};
        TRY(tally_add(tally, &findings->matching, item, &message));
    }
    return OK;
}

static int output_vertex(const Structure *side, int output) {
    return output >= 0 ? side->sources[side->plan->outputs[output].slot].vertex : -1;
}

static Status outputs_tally(Tally *tally, const NodeFindings *findings) {
    const Matching *matching = &findings->matching;
    const Plan *baseline = matching->baseline.plan, *candidate = matching->candidate.plan;
    bool *paired = CTX_NEW(matching->cx, bool, (size_t)candidate->output_count);
    NEED(matching->cx, paired);
    for (int k = 0; k < baseline->output_count; k++) {
        int pair = matching->output_pairs[k];
        Finding *finding = &findings->outputs[k];
        if (pair >= 0)
            paired[pair] = true;
        if (pair >= 0 && (!finding->difference.cause || (finding->difference.consequent && tally->count)))
            continue;
        LOCAL_TEXT(message);
        text_printf(&message, "Output '%s' %s", baseline->outputs[k].info->name,
                    pair >= 0 ? finding->difference.words : "is only in the baseline");
        Item item = {CAUSE_WIRING, output_vertex(&matching->baseline, k),
                     output_vertex(&matching->candidate, pair), true, finding};
        TRY(tally_add(tally, matching, item, &message));
    }
    for (int k = 0; k < candidate->output_count; k++) {
        if (paired[k])
            continue;
        LOCAL_TEXT(message);
        text_printf(&message, "Output '%s' is only in the candidate", candidate->outputs[k].info->name);
        TRY(tally_add(tally, matching, (Item){CAUSE_WIRING, -1, output_vertex(&matching->candidate, k), true},
                      &message));
    }
    return OK;
}

static Status differences_tally(Tally *tally, const NodeFindings *findings) {
    TRY(changed_tally(tally, findings, false));
    TRY(lone_tally(tally, findings, false));
    TRY(lone_tally(tally, findings, true));
    TRY(outputs_tally(tally, findings));
    /* Rewiring around an added or removed node is shown in the rows, and counts only if nothing else does. */
    return tally->count ? OK : changed_tally(tally, findings, true);
}

static Status nodes_conclude(const Tally *tally, const Plan *baseline, const Plan *candidate) {
    Report *report = &tally->run->report;
    Ctx *cx = tally->run->cx;
    const char *role = baseline->model->missing_file ? "baseline" : "candidate";
    const char *missing =
        baseline->model->missing_file ? baseline->model->missing_file : candidate->model->missing_file;
    if (missing && !tally->count)
        return INVALID(cx,
                       "the structures are the same, but the weights cannot be compared: the %s's external "
                       "data file '%s' is missing",
                       role, missing);
    if (missing)
        TRY(report_warn(
            report, &cx->err,
            "The %s's external data file '%s' is missing, so only the shapes of its weights were compared.",
            role, missing));
    if (!baseline->output_count && !tally->count)
        return INVALID(cx, "the models have no outputs, so there is nothing to compare");
    if (!tally->count)
        return report_conclude(
            report, "identical", true,
            "The models have the same nodes, attributes and weights; at most names differ.", &cx->err);
    if (tally->count > MOST_CULPRITS)
        TRY(report_warn(report, &cx->err,
                        "Only the first %d differences are listed as culprits; the rows have all.",
                        MOST_CULPRITS));
    const char *summary = tally->count == 1 ? ctx_printf(cx, "The structures differ. %s", tally->first)
                                            : ctx_printf(cx, "The structures differ in %zu places. First: %s",
                                                         tally->count, tally->first);
    NEED(cx, summary);
    return report_conclude(report, "different", false, summary, &cx->err);
}

Status run_compare_nodes(Run *run) {
    Ctx *cx = run->cx;
    CTX_SCOPE(cx);
    const Plan *baseline, *candidate;
    const int *output_pairs;
    Inlets inlets;
    TRY(run_load(run, "baseline", run->options->baseline, PLAN_ALLOW_UNKNOWN, &baseline));
    TRY(run_load(run, "candidate", run->options->candidate, PLAN_ALLOW_UNKNOWN, &candidate));
    TRY(json_put(run->report.head, "mode", json_string("nodes"), &cx->err));
    TRY(inlets_pair(run, baseline, candidate, &inlets));
    TRY(outputs_pair(run, baseline, candidate, &output_pairs));

    NodeFindings findings;
    Tally tally = {run};
    run_tell(run, "comparing", 0);
    TRY(matching_build(cx, baseline, candidate, inlets.input_pairs, output_pairs, &findings.matching));
    TRY(findings_gather(cx, &findings));
    TRY(differences_tally(&tally, &findings));
    TRY(nodes_add_rows(run, &findings));
    return nodes_conclude(&tally, baseline, candidate);
}
