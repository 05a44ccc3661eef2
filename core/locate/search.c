#include "locate/search.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>

#include "base/queue.h"
#include "explain/inquiry.h"

enum {
    MOST_TRIALS = 4000,  /* that fail, on one sample */
    PATIENCE = 24,       /* failed trials in a row, before we ask whether the faults lie too close to heal */
    COSTLY_PATIENCE = 3, /* the same, once they have computed... */
    COSTLY_ELEMENTS = 1 << 23, /* ...this much */
    FULL_PASSES = 8,           /* after so many verdicts, the walk looks ahead only as far as the horizon */
    HORIZON = 256,
    SPLIT_HORIZON = 48,
    SPLIT_STREAK = 3, /* after so many splits, as in a fine-tuned copy, no trial is made first */
    MOST_GUESSES = 3,
    GUESS_WINDOW = 96, /* baseline steps */
};

void search_close(Search *search) {
    vec_free(&search->culprits);
    vec_free(&search->excused);
}

void search_trace(const Search *search, int slot, int base, const char *format, ...) {
    if (!search->traces)
        return;
    LOCAL_TEXT(line);
    LOCAL_TEXT(safe);
    va_list args;
    text_printf(&line, "search: '%s' against '%s': ", search->al->plan->slots[slot].name,
                base >= 0 ? search->al->theirs->plan->slots[base].name : "");
    va_start(args, format);
    text_vprintf(&line, format, args);
    va_end(args);
    text_add_line(&safe, text_string(&line));
    fprintf(stderr, "%s\n", text_string(&safe));
}

static Status look_ahead_from(Search *search, int index) {
    int horizon = search->splits >= SPLIT_STREAK    ? SPLIT_HORIZON
                  : search->verdicts >= FULL_PASSES ? HORIZON
                                                    : search->al->plan->step_count;
    return suspects_find(&search->suspects, index, index + horizon);
}

typedef struct Guess {
    Counterpart to;
    double distance;
} Guess;

typedef struct Guesses {
    Guess items[MOST_GUESSES + 1];
    int count;
} Guesses;

/* The baseline's steps that read what the slot's unlinked ancestors start from. */
static Status list_readers(const Search *search, int slot, IntVec *queue) {
    enum { MOST_ANCESTORS = 32, MOST_USERS = 16 };
    const Alignment *al = search->al;
    int ancestors[MOST_ANCESTORS] = {slot}, count = 1;
    for (int next = 0; next < count; next++) {
        EACH_INPUT (input, slot_step(al->plan, ancestors[next])) {
            const Link *link = align_link(al, input);
            if (link->bond &&
                (al->ours->live[input] || topology_user_count(al->theirs, link->to.base) == 1) &&
                topology_user_count(al->theirs, link->to.base) <= MOST_USERS) {
                EACH_USER (user, al->theirs, link->to.base)
                    TRY(queue_push(queue, *user, &al->cx->err));
            } else if (!link->bond && count < MOST_ANCESTORS && slot_step(al->plan, al->ours->root[input])) {
                ancestors[count++] = al->ours->root[input];
            }
        }
    }
    return OK;
}

static void guesses_offer(Guesses *guesses, int fixed, Guess guess) {
    int place = guesses->count;
    for (; place > fixed && guesses->items[place - 1].distance > guess.distance; place--)
        guesses->items[place] = guesses->items[place - 1];
    guesses->items[place] = guess;
    guesses->count = MIN(guesses->count + 1, (int)MOST_GUESSES);
}

/* The results of the slot's size that follow in the baseline, the nearest in value first. */
static Status guess_by_value(Search *search, int slot, int peer, Guesses *guesses) {
    Alignment *al = search->al;
    CLEANUP(vec_free) IntVec queue = {0};
    const Shape *shape = &al->links[slot].to.outline.shape;
    int fixed = guesses->count, measured = 0;
    const Link *operand = align_link(al, MAX(0, step_input(slot_step(al->plan, slot), 0)));
    if (peer < 0 && operand->bond &&
        shape_equal(shape, &operand->to.outline.shape)) { /* the step may be one too many */
        Guess guess;
        TRY(align_counterpart(al, slot, operand->to.base, &guess.to, &guess.distance));
        guesses_offer(guesses, fixed, guess);
    }
    TRY(list_readers(search, slot, &queue));
    for (int left = GUESS_WINDOW; left && queue.count && measured < 4 * MOST_GUESSES; left--) {
        const Step *base_step = &al->theirs->plan->steps[queue_pop(&queue)];
        EACH_OUTPUT (base, base_step) {
            Guess guess;
            if (al->claims[align_first(al, base)] || !al->theirs->live[base])
                continue;
            EACH_USER (user, al->theirs, base)
                TRY(queue_push(&queue, *user, &al->cx->err));
            bool alike = al->links[slot].failed ||
                         (int64_t)al->oracle->sketches[base].count == shape_product(shape, 0, shape->rank);
            if (base == peer || !alike ||
                (step_moves(base_step) && !shape_equal(shape, &al->oracle->outlines[base].shape)))
                continue;
            TRY(align_counterpart(al, slot, base, &guess.to, &guess.distance));
            guesses_offer(guesses, fixed, guess);
            measured++;
        }
    }
    return OK;
}

static Status try_guess(Search *search, int slot, const Guess *guess, int *trusted) {
    bool excused = false, heals;
    if (guess->distance < 1 ||
        (isfinite(guess->distance) && guess->to.base == search->al->twins->pairing.peer[slot]))
        TRY(search_excuse(search, slot, &guess->to, &excused));
    if (excused) {
        *trusted = slot;
        return OK;
    }
    TRY(suspects_try(&search->suspects, slot, &guess->to, &heals));
    search_trace(search, slot, guess->to.base, "distance %.3g, %s", guess->distance,
                 heals ? "heals" : "does not heal");
    search->trials_left -= !heals;
    return heals ? search_settle(search, slot, &guess->to, trusted) : OK;
}

