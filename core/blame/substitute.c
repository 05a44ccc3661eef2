/* Tests by substitution: puts a plausible baseline result in a suspect's place, and sees whether
 * the results after it match again. */
#include "base/queue.h"
#include "blame/search.h"

enum {
    DEEPEST_SUSPECT = 64,
    MOST_SUSPECTS = 96,
    MOST_COUNTERPARTS = 2000,
    MOST_TRIALS = 160,  /* at one stall */
    MOST_MEASURED = 12, /* guesses that are also ranked by their values */
    TRIAL_DEPTH = 16,   /* arithmetic steps without a match after which a trial gives up */
    ENOUGH_EVIDENCE = 2,
    REFUTED = -1000,
};

/* A baseline result that no candidate result has matched, nor anything that follows from it. */
typedef struct Counterpart {
    int base, depth;
    uint64_t sources;
} Counterpart;

typedef struct Guess {
    int slot, base;
    double cost;
    bool structural; /* the same operator on the same live values */
} Guess;

typedef struct Lineup {
    Search *search;
    bool *open; /* by candidate slot: unmatched, and not vindicated by a later match */
    IntVec suspects;
    VEC(Counterpart) counterparts;
    VEC(Guess) guesses;
} Lineup;

static void lineup_close(Lineup *lineup) {
    vec_free(&lineup->suspects);
    vec_free(&lineup->counterparts);
    vec_free(&lineup->guesses);
}

static bool step_is_open(const Lineup *lineup, const Step *step) {
    EACH_OUTPUT (slot, step)
        if (!lineup->search->links[slot].done || lineup->open[slot])
            return true;
    return false;
}

static Status find_suspects(Lineup *lineup) {
    const Search *search = lineup->search;
    const Plan *plan = search->plan;
    for (int slot = plan->slot_count - 1; slot >= 0; slot--) {
        const Link *link = &search->links[slot];
        bool open = link->done && link_misses_goal(search, slot);
        if (link->done && !link_matched(link) && search->roles[slot].live)
            EACH_READER (reader, plan, slot)
                open = open || step_is_open(lineup, &plan->steps[*reader]);
        lineup->open[slot] = open;
    }
    for (int depth = 0; depth <= DEEPEST_SUSPECT && lineup->suspects.count < MOST_SUSPECTS; depth++)
        for (int slot = 0; slot < plan->slot_count && lineup->suspects.count < MOST_SUSPECTS; slot++)
            if (lineup->open[slot] && search->links[slot].depth == depth && plan->slots[slot].producer >= 0)
                TRY(vec_push(&lineup->suspects, slot, &search->cx->err));
    return OK;
}

static bool base_is_claimed(const Search *search, int base) {
    return search->claims[baseline_root(&search->baseline, base)] > 0;
}

/* Depth and sources as the candidate's links have them, seen from the baseline's side. */
static void measure_baseline(const Search *search, Counterpart *all) {
    const Baseline *baseline = &search->baseline;
    for (int base = 0; base < baseline->plan->slot_count; base++) {
        const Step *step = slot_step(baseline->plan, base);
        all[base] = (Counterpart){base};
        if (!step || !baseline->roles[base].live)
            continue;
        EACH_INPUT (input, step) {
            if (!baseline->roles[input].live ||
                (step->forwards && input != slot_moved_from(baseline->plan, base)))
                continue;
            bool claimed = base_is_claimed(search, input);
            all[base].sources |= claimed ? root_bit(baseline_root(baseline, input)) : all[input].sources;
            all[base].depth = MAX(all[base].depth, claimed ? 0 : all[input].depth);
        }
        all[base].depth += !step_moves(step);
    }
}

