#include "fix/choose.h"

#include <math.h>

/* A choice that meets the bounds by less than this factor is tight enough, once the spare tries are spent. */
#define TIGHT 0.9

/* The first so many cures, and how they did. */
typedef struct Point {
    size_t count;
    double excess;
} Point;

typedef struct Chooser {
    Choice *choice;
    size_t all, required;
    double *rest; /* by count: the square of the error that is expected to stay */
} Chooser;

static Status try_first(Chooser *chooser, size_t count, Tried *tried) {
    Choice *choice = chooser->choice;
    for (size_t k = 0; k < chooser->all; k++)
        choice->chosen[k] = k < count;
    choice->spare_tries--;
    return choice->judge(choice->owner, choice->chosen, true, tried);
}

/* Where the excess should come to 1, if it follows the expected error by a power: the one that two points
 * show, or else in proportion. */
static size_t expected_enough(const Chooser *chooser, Point low, const Point *high) {
    const double *rest = chooser->rest;
    double power = high && high->excess > 0 && rest[high->count] > 0
                       ? log(rest[low.count] / rest[high->count]) / log(low.excess / high->excess)
                       : 2;
    double wanted = rest[low.count] / pow(low.excess / (high ? 0.98 : 0.95), power);
    size_t count = low.count + 1;
    while (count < chooser->all && rest[count] > wanted)
        count++;
    return count;
}

/* Estimates can be far off, so it falls back on doubling and halving where they have not `helped`. */
static size_t next_count(const Chooser *chooser, Point low, const Point *high, bool helped) {
    size_t count = high ? (low.count + high->count) / 2 : 2 * low.count;
    if (low.count < chooser->required)
        return chooser->required;
    if (helped && isfinite(low.excess) && low.excess > 1)
        count = expected_enough(chooser, low, high);
    return MAX(low.count + 1, MIN(count, high ? high->count - 1 : chooser->all));
}

static bool is_settled(const Chooser *chooser, Point low, Point high) {
    return high.count <= MAX(low.count + 1, chooser->required) ||
           (chooser->choice->spare_tries <= 0 &&
            (high.excess > TIGHT || (double)low.count > TIGHT * (double)high.count));
}

/* The shortest run of cures from the first that is enough. */
static Status find_enough(Chooser *chooser, size_t *enough) {
    Choice *choice = chooser->choice;
    Point low = {0, choice->best.excess}, high = {0};
    for (int tries = 1; choice->best.met ? !is_settled(chooser, low, high) : low.count < chooser->all;
         tries++) {
        Tried tried;
        size_t count = next_count(chooser, low, choice->best.met ? &high : NULL, tries % 4);
        TRY(try_first(chooser, count, &tried));
        *(tried.met ? &high : &low) = (Point){count, tried.excess};
        if (tried.met || (!choice->best.met && tried.error < 0.99 * choice->best.error))
            choice->best = tried, *enough = count;
    }
    for (size_t k = 0; k < chooser->all; k++)
        choice->chosen[k] = k < *enough;
    return OK;
}

/* Takes out the chosen cures of a run, unless they are needed. */
static Status try_without(Choice *choice, size_t start, size_t end, bool *before) {
    Tried tried;
    bool any = false;
    memcpy(before, choice->chosen, choice->cures->count);
    for (size_t k = start; k < end; k++) {
        any |= choice->chosen[k] && !choice->cures->items[k].precaution;
        choice->chosen[k] &= choice->cures->items[k].precaution;
    }
    if (!any)
        return OK;
    choice->spare_tries--;
    TRY(choice->judge(choice->owner, choice->chosen, false, &tried));
    if (tried.met) /* pruning goes on for longer while it pays */
        choice->best = tried, choice->spare_tries += 3;
    else
        memcpy(choice->chosen, before, choice->cures->count);
    return OK;
}

/* Takes out runs of cures, the worst value first, in ever shorter runs. */
static Status prune(Choice *choice, size_t enough) {
    enum { FEWEST_TRIES = 2 };
    bool *before = CTX_NEW(choice->cx, bool, choice->cures->count + 1);
    NEED(choice->cx, before);
    choice->spare_tries = MAX(choice->spare_tries, (int)FEWEST_TRIES);
    for (size_t run = MAX((size_t)1, MIN(enough / 8, 2 * enough / (size_t)choice->spare_tries)); run;
         run /= 2)
        for (size_t end = enough; end && choice->spare_tries > 0; end -= MIN(end, run))
            TRY(try_without(choice, end - MIN(end, run), end, before));
    return OK;
}

Status cures_choose(Choice *choice) {
    const Cures *cures = choice->cures;
    Chooser chooser = {choice, cures->count, .rest = CTX_NEW(choice->cx, double, cures->count + 1)};
    size_t enough = 0;
    NEED(choice->cx, chooser.rest && (choice->chosen = CTX_NEW(choice->cx, bool, cures->count + 1)));
    if (choice->best.met)
        return OK;
    for (size_t k = cures->count; k-- > 0;) {
        chooser.rest[k] = chooser.rest[k + 1] + cures->items[k].gain;
        chooser.required += isinf(cures->items[k].gain);
    }
    TRY(find_enough(&chooser, &enough));
    return choice->best.met ? prune(choice, enough) : OK;
}
