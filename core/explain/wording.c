/* Puts a region, and the edit that repairs it, into a culprit's words. It names only what is in the files. */
#include <math.h>

#include "compare/metrics.h"
#include "eval/control.h"
#include "explain/inquiry.h"
#include "structure/structure.h"

typedef struct Wording {
    Ctx *cx;
    Alignment *al;
    const Region *region;
    const Edit *edit;
    const Twin *twins;
    Culprit *culprit;
    Text text;
    IntVec steps; /* of the candidate's twin, that are blamed */
} Wording;

static void wording_close(Wording *wording) {
    text_free(&wording->text);
    vec_free(&wording->steps);
}

static const char *slot_name(const Wording *wording, int side, int slot) {
    return wording->twins[side].plan->slots[region_side(wording->region, side)->root[slot]].name;
}

/* The result that a value comes from, before any steps that only move it. */
static void describe_source(const Wording *wording, int side, int slot, Text *text) {
    const Twin *twin = &wording->twins[side];
    const Step *step = slot_step(twin->plan, slot = slot_unmoved(twin->plan, slot));
    if (!step) {
        text_printf(text, "'%s'", twin->plan->slots[slot].name);
        return;
    }
    if (step->output_count > 1)
        text_printf(text, "result %d of ", slot_position(twin->plan, slot));
    else
        text_add(text, "the result of ");
    step_describe(twin_source(twin, step), text);
}

static Attr attr_item(const Attr *list, size_t index) {
    if (list->kind == ATTR_FLOATS)
        return (Attr){.kind = ATTR_FLOAT, .f = list->floats[index]};
    return list->kind == ATTR_INTS ? (Attr){.kind = ATTR_INT, .i = list->ints[index]}
                                   : (Attr){.kind = ATTR_STRING, .s = list->strings[index]};
}

/* A long list is cut short when shown, which may hide the difference. */
static bool describe_list_items(const char *name, const Attr *ours, const Attr *theirs, Text *text) {
    if (!ours || !theirs || ours->kind != theirs->kind || ours->kind < ATTR_FLOATS ||
        ours->kind > ATTR_STRINGS || ours->count != theirs->count || ours->count <= 8)
        return false;
    size_t differing = 0;
    for (size_t k = 0; k < ours->count; k++) {
        Attr here = attr_item(ours, k), there = attr_item(theirs, k);
        if (attr_equal(&here, &there) || differing++)
            continue;
        text_printf(text, " has %s[%zu] ", name, k);
        attr_describe(&here, text);
        text_add(text, ", the baseline ");
        attr_describe(&there, text);
    }
    text_printf(text, " (%zu of %zu differ)", differing, ours->count);
    return true;
}

static Status word_bodies(Wording *wording, const Step *step, const Step *base_step) {
    for (int k = 0; k < step->body_count; k++) {
        const char *name = step_body_name(step, k);
        Difference inside;
        TRY(step_body_differ(wording->cx, base_step, step, name, &inside));
        if (!inside.cause)
            continue;
        wording->culprit->cause = inside.cause;
        wording->culprit->attribute = name;
        text_printf(&wording->text, " differs in its %s: %s", name, inside.words);
        return OK;
    }
    text_add(&wording->text, " has other subgraphs than the baseline");
    return OK;
}

static Status word_attribute(Wording *wording) {
    const Edit *edit = wording->edit;
    const Step *step = edit->step, *base_step = edit->base_step;
    const char *name = wording->culprit->attribute = edit->attribute;
    Text *text = &wording->text;
    wording->culprit->cause = CAUSE_ATTRIBUTE;
    if (!name)
        return word_bodies(wording, step, base_step);
    const Attr *ours = op_effective_attr(step->def, step->node, name);
    const Attr *theirs = op_effective_attr(edit->edited.def, edit->edited.node, name);
    if (base_step && describe_list_items(name, ours, theirs, text))
        return OK;
    text_printf(text, " has %s ", name);
    attr_describe(ours, text);
    text_add(text, base_step ? ", the baseline " : ", and would agree with the baseline if that were ");
    attr_describe(theirs, text);
    if (base_step && step_same_operator(step, base_step) && step->def != base_step->def &&
        !node_attr(step->node, name) && !node_attr(base_step->node, name)) {
        wording->culprit->cause = CAUSE_OPSET;
        text_printf(text, ": the default changed at opset %d", MAX(step->def->since, base_step->def->since));
    }
    return OK;
}

