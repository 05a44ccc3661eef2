/* From links to rows' pairs. Many results may be linked to one baseline value, and equal values abound,
 * so each pair is chosen by name, then by use, then by operator. */
#include "blame/results.h"
#include "compare/align.h"

enum { MOST_SCANNED = 64, LONGEST_GAP = 200 };

void pairs_join(Pairs *pairs, int slot, int base) {
    pairs->base[slot] = base;
    pairs->slot[base] = slot;
}

static bool may_pair(const Search *search, const Pairs *pairs, int slot, int base) {
    const Link *link = &search->links[slot];
    if (base < 0 || pairs->base[slot] >= 0 || pairs->slot[base] >= 0 || !link_matched(link))
        return false;
    bool is_input = search->plan->slots[slot].kind == SLOT_INPUT,
         base_is_input = search->baseline.plan->slots[base].kind == SLOT_INPUT;
    return is_input == base_is_input && (base == link->base || link_is_like(search, slot, base));
}

static Status pair_by_name(const Search *search, Pairs *pairs) {
    const Plan *plan = search->baseline.plan;
    LOCAL_TABLE(names);
    for (int base = 0; base < plan->slot_count; base++)
        TRY(table_set(&names, slot_key(&plan->slots[base]), base, &search->cx->err));
    for (int slot = 0; slot < search->plan->slot_count; slot++) {
        int named = table_get(&names, slot_key(&search->plan->slots[slot]));
        if (search->links[slot].match == MATCH_SUBSTITUTE &&
            may_pair(search, pairs, slot, search->links[slot].base))
            pairs_join(pairs, slot, search->links[slot].base);
        else if (may_pair(search, pairs, slot, search->goals[slot]))
            pairs_join(pairs, slot, search->goals[slot]);
        else if (may_pair(search, pairs, slot, named))
            pairs_join(pairs, slot, named);
    }
    return OK;
}

typedef enum Kinship { KIN_OPERATOR, KIN_ARITHMETIC, KIN_ANY } Kinship;

static bool are_kin(const Step *step, const Step *base_step, Kinship kinship) {
    if (!step || !base_step)
        return step == base_step || kinship == KIN_ANY;
    return kinship == KIN_OPERATOR ? step_same_operator(step, base_step)
                                   : kinship == KIN_ANY || !step_moves(step);
}

/* `firsts` skips the members of each class that are already taken, so that large classes stay cheap. */
static void pair_within_class(const Search *search, Pairs *pairs, int slot, Kinship kinship, int *firsts) {
    const Baseline *baseline = &search->baseline;
    const Link *link = &search->links[slot];
    const Step *step = slot_step(search->plan, slot);
    if (!link_matched(link) || pairs->base[slot] >= 0)
        return;
    int same = link->like >= 0 ? link->like : baseline->known[link->base].same;
    while (firsts[same] >= 0 && pairs->slot[firsts[same]] >= 0)
        firsts[same] = baseline->known[firsts[same]].next_same;
    int base = link->base, next = firsts[same];
    for (int scanned = 0; base >= 0 && scanned < MOST_SCANNED; scanned++) {
        if (may_pair(search, pairs, slot, base) && are_kin(step, slot_step(baseline->plan, base), kinship)) {
            pairs_join(pairs, slot, base);
            return;
        }
        base = next;
        next = base >= 0 ? baseline->known[base].next_same : -1;
    }
}

static void pair_operands(const Search *search, Pairs *pairs, int slot) {
    const Step *step = slot_step(search->plan, slot);
    const Step *base_step =
        pairs->base[slot] >= 0 ? slot_step(search->baseline.plan, pairs->base[slot]) : NULL;
    if (!step || !base_step || !step_same_operator(step, base_step))
        return;
    for (int k = 0; k < MIN(step->input_count, base_step->input_count); k++) {
        int input = step->inputs[k], base = base_step->inputs[k];
        if (input >= 0 && may_pair(search, pairs, input, base) &&
            are_kin(slot_step(search->plan, input), slot_step(search->baseline.plan, base), KIN_OPERATOR))
            pairs_join(pairs, input, base);
    }
}

/* Gives each unpaired result the place of the first paired one that it leads to. */
static void find_places(const Plan *plan, const int *places_of_paired, int *places, int last) {
    for (int slot = plan->slot_count - 1; slot >= 0; slot--) {
        places[slot] = places_of_paired[slot] >= 0 ? places_of_paired[slot] : last;
        if (places_of_paired[slot] < 0)
            EACH_READER (reader, plan, slot)
                EACH_OUTPUT (output, &plan->steps[*reader])
                    places[slot] = MIN(places[slot], places[output]);
    }
}

