/* Bracketing faults between references. The model is aligned with them as it would be with a baseline. Each
 * round finds the earliest suspect that a reference stands for, and goes on from that reference. What agrees
 * then had only inherited the fault. */
#include <float.h>

#include "align/foreign.h"
#include "align/region.h"
#include "locate/suspects.h"
#include "references/parts.h"

enum {
    MOST_ROUNDS = 8,
    TRIED_BY_ORDER = 3, /* references for each suspect */
    MOST_TRIALS = 400,  /* that fail */
    HORIZON = 200       /* slots after a near miss, at which its reference is tried too */
};

typedef struct Hunt {
    References *references;
    const Plan *plan;
    Foreign foreign;
    Alignment *al;
    Suspects suspects;
    int *holders;    /* by root: the last settled reference that it is, or -1 */
    bool *bracketed; /* by step */
    int trials_left;
} Hunt;

static void hunt_close(Hunt *hunt) {
    foreign_close(&hunt->foreign);
}

static bool is_settled(const Hunt *hunt, int r) {
    return hunt->references->placements[r].standing != STANDING_UNMATCHED;
}

/* One that agrees as the model runs on its own is taken as it is. */
static double limit_of(void *owner, int r, DType dtype) {
    const Hunt *hunt = owner;
    (void)dtype;
    return is_settled(hunt, r) ? FLT_MAX : reference_limit(hunt->references, r);
}

static Status hunt_open(Hunt *hunt, Value *const *inputs) {
    const References *references = hunt->references;
    Ctx *cx = references->cx;
    Plan *dump = CTX_NEW(cx, Plan, 1);
    Slot *slots = CTX_NEW(cx, Slot, (size_t)references->count);
    int *peers = indices_new(cx, references->count);
    NEED(cx, dump && slots && peers && (hunt->holders = indices_new(cx, hunt->plan->slot_count)));
    NEED(cx, hunt->bracketed = CTX_NEW(cx, bool, (size_t)hunt->plan->step_count + 1));
    *dump = (Plan){.slots = slots, .slot_count = references->count};
    for (int r = 0; r < references->count; r++) {
        slots[r] = (Slot){.name = references->items[r].key,
                          .kind = SLOT_INPUT,
                          .producer = -1,
                          .constant = references->items[r].tensor};
        if (is_settled(hunt, r))
            peers[r] = references->placements[r].slot;
    }
    hunt->foreign = (Foreign){{dump, hunt->plan}, {NULL, inputs}, .owner = hunt, peers, limit_of};
    hunt->al = &hunt->foreign.al;
    TRY(foreign_open(&hunt->foreign, cx));
    return suspects_open(&hunt->suspects, hunt->al);
}

static Status offer_slot(Hunt *hunt, int slot) {
    References *references = hunt->references;
    CTX_SCOPE(references->cx);
    Value *value;
    TRY(store_get(hunt->al->store, slot, &value));
    return placements_offer(references, slot, hunt->plan->slots[slot].name, value, NEAR_REFERENCE);
}

/* Finds each unsettled reference's nearest result, with the faults so far mended, and settles those that
 * agree. A namesake is the same tensor however far off it is. */
static Status place_nearest(Hunt *hunt) {
    References *references = hunt->references;
    Placement *placements = references->placements;
    for (int r = 0; r < references->count; r++)
        placements[r] = is_settled(hunt, r) ? placements[r] : placement_at(-1);
    for (int slot = 0; slot < hunt->plan->slot_count; slot++)
        if (!hunt->plan->slots[slot].constant && !align_link(hunt->al, slot)->failed)
            TRY(offer_slot(hunt, slot));
    for (int r = 0; r < references->count; r++) {
        if (!is_settled(hunt, r) && placement_agrees(references, r, &placements[r]))
            placements[r].standing = STANDING_INHERITS;
        if (is_settled(hunt, r))
            hunt->holders[hunt->al->ours->root[placements[r].slot]] = r;
    }
    for (int slot = 0; slot < hunt->plan->slot_count; slot++) {
        int r = table_get_name(&references->names, hunt->plan->slots[slot].name);
        const Shape *shape = &align_link(hunt->al, slot)->to.outline.shape;
        if (r >= 0 && !is_settled(hunt, r) && placements[r].slot != slot &&
            (size_t)shape_product(shape, 0, shape->rank) == references->items[r].tensor->count)
            placements[r] = placement_at(slot);
    }
    return OK;
}

static bool is_suspect(const Hunt *hunt, int slot) {
    int root = hunt->al->ours->root[slot];
    bool doomed = hunt->suspects.doomed[root] || hunt->plan->slots[root].kind == SLOT_INPUT;
    return doomed && hunt->holders[root] < 0 && !align_link(hunt->al, slot)->failed &&
           !align_is_vindicated(hunt->al, root);
}

