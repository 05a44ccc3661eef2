/* From a pair of stretches that disagree to a recorded culprit. */
#include "blame/inquiry.h"

enum { MOST_NODES_SHOWN = 48 };

/* The stretch's last steps, or only the step that was proved to be at fault. */
static Status blamed_fill(Ctx *cx, const Plan *plan, const Stretch *stretch, bool only_focus,
                          Blamed *blamed) {
    size_t count = only_focus ? 1 : MIN(stretch->steps.count, MOST_NODES_SHOWN);
    NEED(cx, blamed->steps = CTX_NEW(cx, const Step *, count));
    blamed->step_count = (int)count;
    blamed->slot = stretch->end;
    for (size_t k = 0; k < count; k++)
        blamed->steps[k] =
            only_focus ? blamed->focus : &plan->steps[stretch->steps.items[stretch->steps.count - count + k]];
    return OK;
}

static bool blamed_holds_origin(const Blamed *blamed, const Step *step) {
    for (int k = 0; k < blamed->step_count; k++)
        if (blamed->steps[k]->origin == step->origin)
            return true;
    return false;
}

/* A fault shows again in each iteration of a loop, and in each branch that reads its result. */
static Culprit *find_earlier(const Inquiry *inquiry) {
    const Search *search = inquiry->search;
    const Culprit *culprit = &inquiry->culprit;
    VEC_EACH (earlier, &search->findings->culprits) {
        if (cause_is_logic(earlier->cause) != cause_is_logic(culprit->cause))
            continue;
        if (earlier->candidate.step_count &&
            step_resumes(culprit->candidate.focus,
                         earlier->candidate.steps[earlier->candidate.step_count - 1]))
            return earlier;
        if (culprit->candidate.focus && earlier->candidate.focus) {
            if (culprit->candidate.focus->origin == earlier->candidate.focus->origin)
                return earlier;
            continue;
        }
        VEC_EACH (index, &inquiry->core)
            if (blamed_holds_origin(&earlier->candidate, &search->plan->steps[*index]) &&
                !step_moves(&search->plan->steps[*index]))
                return earlier;
    }
    return NULL;
}

Status culprit_record(Inquiry *inquiry) {
    Search *search = inquiry->search;
    Ctx *cx = search->cx;
    Culprit *culprit = &inquiry->culprit, *earlier = find_earlier(inquiry);
    if (earlier) {
        earlier->repeats += strcmp(search->plan->slots[earlier->candidate.slot].path,
                                   search->plan->slots[inquiry->swap->slot].path) != 0;
        return OK;
    }
    text_add(&inquiry->message, ".");
    TRY(text_status(&inquiry->message, &cx->err));
    NEED(cx, culprit->message = ctx_string(cx, inquiry->message.bytes, inquiry->message.length));
    bool proved = inquiry->proved && !step_moves(&search->plan->steps[inquiry->core.items[0]]);
    TRY(blamed_fill(cx, search->plan, &inquiry->stretches->candidate, proved && inquiry->core.count > 1,
                    &culprit->candidate));
    TRY(blamed_fill(cx, search->baseline.plan, &inquiry->stretches->baseline, false, &culprit->baseline));
    if (search->comparison->reproduce)
        TRY(reproducer_build(search, inquiry->stretches, inquiry->swap, &culprit->reproducer));
    return vec_push(&search->findings->culprits, *culprit, &cx->err);
}

/* A result that matches only in another layout is at fault once that layout reaches where it matters. */
static void explain_layout(Inquiry *inquiry) {
    const Search *search = inquiry->search;
    int slot = inquiry->swap->slot, base = inquiry->swap->base;
    const Step *step = slot_step(search->plan, slot);
    if (!search->links[slot].layout || step_moves(step) ||
        link_root(search, slot) != baseline_root(&search->baseline, base))
        return;
    inquiry_solve(inquiry, CAUSE_OPERATOR, step, slot_step(search->baseline.plan, base));
    text_add(&inquiry->message,
             " gives the baseline's result transposed, and no later node transposes it back");
}

static Status compare_single_steps(Inquiry *inquiry) {
    const Search *search = inquiry->search;
    if (!inquiry->core.count || !inquiry->base_core.count)
        return OK;
    const Step *step = &search->plan->steps[inquiry->core.items[inquiry->core.count - 1]];
    const Step *base_step =
        &search->baseline.plan->steps[inquiry->base_core.items[inquiry->base_core.count - 1]];
    bool single = (inquiry->core.count == 1 && inquiry->base_core.count == 1) ||
                  (step_moves(step) && step_moves(base_step) && step_same_operator(step, base_step));
    return single ? explain_by_comparing(inquiry, step, base_step) : OK;
}

Status culprit_convict(Search *search, const Swap *swap) {
    LOCAL_STRETCHES(stretches);
    LOCAL_INQUIRY(inquiry);
    double distance;
    bool by_precision = false;
    TRY(stretches_collect(search, swap->slot, swap->base, false, &stretches));
    TRY(stretches_replay(search, &stretches, swap, &(Replay){0}, &distance));
    TRY(inquiry_open(&inquiry, search, &stretches, swap, distance));
    if (distance == 0 && shape_equal(&swap->shape, &search->links[swap->slot].shape))
        return link_substitute(search, swap, MATCH_VALUE);
    TRY(precision_explains(&inquiry, &by_precision));
    by_precision |= rest_only_rounds(search, swap->slot);
    if (by_precision) { /* it is ranked with the other losses of precision */
        bool faulty;
        TRY(audit_insides(search, &stretches, &faulty));
        return link_substitute(search, swap, faulty ? MATCH_SUBSTITUTE : MATCH_SIBLING);
    }
    explain_layout(&inquiry);
    if (!inquiry.solved)
        TRY(compare_single_steps(&inquiry));
    if (!inquiry.solved) {
        TRY(repair_any(&inquiry));
        inquiry.proved = inquiry.solved;
    }
    if (!inquiry.solved)
        TRY(explain_by_outline(&inquiry));
    TRY(culprit_record(&inquiry));
    return link_substitute(search, swap, MATCH_SUBSTITUTE);
}
