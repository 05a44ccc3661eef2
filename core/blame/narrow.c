/* Narrows a healing substitution to the earliest place that heals. */
#include "blame/stretch.h"

enum { MOST_REPLAYS = 120 };

typedef struct Narrowing {
    Search *search;
    const Stretches *stretches;
    const Swap *swap;
    double distance, healed;
    int replays;
    Swap found;
} Narrowing;

/* To replace a matched result is to say that the candidate skips what the baseline does next. If so, the
 * baseline is just as far off when it skips that too. It is not if the candidate does it later and
 * wrongly, as with a normalisation, which changes nothing the second time. */
static Status skipping_explains(Narrowing *narrowing, const Swap *inner, bool *explains) {
    Search *search = narrowing->search;
    const Link *link = &search->links[inner->slot];
    const Side *side = search->baseline.sides[inner->base];
    *explains = true;
    if (!link_matched(link) ||
        link_root(search, inner->slot) == baseline_root(&search->baseline, inner->base) ||
        !isfinite(narrowing->distance) || link->kind != VALUE_TENSOR || !dtype_is_float(link->dtype) ||
        link->sketch.count != search->baseline.sketches[inner->base].count)
        return OK;
    Replay skipping = {.of_baseline = true, .slot = inner->base};
    Value *own;
    double distance;
    TRY(store_get(search->store, inner->slot, &own));
    own = tensor_cast(search->cx, own, side->dtype);
    NEED(search->cx, skipping.value = layout_undo(search->cx, &inner->layout, own, &side->shape));
    TRY(stretches_replay(search, narrowing->stretches, narrowing->swap, &skipping, &distance));
    *explains = fabs(distance - narrowing->distance) <= narrowing->distance / 2;
    return OK;
}

static Status try_inner_swap(Narrowing *narrowing, const Swap *inner) {
    Search *search = narrowing->search;
    if (narrowing->found.slot >= 0)
        return OK;
    CTX_SCOPE(search->cx);
    Value *value;
    double distance;
    TRY(swap_value(search, inner, &value));
    if (value->kind == VALUE_TENSOR && value->dtype != search->links[inner->slot].dtype)
        NEED(search->cx, value = tensor_cast(search->cx, value, search->links[inner->slot].dtype));
    narrowing->replays++;
    TRY(stretches_replay(search, narrowing->stretches, narrowing->swap,
                         &(Replay){.slot = inner->slot, .value = value}, &distance));
    bool heals = distance <= narrowing->healed;
    if (heals)
        TRY(skipping_explains(narrowing, inner, &heals));
    if (heals)
        narrowing->found = *inner;
    return OK;
}

/* Some substitutions heal without being counterparts: another result's match, where a step reads the
 * wrong edge, and the baseline's end, where the steps that are left change little. */
static bool is_plausible(const Narrowing *narrowing, int slot, int base) {
    const Search *search = narrowing->search;
    int root = baseline_root(&search->baseline, base);
    if (link_is_surplus(search, slot, base))
        return true;
    if (search->claims[root] && search->roles[slot].live && root != link_root(search, slot))
        return false;
    bool at_end = slot_unmoved(search->baseline.plan, base) ==
                  slot_unmoved(search->baseline.plan, narrowing->swap->base);
    return !at_end || slot_unmoved(search->plan, slot) == slot_unmoved(search->plan, narrowing->swap->slot);
}

static Status try_inner_pair(Narrowing *narrowing, int slot, int base) {
    Search *search = narrowing->search;
    const Link *link = &search->links[slot];
    const Side *side = search->baseline.sides[base];
    if (link_is_like(search, slot, base) || !can_stand_in(side, link) || link->quantisation.scale ||
        search->roles[slot].live != search->baseline.roles[base].live)
        return OK;
    if (!is_plausible(narrowing, slot, base))
        return OK;
    bool same_count = link->sketch.count == search->baseline.sketches[base].count,
         same_shape = shape_equal(&link->shape, &side->shape);
    bool alike = side->step && step_same_operator(side->step, slot_step(search->plan, slot));
    bool reshapes =
        same_count && !same_shape && link_root(search, slot) != baseline_root(&search->baseline, base);
    /* The result's own shape comes first: in the baseline's, the shape is taken to be the fault. */
    Swap inner = {slot, base, .shape = link->shape};
    if (reshapes)
        TRY(try_inner_swap(narrowing, &inner));
    if (same_shape || alike || (same_count && side->shape.rank == link->shape.rank))
        TRY(try_inner_swap(narrowing, &(Swap){slot, base, .shape = side->shape}));
    if (reshapes && layout_next(&side->shape, &link->shape, &(int){0}, &inner.layout))
        TRY(try_inner_swap(narrowing, &inner));
    return OK;
}

/* Whether a matched value is also read outside the stretch, or the baseline's stretch makes it with
 * the same operator. */