/* Lists, for each place, the unpaired results that have it, in order. */
static int *group_by_place(Ctx *cx, const Plan *plan, const int *partners, const int *places, int place_count,
                           int **next) {
    int *heads = ctx_scratch(cx, (size_t)place_count + (size_t)plan->slot_count, sizeof(int));
    if (!heads)
        return NULL;
    *next = heads + place_count;
    for (int place = 0; place < place_count; place++)
        heads[place] = -1;
    for (int slot = plan->slot_count - 1; slot >= 0; slot--) {
        if (partners[slot] < 0 && plan->slots[slot].producer >= 0) {
            (*next)[slot] = heads[places[slot]];
            heads[places[slot]] = slot;
        }
    }
    return heads;
}

/* Sequence alignment pairs what lies between the same matches, but only results of one operator and shape. */
static Status fill_gap(Search *search, Pairs *pairs, const SideVec *theirs, const SideVec *ours) {
    CLEANUP(vec_free) RowVec rows = {0};
    TRY(align_sequences(search->cx, theirs->items, theirs->count, ours->items, ours->count, &rows));
    VEC_EACH (row, &rows) {
        if (!row->baseline || !row->candidate || link_matched(&search->links[row->candidate->slot]) ||
            !step_same_operator(row->baseline->step, row->candidate->step) ||
            !shape_equal(&row->baseline->shape, &row->candidate->shape))
            continue;
        pairs_join(pairs, row->candidate->slot, row->baseline->slot);
        pairs->ways[row->candidate->slot] = WAY_POSITION;
        pairs->notes[row->candidate->slot] = "paired by position, not by value";
    }
    return OK;
}

static Status fill_gaps(Search *search, Pairs *pairs) {
    Ctx *cx = search->cx;
    CTX_SCOPE(cx);
    const Plan *base_plan = search->baseline.plan;
    int last = base_plan->slot_count, *next, *base_next;
    int *own_places = ctx_scratch(cx, 2 * (size_t)last, sizeof(int));
    NEED(cx, own_places);
    for (int base = 0; base < last; base++)
        own_places[base] = pairs->slot[base] >= 0 ? base : -1;
    find_places(base_plan, own_places, own_places + last, last);
    find_places(search->plan, pairs->base, pairs->places, last);
    int *heads = group_by_place(cx, search->plan, pairs->base, pairs->places, last + 1, &next);
    int *base_heads = group_by_place(cx, base_plan, pairs->slot, own_places + last, last + 1, &base_next);
    NEED(cx, heads && base_heads);
    for (int place = 0; place <= last; place++) {
        CLEANUP(vec_free) SideVec theirs = {0};
        CLEANUP(vec_free) SideVec ours = {0};
        for (int base = base_heads[place]; base >= 0 && theirs.count < LONGEST_GAP; base = base_next[base])
            TRY(vec_push(&theirs, search->baseline.sides[base], &cx->err));
        for (int slot = heads[place]; slot >= 0 && theirs.count && ours.count < LONGEST_GAP;
             slot = next[slot]) {
            const Link *link = &search->links[slot];
            if (!link->done)
                continue;
            const Side *side = side_of_slot(
                cx, search->plan, slot, &(Value){link->kind, link->dtype, link->shape}, link->sketch.summary);
            NEED(cx, side);
            TRY(vec_push(&ours, side, &cx->err));
        }
        if (ours.count)
            TRY(fill_gap(search, pairs, &theirs, &ours));
    }
    find_places(search->plan, pairs->base, pairs->places, last);
    return OK;
}

Status pairs_assign(Search *search, Pairs *pairs) {
    Ctx *cx = search->cx;
    size_t slots = (size_t)search->plan->slot_count, bases = (size_t)search->baseline.plan->slot_count;
    *pairs = (Pairs){CTX_NEW(cx, int, slots), CTX_NEW(cx, int, bases), CTX_NEW(cx, const char *, slots),
                     CTX_NEW(cx, Way, slots), CTX_NEW(cx, int, slots)};
    int *firsts = CTX_NEW(cx, int, bases);
    NEED(cx, pairs->base && pairs->slot && pairs->notes && pairs->ways && pairs->places && firsts);
    memset(pairs->base, -1, slots * sizeof(int));
    memset(pairs->slot, -1, bases * sizeof(int));
    for (size_t base = 0; base < bases; base++)
        firsts[base] = (int)base;
    TRY(pair_by_name(search, pairs));
    for (Kinship kinship = KIN_OPERATOR; kinship <= KIN_ANY; kinship++) {
        for (int slot = search->plan->slot_count - 1; slot >= 0; slot--) {
            pair_within_class(search, pairs, slot, kinship, firsts);
            pair_operands(search, pairs, slot);
        }
    }
    TRY(weights_pair(search, pairs));
    return fill_gaps(search, pairs);
}
