/* Walks back through both models in step, to find where stretches of one form differ. */
#include "blame/stretch.h"

enum { MOST_COMPARED = 200 };

typedef struct Walker {
    Search *search;
    Departure *departure;
    IntVec seen;
} Walker;

static Status walk_results(Walker *walker, int slot, int base);

static Status walk_operand(Walker *walker, int slot, int base, bool *differs) {
    Search *search = walker->search;
    bool agrees;
    TRY(match_operand(search, slot, base, &agrees));
    if (agrees)
        return OK;
    if (slot < 0 || base < 0 || !search->roles[slot].live || !search->baseline.roles[base].live ||
        link_matched(&search->links[slot])) {
        *differs = true;
        return OK;
    }
    return walk_results(walker, slot, base);
}

static Status walk_results(Walker *walker, int slot, int base) {
    Search *search = walker->search;
    Departure *departure = walker->departure;
    const Step *step = slot_step(search->plan, slot), *base_step = slot_step(search->baseline.plan, base);
    if (list_holds(&walker->seen, slot) || departure->count < 0)
        return OK;
    if (!step || !base_step || step->input_count != base_step->input_count ||
        walker->seen.count > MOST_COMPARED || step_moves(step) != step_moves(base_step) ||
        !shape_equal(&search->links[slot].shape, &search->baseline.sides[base]->shape)) {
        departure->count = -1;
        return OK;
    }
    TRY(vec_push(&walker->seen, slot, &search->cx->err));
    bool differs = false;

    for (int k = 0; k < step->input_count; k++)
        TRY(walk_operand(walker, step->inputs[k], base_step->inputs[k], &differs));
    /* Another operator on other operands is another form. */
    if (differs && !step_same_operator(step, base_step))
        departure->count = -1;
    differs |= !step_same_function(step, base_step) && !step_moves(step);
    if (differs && departure->count >= 0 && (!departure->count++ || slot < departure->slot))
        *departure = (Departure){departure->count, slot, base};
    return OK;
}

Status stretches_departure(Search *search, int slot, int base, Departure *departure) {
    Walker walker = {search, departure};
    *departure = (Departure){0};
    Status status = walk_results(&walker, slot, base);
    vec_free(&walker.seen);
    return status;
}