/* A claimed result is a counterpart too if an open one reads it, since a look-alike may have claimed it. */
static Status find_counterparts(Lineup *lineup) {
    Search *search = lineup->search;
    const Plan *plan = search->baseline.plan;
    Counterpart *all = ctx_scratch(search->cx, (size_t)plan->slot_count, sizeof *all);
    bool *wanted = ctx_scratch(search->cx, (size_t)plan->slot_count, sizeof(bool));
    NEED(search->cx, all && wanted);
    measure_baseline(search, all);
    for (int base = 0; base < plan->slot_count; base++)
        wanted[base] = plan->slots[base].is_output && !base_is_claimed(search, base);
    for (int base = plan->slot_count - 1; base >= 0; base--)
        if (wanted[base] && !base_is_claimed(search, base) && slot_step(plan, base) &&
            search->baseline.roles[base].live)
            EACH_INPUT (input, slot_step(plan, base))
                wanted[input] = true;
    for (int base = 0; base < plan->slot_count && lineup->counterparts.count < MOST_COUNTERPARTS; base++)
        if (wanted[base] && search->baseline.roles[base].live && all[base].depth <= DEEPEST_SUSPECT)
            TRY(vec_push(&lineup->counterparts, all[base], &search->cx->err));
    return OK;
}

/* Small stretches that start from the same values and end in the same operator are likeliest. */
static Status add_guess(Lineup *lineup, int slot, const Counterpart *counterpart) {
    const Search *search = lineup->search;
    const Link *link = &search->links[slot];
    const Side *side = search->baseline.sides[counterpart->base];
    const Step *step = slot_step(search->plan, slot);
    bool same_operator = side->step && step_same_operator(side->step, step);
    bool same_shape = shape_equal(&side->shape, &link->shape);
    bool same_count = search->baseline.sketches[counterpart->base].count == link->sketch.count;
    int strangers = __builtin_popcountll(link->sources ^ counterpart->sources);
    if (!can_stand_in(side, link) || (!same_count && (strangers > 1 || side->shape.rank != link->shape.rank)))
        return OK;
    /* Another result's match will heal a step that reads the wrong edge, but it is not this result's
     * counterpart. */
    bool claimed = base_is_claimed(search, counterpart->base);
    if (link_is_surplus(search, slot, counterpart->base)) {

        double cost = link->depth ? 3.5 + link->depth : 1;
        return vec_push(&lineup->guesses, ((Guess){slot, counterpart->base, cost + 0.5 * !same_shape}),
                        &search->cx->err);
    }
    if (claimed && !(same_operator && !strangers) && search->goals[slot] != counterpart->base)
        return OK;
    double cost = link->depth + counterpart->depth + 1.5 * !same_operator + 0.5 * !same_shape +
                  (same_operator ? 3 : 8) * !same_count + 2 * MIN(strangers, 3) +
                  3 * !(link->sources & counterpart->sources) + 2 * claimed +
                  0.25 * (step_moves(step) + (side->step && step_moves(side->step))) -
                  0.5 * (strcmp(side->name, search->plan->slots[slot].name) == 0);
    bool structural =
        same_operator && same_shape && !strangers && link->depth <= 1 && counterpart->depth <= 1 && !claimed;
    return vec_push(&lineup->guesses, ((Guess){slot, counterpart->base, cost, structural}), &search->cx->err);
}

static int guess_order(const void *first, const void *second) {
    const Guess *a = first, *b = second;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    return a->slot != b->slot ? a->slot - b->slot : a->base - b->base;
}

static Status guess_likeness(Search *search, const Guess *guess, Likeness *likeness) {
    CTX_SCOPE(search->cx);
    Value *got, *expected;
    TRY(store_get(search->store, guess->slot, &got));
    TRY(store_get(search->baseline.store, guess->base, &expected));
    NEED(search->cx, got = link_real_value(search->cx, &search->links[guess->slot], got));
    TRY(likeness_measure(search->cx, expected, &search->baseline.sketches[guess->base], got, 0.9, likeness));
    return OK;
}

static Status rank_guesses(Lineup *lineup) {
    VEC_EACH (slot, &lineup->suspects)
        VEC_EACH (counterpart, &lineup->counterparts)
            TRY(add_guess(lineup, *slot, counterpart));
    if (!lineup->guesses.count)
        return OK;
    qsort(lineup->guesses.items, lineup->guesses.count, sizeof(Guess), guess_order);
    size_t measured = MIN(lineup->guesses.count, MOST_MEASURED);
    for (size_t k = 0; k < measured; k++) {
        Likeness likeness;
        TRY(guess_likeness(lineup->search, &lineup->guesses.items[k], &likeness));
        lineup->guesses.items[k].cost -= 1 - fmin(likeness.distance, 1);
    }
    qsort(lineup->guesses.items, measured, sizeof(Guess), guess_order);
    return OK;
}