static void word_operator(Wording *wording) {
    const Edit *edit = wording->edit;
    const Step *step = edit->step, *base_step = edit->base_step;
    wording->culprit->cause = edit->kind == EDIT_OPSET ? CAUSE_OPSET : CAUSE_OPERATOR;
    if (edit->kind == EDIT_OPSET)
        text_printf(&wording->text,
                    ": %s changed meaning at opset %d, and the candidate has opset %d, the baseline %d",
                    step->node->op_type, MAX(step->def->since, base_step->def->since), step->opset,
                    base_step->opset);
    else if (edit->kind == EDIT_DROP && step_is(step, "Recode"))
        wording->culprit->cause = CAUSE_WEIGHT,
        text_add(&wording->text, " reads codes with another scale or zero point than they were made with");
    else if (edit->kind == EDIT_DROP)
        text_add(&wording->text, " has no counterpart in the baseline, and the result agrees without it");
    else if (base_step)
        text_printf(&wording->text, " stands where the baseline has %s",
                    twin_source(&wording->twins[BASELINE], base_step)->node->op_type);
    else
        text_printf(&wording->text, " would agree with the baseline if it were %s",
                    edit->edited.node->op_type);
}

/* A constant that is repaired by a value of our own making is held against that value. */
static Status describe_against_repair(Wording *wording, Value *repair, Value *own) {
    static const char theirs[] = "the baseline's";
    LOCAL_TEXT(words);
    TRY(difference_describe(wording->cx, repair, own, &words));
    TRY(text_status(&words, &wording->cx->err));
    const char *rest = text_string(&words);
    for (const char *at; (at = strstr(rest, theirs)); rest = at + strlen(theirs))
        text_printf(&wording->text, "%.*s%s", (int)(at - rest), rest, "the one that would agree");
    text_add(&wording->text, rest);
    return OK;
}

static bool is_bias(const Step *step, int input) {
    return input == 2 && (step_is(step, "Conv") || step_is(step, "Gemm"));
}

static Status describe_constant(Wording *wording, int input) {
    const Edit *edit = wording->edit;
    Text *text = &wording->text;
    int slot = edit->step->inputs[input];
    Value *own, *repair = edit->values[input];
    TRY(store_get(wording->al->store, slot, &own));
    const Site *site = twin_site(&wording->twins[CANDIDATE], wording->al->ours->root[slot]);
    bool stored = topology_constant(wording->al->ours, slot),
         decoded = site && site->stored && site->grid != GRID_FLOAT;
    text_printf(text, "%s its %s '%s'%s ", input == edit->input ? ":" : ";",
                is_bias(edit->step, input)                        ? "bias"
                : stored && own->count > 1 && value_is_float(own) ? "weight"
                                                                  : "constant",
                slot_name(wording, CANDIDATE, slot), decoded ? ", once dequantised," : "");
    if (edit->words)
        text_add(text, edit->words);
    else
        TRY(edit->base >= 0 ? difference_describe(wording->cx, repair, own, text)
                            : describe_against_repair(wording, repair, own));
    if (stored && input == edit->input && edit->base >= 0 && !wording->al->theirs->fixed[edit->base])
        text_add(text, " (which the baseline computes rather than stores)");
    return OK;
}