static Status try_suspect(Search *search, int slot, int *trusted) {
    Alignment *al = search->al;
    int peer = al->twins->pairing.peer[slot];
    Guesses guesses = {0};
    if (peer >= 0) {
        TRY(align_counterpart(al, slot, peer, &guesses.items[0].to, &guesses.items[0].distance));
        guesses.count = 1;
        TRY(try_guess(search, slot, &guesses.items[0], trusted));
    }
    int tried = guesses.count;
    if (*trusted < 0 && al->ours->live[slot])
        TRY(guess_by_value(search, slot, peer, &guesses));
    bool peer_is_alike = tried && guesses.items[0].distance < 1;
    for (int k = tried; k < guesses.count && *trusted < 0 && search->suspects.doomed[slot]; k++)
        if (guesses.items[k].distance < 1 || !peer_is_alike)
            TRY(try_guess(search, slot, &guesses.items[k], trusted));
    return OK;
}

/* The suspects from `first` on, as far as they are known. */
static Status split_from(Search *search, int first, int *trusted) {
    CLEANUP(vec_free) IntVec steps = {0};
    for (int index = first; index <= search->suspects.settled && steps.count < HORIZON; index++)
        if (step_output(&search->al->plan->steps[index], 0) >= 0 &&
            search->suspects.doomed[search->al->plan->steps[index].outputs[0]])
            TRY(vec_push(&steps, index, &search->al->cx->err));
    return search_split(search, &steps, trusted);
}

/* Goes through the suspects in order, from step `index` on. */
static Status search_steps(Search *search, int index) {
    const Plan *plan = search->al->plan;
    int first = -1, failures = 0; /* since the last verdict */
    uint64_t start = search->al->cx->elements;
    bool asked = false;
    TRY(look_ahead_from(search, index));
    for (; index < plan->step_count && search->trials_left > 0; index++) {
        int trusted = -1;
        if (index + SPLIT_HORIZON / 2 > search->suspects.settled &&
            search->suspects.settled < plan->step_count - 1)
            TRY(look_ahead_from(search, index));
        EACH_OUTPUT (slot, &plan->steps[index]) {
            if (trusted >= 0 || !search->suspects.doomed[slot])
                continue;
            first = first < 0 ? index : first;
            if (search->splits >= SPLIT_STREAK && !failures)
                TRY(split_from(search, first, &trusted));
            if (trusted < 0 && search->suspects.goals[slot] < 0)
                TRY(try_suspect(search, slot, &trusted));
            bool costly = search->al->cx->elements - start > COSTLY_ELEMENTS;
            bool early = costly && !asked && failures + 1 >= COSTLY_PATIENCE;
            asked |= early;
            if (trusted < 0 && (++failures == PATIENCE || early))
                TRY(split_from(search, first, &trusted));
        }
        if (trusted < 0)
            continue;
        assert(search->al->links[trusted].bond == BOND_TRUSTED);
        /* Earlier suspects may heal now, if this fault stood in their way. */
        index = MIN(search->verdicts < FULL_PASSES ? first : index, plan->slots[trusted].producer) - 1;
        first = -1, failures = 0, asked = false, start = search->al->cx->elements;
        TRY(look_ahead_from(search, index + 1));
    }
    search->gave_up |= search->trials_left <= 0;
    return align_settle(search->al, plan->step_count);
}

/* An output needs no trial, since its counterpart is known. `trusted` stays -1 once it is settled. */
static Status settle_output(Search *search, int base, int slot, int *trusted) {
    Alignment *al = search->al;
    CTX_SCOPE(al->cx);
    const Link *link = align_link(al, slot);
    Counterpart to = {base, NULL, al->oracle->outlines[base]};
    Value *value = NULL;
    double distance;
    if (align_holds(al, slot, base) || link->bond == BOND_TRUSTED)
        return OK;
    if (!link->failed)
        TRY(store_get(al->store, slot, &value));
    /* Its type is for the verdict on the outputs to judge. */
    if (value && value_is_real(value) && dtype_in(to.outline.dtype, TYPES_REAL))
        to.outline.dtype = value->dtype;
    TRY(align_distance(al, &to, value, &distance));
    return distance <= MATCH_DISTANCE ? OK : search_settle(search, slot, &to, trusted);
}

Status search_run(Search *search) {
    Alignment *al = search->al;
    const Plan *plan = al->plan, *base_plan = al->theirs->plan;
    const int *pairs = al->twins->output_pairs;
    search->trials_left = MOST_TRIALS;
    TRY(suspects_open(&search->suspects, al));
    TRY(place_hashes(al->cx, al->theirs, (uint64_t **)&search->places));
    TRY(search_steps(search, 0));
    for (int k = 0; k < base_plan->output_count; k++) {
        int trusted = -1, slot = pairs[k] >= 0 ? plan->outputs[pairs[k]].slot : -1;
        if (slot >= 0)
            TRY(settle_output(search, base_plan->outputs[k].slot, slot, &trusted));
        if (trusted < 0)
            continue;
        if (trusted == al->ours->root[slot]) {
            TRY(align_settle(al, plan->step_count));
            continue;
        }
        TRY(search_steps(search, plan->slots[trusted].producer));
        k--; /* that was only the first of its faults */
    }
    return search_audit(search);
}