/* A link and value as they were before a trial. */
typedef struct Saved {
    int slot;
    Link link;
    Value *value;
} Saved;

typedef struct Trial {
    const Lineup *lineup;
    const Swap *swap;
    VEC(Saved) saved;
    IntVec queue;
    int evidence;
} Trial;

static void trial_close(Trial *trial) {
    Search *search = trial->lineup->search;
    VEC_EACH (saved, &trial->saved) {
        link_store(search, saved->slot, &saved->link);
        store_forget(search->store, saved->slot);
        if (saved->value)
            store_put(search->store, saved->slot, saved->value);
    }
    search->trying = false;
    vec_free(&trial->saved);
    vec_free(&trial->queue);
}

static Status trial_save(Trial *trial, int slot) {
    Search *search = trial->lineup->search;
    Saved saved = {slot, search->links[slot]};
    if (saved.link.done && !link_matched(&saved.link))
        TRY(store_kept(search->store, slot, &saved.value));
    return vec_push(&trial->saved, saved, &search->cx->err);
}

/* A match after a step that also reads other data is much stronger evidence than after one that does not. */
static int evidence_of(const Trial *trial, const Step *step, int slot) {
    const Search *search = trial->lineup->search;
    const Link *link = &search->links[slot];

    /* A step that changes the substitute little or not at all is itself the end of the stretch. */
    if (link->match == MATCH_VALUE && !step_moves(step) &&
        link_root(search, slot) == link_root(search, trial->swap->slot))
        return REFUTED;
    if (search->goals[slot] >= 0 && !link_misses_goal(search, slot))
        return ENOUGH_EVIDENCE;
    if (!link_matched(link) || !search->roles[slot].live || step_moves(step) ||
        link->base <= trial->swap->base || search->claims[link_root(search, slot)] > 1)
        return 0;
    int operands = 0;
    EACH_INPUT (input, step)
        operands += search->links[input].sketch.count > 1;
    return operands > 1 ? ENOUGH_EVIDENCE : 1;
}

static Status trial_queue_readers(Trial *trial, int slot) {
    Search *search = trial->lineup->search;
    if (search->links[slot].depth <= TRIAL_DEPTH)
        EACH_READER (reader, search->plan, slot)
            TRY(queue_push(&trial->queue, *reader, &search->cx->err));
    return OK;
}

/* Runs a step again if its results are in doubt and its inputs are there. */
static Status trial_step(Trial *trial, const Step *step) {
    Search *search = trial->lineup->search;
    bool in_doubt =
        step_is_open(trial->lineup, step) || step_moves(step) || (step_flags(step) & OP_SHAPE_ONLY);
    EACH_OUTPUT (slot, step)
        in_doubt |=
            !search->roles[slot].live && !shape_equal(&trial->swap->shape, &trial->saved.items[0].link.shape);
    EACH_INPUT (input, step)
        in_doubt &= search->links[input].done;
    if (!in_doubt)
        return OK;
    EACH_OUTPUT (slot, step)
        TRY(trial_save(trial, slot));
    search->trials++;
    TRY(match_step(search, step));
    EACH_OUTPUT (slot, step) {
        trial->evidence += evidence_of(trial, step, slot);
        TRY(trial_queue_readers(trial, slot));
    }
    return OK;
}