/* The reference whose nearest result is the first suspect, or is its namesake; or -1. */
static int earliest_miss(const Hunt *hunt) {
    const References *references = hunt->references;
    const Placement *all = references->placements;
    int first = -1;
    for (int r = 0; r < references->count; r++) {
        if (is_settled(hunt, r) || all[r].slot < 0 ||
            (!is_suspect(hunt, all[r].slot) &&
             strcmp(references->items[r].key, hunt->plan->slots[all[r].slot].name) != 0))
            continue;
        if (first < 0 || all[r].slot < all[first].slot ||
            (all[r].slot == all[first].slot && all[r].likeness.distance < all[first].likeness.distance))
            first = r;
    }
    return first;
}

static Status counterpart_of(const Hunt *hunt, int slot, int r, Counterpart *to) {
    const Placement *placement = &hunt->references->placements[r];
    *to = (Counterpart){r, NULL, align_link(hunt->al, slot)->to.outline};
    if (placement->slot == slot && placement->likeness.layout.shape.rank)
        NEED(hunt->al->cx,
             to->layout = ctx_copy(hunt->al->cx, &placement->likeness.layout, 1, sizeof(Layout)));
    return OK;
}

static bool fits(const Hunt *hunt, int slot, int r) {
    const Outline *outline = &align_link(hunt->al, slot)->to.outline;
    const Tensor *held = hunt->references->items[r].tensor;
    return !is_settled(hunt, r) && outline->kind == VALUE_TENSOR &&
           shape_equal(&held->shape, &outline->shape) &&
           dtype_is_float(held->dtype) == dtype_is_float(outline->dtype);
}

/* Moves the reference to the slot, and sets `wrong` to it, if it heals what follows there. */
static Status try_reference(Hunt *hunt, int slot, int r, int *wrong) {
    Counterpart to;
    bool heals;
    TRY(counterpart_of(hunt, slot, r, &to));
    TRY(suspects_try(&hunt->suspects, slot, &to, &heals));
    hunt->trials_left -= !heals;
    if (heals && hunt->references->placements[r].slot != slot)
        hunt->references->placements[r] = placement_at(slot);
    *wrong = heals ? r : *wrong;
    return OK;
}

/* A badly wrong result looks nothing like its reference. Those around the last settled one, in the order of
 * the file, are the likeliest. */
static Status try_by_order(Hunt *hunt, int slot, int last, int *wrong) {
    int count = hunt->references->count;
    for (int k = 0, tried = 0; k < 2 * count && tried < TRIED_BY_ORDER && *wrong < 0; k++) {
        int r = k % 2 ? last + 1 + k / 2 : last - k / 2;
        if (r >= 0 && r < count && fits(hunt, slot, r) &&
            dtype_is_float(hunt->references->items[r].tensor->dtype) && ++tried)
            TRY(try_reference(hunt, slot, r, wrong));
    }
    return OK;
}

/* Nothing follows an output that could heal. It is the next reference, if no other has its form; else -1. */
static int reference_of_output(const Hunt *hunt, int slot, int last) {
    const References *references = hunt->references;
    int next = -1;
    for (int r = last; r < references->count; r++) {
        if (is_settled(hunt, r))
            continue;
        if (next < 0 ? !fits(hunt, slot, r)
                     : fits(hunt, slot, r) &&
                           !tensor_same_bits(references->items[r].tensor, references->items[next].tensor))
            return -1;
        next = next < 0 ? r : next;
    }
    return next;
}

/* `wrong` gets the reference of the first wrong result, or -1. Along a residual path, a result before the
 * fault may be nearer to it than its own, so a near miss is tried in later places too. */
static Status find_wrong(Hunt *hunt, int *wrong) {
    Placement *placements = hunt->references->placements;
    int miss = earliest_miss(hunt), near = miss < 0 ? hunt->plan->slot_count : placements[miss].slot,
        last = 0;
    *wrong = -1;
    for (int slot = 0; slot < MIN(near + HORIZON, hunt->plan->slot_count) && *wrong < 0; slot++) {
        last = hunt->holders[slot] >= 0 ? hunt->holders[slot] : last;
        if (!slot_step(hunt->plan, slot) || !is_suspect(hunt, slot) || hunt->trials_left <= 0 ||
            (hunt->al->ours->root[slot] != slot && slot != near))
            continue;
        if (slot < near)
            TRY(try_by_order(hunt, slot, last, wrong));
        else if (slot == near || fits(hunt, slot, miss))
            TRY(try_reference(hunt, slot, miss, wrong));
        if (*wrong < 0 && slot < near && hunt->suspects.goals[slot] >= 0 &&
            (*wrong = reference_of_output(hunt, slot, last)) >= 0)
            placements[*wrong] = placement_at(slot);
    }
    *wrong = *wrong < 0 ? miss : *wrong;
    return OK;
}

