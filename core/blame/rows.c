/* Lists the rows of a graph alignment. They follow the baseline's order, and what only the candidate has
 * stands before the first pair that it leads to. */
#include "blame/results.h"

enum { ITERATIONS_SHOWN = 2 };

typedef struct Lister {
    Search *search;
    const Pairs *pairs;
    const Actual *actual;
    int *culprits; /* by candidate slot, as Row has it */
    Table shown;   /* how many rows each node of a loop has had */
} Lister;

static void lister_close(Lister *lister) {
    table_free(&lister->shown);
}

/* Of a loop, the first iterations show, and after them each node's first departure. */
static Status is_folded(Lister *lister, const Row *row, bool *folded) {
    const Side *side = row->baseline ? row->baseline : row->candidate;
    *folded = false;
    if (!side->step || !strchr(side->path, '[') || row->culprit)
        return OK;
    uint64_t key = hash_mix(hash_text(side->name, (uintptr_t)side->step->origin), (uint64_t)row->mark);
    int shown = MAX(0, table_get(&lister->shown, key));
    *folded = shown >= (row->mark == '=' ? ITERATIONS_SHOWN : 1);
    return table_set(&lister->shown, key, shown + 1, &lister->search->cx->err);
}

static Status add_row(Lister *lister, Row row) {
    Findings *findings = lister->search->findings;
    bool folded;
    TRY(is_folded(lister, &row, &folded));
    findings->folded_rows += folded;
    return folded ? OK : vec_push(&findings->rows, row, &lister->search->cx->err);
}

static Row row_of(const Lister *lister, int slot, const Side *base_side, const Side *side) {
    const Link *link = &lister->search->links[slot];
    const Actual *actual = &lister->actual[slot];
    int culprit = lister->culprits[slot];
    if (!base_side)
        return (Row){'+', NULL, side, .culprit = culprit};
    bool faulty = culprit && cause_is_logic(lister->search->findings->culprits.items[culprit - 1].cause) &&
                  lister->search->findings->culprits.items[culprit - 1].candidate.slot == slot;
    Row row = {actual->agrees && !faulty ? '=' : '~', base_side,         side, actual->metrics, link->local,
               .note = lister->pairs->notes[slot],    .culprit = culprit};
    if (link->layout && base_side->slot == link->base)
        row.layout = link->layout;
    if (side->step && (step_flags(side->step) & OP_RANDOM))
        row.note = "random, so not comparable";
    if (lister->pairs->ways[slot] == WAY_ROUNDED || lister->pairs->ways[slot] == WAY_CHANGED) {
        row.mark = lister->pairs->ways[slot] == WAY_ROUNDED ? '=' : '~';
        /* Quantised weights are stored as integers, which it makes no sense to subtract from floats. */
        row.metrics = dtype_is_float(side->dtype) == dtype_is_float(base_side->dtype) ? row.metrics : NULL;
    }
    return row;
}

static Status add_pair(Lister *lister, int slot, const Side *base_side, const Side *side) {
    Row row = row_of(lister, slot, base_side, side);
    const Link *link = &lister->search->links[slot];
    if (base_side && link->exact)
        NEED(lister->search->cx,
             row.local_metrics = metrics_of_equals(lister->search->cx, link->sketch.count));
    else if (!side->step)
        row.local_metrics = row.metrics;
    row.charted = row.metrics && side->step && link_matched(link) &&
                  (row.culprit || (lister->search->roles[slot].live &&
                                   !lister->search->baseline.sketches[link->base].masked));
    return add_row(lister, row);
}

static Status add_baseline_slot(Lister *lister, int base) {
    const Side *side = lister->search->baseline.sides[base];
    int slot = lister->pairs->slot[base];
    if (slot >= 0 && lister->actual[slot].side)
        return add_pair(lister, slot, side, lister->actual[slot].side);
    return add_row(lister, (Row){'-', side});
}

