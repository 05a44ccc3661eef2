/* Explains a culprit by what can be seen from outside its stretches. */
#include "blame/inquiry.h"

static bool core_has_operator(const Plan *plan, const IntVec *core, const Step *step) {
    VEC_EACH (index, core)
        if (step_same_operator(&plan->steps[*index], step))
            return true;
    return false;
}

static void list_operators(const Plan *plan, const IntVec *core, Text *text) {
    enum { MOST_LISTED = 8 };
    for (size_t k = 0; k < MIN(core->count, MOST_LISTED); k++)
        text_printf(text, "%s%s", k ? ", " : "", plan->steps[core->items[k]].node->op_type);
    if (core->count > MOST_LISTED)
        text_printf(text, " and %zu more", core->count - MOST_LISTED);
    if (!core->count)
        text_add(text, "nothing");
}

/* A start of the candidate's stretch that the baseline's lacks, and the reverse; -1 where there is none. */
static void find_odd_starts(const Inquiry *inquiry, int *slot, int *base) {
    const Search *search = inquiry->search;
    const IntVec *ours = &inquiry->stretches->candidate.starts,
                 *theirs = &inquiry->stretches->baseline.starts;
    *slot = *base = -1;
    VEC_EACH (start, ours) {
        bool shared = false;
        VEC_EACH (other, theirs)
            shared |= link_root(search, *start) == baseline_root(&search->baseline, *other);
        *slot = shared ? *slot : *start;
    }
    VEC_EACH (other, theirs) {
        bool shared = false;
        VEC_EACH (start, ours)
            shared |= link_root(search, *start) == baseline_root(&search->baseline, *other);
        *base = shared ? *base : *other;
    }
}

static const Step *last_step(const Plan *plan, const IntVec *core) {
    return core->count ? &plan->steps[core->items[core->count - 1]] : NULL;
}

/* Whether the candidate's stretch uses float constants that the baseline has nowhere. */
static bool has_own_weights(const Inquiry *inquiry) {
    const Search *search = inquiry->search;
    VEC_EACH (index, &inquiry->stretches->candidate.steps)
        EACH_INPUT (input, &search->plan->steps[*index])
            if (!search->roles[input].live && !link_matched(&search->links[input]) &&
                dtype_is_float(search->links[input].dtype))
                return true;
    return false;
}

/* A step that both stretches have, with a weight that the baseline has nowhere. Around it, the
 * operators may well differ, since a converter folds them into weights. */
static const Step *step_with_other_weight(const Inquiry *inquiry) {
    const Search *search = inquiry->search;
    VEC_EACH (index, &inquiry->core) {
        const Step *step = &search->plan->steps[*index];
        EACH_INPUT (input, step)
            if (search->roles[input].weight >= 0 && !link_matched(&search->links[input]) &&
                search->links[input].shape.rank > 1 &&
                core_has_operator(search->baseline.plan, &inquiry->base_core, step))
                return step;
    }
    return NULL;
}

static bool explain_opset(Inquiry *inquiry, const Step *step, const Step *base_step) {
    if (inquiry->core.count != 1 || inquiry->base_core.count != 1 || !step_same_operator(step, base_step) ||
        step->def == base_step->def)
        return false;
    inquiry_solve(inquiry, CAUSE_OPSET, step, base_step);
    text_printf(&inquiry->message,
                ": %s changed meaning at opset %d, and the candidate has opset %d, the baseline %d",
                step->node->op_type, MAX(step->def->since, base_step->def->since), step->opset,
                base_step->opset);
    return true;
}

static void describe_operators(Inquiry *inquiry, const Step *step, const Step *base_step,
                               bool same_operators) {
    const Plan *plan = inquiry->search->plan, *base_plan = inquiry->search->baseline.plan;
    if (base_step && step_moves(step) && !step_moves(base_step)) {
        text_add(&inquiry->message, " only passes its input on, where the baseline computes ");
        list_operators(base_plan, &inquiry->base_core, &inquiry->message);
    } else if (!base_step || (step_moves(base_step) && !step_moves(step))) {
        text_add(&inquiry->message, " has no counterpart in the baseline");
    } else if (!same_operators) {
        text_add(&inquiry->message, ": the candidate computes ");
        list_operators(plan, &inquiry->core, &inquiry->message);
        text_add(&inquiry->message, " where the baseline computes ");
        list_operators(base_plan, &inquiry->base_core, &inquiry->message);
    }
}

Status explain_by_outline(Inquiry *inquiry) {
    Search *search = inquiry->search;
    const Plan *plan = search->plan, *base_plan = search->baseline.plan;
    const Step *step = last_step(plan, &inquiry->core),
               *base_step = last_step(base_plan, &inquiry->base_core);
    step = step ? step : slot_step(plan, inquiry->swap->slot);
    int odd, base_odd;
    find_odd_starts(inquiry, &odd, &base_odd);
    if (odd >= 0 && base_odd >= 0) {
        inquiry_solve(inquiry, CAUSE_WIRING, step, base_step);
        explain_wiring(inquiry, odd, base_odd);
        return OK;
    }
    if (base_step && explain_opset(inquiry, step, base_step))
        return OK;

    CTX_SCOPE(search->cx);
    LOCAL_TEXT(effect);
    Value *got, *expected;
    bool patterned, same_operators = inquiry->core.count == inquiry->base_core.count;
    TRY(link_own_value(search, inquiry->swap->slot, &got));
    TRY(swap_value(search, inquiry->swap, &expected));
    NEED(search->cx, got = link_real_value(search->cx, &search->links[inquiry->swap->slot], got));
    TRY(difference_describe(search->cx, expected, got, &effect, &patterned));
    VEC_EACH (index, &inquiry->core)
        same_operators &= core_has_operator(base_plan, &inquiry->base_core, &plan->steps[*index]);
    const Step *weighted = step_with_other_weight(inquiry);
    bool by_weight = has_own_weights(inquiry) && base_odd < 0 &&
                     (same_operators || weighted || (patterned && got->count > 6));
    step = by_weight && weighted ? weighted : step;
    inquiry_solve(inquiry,
                  by_weight        ? CAUSE_WEIGHT
                  : same_operators ? CAUSE_UNKNOWN
                                   : CAUSE_OPERATOR,
                  step, base_step);
    inquiry->culprit.candidate.focus = inquiry->culprit.baseline.focus = NULL;
    if (by_weight)
        text_add(&inquiry->message, " computes with other constants than the baseline");
    else
        describe_operators(inquiry, step, base_step, same_operators);
    text_printf(&inquiry->message, "; its result %s", text_string(&effect));
    return OK;
}
