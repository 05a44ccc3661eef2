/* Links the candidate's initializers and inputs to the baseline. */
#include "blame/search.h"

/* Paired inputs should hold the same data, though perhaps in another layout or width. */
static Status match_input(Search *search, int slot, int base) {
    Ctx *cx = search->cx;
    CTX_SCOPE(cx);
    Value *got, *expected;
    Likeness likeness;
    TRY(store_get(search->store, slot, &got));
    TRY(store_get(search->baseline.store, base, &expected));
    TRY(likeness_measure(cx, expected, &search->baseline.sketches[base], got, 0.25, &likeness));
    if (likeness.distance > dtype_tolerance(got->dtype) + dtype_tolerance(expected->dtype)) {
        const char *warning = ctx_printf(cx,
                                         "The models were given different values for input '%s', and "
                                         "culprits are sought as if both had the baseline's.",
                                         search->plan->slots[slot].name);
        NEED(cx, warning);
        if (got->kind != expected->kind || got->count != expected->count ||
            !dtype_in(got->dtype, TYPES_REAL) || !dtype_in(expected->dtype, TYPES_REAL))
            return OK;
        TRY(vec_push(&search->findings->warnings, warning, &cx->err));
    }
    return link_substitute(search, &(Swap){slot, base, likeness.layout, got->shape}, MATCH_SIBLING);
}

Status match_identical_sources(Search *search) {
    for (int slot = 0; slot < search->plan->slot_count; slot++) {
        CTX_SCOPE(search->cx);
        Link *link = &search->links[slot];
        Value *value;
        int base;
        if (link_matched(link))
            continue;
        *link = UNLINKED;
        if (search->plan->slots[slot].producer >= 0)
            continue;
        TRY(store_get(search->store, slot, &value));
        TRY(baseline_find_identical(&search->baseline, value, &base));
        *link = link_of_value(UNLINKED, value);
        if (base >= 0)
            TRY(link_identical(search, slot, UNLINKED, base, MATCH_VALUE));
    }
    return OK;
}

/* An initializer may also be a result of the baseline's, folded. */
Status match_sources(Search *search) {
    const Plan *plan = search->plan;
    TRY(match_identical_sources(search));
    for (int slot = 0; slot < plan->slot_count; slot++) {
        CTX_SCOPE(search->cx);
        Value *value;
        if (plan->slots[slot].producer >= 0 || link_matched(&search->links[slot]))
            continue;
        TRY(store_get(search->store, slot, &value));
        TRY(sketch_take(search->cx, value, &search->links[slot].sketch));
    }
    for (int k = 0; k < plan->input_count; k++) {
        int paired = search->comparison->input_pairs[k];
        if (paired >= 0 && !link_matched(&search->links[plan->inputs[k]]))
            TRY(match_input(search, plan->inputs[k], search->baseline.plan->inputs[paired]));
    }
    return OK;
}
