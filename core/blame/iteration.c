/* A fault in a loop's body strikes again before any substitution can show that it heals, and one
 * iteration's results may be another's in the baseline. So what leaves an iteration is held at once
 * against its namesake in the same iteration of the baseline. */
#include "blame/search.h"
#include "eval/control.h"

enum { WELL_TRIED = 16 }; /* iterations after which a body's logic has had its chance to show */

static bool leaves_iteration(const Plan *plan, int slot) {
    const char *path = plan->slots[slot].path;
    if (strchr(path, '['))
        EACH_READER (reader, plan, slot)
            if (strncmp(plan->steps[*reader].path, path, strlen(path)) != 0)
                return true;
    return false;
}

Status iterations_index(Search *search, Table *namesakes) {
    const Plan *plan = search->baseline.plan;
    for (int base = 0; base < plan->slot_count; base++)
        if (search->baseline.roles[base].live && leaves_iteration(plan, base))
            TRY(table_set(namesakes, slot_key(&plan->slots[base]), base, &search->cx->err));
    return OK;
}

Status iteration_check(Search *search, const Table *namesakes, int slot, Swap *swap) {
    const Link *link = &search->links[slot];
    const Slot *place = &search->plan->slots[slot];
    int base = namesakes->count ? table_get(namesakes, slot_key(place)) : -1;
    *swap = (Swap){-1, base, .shape = link->shape};
    if (base < 0 || !search->roles[slot].live || link->kind != VALUE_TENSOR ||
        link_is_like(search, slot, base) || !leaves_iteration(search->plan, slot))
        return OK;
    const Side *side = search->baseline.sides[base];
    /* A match within the same iteration is no accident: there the names mislead. */
    bool renamed =
        link_matched(link) && strcmp(search->baseline.plan->slots[link->base].path, place->path) == 0;
    if (renamed || !shape_equal(&side->shape, &link->shape) || !can_stand_in(side, link))
        return OK;
    CTX_SCOPE(search->cx);
    Value *expected, *got;
    double distance;
    TRY(store_get(search->baseline.store, base, &expected));
    TRY(link_own_value(search, slot, &got));
    NEED(search->cx, got = link_real_value(search->cx, link, got));
    double limit = dtype_is_float(side->dtype) ? MAX(link->tolerance, dtype_tolerance(side->dtype)) : 0;
    TRY(likeness_distance(search->cx, expected, &search->baseline.sketches[base], got, limit, &distance));
    if (distance > limit)
        swap->slot = slot;
    return OK;
}

static bool step_is_rest(const Step *step) {
    return step && node_attr(step->node, FIRST_ITERATION);
}

bool step_resumes(const Step *step, const Step *other) {
    const char *bracket = step_is_rest(step) ? strrchr(step->path, '[') : NULL;
    return bracket && strncmp(step->path, other->path, (size_t)(bracket - step->path) + 1) == 0;
}

bool rest_only_rounds(const Search *search, int slot) {
    const Step *step = slot_step(search->plan, slot);
    return step_is_rest(step) && node_attr(step->node, FIRST_ITERATION)->i >= WELL_TRIED &&
           search->links[slot].tolerance > 2 * TOLERANCE_FLOAT32;
}
