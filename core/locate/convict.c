/* From a pair of results that correspond and disagree, to an acquittal or a culprit. */
#include <math.h>

#include "align/relation.h"
#include "explain/inquiry.h"
#include "locate/search.h"
#include "twin/originals.h"

enum { WIDEST_UNNARROWED = 6, DEEPEST_PEEL = 256 };

/* Of two steps with one function, the only position at which their operands differ; else -1. */
static int odd_operand(const Alignment *al, const Step *step, const Step *base_step, bool crossed) {
    int odd = -1;
    if (step->input_count != base_step->input_count)
        return -1;
    for (int k = 0; k < step->input_count; k++) {
        if (align_holds(al, step->inputs[k], base_step->inputs[crossed ? 1 - k : k]))
            continue;
        if (odd >= 0 && al->ours->root[step->inputs[k] < 0 ? 0 : step->inputs[k]] !=
                            al->ours->root[step->inputs[odd] < 0 ? 0 : step->inputs[odd]])
            return -1;
        odd = k;
    }
    return odd;
}

/* A step that is the baseline's, but for one operand, only passes on a fault from before that. */
static void peel(Alignment *al, int *slot, Counterpart *to) {
    for (int depth = 0; depth < DEEPEST_PEEL && !to->layout; depth++) {
        const Step *step = slot_step(al->plan, al->ours->root[*slot]),
                   *base_step = slot_step(al->theirs->plan, al->theirs->root[to->base]);
        if (!step || !base_step || !step_same_function(step, base_step))
            break;
        bool crossed = pairing_crosses(&al->twins->pairing, step, base_step);
        int odd = odd_operand(al, step, base_step, crossed);
        int operand = step_input(step, odd), base = step_input(base_step, crossed ? 1 - odd : odd);
        if (operand < 0 || base < 0 || !slot_step(al->plan, al->ours->root[operand]) ||
            al->ours->fixed[operand] || al->theirs->fixed[base])
            break;
        const Link *link = align_link(al, operand);
        int peer = pairing_peer(&al->twins->pairing, operand);
        if (!link->bond && ((peer >= 0 && peer != al->theirs->root[base]) ||
                            al->claims[align_first(al, base)] || align_is_vindicated(al, operand)))
            break;
        /* A linked operand is either the right value in the wrong order, or a matter of wiring. */
        if (link->bond == BOND_TRUSTED ||
            (link->bond && align_first(al, slot_unmoved(al->theirs->plan, link->to.base)) !=
                               align_first(al, slot_unmoved(al->theirs->plan, base))))
            break;
        if (link->bond && !step_carries(slot_step(al->plan, al->ours->root[operand])) && !link->to.layout &&
            shape_equal(&link->to.outline.shape, &al->oracle->outlines[link->to.base].shape))
            break;
        *slot = operand;
        *to = (Counterpart){al->theirs->root[base], NULL, al->oracle->outlines[base]};
    }
}

static bool blamed_holds(const Blamed *blamed, const Step *step) {
    for (int k = 0; k < blamed->step_count; k++)
        if (blamed->steps[k]->origin == step->origin && !step_moves(step))
            return true;
    return false;
}

/* Whether the step is what is left of a long loop, of which an earlier iteration was `inner`. */
static bool holds_within(const Step *step, const Step *inner) {
    for (int k = 0; step && inner && k < step->body_count; k++)
        for (const Step *own = step->bodies[k]->steps;
             own < step->bodies[k]->steps + step->bodies[k]->step_count; own++)
            if (own->origin == inner->origin || holds_within(own, inner))
                return true;
    return false;
}

/* Whether a culprit says only that a wrong value came, by way of the node that the other names. */
static bool is_echo_of(const Culprit *culprit, const Culprit *other) {
    const Blamed *blamed = &culprit->sides[CANDIDATE];
    const Step *source = other->sides[CANDIDATE].focus;
    if (!source || (blamed->focus && (blamed->focus == source || culprit->cause != CAUSE_WIRING)))
        return false;
    for (int k = 0; k < blamed->step_count; k++)
        if (blamed->steps[k] == source)
            return true;
    return false;
}

/* A fault shows again in each iteration of a loop, and in each branch that reads its result. */
static Culprit *find_earlier(const Search *search, const Culprit *culprit) {
    enum { MOST_COMPARED = 256 };
    const Blamed *ours = &culprit->sides[CANDIDATE];
    for (size_t left = search->culprits.count; left && search->culprits.count - left < MOST_COMPARED;
         left--) {
        Culprit *earlier = &search->culprits.items[left - 1];
        const Blamed *theirs = &earlier->sides[CANDIDATE];
        if (is_echo_of(culprit, earlier) || is_echo_of(earlier, culprit))
            return earlier;
        for (int k = 0; k < ours->step_count && theirs->step_count; k++)
            if (holds_within(ours->steps[k], theirs->steps[theirs->step_count - 1]))
                return earlier;
        if (ours->focus && theirs->focus) {
            if (ours->focus->origin == theirs->focus->origin)
                return earlier;
            continue;
        }
        for (int k = 0; k < ours->step_count; k++)
            if (blamed_holds(theirs, ours->steps[k]))
                return earlier;
    }
    return NULL;
}