static Status word_constant(Wording *wording) {
    enum { MOST_DESCRIBED = 2 };
    const Edit *edit = wording->edit;
    Text *text = &wording->text;
    int slot = step_input(edit->step, edit->input), described = 0, others = 0;
    wording->culprit->cause = CAUSE_WEIGHT;
    if (slot < 0 && edit->base >= 0)
        text_printf(text, " lacks the %s that in the baseline is '%s'",
                    is_bias(edit->step, edit->input) ? "bias" : "operand",
                    slot_name(wording, BASELINE, edit->base));
    else if (slot < 0)
        text_add(text, " would agree with the baseline if a bias were added to its result");
    else if (!edit->values[edit->input])
        text_printf(text, " has '%s' as its input %d, which the baseline omits",
                    slot_name(wording, CANDIDATE, slot), edit->input);
    if (slot < 0 || !edit->values[edit->input])
        return OK;
    for (int k = edit->input; k < edit->edited.input_count; k++) {
        if (edit->values[k] && step_input(edit->step, k) >= 0 && described++ < MOST_DESCRIBED)
            TRY(describe_constant(wording, k));
        else
            others += edit->values[k] != NULL;
    }
    if (others)
        text_printf(text, "; %d more of its constants differ%s", others, others == 1 ? "s" : "");
    return OK;
}

static void list_operators(const Wording *wording, int side, int last, Text *text) {
    enum { MOST_LISTED = 8 };
    int count = 0;
    EACH_STEP (step, wording->region, side)
        if (*step_index <= last && step_is_arithmetic(region_side(wording->region, side), step) &&
            count++ < MOST_LISTED)
            text_printf(text, "%s%s", count > 1 ? ", " : "",
                        twin_source(&wording->twins[side], step)->node->op_type);
    if (count > MOST_LISTED)
        text_printf(text, " and %d more", count - MOST_LISTED);
    if (!count)
        text_add(text, "nothing");
}

/* Whether the baseline computes `base` from `start` alone. */
static bool follows_from(const Wording *wording, int base, int start) {
    const Topology *theirs = wording->al->theirs;
    for (const Step *step; align_first(wording->al, base) != align_first(wording->al, start);) {
        int source = -1;
        if (!(step = slot_step(theirs->plan, base)) ||
            !indices_hold(&wording->region->steps[BASELINE], theirs->plan->slots[base].producer))
            return false;
        EACH_INPUT (input, step) {
            if (!theirs->live[input])
                continue;
            if (source < 0 || align_first(wording->al, source) == align_first(wording->al, start))
                source = input;
            else if (align_first(wording->al, input) != align_first(wording->al, start) && input != source)
                return false;
        }
        if ((base = source) < 0)
            return false;
    }
    return true;
}

/* The steps that move a value to where it is read share the blame for its being the wrong one. */
static Status blame_moves_before(Wording *wording, int slot, bool reordered) {
    const Plan *plan = wording->al->plan;
    for (const Step *step;
         (step = slot_step(plan, slot)) && (step_moves(step) || (reordered && step_carries(step)));
         slot = step->inputs[step->forwards ? slot_position(plan, slot) : 0]) {
        TRY(vec_push(&wording->steps, (int)(step - plan->steps), &wording->cx->err));
        reordered &= step_moves(step);
    }
    return OK;
}

/* The model's Identity node through which a value is read, or NULL. */
static const Step *idle_step(const Wording *wording, int slot) {
    const Twin *twin = &wording->twins[CANDIDATE];
    for (const Step *step; (step = slot_step(twin->plan, slot)) && step_moves(step); slot = step->inputs[0])
        if (step_is(step, "Identity"))
            return twin_source(twin, step);
    return NULL;
}

