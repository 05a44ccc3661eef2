#include "runs/untested.h"

#include "eval/control.h"
#include "structure/structure.h"

enum { MOST_WARNINGS = 5 };

typedef struct Survey {
    Run *run;
    const Table *bodies_run;
    json_t *list;
    size_t differing, others;
    const char *first_other; /* in words */
} Survey;

/* A subgraph in one model. */
typedef struct Branch {
    const Step *step;
    const char *attribute, *path; /* the path is the node's, without iterations */
} Branch;

static Status branch_report(Survey *survey, const char *side, Branch branch, const char *difference) {
    Ctx *cx = survey->run->cx;
    LOCAL_TEXT(words);
    Step placed = *branch.step;
    placed.path = branch.path;
    text_printf(&words, "The %s of ", branch.attribute);
    step_describe(&placed, &words);
    text_add(&words, " never ran");
    if (strcmp(side, "both") != 0)
        text_printf(&words, " in the %s", side);
    if (difference)
        text_printf(&words, ", and it differs: %s", difference);
    text_add(&words, ".");
    TRY(text_status(&words, &cx->err));
    TRY(json_push(survey->list,
                  json_pack("{s:s, s:o, s:o, s:o, s:o, s:o, s:o}", "side", side, "name",
                            json_text(step_label(&placed)), "op_type", json_text(placed.node->op_type),
                            "path", json_text(placed.path), "branch", json_text(branch.attribute),
                            "difference", json_text(difference), "message", json_text(words.bytes)),
                  &cx->err));
    if (difference && survey->differing++ < MOST_WARNINGS)
        return report_warn(&survey->run->report, &cx->err, "%s Give inputs that reach it.", words.bytes);
    if (!survey->others++)
        NEED(cx, survey->first_other = ctx_string(cx, words.bytes, words.length));
    return OK;
}

static const char *branch_path(Ctx *cx, Branch branch) {
    return path_join(cx, path_join(cx, branch.path, step_label(branch.step)), branch.attribute);
}

/* For a subgraph that has no counterpart in the other model. */
static Status lone_survey(Survey *survey, const char *side, Branch branch) {
    Ctx *cx = survey->run->cx;
    const Plan *body = step_body(branch.step, branch.attribute);
    NEED(cx, branch.path);
    if (!body_has_run(survey->bodies_run, body))
        return branch_report(survey, side, branch, NULL);
    const char *path = branch_path(cx, branch);
    for (const Step *step = body->steps; step < body->steps + body->step_count; step++)
        for (int k = 0; k < step->body_count; k++)
            TRY(lone_survey(survey, side,
                            (Branch){step, step_body_name(step, k), path_join(cx, path, step->path)}));
    return OK;
}

/* A changed initializer that only this branch reads is as untested as the branch. */
static Status outer_weight_differ(const Matching *matching, const Vertex *vertex, const Plan *body,
                                  const char **words) {
    const Step *step = vertex->step;
    for (int k = 1; k <= step_outer_count(step) && !*words; k++) {
        const Slot *inside = &body->slots[body->inputs[body->input_count - k]];
        int producer = vertex->inputs[step->input_count - k].vertex;
        const Vertex *outer = producer >= 0 ? &matching->candidate.vertices[producer] : NULL;
        Difference difference = {0};
        if (outer && (inside->reader_count || inside->is_output) && outer->partner >= 0 &&
            vertex_constant(&matching->candidate, outer))
            TRY(vertex_differ(matching, outer, &difference));
        if (difference.cause)
            NEED(matching->cx, *words = ctx_printf(matching->cx, "the constant '%s' that it reads %s",
                                                   inside->name, difference.words));
    }
    return OK;
}

static Status matching_survey(Survey *survey, const Matching *matching, const char *their_path,
                              const char *our_path);