static bool still_rounds(const Region *region) {
    for (int side = BASELINE; side <= CANDIDATE; side++)
        EACH_STEP (step, region, side)
            if (twin_step_rounds(&region->al->twins->sides[side], step))
                return true;
    return false;
}

static Status record(Search *search, const Region *region, const Edit *edit, const Step *only) {
    const Plan *model = search->al->twins->sides[CANDIDATE].model;
    Culprit culprit;
    TRY(culprit_word(region, edit, only, search->places, &culprit));
    if ((!edit->kind || edit->step->body_count) && still_rounds(region)) {
        culprit.evidence = EVIDENCE_SUSPECTED;
        NEED(search->al->cx,
             culprit.message = ctx_printf(search->al->cx,
                                          "%s That may be rounding, which Lockstep cannot switch off there.",
                                          culprit.message));
    }
    search_trace(search, region->slot, region->to.base, "%s: %s", edit->kind ? edit->rule : "no rule",
                 culprit.message);
    Culprit *earlier = find_earlier(search, &culprit);
    if (earlier && !is_echo_of(earlier, &culprit)) {
        earlier->repeats += strcmp(model->slots[earlier->sides[CANDIDATE].slot].path,
                                   model->slots[culprit.sides[CANDIDATE].slot].path) != 0;
        return OK;
    }
    if (search->found)
        TRY(search->found(search->owner, region, &culprit));
    if (earlier)
        return *earlier = culprit, OK;
    return vec_push(&search->culprits, culprit, &search->al->cx->err);
}

static Status trust(Search *search, int slot, const Counterpart *to, double distance, int *trusted) {
    search->verdicts++;
    *trusted = search->al->ours->root[slot];
    return align_trust(search->al, slot, to, distance);
}

static Status excuse(Search *search, const Region *region, Acquittal acquittal) {
    static const char *const reasons[] = {"", "it agrees in float64", "rounded weights explain it",
                                          "it is random"};
    search_trace(search, region->slot, region->to.base, "distance %.3g, but %s", region->distance,
                 reasons[acquittal]);
    return vec_push(&search->excused, ((Excused){region->slot, acquittal, region->distance}),
                    &search->al->cx->err);
}

/* The twin rests on guesses: which constant a rounded one stands for, and which activation a range does. An
 * edit that only corrects such a guess is no fault of the model's. */
static Status corrects_guess(Alignment *al, const Edit *edit, bool *does) {
    CTX_SCOPE(al->cx);
    const Twin *twin = &al->twins->sides[CANDIDATE];
    *does = edit->kind && twin_step_is_bound(twin, edit->step) && edit->kind == EDIT_DROP;
    if (edit->kind != EDIT_CONSTANT || edit->base < 0)
        return OK;
    EACH_INPUT (slot, edit->step) {
        const Site *site = twin_site(twin, al->ours->root[slot]);
        Tensor *value = slot_at < edit->edited.input_count ? edit->values[slot_at] : NULL;
        Rounded rounded;
        if (!value)
            continue;
        if (!site || !site->stored || value->dtype != DT_F32)
            return *does = false, OK;
        TRY(site_rounded(al->cx, twin, site, &rounded));
        NEED(al->cx, value = tensor_aligned(al->cx, value));
        if (!(*does =
                  value->count == rounded.values->count && residual_grade(&rounded, value) == ORIGIN_EXACT))
            break;
    }
    return OK;
}

static Status inquire(const Search *search, const Region *region, double noise, const Step *only,
                      Edit *edit) {
    Inquiry inquiry = {.region = region,
                       only,
                       fmin(fmax(2 * MATCH_DISTANCE, 2 * noise), region->distance / 4),
                       .skipped = search->skipped_rules};
    TRY(inquiry_run(&inquiry));
    *edit = inquiry.found;
    return OK;
}

/* In a long stretch of rescaled or rotated results, the first step whose result is no longer its peer's in
 * any such way. NULL if the stretch is not of that kind. */
