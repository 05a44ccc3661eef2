#include "blame/stretch.h"

enum { LONGEST_STRETCH = 400 };

void stretches_close(Stretches *stretches) {
    vec_free(&stretches->baseline.steps);
    vec_free(&stretches->baseline.starts);
    vec_free(&stretches->candidate.steps);
    vec_free(&stretches->candidate.starts);
}

bool list_holds(const IntVec *list, int item) {
    VEC_EACH (held, list)
        if (*held == item)
            return true;
    return false;
}

Status list_add(Ctx *cx, IntVec *list, int item) {
    return list_holds(list, item) ? OK : vec_push(list, item, &cx->err);
}

static int int_order(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

typedef struct Collector {
    Search *search;
    const Plan *plan;
    const Role *roles;
    const Stretch *candidate; /* when collecting the baseline's */
    IntVec inside;            /* candidate slots to go through although they are matched */
    bool wide;
} Collector;

static bool starts_have_root(const Search *search, const Stretch *candidate, int root) {
    VEC_EACH (start, &candidate->starts)
        if (link_root(search, *start) == root)
            return true;
    return false;
}

/* Moves belong to the stretch even when they match, since a wrong one matches in another layout. */
static bool lies_inside(const Collector *collector, int slot) {
    const Search *search = collector->search;
    const Step *step = slot_step(collector->plan, slot);
    if (!step)
        return false;
    if (!collector->candidate) {
        const Link *link = &search->links[slot];
        if (link->match == MATCH_SUBSTITUTE)
            return false;
        return !link_matched(link) || list_holds(&collector->inside, slot) ||
               (collector->roles[slot].live &&
                (step_moves(step) || link->idle || (collector->wide && link->like < 0)));
    }
    int root = baseline_root(&search->baseline, slot), source = slot_moved_from(collector->plan, slot);
    if (!collector->roles[slot].live)
        return !search->claims[root] ||
               (source >= 0 && !search->claims[baseline_root(&search->baseline, source)]);
    if (source >= 0)
        return true;
    if (starts_have_root(search, collector->candidate, root))
        return false;
    return !search->claims[root] || collector->wide || list_holds(&collector->inside, slot);
}

static Status collect(const Collector *collector, int end, Stretch *stretch) {
    Ctx *cx = collector->search->cx;
    const Plan *plan = collector->plan;
    CLEANUP(vec_free) IntVec slots = {0};
    stretch->end = end;
    stretch->steps.count = stretch->starts.count = 0;
    TRY(vec_push(&slots, end, &cx->err));
    for (size_t next = 0; next < slots.count; next++) {
        int slot = slots.items[next];
        const Step *step = slot_step(plan, slot);
        bool inside = next == 0 ? step != NULL : lies_inside(collector, slot);
        if (!inside || stretch->steps.count >= (collector->wide ? 48 : LONGEST_STRETCH)) {
            if (collector->roles[slot].live)
                TRY(list_add(cx, &stretch->starts, slot));
            continue;
        }
        TRY(list_add(cx, &stretch->steps, plan->slots[slot].producer));
        EACH_INPUT (input, step)
            if (slots.count < 4 * LONGEST_STRETCH && !(step_flags(step) & OP_SHAPE_ONLY) &&
                (!step->forwards || input == slot_moved_from(plan, slot)))
                TRY(list_add(cx, &slots, input));
    }
    if (stretch->steps.count)
        qsort(stretch->steps.items, stretch->steps.count, sizeof(int), int_order);
    return OK;
}

static bool base_starts_have_root(const Search *search, const Stretch *baseline, int root) {
    VEC_EACH (start, &baseline->starts)
        if (baseline_root(&search->baseline, *start) == root)
            return true;
    return false;
}

static bool stretch_has_operator(const Plan *plan, const Stretch *stretch, const Step *step) {
    VEC_EACH (index, &stretch->steps)
        if (step_same_operator(&plan->steps[*index], step) && *index != plan->slots[stretch->end].producer)
            return true;
    return false;
}

/* A faulty step may give a value that the baseline has elsewhere, as Cos in place of Sin does. It is
 * a second claim on its match, and reads what the baseline's stretch reads or does what that does. */
static Status find_impostors(Collector *collector, const Stretches *stretches, bool *found) {
    const Search *search = collector->search;
    VEC_EACH (start, &stretches->candidate.starts) {
        const Step *step = slot_step(search->plan, *start);
        int root = link_root(search, *start);
        if (!step || root < 0 || search->links[*start].match == MATCH_SUBSTITUTE ||
            base_starts_have_root(search, &stretches->baseline, root))
            continue;
        bool fits = true;
        EACH_INPUT (input, step)
            fits &= !search->roles[input].live ||
                    base_starts_have_root(search, &stretches->baseline, link_root(search, input));
        fits |= stretch_has_operator(search->baseline.plan, &stretches->baseline, step);
        fits &=
            search->claims[root] > 1 && stretches->baseline.steps.count > stretches->candidate.steps.count;
        if (fits)
            TRY(list_add(search->cx, &collector->inside, *start));
        *found |= fits;
    }
    return OK;
}

static Status collect_both(Collector *ours, int slot, int base, Stretches *stretches) {
    const Baseline *baseline = &ours->search->baseline;
    TRY(collect(ours, slot, &stretches->candidate));
    Collector theirs = {ours->search, baseline->plan, baseline->roles, &stretches->candidate,
                        .wide = ours->wide};
    /* The counterpart may be the very value that the candidate's stretch starts from. */
    if (slot_moved_from(baseline->plan, base) < 0 &&
        starts_have_root(ours->search, &stretches->candidate, baseline_root(baseline, base))) {
        stretches->baseline.end = base;
        stretches->baseline.steps.count = stretches->baseline.starts.count = 0;
        return list_add(baseline->cx, &stretches->baseline.starts, base);
    }
    return collect(&theirs, base, &stretches->baseline);
}

static void collector_close(Collector *collector) {
    vec_free(&collector->inside);
}

Status stretches_collect(Search *search, int slot, int base, bool wide, Stretches *stretches) {
    CLEANUP(collector_close) Collector collector = {search, search->plan, search->roles, .wide = wide};
    bool impostors = false;
    TRY(collect_both(&collector, slot, base, stretches));
    TRY(find_impostors(&collector, stretches, &impostors));
    return impostors ? collect_both(&collector, slot, base, stretches) : OK;
}

Status stretch_core(Ctx *cx, const Plan *plan, const Role *roles, const Stretch *stretch, IntVec *core) {
    for (int moves = 0; moves < 2 && !core->count; moves++) {
        VEC_EACH (index, &stretch->steps) {
            const Step *step = &plan->steps[*index];
            bool counts = false;
            EACH_OUTPUT (slot, step)
                counts |= roles[slot].live || (!roles[stretch->end].live && roles[slot].weight < 0) ||
                          slot == stretch->end;
            if (counts && !step->forwards && step_moves(step) == moves)
                TRY(vec_push(core, *index, &cx->err));
        }
    }
    return OK;
}

double stretches_tolerance(const Search *search, const Stretches *stretches) {
    const Baseline *baseline = &search->baseline;
    int base = stretches->baseline.end;
    double tolerance =
        baseline->known[base].coarse ? TOLERANCE_QUANTISED : dtype_tolerance(baseline->sides[base]->dtype);
    VEC_EACH (index, &stretches->candidate.steps)
        EACH_OUTPUT (slot, &search->plan->steps[*index])
            tolerance = MAX(tolerance, search->links[slot].tolerance);
    return tolerance;
}
