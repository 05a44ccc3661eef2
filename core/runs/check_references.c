#include "runs/check_references.h"

#include <ctype.h>
#include <string.h>

#include "base/checked.h"
#include "inputs/binding.h"

enum { MOST_LISTED_NODES = 200, GRADUAL = 3 };

typedef VEC(Reference) ReferenceVec;

/* The INDEX of a key "NAME:INDEX:LABEL", or NULL for a plain name. A name may hold colons itself. */
static const char *key_index(const char *key) {
    const char *label = strrchr(key, ':'), *index = label;
    while (index && index > key && isdigit((unsigned char)index[-1]))
        index--;
    return index && index != label && label - index < 10 && index > key && index[-1] == ':' ? index : NULL;
}

/* For a file that keeps no order, the keys' own is the best guess at the order of execution. */
static int reference_order(const void *left, const void *right) {
    const char *a = ((const Reference *)left)->key, *b = ((const Reference *)right)->key;
    long i = key_index(a) ? strtol(key_index(a), NULL, 10) : -1,
         j = key_index(b) ? strtol(key_index(b), NULL, 10) : -1;
    return i != j ? (i > j) - (i < j) : strverscmp(a, b);
}

static Status reference_add(Run *run, const char *key, Value *value, ReferenceVec *list) {
    Ctx *cx = run->cx;
    NEED(cx, key);
    for (size_t i = 0; value->kind == VALUE_SEQUENCE && i < value->count; i++)
        TRY(reference_add(run, ctx_printf(cx, "%s.%zu", key, i), value->items[i], list));
    if (value->kind == VALUE_SEQUENCE)
        return OK;
    if (value->kind != VALUE_TENSOR)
        return report_warn(&run->report, &cx->err, "The reference '%s' is not a tensor, so it was left out.",
                           key);
    Tolerance tolerance = options_tolerance(run->options, key);
    return vec_push(list, ((Reference){key, value, tolerance.atol, tolerance.rtol}), &cx->err);
}

static Status group_take(Run *run, const Group *group, ReferenceVec *list) {
    size_t first = list->count;
    for (size_t e = 0; e < group->count; e++) {
        const Entry *entry = &group->entries[e];
        const char *key = entry->name[0] ? entry->name : entry->hint;
        Value *value;
        Status status = entry_value(run->cx, entry, NULL, &value);
        if (status != OK)
            error_prefix(&run->cx->err, "'%s': reference '%s'", group->label, key);
        TRY(status);
        TRY(reference_add(run, key, value, list));
    }
    if (group->unordered && list->count > first)
        qsort(list->items + first, list->count - first, sizeof(Reference), reference_order);
    return OK;
}

static Status held_make(Run *run, const Group *groups, size_t count, Held *held) {
    Ctx *cx = run->cx;
    CLEANUP(vec_free) ReferenceVec list = {0};
    LOCAL_TABLE(keys);
    for (size_t g = 0; g < count; g++)
        TRY(group_take(run, &groups[g], &list));
    if (!list.count)
        return INVALID(cx, "'%s' holds no tensor to use as a reference", groups->label);
    Reference *items = CTX_NEW(cx, Reference, list.count);
    NEED(cx, items);
    for (size_t r = 0; r < list.count; r++) {
        items[r] = list.items[r];
        if (table_get_name(&keys, items[r].key) >= 0)
            return INVALID(
                cx,
                "two references are named '%s'; if they belong to different samples, give the inputs of each",
                items[r].key);
        TRY(table_set_name(&keys, items[r].key, 0, &cx->err));
    }
    *held = (Held){items, (int)list.count};
    return OK;
}

Status held_load(Run *run, int sample_count, const Held **held) {
    Ctx *cx = run->cx;
    LOCAL_DATASET(dataset);
    bool named;
    *held = NULL;
    VEC_EACH (item, &run->options->references)
        TRY(item_load(run, *item, DATA_OUTPUTS, &dataset, &named));
    size_t groups = dataset.groups.count;
    if (!groups)
        return OK;
    if (sample_count > 1 && groups != (size_t)sample_count)
        return INVALID(cx, "the number of samples differs: %d of inputs, and %zu of references", sample_count,
                       groups);
    Held *all = CTX_NEW(cx, Held, (size_t)sample_count);
    NEED(cx, *held = all);
    for (int s = 0; s < sample_count; s++)
        TRY(held_make(run, &dataset.groups.items[s], sample_count > 1 ? 1 : groups, &all[s]));
    return OK;
}

Status references_trace(Run *run, const Plan *plan, Value *const *inputs, References *references,
                        Trace *trace) {
    trace->nested = true;
    trace->observe = references_observe;
    trace->observer = references;
    TRY(trace_model(run, plan, inputs, trace));
    run_tell(run, "references", 0);
    return references_conclude(references, trace->plan, inputs);
}

static int standing_count(const References *references, Standing standing) {
    int count = 0;
    for (int r = 0; r < references->count; r++)
        count += references->placements[r].standing == standing;
    return count;
}

bool references_fail(const References *references, bool outputs_expected) {
    int agreeing = standing_count(references, STANDING_AGREES);
    if (!agreeing || standing_count(references, STANDING_DIFFERS))
        return true;
    /* An exporter folds some layers away. That is harmless if what comes out in the end is right. */
    return agreeing < references->count && !references->outputs_placed && !outputs_expected;
}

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
        json_t *entry = json_pack("{so ss s[] ss sn sn}", "ref_name", json_text(reference->key), "dtype",
                                  dtype_name(reference->tensor->dtype), "shape", "status",
                                  standings[placement->standing], "run_index", "run_name");
        TRY(json_push(list, entry, err));
        for (int axis = 0; axis < reference->tensor->shape.rank; axis++)
            TRY(json_push(json_object_get(entry, "shape"), json_integer(reference->tensor->shape.dims[axis]),
                          err));
        const char *index = key_index(reference->key);
        if (index)
            TRY(json_put(entry, "key",
                         json_pack("{so sI so}", "name",
                                   json_textf("%.*s", (int)(index - 1 - reference->key), reference->key),
                                   "index", (json_int_t)strtol(index, NULL, 10), "label",
                                   json_text(strchr(index, ':') + 1)),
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
    int agreeing = standing_count(references, STANDING_AGREES),
        unmatched = standing_count(references, STANDING_UNMATCHED);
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

Status references_report(Run *run, const References *references, const Trace *trace, Text *summary) {
    Ctx *cx = run->cx;
    Teller teller = {cx, references, trace->plan, CTX_NEW(cx, Place, (size_t)trace->plan->slot_count)};
    NEED(cx, teller.places);
    int results = 0;
    for (size_t row = 0; row < trace->sides.count; row++) {
        const Side *side = trace->sides.items[row];
        if (side->kind != ROW_OUTPUT)
            teller.places[side->slot] = (Place){side, (int)row, side->kind == ROW_RESULT ? results++ : -1};
    }
    static const struct {
        const char *field;
        Status (*fill)(const Teller *, json_t *);
    } lists[] = {{"brackets", brackets_list}, {"references", references_list}, {"matches", matches_list}};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        json_t *list = json_array();
        TRY(json_put(run->report.head, lists[i].field, list, &cx->err));
        TRY(lists[i].fill(&teller, list));
    }
    summary_add(&teller, summary);
    return text_status(summary, &cx->err);
}