static Status add_outputs(Lister *lister) {
    Search *search = lister->search;
    Ctx *cx = search->cx;
    const Plan *plan = search->plan, *base_plan = search->baseline.plan;
    Value **outputs = search->findings->candidate_outputs;
    bool *paired = CTX_NEW(cx, bool, (size_t)plan->output_count);
    NEED(cx, paired);
    for (int k = 0; k < base_plan->output_count; k++) {
        int other = outputs ? search->comparison->output_pairs[k] : -1;
        Row row = {other >= 0 ? '~' : '-',
                   side_of_output(cx, base_plan, k, search->baseline.sides[base_plan->outputs[k].slot])};
        NEED(cx, row.baseline);
        if (other >= 0) {
            const Link *link = &search->links[plan->outputs[other].slot];
            paired[other] = true;
            row.local_metrics = link->local;
            if (link->exact)
                NEED(cx, row.local_metrics = metrics_of_equals(cx, link->sketch.count));
            NEED(cx, row.candidate =
                         side_of_output(cx, plan, other, lister->actual[plan->outputs[other].slot].side));
        }
        TRY(vec_push(&search->findings->rows, row, &cx->err));
    }
    for (int k = 0; outputs && k < plan->output_count; k++) {
        const Side *side =
            paired[k] ? NULL : side_of_output(cx, plan, k, lister->actual[plan->outputs[k].slot].side);
        if (!paired[k])
            NEED(cx, side);
        if (side)
            TRY(vec_push(&search->findings->rows, ((Row){'+', NULL, side}), &cx->err));
    }
    return OK;
}

typedef struct Placed {
    int place, slot;
} Placed;

static int placed_order(const void *first, const void *second) {
    const Placed *a = first, *b = second;
    return a->place != b->place ? a->place - b->place : a->slot - b->slot;
}

/* Initializers and inputs stand with their own kind. */
static int place_of(const Lister *lister, int slot) {
    const Plan *base_plan = lister->search->baseline.plan;
    int inputs_end = base_plan->input_count ? base_plan->inputs[base_plan->input_count - 1] + 1
                                            : base_plan->model->graph.initializer_count;
    SlotKind kind = lister->search->plan->slots[slot].kind;
    if (kind == SLOT_RESULT || *lister->search->plan->slots[slot].path)
        return MAX(inputs_end, lister->pairs->places[slot]);
    return kind == SLOT_INPUT ? inputs_end : inputs_end - base_plan->input_count;
}

static void count_coverage(const Lister *lister) {
    const Search *search = lister->search;
    Findings *findings = search->findings;
    for (int slot = 0; slot < search->plan->slot_count; slot++) {
        bool counts = search->roles[slot].live && slot_step(search->plan, slot);
        findings->candidate_coverage.results += counts;
        findings->candidate_coverage.matched += counts && link_matched(&search->links[slot]);
    }
    for (int base = 0; base < search->baseline.plan->slot_count; base++) {
        bool counts = search->baseline.roles[base].live && slot_step(search->baseline.plan, base);
        findings->baseline_coverage.results += counts;
        findings->baseline_coverage.matched +=
            counts && search->claims[baseline_root(&search->baseline, base)];
    }
}

Status rows_list(Search *search, const Pairs *pairs, const Actual *actual) {
    Ctx *cx = search->cx;
    CTX_SCOPE(cx);
    size_t slots = (size_t)search->plan->slot_count, count = 0;
    CLEANUP(lister_close) Lister lister = {search, pairs, actual, CTX_NEW(cx, int, slots)};
    Placed *own = ctx_scratch(cx, slots + 1, sizeof *own);
    NEED(cx, lister.culprits && own);
    for (size_t k = search->findings->culprits.count; k > 0; k--)
        lister.culprits[search->findings->culprits.items[k - 1].candidate.slot] = (int)k;
    for (int slot = 0; slot < (int)slots; slot++)
        if (pairs->base[slot] < 0 && actual[slot].side)
            own[count++] = (Placed){place_of(&lister, slot), slot};
    qsort(own, count, sizeof *own, placed_order);
    size_t next = 0;
    for (int base = 0; base <= search->baseline.plan->slot_count; base++) {
        for (; next < count && own[next].place <= base; next++)
            TRY(add_pair(&lister, own[next].slot, NULL, actual[own[next].slot].side));
        if (base < search->baseline.plan->slot_count)
            TRY(add_baseline_slot(&lister, base));
    }
    count_coverage(&lister);
    return add_outputs(&lister);
}