static Status word_input(Wording *wording) {
    const Edit *edit = wording->edit;
    Text *text = &wording->text;
    int slot = edit->step->inputs[edit->input], readings = 0;
    EACH_INPUT (other, edit->step) {
        bool same = wording->al->ours->root[other] == wording->al->ours->root[slot];
        readings += same;
        slot = same && idle_step(wording, other) ? other : slot;
    }
    const Link *link = align_link(wording->al, slot);
    LOCAL_TEXT(ours);
    LOCAL_TEXT(linked);
    LOCAL_TEXT(theirs);
    describe_source(wording, CANDIDATE, slot, &ours);
    describe_source(wording, BASELINE, edit->base, &theirs);
    if (link->bond)
        describe_source(wording, BASELINE, link->to.base, &linked);
    bool reordered = strcmp(text_string(&linked), text_string(&theirs)) == 0;
    TRY(blame_moves_before(wording, slot, reordered));
    /* A value that the baseline has nowhere may as well be wrongly made as wrongly chosen. */
    int maker = wording->al->plan->slots[wording->al->ours->root[slot]].producer;
    if (!link->bond && wording->al->ours->live[slot] &&
        indices_hold(&wording->region->steps[CANDIDATE], maker))
        TRY(vec_push(&wording->steps, maker, &wording->cx->err));
    text->failed |= ours.failed || linked.failed || theirs.failed;
    bool lacking = edit->kind == EDIT_INSERT &&
                   (readings == 1 || region_width(wording->region, BASELINE) <= 2) && link->bond &&
                   follows_from(wording, edit->base, link->to.base);
    const Step *idle = idle_step(wording, step_hands_on(edit->step) ? edit->step->outputs[0] : slot),
               *base_step =
                   slot_step(wording->al->theirs->plan, slot_unmoved(wording->al->theirs->plan, edit->base));
    if (idle && base_step && edit->kind == EDIT_INSERT && !reordered) {
        wording->culprit->cause = CAUSE_OPERATOR;
        wording->culprit->sides[CANDIDATE].focus = idle;
        text_clear(text);
        step_describe(idle, text);
        text_printf(text, " only passes its input on, where the baseline has %s",
                    twin_source(&wording->twins[BASELINE], base_step)->node->op_type);
        return OK;
    }
    wording->culprit->cause = !wording->al->ours->live[slot] ? CAUSE_WEIGHT
                              : lacking                      ? CAUSE_OPERATOR
                                                             : CAUSE_WIRING;
    text_printf(text, " reads %s", text_string(&ours));
    if (reordered) {
        text_add(text, " with its elements in another order than the baseline");
    } else if (lacking) {
        text_add(text, " as it is, but the baseline first applies ");
        list_operators(wording, BASELINE, wording->al->theirs->plan->slots[edit->base].producer, text);
    } else {
        if (link->bond && wording->al->ours->live[slot] &&
            strcmp(text_string(&ours), text_string(&linked)) != 0)
            text_printf(text, " (in the baseline, %s)", text_string(&linked));
        text_printf(text, ", but the baseline reads %s", text_string(&theirs));
    }
    return OK;
}

static Status word_edit(Wording *wording) {
    const Edit *edit = wording->edit;
    Blamed *sides = wording->culprit->sides;
    sides[CANDIDATE].focus = twin_source(&wording->twins[CANDIDATE], edit->step);
    sides[BASELINE].focus = edit->base_step ? twin_source(&wording->twins[BASELINE], edit->base_step) : NULL;
    if (edit->kind != EDIT_DROP && step_input(edit->step, edit->input) >= 0)
        sides[CANDIDATE].operand = slot_name(wording, CANDIDATE, edit->step->inputs[edit->input]);
    sides[BASELINE].operand = edit->base >= 0 ? slot_name(wording, BASELINE, edit->base) : NULL;
    step_describe(sides[CANDIDATE].focus, &wording->text);
    TRY(vec_push(&wording->steps, (int)(edit->step - wording->al->plan->steps), &wording->cx->err));
    switch (edit->kind) {
    case EDIT_ATTRIBUTE:
        return word_attribute(wording);
    case EDIT_CONSTANT:
        return word_constant(wording);
    case EDIT_INPUT:
    case EDIT_INSERT:
        return word_input(wording);
    case EDIT_SWAP:
        wording->culprit->cause = CAUSE_WIRING;
        for (int other = edit->input + 1; other < edit->step->input_count; other++)
            if (edit->step->inputs[other] != edit->edited.inputs[other])
                text_printf(&wording->text, " has its inputs %d and %d in the other order than the baseline",
                            edit->input, other);
        return OK;
    default:
        word_operator(wording);
        return OK;
    }
}