static Status trial_run(const Lineup *lineup, const Swap *swap, bool *heals) {
    enum { MOST_STEPS = 120 };
    Search *search = lineup->search;
    CTX_SCOPE(search->cx);
    CLEANUP(trial_close) Trial trial = {lineup, swap};
    search->trying = true;
    TRY(trial_save(&trial, swap->slot));
    TRY(link_substitute(search, swap, MATCH_SUBSTITUTE));
    if (search->goals[swap->slot] >= 0)
        trial.evidence = link_misses_goal(search, swap->slot) ? REFUTED : ENOUGH_EVIDENCE;
    TRY(trial_queue_readers(&trial, swap->slot));
    while (trial.queue.count && trial.evidence >= 0 && trial.evidence < ENOUGH_EVIDENCE &&
           trial.saved.count < MOST_STEPS) {
        Status status = trial_step(&trial, &search->plan->steps[queue_pop(&trial.queue)]);
        if (status_is_refusal(status))
            break;
        TRY(status);
    }
    *heals = trial.evidence >= ENOUGH_EVIDENCE;
    return OK;
}

/* Tries the layout in which the values are closest, the plain one, the baseline's own shape, and
 * the first transpositions between the two shapes. */
static Status guess_test(const Lineup *lineup, const Guess *guess, Swap *swap, bool *heals) {
    Search *search = lineup->search;
    const Shape *shape = &search->links[guess->slot].shape,
                *base_shape = &search->baseline.sides[guess->base]->shape;
    bool same_shape = shape_equal(shape, base_shape);
    if (search->baseline.sketches[guess->base].count == search->links[guess->slot].sketch.count) {
        Likeness likeness;
        TRY(guess_likeness(search, guess, &likeness));
        *swap = (Swap){guess->slot, guess->base, likeness.layout, *shape};
        if (likeness.layout.shape.rank && (!same_shape || likeness.distance < 0.3))
            TRY(trial_run(lineup, swap, heals));
        if (!*heals) {
            swap->layout = (Layout){.shape.rank = 0};
            TRY(trial_run(lineup, swap, heals));
        }
        for (int cursor = 0;
             !*heals && !same_shape && cursor < 2 && layout_next(base_shape, shape, &cursor, &swap->layout);)
            TRY(trial_run(lineup, swap, heals));
    }
    if (*heals || same_shape)
        return OK;
    *swap = (Swap){guess->slot, guess->base, .shape = *base_shape};
    return trial_run(lineup, swap, heals);
}

/* The last resorts need no trial: a counterpart by topology, or the output that a suspect is paired with. */
static void accept_untested(const Lineup *lineup, Swap *swap) {
    const Search *search = lineup->search;
    VEC_EACH (guess, &lineup->guesses) {
        if (guess->structural) {
            *swap = (Swap){guess->slot, guess->base, .shape = search->links[guess->slot].shape};
            return;
        }
    }
    for (int k = 0; k < search->plan->output_count; k++) {
        int slot = search->plan->outputs[k].slot, goal = search->goals[slot];
        if (goal >= 0 && lineup->open[slot] && search->links[slot].match != MATCH_SUBSTITUTE &&
            slot_step(search->plan, slot) &&
            can_stand_in(search->baseline.sides[goal], &search->links[slot])) {
            *swap = (Swap){slot, goal, .shape = search->baseline.sides[goal]->shape};
            return;
        }
    }
}

Status substitute_find(Search *search, bool eager, Swap *swap, bool *proven) {
    Ctx *cx = search->cx;
    CTX_SCOPE(cx);
    CLEANUP(lineup_close)
    Lineup lineup = {search, ctx_scratch(cx, (size_t)search->plan->slot_count, sizeof(bool))};
    NEED(cx, lineup.open);
    TRY(find_suspects(&lineup));
    TRY(find_counterparts(&lineup));
    TRY(rank_guesses(&lineup));
    /* Models with nothing in common must not cost more than a few passes. */
    size_t budget = 20000 + 4 * (size_t)search->plan->step_count;
    bool has_structural = eager && lineup.guesses.count && lineup.guesses.items[0].structural;
    size_t most = has_structural && search->unproven ? 2 : MOST_TRIALS;
    for (size_t k = 0; k < MIN(lineup.guesses.count, most) && search->trials < budget && !*proven; k++)
        TRY(guess_test(&lineup, &lineup.guesses.items[k], swap, proven));
    if (!*proven)
        swap->slot = -1;
    if (!*proven && eager)
        accept_untested(&lineup, swap);
    search->unproven = swap->slot >= 0 && !*proven;
    return OK;
}
