#include "locate/suspects.h"

enum { TRIAL_STEPS = 200, /* that a substitution may take to heal */ HORIZON = 256 };

Status suspects_open(Suspects *suspects, Alignment *al) {
    const Plan *plan = al->plan, *base_plan = al->theirs->plan;
    const int *pairs = al->twins->output_pairs;
    *suspects = (Suspects){al, CTX_NEW(al->cx, bool, (size_t)plan->slot_count + 1),
                           indices_new(al->cx, plan->slot_count)};
    NEED(al->cx, suspects->doomed && suspects->goals);
    for (int k = 0; !pairs && k < plan->output_count; k++)
        suspects->goals[al->ours->root[plan->outputs[k].slot]] = UNKNOWN_GOAL;
    for (int k = base_plan->output_count - 1; pairs && k >= 0; k--)
        if (pairs[k] >= 0)
            suspects->goals[al->ours->root[plan->outputs[pairs[k]].slot]] = base_plan->outputs[k].slot;
    return OK;
}

Status suspects_find(Suspects *suspects, int from, int until) {
    Alignment *al = suspects->al;
    suspects->settled = until = MIN(until, al->plan->step_count - 1);
    TRY(align_settle(al, until));
    for (int index = until; index >= from; index--) {
        EACH_OUTPUT (slot, &al->plan->steps[index]) {
            bool reaches = suspects->goals[slot] >= 0 || al->links[slot].failed;
            if (al->ours->root[slot] != slot)
                continue;
            EACH_USER (user, al->ours, slot)
                EACH_OUTPUT (result, &al->plan->steps[*user])
                    reaches |= *user > until || suspects->doomed[result];
            suspects->doomed[slot] = reaches && !al->links[slot].bond;
        }
    }
    return OK;
}

typedef struct Trying {
    const Suspects *suspects;
    Table mixed; /* results in which the substitute has met other values */
} Trying;

static void trying_close(Trying *trying) {
    table_free(&trying->mixed);
}

/* A step that only works on the substitute agrees whatever that is, so it shows nothing. */
static bool is_mixed(const Trying *trying, const Step *step, const Table *fresh) {
    const Alignment *al = trying->suspects->al;
    EACH_INPUT (input, step) {
        const Outline *outline = &align_link(al, input)->to.outline;
        if (table_get(fresh, (uint64_t)al->ours->root[input]) < 0
                ? dtype_is_float(outline->dtype) &&
                      shape_product(&outline->shape, 0, outline->shape.rank) >= 4
                : table_get(&trying->mixed, (uint64_t)al->ours->root[input]) >= 0)
            return true;
    }
    return false;
}

static bool meets_goal(const Suspects *suspects, int slot) {
    const Alignment *al = suspects->al;
    const Counterpart *to = &al->links[slot].to;
    int goal = suspects->goals[slot];
    return goal == UNKNOWN_GOAL ||
           (goal >= 0 && align_first(al, to->base) == align_first(al, goal) && !to->layout);
}

static Status judge_trial(void *owner, const Step *step, const Table *fresh, bool *heals) {
    Trying *trying = owner;
    const Suspects *suspects = trying->suspects;
    const Alignment *al = suspects->al;
    bool mixed = is_mixed(trying, step, fresh);
    EACH_OUTPUT (slot, step) {
        const Link *link = &al->links[slot];
        bool was_doomed = step - al->plan->steps > suspects->settled || suspects->doomed[slot];
        if (mixed && !link->bond)
            TRY(table_set(&trying->mixed, (uint64_t)slot, 1, &al->cx->err));
        if (!link->bond || !was_doomed || table_get(fresh, (uint64_t)slot) < 0)
            continue;
        *heals |= meets_goal(suspects, slot) ||
                  (sketch_tells(&al->oracle->sketches[link->to.base]) && al->ours->live[slot] &&
                   !step_moves(step) && (mixed || (link->bond == BOND_VALUE && step->input_count > 2)));
    }
    return OK;
}

static Status try_once(Suspects *suspects, int slot, const Counterpart *to, int *healed) {
    CLEANUP(trying_close) Trying trying = {suspects};
    return align_try(suspects->al, slot, to, TRIAL_STEPS, judge_trial, &trying, healed);
}

Status suspects_try(Suspects *suspects, int slot, const Counterpart *to, bool *heals) {
    int healed;
    TRY(try_once(suspects, slot, to, &healed));
    if (healed > suspects->settled) { /* what healed may not have been ill */
        TRY(suspects_find(suspects, suspects->al->plan->slots[slot].producer, healed + HORIZON));
        healed = -1;
        if (suspects->doomed[slot])
            TRY(try_once(suspects, slot, to, &healed));
    }
    *heals = healed >= 0;
    return OK;
}