static bool has_operator(const Region *region, int side, const Step *like) {
    EACH_STEP (step, region, side)
        if (step_same_operator(step, like))
            return true;
    return false;
}

/* A weight that the baseline has nowhere, of an operator that it does have here. */
static bool has_own_weight(const Wording *wording, const Step *step) {
    EACH_INPUT (input, step)
        if (align_is_own_weight(wording->al, input))
            return true;
    return false;
}

/* Where one node of the baseline is several here, as a Conv and its BatchNormalization, a fitted value in one
 * can make up for a wrong one in the other. */
static Status word_rival(Wording *wording) {
    const Step *rival = NULL;
    EACH_STEP (step, wording->region, CANDIDATE)
        if (step < wording->edit->step && step_is_arithmetic(wording->al->ours, step) &&
            has_own_weight(wording, step))
            rival = step;
    if (!rival)
        return OK;
    text_add(&wording->text, ". The fault may instead be in ");
    step_describe(twin_source(&wording->twins[CANDIDATE], rival), &wording->text);
    text_add(&wording->text, " before it, which also has a weight that the baseline does not have");
    return vec_push(&wording->steps, (int)(rival - wording->al->plan->steps), &wording->cx->err);
}

/* With no edit, a culprit is described by what can be seen from outside. */
static Status word_outline(Wording *wording, const Step *only) {
    const Region *region = wording->region;
    const Step *last = NULL, *weighted = NULL;
    bool same_operators = region_width(region, CANDIDATE) == region_width(region, BASELINE);
    int end = wording->al->ours->root[region->slot];
    const Link *link = align_link(wording->al, end);
    const Plan *base_plan = wording->al->theirs->plan;
    bool goes_on = link->bond &&
                   slot_unmoved(base_plan, link->to.base) != slot_unmoved(base_plan, region->to.base) &&
                   follows_from(wording, region->to.base, link->to.base);
    EACH_STEP (step, region, CANDIDATE) {
        if (only && step != only)
            continue;
        if (wording->al->ours->live[step->outputs[0] >= 0 ? step->outputs[0] : end] ||
            !region_width(region, CANDIDATE))
            TRY(vec_push(&wording->steps, *step_index, &wording->cx->err));
        last = !last || !step_hands_on(step) ? step : last;
        weighted = has_own_weight(wording, step) ? step : weighted;
        same_operators &=
            !step_is_arithmetic(wording->al->ours, step) || has_operator(region, BASELINE, step);
    }
    VEC_EACH (start, &region->starts[CANDIDATE])
        TRY(only ? OK : blame_moves_before(wording, *start, false));
    Text *text = &wording->text;
    const Step *peer =
        only ? slot_step(wording->al->theirs->plan, wording->al->twins->pairing.peer[only->outputs[0]])
             : NULL;
    if (last)
        step_describe(twin_source(&wording->twins[CANDIDATE], weighted && !goes_on ? weighted : last), text);
    else
        text_printf(text, "'%s'", slot_name(wording, CANDIDATE, end));
    if (goes_on && region_width(region, BASELINE)) {
        wording->culprit->cause = CAUSE_OPERATOR;
        text_add(text, " gives an output as it is, but the baseline first applies ");
        list_operators(wording, BASELINE, INT32_MAX, text);
    } else if (link->bond &&
               slot_unmoved(base_plan, link->to.base) == slot_unmoved(base_plan, region->to.base)) {
        wording->culprit->cause = CAUSE_OPERATOR;
        text_add(text, " gives the baseline's values in another order or shape");
    } else if (peer && !step_same_operator(only, peer)) {
        wording->culprit->cause = CAUSE_OPERATOR;
        text_printf(text, " stands where the baseline has %s",
                    twin_source(&wording->twins[BASELINE], peer)->node->op_type);
    } else if (weighted) {
        wording->culprit->cause = CAUSE_WEIGHT;
        text_add(text, " computes with a weight that the baseline does not have");
    } else if (last && last->body_count && slot_step(wording->al->theirs->plan, region->to.base) &&
               step_same_operator(last, slot_step(wording->al->theirs->plan, region->to.base))) {
        TRY(word_bodies(wording, last, slot_step(wording->al->theirs->plan, region->to.base)));
    } else if (!same_operators && !only) {
        wording->culprit->cause = CAUSE_OPERATOR;
        text_add(text, ": the candidate computes ");
        list_operators(wording, CANDIDATE, INT32_MAX, text);
        text_add(text, " where the baseline computes ");
        list_operators(wording, BASELINE, INT32_MAX, text);
    } else {
        text_add(text, " departs from the baseline");
    }
    return OK;
}