static bool is_accounted_for(const Narrowing *narrowing, int slot) {
    const Search *search = narrowing->search;
    if (link_matched(&search->links[slot]) && search->roles[slot].live)
        EACH_READER (reader, search->plan, slot) {
            const Step *step = &search->plan->steps[*reader];
            if (!list_holds(&narrowing->stretches->candidate.steps, *reader) && step->outputs[0] >= 0 &&
                search->links[step->outputs[0]].done && link_matched(&search->links[step->outputs[0]]) &&
                !step_moves(step) && search->roles[step->outputs[0]].live)
                return true;
        }
    VEC_EACH (index, &narrowing->stretches->baseline.steps) {
        const Step *base_step = &search->baseline.plan->steps[*index];
        EACH_OUTPUT (base, base_step)
            if (link_is_like(search, slot, base) &&
                step_same_operator(base_step, slot_step(search->plan, slot)))
                return true;
    }
    return false;
}

static Status try_inner_slot(Narrowing *narrowing, int slot) {
    const Search *search = narrowing->search;
    const Plan *plan = search->baseline.plan;
    /* A wrong weight is the fault of the step that uses it, and a move is blamed only for its own doing. */
    if (slot == narrowing->swap->slot || search->roles[slot].weight >= 0 || is_accounted_for(narrowing, slot))
        return OK;
    VEC_EACH (index, &narrowing->stretches->baseline.steps)
        EACH_OUTPUT (base, &plan->steps[*index])
            if (narrowing->found.slot < 0 && narrowing->replays < MOST_REPLAYS)
                TRY(try_inner_pair(narrowing, slot, base));
    VEC_EACH (base, &narrowing->stretches->baseline.starts)
        if (narrowing->found.slot < 0 && link_is_surplus(search, slot, *base))
            TRY(try_inner_pair(narrowing, slot, *base));
    return OK;
}

/* Whether both ends are one step from the same live values, and from nothing else but weights. */
static bool is_narrow(const Search *search, const Swap *swap) {
    const Step *step = slot_step(search->plan, swap->slot),
               *base_step = slot_step(search->baseline.plan, swap->base);
    if (!base_step)
        return false;
    EACH_INPUT (input, step) {
        bool known = search->roles[input].weight >= 0;
        EACH_INPUT (base, base_step)
            known |= link_is_like(search, input, base);
        if (!known)
            return false;
    }
    EACH_INPUT (base, base_step)
        if (search->baseline.roles[base].live &&
            !search->claims[baseline_root(&search->baseline, slot_unmoved(search->baseline.plan, base))])
            return false;
    return true;
}

/* A step that hands its input on unchanged may be all that is left of a node, so it is blamed too. */
static Status slide_over_no_ops(Search *search, Swap *swap) {
    const Plan *plan = search->plan;
    for (;;) {
        CTX_SCOPE(search->cx);
        const Step *only = NULL;
        int readers = plan->slots[swap->slot].is_output;
        EACH_READER (reader, plan, swap->slot)
            if (!(step_flags(&plan->steps[*reader]) & OP_SHAPE_ONLY) && !readers++)
                only = &plan->steps[*reader];
        int next = readers == 1 && only ? only->outputs[0] : -1;
        if (next < 0 || !search->links[next].done || only->forwards ||
            slot_moved_from(plan, next) != swap->slot)
            return OK;
        Value *before, *after;
        TRY(store_get(search->store, swap->slot, &before));
        TRY(store_get(search->store, next, &after));
        if (!value_identical(before, after) || !shape_equal(&swap->shape, &after->shape) ||
            only->node->attr_count)
            return OK;
        swap->slot = next;
    }
}

static Status narrow_within(Search *search, Swap *swap) {
    if (is_narrow(search, swap))
        return OK;
    LOCAL_STRETCHES(stretches);
    double distance;
    TRY(stretches_collect(search, swap->slot, swap->base, true, &stretches));
    TRY(stretches_replay(search, &stretches, swap, &(Replay){0}, &distance));
    Narrowing narrowing = {search,
                           &stretches,
                           swap,
                           distance,
                           fmin(stretches_tolerance(search, &stretches), distance / 3),
                           .found.slot = -1};
    VEC_EACH (index, &stretches.candidate.steps)
        EACH_OUTPUT (slot, &search->plan->steps[*index])
            TRY(try_inner_slot(&narrowing, slot));
    if (narrowing.found.slot >= 0)
        *swap = narrowing.found;

    /* Faults that follow each other closely heal only together. In stretches of one form they still part. */
    Departure departure;
    TRY(stretches_departure(search, swap->slot, swap->base, &departure));
    if (departure.count > 1 && departure.slot != swap->slot)
        *swap = (Swap){departure.slot, departure.base, .shape = search->links[departure.slot].shape};
    return OK;
}

Status narrow_swap(Search *search, Swap *swap) {
    TRY(narrow_within(search, swap));
    return slide_over_no_ops(search, swap);
}