static Status narrow(Search *search, const Region *region, const Step **first, bool *related) {
    Alignment *al = search->al;
    static const char *const names[] = {"unrelated", "rescaled", "rotated", "masked otherwise"};
    const Step *reworked = NULL; /* the last that may have changed the relation */
    *first = NULL;
    EACH_STEP (step, region, CANDIDATE) {
        CTX_SCOPE(al->cx);
        int slot = step_output(step, 0), peer = slot >= 0 ? al->twins->pairing.peer[slot] : -1;
        Value *own, *expected;
        Relation relation;
        if (!step_is_arithmetic(al->ours, step) || (slot >= 0 && align_is_vindicated(al, slot)))
            continue;
        if (peer < 0 || al->links[slot].failed)
            break;
        TRY(align_own_value(al, slot, &own));
        TRY(store_get(al->oracle->store, peer, &expected));
        TRY(relation_between(al->cx, expected, own, &relation));
        search_trace(search, slot, peer, "%s", names[relation]);
        if (!relation) {
            /* A step that is the baseline's, and has nothing else to go wrong, shows that the relation was
             * the fault. */
            const Step *base_step = slot_step(al->theirs->plan, peer);
            *first = reworked && step->input_count == 1 && base_step && step_same_function(step, base_step)
                         ? reworked
                         : step;
            break;
        }
        EACH_INPUT (input, step)
            reworked = topology_constant(al->ours, input) && !align_link(al, input)->bond ? step : reworked;
        reworked = relation == RELATION_ROTATED ? step : reworked;
        *related = true;
    }
    return OK;
}

/* A weight that a converter has rescaled or rotated means that a later layer makes up for the `first`. One
 * weight that is used again, as in a loop, does not. */
static bool is_reworked(const Alignment *al, const Step *step, const Step *base_step, const Step *first) {
    EACH_INPUT (input, step) {
        const Value *ours = topology_constant(al->ours, input),
                    *theirs = topology_constant(al->theirs, step_input(base_step, input_at));
        int earlier = topology_operand(al->ours, first, input_at);
        bool again = earlier >= 0 && value_identical(ours, al->plan->slots[earlier].constant);
        if (ours && theirs && !again && !align_link(al, input)->bond && relation_of_weights(theirs, ours))
            return true;
    }
    return false;
}

/* The first step, if it and those after it have peers that no converter has reworked; else NULL. */
static Status first_of_one_form(const Search *search, const IntVec *steps, const Step **first) {
    enum { MOST_CHECKED = 24 };
    const Alignment *al = search->al;
    LOCAL_TABLE(after); /* results that depend on the first */
    int checked = 0;
    *first = NULL;
    VEC_EACH (index, steps) {
        const Step *step = &al->plan->steps[*index];
        int slot = step_output(step, 0), peer = slot >= 0 ? al->twins->pairing.peer[slot] : -1;
        const Step *base_step = peer >= 0 ? slot_step(al->theirs->plan, peer) : NULL;
        bool follows = false, counts = slot >= 0 && step_is_arithmetic(al->ours, step) &&
                                       !al->links[slot].bond && !align_is_vindicated(al, slot);
        EACH_INPUT (input, step)
            follows |= table_get(&after, (uint64_t)al->ours->root[input]) >= 0;
        if (follows || (counts && !*first))
            TRY(table_set(&after, (uint64_t)slot, 1, &al->cx->err));
        if (!counts || (*first && !follows))
            continue;
        if (!base_step || (follows && search->splits < 3 && is_reworked(al, step, base_step, *first))) {
            *first = checked > 2 && !base_step ? *first : NULL;
            return OK;
        }
        *first = *first ? *first : step;
        if (++checked == MOST_CHECKED)
            break;
    }
    return OK;
}

Status search_split(Search *search, const IntVec *steps, int *trusted) {
    Alignment *al = search->al;
    const Step *step;
    LOCAL_REGION(region);
    Acquittal acquittal;
    Edit edit = {0};
    double noise;
    bool guess;
    *trusted = -1;
    TRY(first_of_one_form(search, steps, &step));
    if (!step)
        return OK;
    int slot = step->outputs[0], peer = al->twins->pairing.peer[slot];
    TRY(region_collect(al, slot, &(Counterpart){peer, NULL, al->oracle->outlines[peer]}, &region));
    TRY(region_acquit(&region, false, &acquittal, &noise));
    if (!acquittal && region_width(&region, BASELINE) == 1)
        TRY(inquire(search, &region, noise, NULL, &edit));
    /* With other operands a step can equal a wrong peer, one that another result is known to be. */
    bool mistaken = edit.kind == EDIT_INPUT && al->claims[align_first(al, peer)];
    if (!acquittal && (!edit.base_step || mistaken))
        return OK;
    TRY(corrects_guess(al, &edit, &guess));
    TRY(acquittal || guess ? excuse(search, &region, ACQUITTAL_WEIGHTS)
                           : record(search, &region, &edit, NULL));
    search->splits++;
    return trust(search, slot, &region.to, region.distance, trusted);
}