static Status measure_result(Wording *wording, bool worded) {
    CTX_SCOPE(wording->cx);
    const Region *region = wording->region;
    Value *own, *expected;
    Metrics metrics;
    wording->culprit->local_error = INFINITY;
    if (align_link(wording->al, region->slot)->failed)
        return OK;
    TRY(align_own_value(wording->al, region->slot, &own));
    TRY(align_expected(wording->al, &region->to, &expected));
    if (metrics_possible(expected, own)) {
        TRY(metrics_measure(wording->cx, expected, own, &metrics));
        wording->culprit->local_error = metrics.dnan ? INFINITY : metrics.l2;
    }
    if (!worded)
        return OK;
    text_add(&wording->text,
             region_width(region, CANDIDATE) > 1 ? "; the result after it " : "; its result ");
    return difference_describe(wording->cx, expected, own, &wording->text);
}

Status culprit_word(const Region *region, const Edit *edit, const Step *only, const uint64_t *hashes,
                    Culprit *culprit) {
    Alignment *al = region->al;
    Ctx *cx = al->cx;
    CTX_SCOPE(cx);
    const Twin *twins = al->twins->sides;
    CLEANUP(wording_close) Wording wording = {cx, al, region, edit, twins, culprit};
    *culprit = (Culprit){.evidence = edit->kind ? EVIDENCE_REPAIRED : EVIDENCE_ISOLATED,
                         .edit = *edit,
                         .harm = NAN,
                         .reaches_output = true};
    TRY(edit->kind ? word_edit(&wording) : word_outline(&wording, only));
    if (edit->solved && edit->kind == EDIT_CONSTANT && !only)
        TRY(word_rival(&wording));
    TRY(measure_result(&wording, !edit->kind));
    text_add(&wording.text, ".");
    TRY(text_status(&wording.text, &cx->err));
    NEED(cx, culprit->message = ctx_string(cx, wording.text.bytes, wording.text.length));
    int place = edit->base_step && step_output(edit->base_step, 0) >= 0 ? edit->base_step->outputs[0]
                                                                        : region->to.base;
    culprit->fingerprint = hash_mix(hash_mix(hashes[place], culprit->cause),
                                    content_hash(al, &wording.steps, edit->step, hashes));
    culprit->sides[CANDIDATE].slot =
        twins[CANDIDATE]
            .named[edit->kind && step_output(edit->step, 0) >= 0 ? edit->step->outputs[0] : region->slot];
    culprit->sides[BASELINE].slot = twins[BASELINE].named[region->to.base];
    TRY(blamed_fill(cx, &twins[CANDIDATE], &wording.steps, &culprit->sides[CANDIDATE]));
    return blamed_fill(cx, &twins[BASELINE], &region->steps[BASELINE], &culprit->sides[BASELINE]);
}
