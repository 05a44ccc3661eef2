#include "report/references.h"

#include "base/checked.h"

enum { MOST_LISTED_NODES = 200 };

/* An error that grows by less than this factor from one reference to the next may be mere rounding. */
#define GRADUAL 3

/* Where a slot stands in the trace. */
typedef struct Place {
    const Side *side;
    int row, run_index; /* the latter is -1 for what is not a result */
} Place;

typedef struct Teller {
    Ctx *cx;
    const References *references;
    const Plan *plan;
    Place *places; /* by slot */
} Teller;

static json_t *index_json(int index) {
    return index < 0 ? json_null() : json_integer(index);
}

static const char *result_name(const Teller *teller, int reference) {
    int slot = reference < 0 ? -1 : teller->references->placements[reference].slot;
    return slot < 0 ? NULL : teller->plan->slots[slot].name;
}

static json_t *match_json(const Teller *teller, const Match *match) {
    return json_pack("{so so so so so so sI sI}", "run_index",
                     index_json(teller->places[match->slot].run_index), "run_name",
                     json_text(teller->plan->slots[match->slot].name), "ref_name",
                     json_text(teller->references->items[match->reference].key), "abs",
                     json_double(match->abs), "rel", json_double(match->rel), "sum", json_double(match->sum),
                     "n", (json_int_t)match->n, "dnan", (json_int_t)match->dnan);
}

static Status matches_list(const Teller *teller, json_t *list) {
    const References *references = teller->references;
    VEC_EACH (match, &references->matches)
        TRY(json_push(list, match_json(teller, match), &teller->cx->err));
    for (int r = 0; !references->all_pairs && r < references->count; r++) {
        const Placement *best = &references->placements[r];
        const Metrics *m = &best->metrics;
        if (best->slot >= 0)
            TRY(json_push(list,
                          match_json(teller, &(Match){best->slot, r, m->abs, m->rel, m->sum, m->n, m->dnan}),
                          &teller->cx->err));
    }
    return OK;
}

static Status placement_describe(const Teller *teller, const Reference *reference, const Placement *placement,
                                 json_t *entry) {
    const Place *place = &teller->places[placement->slot];
    const Side *side = place->side;
    const char *layout = placement->likeness.layout.shape.rank                  ? "transposed"
                         : shape_equal(&side->shape, &reference->tensor->shape) ? "same"
                                                                                : "reshaped";
    json_t *fields =
        json_pack("{so so so so si ss so so}", "run_index", index_json(place->run_index), "run_name",
                  json_text(side->name), "path", json_text(side->path), "op_type", json_text(side->op_type),
                  "row", place->row, "layout", layout, "distance", json_double(placement->likeness.distance),
                  "metrics", metrics_json(&placement->metrics));
    return json_object_update_new(entry, fields) == 0 ? OK : FAIL_MEMORY(&teller->cx->err);
}

static Status references_list(const Teller *teller, json_t *list) {
    static const char *const standings[] = {"unmatched", "agrees", "differs", "inherits"};
    Error *err = &teller->cx->err;
    for (int r = 0; r < teller->references->count; r++) {
        const Reference *reference = &teller->references->items[r];
        const Placement *placement = &teller->references->placements[r];
        json_t *entry = json_pack("{so ss so ss sn sn}", "ref_name", json_text(reference->key), "dtype",
                                  dtype_name(reference->tensor->dtype), "shape",
                                  shape_json(NULL, &reference->tensor->shape), "status",
                                  standings[placement->standing], "run_index", "run_name");
        TRY(json_push(list, entry, err));
        KeyParts parts = key_split(reference->key);
        if (parts.label)
            TRY(json_put(entry, "key",
                         json_pack("{so sI so}", "name",
                                   json_textf("%.*s", parts.name_length, reference->key), "index",
                                   (json_int_t)parts.index, "label", json_text(parts.label)),
                         err));
        if (placement->slot >= 0)
            TRY(placement_describe(teller, reference, placement, entry));
    }
    return OK;
}

static json_t *bound_json(const Teller *teller, int reference) {
    if (reference < 0)
        return json_null();
    int slot = teller->references->placements[reference].slot;
    return json_pack("{so so so so}", "ref_name", json_text(teller->references->items[reference].key),
                     "run_name", json_text(result_name(teller, reference)), "run_index",
                     index_json(slot < 0 ? -1 : teller->places[slot].run_index), "row",
                     index_json(slot < 0 ? -1 : teller->places[slot].row));
}

static void bound_describe(const Teller *teller, int reference, Text *text) {
    text_printf(text, "'%s'", teller->references->items[reference].key);
    if (result_name(teller, reference))
        text_printf(text, " (result '%s')", result_name(teller, reference));
}