Status search_excuse(Search *search, int slot, const Counterpart *to, bool *excused) {
    LOCAL_REGION(region);
    Acquittal acquittal = ACQUITTAL_NONE;
    double noise;
    *excused = false;
    if (!twins_site_count(search->al->twins))
        return OK;
    TRY(region_collect(search->al, slot, to, &region));
    if (region_has_unverified(&region))
        TRY(region_acquit(&region, false, &acquittal, &noise));
    if (!(*excused = acquittal == ACQUITTAL_WEIGHTS))
        return OK;
    TRY(excuse(search, &region, acquittal));
    return trust(search, slot, to, region.distance, &(int){0});
}

/* An operand that is the right value in the wrong order may be mended where it was moved. */
static Status look_into_moves(const Search *search, Region *region, double noise, Edit *edit) {
    const Alignment *al = search->al;
    int slot = edit->kind == EDIT_INPUT || edit->kind == EDIT_INSERT ? edit->step->inputs[edit->input] : -1;
    const Link *link = slot >= 0 ? align_link(al, slot) : NULL;
    if (!link || !link->bond ||
        slot_unmoved(al->theirs->plan, link->to.base) != slot_unmoved(al->theirs->plan, edit->base))
        return OK;
    for (const Step *step; (step = slot_step(al->plan, slot)) && step_moves(step) && !step->forwards;
         slot = step->inputs[0]) {
        Edit inner;
        TRY(vec_push(&region->steps[CANDIDATE], (int)(step - al->plan->steps), &al->cx->err));
        indices_sort(&region->steps[CANDIDATE]);
        TRY(inquire(search, region, noise, step, &inner));
        if (inner.kind == EDIT_ATTRIBUTE || inner.kind == EDIT_CONSTANT || inner.kind == EDIT_DROP)
            return *edit = inner, OK;
    }
    return OK;
}

static Status convict(Search *search, Region *region, double noise, int *split) {
    const Step *only = NULL;
    Edit edit = {0};
    bool guess, related = false, wide = region_width(region, CANDIDATE) > WIDEST_UNNARROWED;
    if (region_width(region, CANDIDATE) > 1)
        TRY(narrow(search, region, &only, &related));
    if (only && !related)
        TRY(search_split(search, &region->steps[CANDIDATE], split));
    if (only && *split < 0)
        TRY(inquire(search, region, noise, only, &edit));
    if (!edit.kind && *split < 0)
        TRY(inquire(search, region, noise, NULL, &edit));
    if (!edit.kind && *split < 0 && region_width(region, CANDIDATE) > 1 && (related || !only))
        TRY(search_split(search, &region->steps[CANDIDATE], split));
    if (*split >= 0)
        return OK;
    TRY(look_into_moves(search, region, noise, &edit));
    TRY(corrects_guess(search->al, &edit, &guess));
    return guess ? excuse(search, region, ACQUITTAL_WEIGHTS)
                 : record(search, region, &edit, wide || related ? only : NULL);
}

Status search_settle(Search *search, int slot, const Counterpart *to, int *trusted) {
    Alignment *al = search->al;
    LOCAL_REGION(region);
    Counterpart inner = *to;
    Acquittal acquittal;
    int end = slot, split = -1;
    double noise;
    peel(al, &end, &inner);
    TRY(region_collect(al, end, &inner, &region));
    TRY(region_acquit(&region, true, &acquittal, &noise));
    TRY(acquittal ? excuse(search, &region, acquittal) : convict(search, &region, noise, &split));
    if (split >= 0)
        *trusted = split;
    else if (!align_link(al, slot)
                  ->bond) /* an output that is some other result of the baseline's stays that */
        TRY(trust(search, slot, to, region.distance, trusted));
    return OK;
}

Status search_audit(Search *search) {
    const double float32_noise = 1e-6;
    Alignment *al = search->al;
    for (int slot = 0; slot < al->plan->slot_count; slot++) {
        const Link *link = &al->links[slot];
        const Step *step = slot_step(al->plan, slot),
                   *base_step = link->bond ? slot_step(al->theirs->plan, link->to.base) : NULL;
        if (link->bond != BOND_VALUE || !base_step ||
            !(link->distance > (step->def == base_step->def ? 0 : float32_noise)))
            continue;
        LOCAL_REGION(region);
        bool guess;
        TRY(region_collect(al, slot, &link->to, &region));
        if (region_width(&region, CANDIDATE) > WIDEST_UNNARROWED || region_has_unverified(&region))
            continue;
        Inquiry inquiry = {.region = &region,
                           .goal = region.distance / 8,
                           .spelt_out = true,
                           .skipped = search->skipped_rules};
        TRY(inquiry_run(&inquiry));
        TRY(corrects_guess(al, &inquiry.found, &guess));
        if (inquiry.found.kind && !guess)
            TRY(record(search, &region, &inquiry.found, NULL));
    }
    return OK;
}
