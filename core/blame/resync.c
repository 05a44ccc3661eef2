/* The resynchronised pass over the candidate.
 *
 * A step waits once it is a horizon's length past the last match: the insides of a fusion are
 * vindicated sooner than that, and there is no use in running on from a fault. When all that is left
 * waits, a substitution is sought. If none heals, the horizon doubles. */
#include "base/queue.h"
#include "blame/inquiry.h"

enum { FIRST_HORIZON = 14, MOST_SUBSTITUTIONS = 1000, MOST_ITERATIONS_HEALED = 10000 };

typedef struct Resync {
    Search *search;
    IntVec ready, waiting;
    Table namesakes; /* of the results that leave a loop's iteration */
    bool *ran;       /* by step */
    int ran_count, horizon, iterations_healed;
    bool beyond_horizon; /* some step waits for that reason, not because it failed */
} Resync;

static void resync_close(Resync *resync) {
    vec_free(&resync->ready);
    vec_free(&resync->waiting);
    table_free(&resync->namesakes);
}

static bool inputs_done(const Search *search, const Step *step) {
    for (int k = step->input_count - 1; k >= 0; k--)
        if (step->inputs[k] >= 0 && !search->links[step->inputs[k]].done)
            return false;
    return true;
}

static bool is_beyond_horizon(const Resync *resync, const Step *step) {
    EACH_INPUT (input, step)
        if (resync->search->roles[input].live && resync->search->links[input].depth > resync->horizon)
            return true;
    return false;
}

static Status queue_readers(Resync *resync, int slot) {
    EACH_READER (reader, resync->search->plan, slot)
        if (!resync->ran[*reader])
            TRY(queue_push(&resync->ready, *reader, &resync->search->cx->err));
    return OK;
}

/* Frees the unmatched values behind a match, once nothing else waits to read them. */
static void forget_insides(Resync *resync, const Step *step, int *budget) {
    Search *search = resync->search;
    EACH_INPUT (input, step) {
        const Slot *slot = &search->plan->slots[input];
        if (link_matched(&search->links[input]) || slot->producer < 0 ||
            !resync->ran[slot->readers[slot->reader_count - 1]] || --*budget < 0)
            continue;
        store_forget(search->store, input);
        forget_insides(resync, slot_step(search->plan, input), budget);
    }
}

static Status resync_heal(Resync *resync, Swap *swap);

static Status resync_step(Resync *resync, int index) {
    Search *search = resync->search;
    const Step *step = &search->plan->steps[index];
    if (resync->ran[index] || !inputs_done(search, step))
        return OK;
    bool beyond = is_beyond_horizon(resync, step);
    Status status = beyond ? OK : match_step(search, step);
    resync->beyond_horizon |= beyond;
    /* A step may fail because of a fault before it. If not, the free-running pass reports it. */
    if (beyond || status_is_refusal(status))
        return vec_push(&resync->waiting, index, &search->cx->err);
    TRY(status);
    resync->ran[index] = true;
    search->comparison->tell(search->comparison->listener, "matching",
                             (double)++resync->ran_count / search->plan->step_count);
    EACH_OUTPUT (slot, step) {
        if (link_matched(&search->links[slot]) && search->roles[slot].live) {
            TRY(audit_match(search, slot));
            forget_insides(resync, step, &(int){32});
        }
        TRY(queue_readers(resync, slot));
    }
    EACH_OUTPUT (slot, step) {
        Swap swap = {.slot = -1};
        if (search->links[slot].done && resync->iterations_healed < MOST_ITERATIONS_HEALED)
            TRY(iteration_check(search, &resync->namesakes, slot, &swap));
        resync->iterations_healed += swap.slot >= 0;
        if (swap.slot >= 0)
            TRY(resync_heal(resync, &swap));
    }
    return OK;
}

static Status resync_advance(Resync *resync) {
    VEC_EACH (index, &resync->waiting)
        TRY(queue_push(&resync->ready, *index, &resync->search->cx->err));
    resync->waiting.count = 0;
    resync->beyond_horizon = false;
    while (resync->ready.count)
        TRY(resync_step(resync, queue_pop(&resync->ready)));
    return OK;
}

/* Whether a step's results stand, whatever is substituted before it. A loose match, or one in another shape
 * or layout, may be an effect of the fault. */
static bool step_is_settled(const Search *search, const Step *step) {
    EACH_OUTPUT (slot, step) {
        const Link *link = &search->links[slot];
        if (link->match == MATCH_SUBSTITUTE)
            return true;
        if (link->like < 0 || link->distance > TOLERANCE_FLOAT32 || step_moves(step) || link->idle ||
            !search->roles[slot].live || link_misses_goal(search, slot))
            return false;
    }
    return true;
}

/* Undoes what was computed from a slot's old value. */
static Status resync_undo(Resync *resync, int slot) {
    Search *search = resync->search;
    CLEANUP(vec_free) IntVec changed = {0};
    TRY(vec_push(&changed, slot, &search->cx->err));
    while (changed.count) {
        int from = changed.items[--changed.count];
        EACH_READER (reader, search->plan, from) {
            const Step *step = &search->plan->steps[*reader];
            if (!resync->ran[*reader] || step_is_settled(search, step))
                continue;
            resync->ran[*reader] = false;
            resync->ran_count--;
            EACH_OUTPUT (output, step) {
                link_store(search, output, &UNLINKED);
                store_forget(search->store, output);
                TRY(vec_push(&changed, output, &search->cx->err));
            }
        }
    }
    return queue_readers(resync, slot);
}

static bool resync_is_finished(const Resync *resync) {
    const Search *search = resync->search;
    for (int k = 0; k < search->plan->output_count; k++)
        if (link_misses_goal(search, search->plan->outputs[k].slot))
            return false;
    return !resync->waiting.count;
}

static Status resync_heal(Resync *resync, Swap *swap) {
    TRY(narrow_swap(resync->search, swap));
    TRY(culprit_convict(resync->search, swap));
    resync->horizon = FIRST_HORIZON;
    return resync_undo(resync, swap->slot);
}

Status resync_run(Search *search) {
    Ctx *cx = search->cx;
    CLEANUP(resync_close)
    Resync resync = {search, .ran = CTX_NEW(cx, bool, (size_t)search->plan->step_count),
                     .horizon = FIRST_HORIZON};
    NEED(cx, resync.ran);
    TRY(match_sources(search));
    TRY(iterations_index(search, &resync.namesakes));
    for (int index = 0; index < search->plan->step_count; index++)
        TRY(resync_step(&resync, index));

    /* Topology alone may convict only when it is known that the values never agree again. */
    bool eager = false;
    for (int substitutions = 0;;) {
        TRY(resync_advance(&resync));
        if (resync_is_finished(&resync))
            return OK;
        Swap swap = {.slot = -1};
        bool proven = false;
        eager |= !resync.beyond_horizon;
        if (substitutions < MOST_SUBSTITUTIONS)
            TRY(substitute_find(search, eager, &swap, &proven));
        if (swap.slot >= 0) {
            TRY(resync_heal(&resync, &swap));
            substitutions++;
            eager = !proven;
        } else if (resync.beyond_horizon) {
            resync.horizon *= 2;
        } else {
            return OK;
        }
    }
}