static Status bracket_add(Hunt *hunt, int wrong) {
    References *references = hunt->references;
    Alignment *al = hunt->al;
    int slot = references->placements[wrong].slot;
    LOCAL_REGION(region);
    Counterpart to;
    TRY(counterpart_of(hunt, slot, wrong, &to));
    TRY(region_collect(al, slot, &to, &region));
    int *steps = CTX_NEW(al->cx, int, region.steps[CANDIDATE].count + 1);
    NEED(al->cx, steps);
    Bracket bracket = {-1, wrong, steps};
    bool known = false; /* one fault may reach several references, by ways that no reference cuts */
    VEC_EACH (start, &region.starts[CANDIDATE])
        bracket.after = hunt->holders[*start] >= 0 ? hunt->holders[*start] : bracket.after;
    EACH_STEP (step, &region, CANDIDATE) {
        int result = step_output(step, 0);
        bool counts = result >= 0 && al->ours->live[result] && !align_is_vindicated(al, result);
        known |= hunt->bracketed[*step_index];
        hunt->bracketed[*step_index] |= counts;
        steps[bracket.step_count++] = *step_index;
    }
    references->placements[wrong].standing = STANDING_DIFFERS;
    TRY(align_trust(al, slot, &to, region.distance));
    return known ? OK : vec_push(&references->brackets, bracket, &al->cx->err);
}

/* A fault may lie within the tolerance, and grow beyond it later. Each step then agrees from the reference
 * before it, and the fault shows as by far the largest of those errors. Gives -1 unless some reference has
 * drifted so. */
static int find_onset(const Hunt *hunt) {
    const Placement *placements = hunt->references->placements;
    int largest = -1;
    for (int slot = 0; slot < hunt->plan->slot_count; slot++) {
        const Link *link = &hunt->al->links[slot];
        if (!link->bond || !is_settled(hunt, link->to.base))
            continue;
        if (placements[link->to.base].standing == STANDING_INHERITS)
            return largest >= 0 && hunt->al->links[largest].distance > ONSET_FACTOR * link->distance
                       ? hunt->al->links[largest].to.base
                       : link->to.base;
        largest = largest < 0 || link->distance > hunt->al->links[largest].distance ? slot : largest;
    }
    return -1;
}

static bool outputs_held(const Hunt *hunt) {
    for (int k = 0; k < hunt->plan->output_count; k++)
        if (hunt->holders[hunt->al->ours->root[hunt->plan->outputs[k].slot]] < 0)
            return false;
    return true;
}

/* With no result to go by, only the order of the references is left. */
static Status bracket_by_order(Hunt *hunt) {
    References *references = hunt->references;
    int after = references->count - 1;
    while (after >= 0 && !is_settled(hunt, after))
        after--;
    if (outputs_held(hunt) || after == references->count - 1)
        return OK;
    return vec_push(&references->brackets, ((Bracket){after, after + 1}), &references->cx->err);
}

static Status faults_hunt(Hunt *hunt) {
    References *references = hunt->references;
    for (int round = 0; round <= MOST_ROUNDS; round++) {
        TRY(suspects_find(&hunt->suspects, 0, hunt->plan->step_count));
        TRY(place_nearest(hunt));
        int wrong = round ? -1 : find_onset(hunt);
        if (wrong < 0 && round < MOST_ROUNDS && references_count(references, STANDING_UNMATCHED))
            TRY(find_wrong(hunt, &wrong));
        if (wrong < 0)
            break;
        TRY(bracket_add(hunt, wrong));
    }
    return references->brackets.count ? OK : bracket_by_order(hunt);
}

/* The report gives the distances of the model as it is, not as mended. */
static Status measure_unmended(const Hunt *hunt, int r) {
    References *references = hunt->references;
    Ctx *cx = references->cx;
    CTX_SCOPE(cx);
    Placement *placement = &references->placements[r];
    Value *value;
    TRY(store_get(hunt->al->free, placement->slot, &value));
    placement->likeness.distance = INFINITY;
    if (value->kind != VALUE_TENSOR || !metrics_possible(references->items[r].tensor, value))
        return OK;
    Tensor *expected =
        layout_apply(cx, &placement->likeness.layout, references->items[r].tensor, &value->shape);
    NEED(cx, expected);
    TRY(likeness_distance(cx, expected, &references->sketches[r], value, INFINITY,
                          &placement->likeness.distance));
    return metrics_measure(cx, expected, value, &placement->metrics);
}

Status faults_bracket(References *references, const Plan *plan, Value *const *inputs) {
    CLEANUP(hunt_close) Hunt hunt = {references, plan, .trials_left = MOST_TRIALS};
    TRY(hunt_open(&hunt, inputs));
    TRY(faults_hunt(&hunt));
    references->outputs_placed = outputs_held(&hunt);
    for (int r = 0; r < references->count; r++)
        if (references->placements[r].standing >= STANDING_DIFFERS)
            TRY(measure_unmended(&hunt, r));
    return OK;
}