static void bracket_describe(const Teller *teller, const Bracket *bracket, Text *text) {
    int slot = teller->references->placements[bracket->before].slot;
    if (slot >= 0 && teller->plan->slots[slot].kind == SLOT_INPUT) {
        text_printf(text, "The reference '%s' differs from the input '%s', so it may come from other inputs.",
                    teller->references->items[bracket->before].key, teller->plan->slots[slot].name);
        return;
    }
    text_add(text, "A fault lies ");
    if (bracket->after >= 0) {
        text_add(text, "after ");
        bound_describe(teller, bracket->after, text);
        text_add(text, ", the last reference to agree, and ");
    }
    text_add(text, "at or before ");
    bound_describe(teller, bracket->before, text);
    text_add(text, slot < 0 ? ", the next, which matches nothing" : ", the first to differ");
    if (bracket->step_count == 1) {
        text_add(text, ": in ");
        step_describe(&teller->plan->steps[bracket->steps[0]], text);
    } else if (bracket->step_count) {
        text_printf(text, ": among %d nodes", bracket->step_count);
    }
    text_add(text, ".");
    const Placement *placements = teller->references->placements;
    if (bracket->after >= 0 && slot >= 0 && placements[bracket->after].standing == STANDING_AGREES &&
        placements[bracket->before].likeness.distance <
            GRADUAL * placements[bracket->after].likeness.distance)
        text_add(text, " The error grows only gradually there, so it may be rounding that has built up.");
}

static Status brackets_list(const Teller *teller, json_t *list) {
    Error *err = &teller->cx->err;
    VEC_EACH (bracket, &teller->references->brackets) {
        LOCAL_TEXT(message);
        bracket_describe(teller, bracket, &message);
        TRY(text_status(&message, err));
        json_t *entry =
            json_pack("{so so so si s[]}", "message", json_text(text_string(&message)), "last_agreeing",
                      bound_json(teller, bracket->after), "first_disagreeing",
                      bound_json(teller, bracket->before), "node_count", bracket->step_count, "nodes");
        TRY(json_push(list, entry, err));
        for (int i = MAX(bracket->step_count - MOST_LISTED_NODES, 0); i < bracket->step_count; i++)
            TRY(json_push(json_object_get(entry, "nodes"), step_json(&teller->plan->steps[bracket->steps[i]]),
                          err));
    }
    return OK;
}

static void summary_add(const Teller *teller, Text *summary) {
    const References *references = teller->references;
    int agreeing = references_count(references, STANDING_AGREES),
        unmatched = references_count(references, STANDING_UNMATCHED);
    text_printf(summary, "%d of %d reference%s agree%s with the model's results", agreeing, references->count,
                references->count == 1 ? "" : "s", agreeing == 1 ? "s" : "");
    if (unmatched) {
        int first = 0;
        while (references->placements[first].standing != STANDING_UNMATCHED)
            first++;
        text_printf(summary, "; %d match%s nothing (%s'%s')", unmatched, unmatched == 1 ? "es" : "",
                    unmatched == 1 ? "" : "the first is ", references->items[first].key);
    }
    text_add(summary, ".");
    if (references->brackets.count) {
        text_add(summary, " ");
        bracket_describe(teller, references->brackets.items, summary);
    }
    if (references->brackets.count > 1)
        text_printf(summary, " %zu more follow%s.", references->brackets.count - 1,
                    references->brackets.count == 2 ? "s" : "");
    if (!agreeing)
        text_add(summary, " Check that the references were made from these same inputs.");
    else if (unmatched && !references->brackets.count && references->outputs_placed)
        text_add(summary, " The outputs agree, so the model probably folds those layers away.");
}

Status references_report(const References *references, const Plan *plan, const SideVec *sides, Report *report,
                         Text *summary) {
    Ctx *cx = references->cx;
    Teller teller = {cx, references, plan, CTX_NEW(cx, Place, (size_t)plan->slot_count)};
    NEED(cx, teller.places);
    int results = 0;
    for (size_t row = 0; row < sides->count; row++) {
        const Side *side = sides->items[row];
        if (side->kind != ROW_OUTPUT)
            teller.places[side->slot] = (Place){side, (int)row, side->kind == ROW_RESULT ? results++ : -1};
    }
    static const struct {
        const char *field;
        Status (*fill)(const Teller *, json_t *);
    } lists[] = {{"brackets", brackets_list}, {"references", references_list}, {"matches", matches_list}};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        json_t *list = json_array();
        TRY(json_put(report->head, lists[i].field, list, &cx->err));
        TRY(lists[i].fill(&teller, list));
    }
    summary_add(&teller, summary);
    return text_status(summary, &cx->err);
}