static Status paired_survey(Survey *survey, const Matching *matching, const Vertex *vertex, Branch theirs,
                            Branch ours) {
    Ctx *cx = matching->cx;
    CTX_SCOPE(cx);
    NEED(cx, theirs.path && ours.path);
    const Plan *body = step_body(ours.step, ours.attribute);
    bool they_ran = body_has_run(survey->bodies_run, step_body(theirs.step, theirs.attribute));
    bool we_ran = body_has_run(survey->bodies_run, body);
    if (they_ran && we_ran) {
        Matching inner;
        bool found;
        TRY(matching_enter(matching, vertex, ours.attribute, &inner, &found));
        return matching_survey(survey, &inner, branch_path(cx, theirs), branch_path(cx, ours));
    }
    Difference difference;
    TRY(body_differ(matching, vertex, ours.attribute, &difference));
    TRY(outer_weight_differ(matching, vertex, body, &difference.words));
    if (!they_ran && !we_ran)
        return branch_report(survey, "both", ours, difference.words);
    TRY(branch_report(survey, we_ran ? "baseline" : "candidate", we_ran ? theirs : ours, difference.words));
    return lone_survey(survey, we_ran ? "candidate" : "baseline", we_ran ? ours : theirs);
}

/* The partner's step, if it has this subgraph too. */
static const Step *partner_with(const Structure *other, const Vertex *vertex, const char *attribute) {
    const Step *step = vertex->partner >= 0 ? other->vertices[vertex->partner].step : NULL;
    return step && step_body(step, attribute) ? step : NULL;
}

static Status matching_survey(Survey *survey, const Matching *matching, const char *their_path,
                              const char *our_path) {
    Ctx *cx = matching->cx;
    const Structure *baseline = &matching->baseline, *candidate = &matching->candidate;
    for (const Vertex *vertex = candidate->vertices; vertex < candidate->vertices + candidate->count;
         vertex++)
        for (int k = 0; vertex->step && k < vertex->step->body_count; k++) {
            Branch ours = {vertex->step, step_body_name(vertex->step, k),
                           path_join(cx, our_path, vertex->step->path)};
            const Step *step = partner_with(baseline, vertex, ours.attribute);
            TRY(step ? paired_survey(survey, matching, vertex,
                                     (Branch){step, ours.attribute, path_join(cx, their_path, step->path)},
                                     ours)
                     : lone_survey(survey, "candidate", ours));
        }
    for (const Vertex *vertex = baseline->vertices; vertex < baseline->vertices + baseline->count; vertex++)
        for (int k = 0; vertex->step && k < vertex->step->body_count; k++) {
            Branch theirs = {vertex->step, step_body_name(vertex->step, k),
                             path_join(cx, their_path, vertex->step->path)};
            if (!partner_with(candidate, vertex, theirs.attribute))
                TRY(lone_survey(survey, "baseline", theirs));
        }
    return OK;
}

static bool plan_fully_ran(const Plan *plan, const Table *bodies_run) {
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        for (int k = 0; k < step->body_count; k++)
            if (!body_has_run(bodies_run, step->bodies[k]) || !plan_fully_ran(step->bodies[k], bodies_run))
                return false;
    return true;
}

Status untested_report(Run *run, const Plan *baseline, const Plan *candidate, const int *input_pairs,
                       const int *output_pairs, const Table *bodies_run) {
    Ctx *cx = run->cx;
    CTX_SCOPE(cx);
    TRY(json_put(run->report.head, "untested", json_array(), &cx->err));
    if (plan_fully_ran(baseline, bodies_run) && plan_fully_ran(candidate, bodies_run))
        return OK;
    Survey survey = {run, bodies_run, json_object_get(run->report.head, "untested")};
    Matching matching;
    TRY(matching_build(cx, baseline, candidate, input_pairs, output_pairs, &matching));
    TRY(matching_survey(&survey, &matching, "", ""));
    if (survey.others > 1)
        return report_warn(&run->report, &cx->err, "%s That and %zu more are listed under \"untested\".",
                           survey.first_other, survey.others - 1);
    return survey.others ? report_warn(&run->report, &cx->err, "%s It is untested.", survey.first_other) : OK;
}
