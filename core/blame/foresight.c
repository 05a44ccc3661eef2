/* Foresees which baseline results the search will not look at, so that their memory is reused. Keeping
 * them all costs as much as a third of an inference in fresh pages. Names guide this, which is safe:
 * after a wrong guess, the store recomputes the value. */
#include "blame/search.h"

/* `twins` has, by candidate slot, the baseline slot that is sure to hold the same value, or -1. */
static bool is_twin(const Search *search, const int *twins, const Step *step, const Step *base_step) {
    if (!base_step || !step_same_function(step, base_step) || step->opset != base_step->opset ||
        step->output_count != base_step->output_count)
        return false;
    EACH_INPUT (input, step) {
        int base = base_step->inputs[input_at];
        bool is_source = base >= 0 && search->baseline.plan->slots[base].producer < 0;
        if (base < 0 || (is_source ? !link_is_like(search, input, base) : twins[input] != base))
            return false;
    }
    return true;
}

/* Marks the baseline steps that the candidate will take over without computing them. */
static Status find_shared_steps(Search *search, bool *shared) {
    const Plan *plan = search->plan, *base_plan = search->baseline.plan;
    LOCAL_TABLE(names);
    int *twins = ctx_scratch(search->cx, (size_t)plan->slot_count, sizeof(int));
    NEED(search->cx, twins);
    memset(twins, -1, (size_t)plan->slot_count * sizeof(int));
    for (int base = 0; base < base_plan->slot_count; base++)
        TRY(table_set(&names, slot_key(&base_plan->slots[base]), base, &search->cx->err));
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        int base = step->output_count && step->outputs[0] >= 0
                       ? table_get(&names, slot_key(&plan->slots[step->outputs[0]]))
                       : -1;
        if (base < 0 || !is_twin(search, twins, step, slot_step(base_plan, base)))
            continue;
        shared[base_plan->slots[base].producer] = true;
        EACH_OUTPUT (slot, step)
            twins[slot] = slot_step(base_plan, base)->outputs[slot_at];
    }
    return OK;
}

Status foresee_spare_results(Search *search) {
    enum { STEPS_BACK = 2 }; /* how far explaining a culprit looks behind it, moves apart */
    Ctx *cx = search->cx;
    CTX_SCOPE(cx);
    const Plan *plan = search->baseline.plan;
    bool *shared = CTX_NEW(cx, bool, (size_t)plan->step_count);
    int *interest = CTX_NEW(cx, int, (size_t)plan->slot_count);
    NEED(cx, shared && interest);
    TRY(find_shared_steps(search, shared));
    for (int base = plan->slot_count - 1; base >= 0; base--) {
        const Step *step = slot_step(plan, base);
        if (!step)
            continue;
        bool own = !shared[plan->slots[base].producer];
        int passed_on = own ? STEPS_BACK : interest[base] - !step_moves(step);
        search->baseline.known[base].spare =
            !own && !interest[base] && !plan->slots[base].is_output && search->baseline.roles[base].live;
        EACH_INPUT (input, step)
            interest[input] = MAX(interest[input], passed_on);
    }
    return OK;
}
