/* Pairs the weights that are not identical, by use and then by value, and says how they differ. */
#include "blame/results.h"
#include "blame/stretch.h"

static bool are_free_weights(const Search *search, const Pairs *pairs, int slot, int base) {
    int weight = search->roles[slot].weight, base_weight = search->baseline.roles[base].weight;
    return weight >= 0 && base_weight >= 0 && pairs->base[weight] < 0 && pairs->slot[base_weight] < 0 &&
           search->links[slot].done && !link_matched(&search->links[weight]) &&
           search->links[slot].sketch.count == search->baseline.sketches[base].count;
}

/* Compares the two as their steps read them, so after any dequantising. */
static Status pair_by_use(Search *search, Pairs *pairs, int slot, int base) {
    Ctx *cx = search->cx;
    CTX_SCOPE(cx);
    Findings *findings = search->findings;
    int weight = search->roles[slot].weight, base_weight = search->baseline.roles[base].weight;
    DType stored = search->links[weight].dtype;
    Value *got, *expected;
    TRY(store_get(search->store, slot, &got));
    TRY(store_get(search->baseline.store, base, &expected));
    pairs_join(pairs, weight, base_weight);
    bool quantised = !dtype_is_float(stored) && dtype_is_float(expected->dtype);
    if ((quantised && !dtype_is_float(got->dtype)) ||
        difference_is_rounding(expected, got, weight_step(search, slot, base))) {
        findings->weights_rounded++;
        pairs->ways[weight] = WAY_ROUNDED;
        NEED(cx, pairs->notes[weight] =
                     ctx_printf(cx, "%s to %s", quantised ? "quantised" : "rounded", dtype_name(stored)));
        return OK;
    }
    LOCAL_TEXT(text);
    pairs->ways[weight] = WAY_CHANGED;
    TRY(difference_describe(cx, expected, got, &text, &(bool){0}));
    NEED(cx, pairs->notes[weight] = ctx_string(cx, text_string(&text), text.length));
    WeightChange change = {search->baseline.plan->slots[base_weight].name, search->plan->slots[weight].name,
                           pairs->notes[weight]};
    /* A loop's constant is there once for each iteration. */
    if (strchr(search->plan->slots[weight].path, '['))
        VEC_EACH (listed, &findings->weights_changed)
            if (listed->candidate == change.candidate)
                return OK;
    return vec_push(&findings->weights_changed, change, &cx->err);
}

/* The only operand of the baseline's stretch that can be this weight, or -1. */
static int only_counterpart(const Search *search, const Pairs *pairs, const Stretch *stretch, int slot) {
    int found = -1;
    VEC_EACH (index, &stretch->steps) {
        const Step *step = &search->baseline.plan->steps[*index];
        if (step->outputs[0] >= 0 && search->baseline.roles[step->outputs[0]].weight >= 0)
            continue;
        EACH_INPUT (base, step) {
            if (!are_free_weights(search, pairs, slot, base) || base == found)
                continue;
            if (found >= 0)
                return -1;
            found = base;
        }
    }
    return found;
}

static Status pair_in_stretches(Search *search, Pairs *pairs, int end) {
    LOCAL_STRETCHES(stretches);
    TRY(stretches_collect(search, end, search->links[end].base, false, &stretches));
    VEC_EACH (index, &stretches.candidate.steps) {
        const Step *step = &search->plan->steps[*index];
        if (step_moves(step))
            continue;
        EACH_INPUT (slot, step) {
            int base = search->links[slot].sketch.count >= 16
                           ? only_counterpart(search, pairs, &stretches.baseline, slot)
                           : -1;
            if (base >= 0)
                TRY(pair_by_use(search, pairs, slot, base));
        }
    }
    return OK;
}

static Status pair_operands_of(Search *search, Pairs *pairs, int result) {
    const Link *link = &search->links[result];
    const Step *step = slot_step(search->plan, result),
               *base_step = slot_step(search->baseline.plan, link->base);
    if (!base_step || !step_same_operator(step, base_step))
        return pair_in_stretches(search, pairs, result);
    for (int k = 0; k < MIN(step->input_count, base_step->input_count); k++)
        if (step->inputs[k] >= 0 && base_step->inputs[k] >= 0 &&
            are_free_weights(search, pairs, step->inputs[k], base_step->inputs[k]))
            TRY(pair_by_use(search, pairs, step->inputs[k], base_step->inputs[k]));
    return link->match == MATCH_SIBLING ? OK : pair_in_stretches(search, pairs, result);
}

/* A weight that is stored transposed or in another width, wherever it is used. */
static Status pair_by_value(Search *search, Pairs *pairs, int slot) {
    Baseline *baseline = &search->baseline;
    const Link *link = &search->links[slot];
    double limit = MAX(rounding_distance(link->dtype), 1e-6);
    int found[4],
        count = sketch_index_find(&baseline->index, &link->sketch, limit, found, (int)COUNT_OF(found));
    for (int k = 0; k < count && pairs->base[slot] < 0; k++) {
        CTX_SCOPE(search->cx);
        int base = found[k];
        Value *expected;
        Likeness likeness;
        if (baseline->roles[base].weight != base || pairs->slot[base] >= 0)
            continue;
        TRY(store_get(baseline->store, base, &expected));
        TRY(likeness_measure(search->cx, expected, &baseline->sketches[base],
                             search->plan->slots[slot].constant, limit, &likeness));
        if (likeness.distance > limit)
            continue;
        TRY(link_substitute(search, &(Swap){slot, base, likeness.layout, link->shape}, MATCH_VALUE));
        pairs_join(pairs, slot, base);
        pairs->notes[slot] = likeness.layout.shape.rank ? "stored transposed" : NULL;
    }
    return OK;
}

Status weights_pair(Search *search, Pairs *pairs) {
    const Plan *plan = search->plan;
    for (int slot = 0; slot < plan->slot_count; slot++) {
        const Link *link = &search->links[slot];
        const Step *step = slot_step(plan, slot);
        bool faulty = link->match == MATCH_SUBSTITUTE;
        if (step && link_matched(link) && link->match != MATCH_TWIN && (faulty || search->roles[slot].live) &&
            (faulty || link->match == MATCH_SIBLING))
            TRY(pair_operands_of(search, pairs, slot));
    }
    for (int slot = 0; slot < plan->slot_count; slot++)
        if (plan->slots[slot].constant && !link_matched(&search->links[slot]) && pairs->base[slot] < 0 &&
            search->links[slot].sketch.count > 1)
            TRY(pair_by_value(search, pairs, slot));
    for (int slot = 0; slot < plan->slot_count; slot++) {
        const Link *link = &search->links[slot];
        if (link->match == MATCH_VALUE && search->roles[slot].live && slot_step(plan, slot) &&
            link->distance > 0)
            TRY(pair_operands_of(search, pairs, slot));
        search->findings->weights_agreeing +=
            plan->slots[slot].constant && link_matched(link) && pairs->base[slot] >= 0;
    }
    return OK;
}
