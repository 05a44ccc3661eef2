/* The state of one search for culprits, shared by the files of this folder.
 *
 * Throughout, `base` is a slot of the baseline and `slot` one of the candidate. */
#pragma once

#include <math.h>

#include "blame/baseline.h"
#include "blame/blame.h"

/* Distances within which a result is taken to be the baseline's, by the precision it was computed in. */
#define TOLERANCE_FLOAT32 2e-5
#define TOLERANCE_QUANTISED 0.12

typedef enum Match {
    MATCH_NONE,
    MATCH_TWIN,       /* the same function of the same values, so it was not even computed */
    MATCH_SIBLING,    /* the same function of the same values but for rounding, however far off the result */
    MATCH_VALUE,      /* the values agree */
    MATCH_SUBSTITUTE, /* the values differ, but the baseline's put right what follows */
    MATCH_RANDOM,
} Match;

/* What a quantised integer result stands for. A scale of 0 means that it stands for itself. */
typedef struct Quantisation {
    double scale, zero;
} Quantisation;

/* How a candidate result relates to the baseline. Once it is matched, its readers get the
 * baseline's value in its place: it is resynchronised. */
typedef struct Link {
    bool done;
    Match match;
    int base;
    const Layout *layout; /* NULL unless it is the baseline's transposed */
    Quantisation quantisation;
    int like; /* the baseline's `same` slot with the resynchronised value and shape, in any width; else -1 */
    bool exact; /* resynchronising changed no bit */
    bool idle;  /* its step merely hands on an input, where the baseline has no such step */
    double distance;
    double tolerance; /* what the precision of its stretch explains */

    int anchor;       /* the latest baseline slot that it descends from, or -1 */
    int depth;        /* arithmetic steps since the last match */
    uint64_t sources; /* a bit for the root of each live match that its stretch starts from */

    ValueKind kind;
    DType dtype;
    Shape shape;
    Sketch sketch; /* of the value as the candidate computed it */
    const Metrics *local;
} Link;

/* A stretch of each model, ending in results that should agree. */
typedef struct Stretch {
    int end;
    IntVec steps;  /* ascending */
    IntVec starts; /* the live values that it reads from outside */
} Stretch;

typedef struct Stretches {
    Stretch baseline, candidate;
} Stretches;

/* A candidate result, the baseline's in its place, and how that is laid out. */
typedef struct Swap {
    int slot, base;
    Layout layout;
    Shape shape;
} Swap;

typedef struct Search {
    Ctx *cx;
    const Comparison *comparison;
    Findings *findings;
    Baseline baseline;

    const Plan *plan; /* the candidate's */
    const Role *roles;
    Store *store; /* resynchronised values */
    Link *links;
    int *goals;    /* for a slot that is a paired output, the baseline's slot; else -1 */
    bool trying;   /* links are tentative, so no metrics are taken */
    size_t trials; /* steps run tentatively so far */
    bool unproven; /* the last substitution rested on topology alone */
    int *claims;   /* by baseline root: how many results are matched to it */
} Search;

static inline bool link_matched(const Link *link) {
    return link->match != MATCH_NONE;
}

static inline int link_root(const Search *search, int slot) {
    return link_matched(&search->links[slot]) ? baseline_root(&search->baseline, search->links[slot].base)
                                              : -1;
}

/* Whether the readers of `slot` get the value of `base`, in its shape. */
static inline bool link_is_like(const Search *search, int slot, int base) {
    return search->links[slot].like == search->baseline.known[base].same;
}

/* Whether the slot is an output, and not yet the one that it is paired with. */
static inline bool link_misses_goal(const Search *search, int slot) {
    return search->goals[slot] >= 0 && !link_is_like(search, slot, search->goals[slot]);
}

static inline uint64_t root_bit(int root) {
    return (uint64_t)1 << (hash_mix(0, (uint64_t)root) % 64);
}

/* Whether a failure came from a model's content rather than from our resources. */
static inline bool status_is_refusal(Status status) {
    return status == ERR_INVALID || status == ERR_UNSUPPORTED;
}

/* link.c: the values behind a link. They belong to the current scope. */
MUST_USE Status link_expected(Search *search, const Link *link, Value **value); /* in the baseline's dtype */
MUST_USE Status link_supply(void *search, int slot, Value **value);             /* a StoreSupplier */
MUST_USE Status link_own_value(Search *search, int slot, Value **value);        /* before resynchronising */
Value *link_real_value(Ctx *cx, const Link *link, Value *value);                /* dequantised, if need be */
MUST_USE Status link_set(Search *search, int slot, Link link, Value *own);
void link_store(Search *search, int slot, const Link *link); /* as it is */
MUST_USE Status link_substitute(Search *search, const Swap *swap, Match match);
MUST_USE Status swap_value(Search *search, const Swap *swap, Value **value);
Quantisation link_quantisation(const Search *search, int slot, DType dtype);
double dtype_tolerance(DType dtype);

/* Whether the result may be one that the baseline does without: it is computed from `base` alone, and
 * no match is computed from it. */
bool link_is_surplus(const Search *search, int slot, int base);

/* match.c: links the initializers and inputs, or the results of a step whose inputs are done. */
MUST_USE Status match_identical_sources(Search *search); /* may come before the baseline has run */
MUST_USE Status match_sources(Search *search);
MUST_USE Status match_step(Search *search, const Step *step);

/* Whether an operand is the baseline's but for rounding. */
MUST_USE Status match_operand(Search *search, int slot, int base, bool *agrees);

/* foresight.c: sets `spare` in the baseline, before it runs. */
MUST_USE Status foresee_spare_results(Search *search);

/* resync.c: runs the candidate resynchronised, and records the culprits on the way. */
MUST_USE Status resync_run(Search *search);

/* substitute.c: looks for a substitution that puts the open results right; `slot` is -1 if there
 * is none. With `eager`, a counterpart by topology alone will do. */
MUST_USE Status substitute_find(Search *search, bool eager, Swap *swap, bool *proven);

/* Whether the baseline's value can be given in the form that the candidate's readers need. */
bool can_stand_in(const Side *side, const Link *link);

/* iteration.c: gives the substitution for a result that leaves a loop's iteration with another value
 * than its namesake in the baseline; else its `slot` is -1. */
MUST_USE Status iterations_index(Search *search, Table *namesakes);
MUST_USE Status iteration_check(Search *search, const Table *namesakes, int slot, Swap *swap);

/* Whether `step` stands for the iterations after the one that holds `other`, as "loop/body[128:]". */
bool step_resumes(const Step *step, const Step *other);

/* Whether the slot comes from such a step in a low precision, whose rounding piles up unseen. */
bool rest_only_rounds(const Search *search, int slot);

/* narrow.c: moves a healing substitution to the earliest place that heals. */
MUST_USE Status narrow_swap(Search *search, Swap *swap);

/* If the two stretches have the same form, the pairs of steps in them that differ. */
typedef struct Departure {
    int count;      /* -1 if they have not the same form */
    int slot, base; /* results of the earliest pair */
} Departure;
MUST_USE Status stretches_departure(Search *search, int slot, int base, Departure *departure);

/* stretch.c. With `wide`, a stretch also goes through results that match only in another layout. */
MUST_USE Status stretches_collect(Search *search, int slot, int base, bool wide, Stretches *stretches);
void stretches_close(Stretches *stretches);
#define LOCAL_STRETCHES(name) CLEANUP(stretches_close) Stretches name = {0}
bool list_holds(const IntVec *list, int item);

/* The steps that do arithmetic on the way to the end, or the moves if there are none. */
MUST_USE Status stretch_core(Ctx *cx, const Plan *plan, const Role *roles, const Stretch *stretch,
                             IntVec *core);

/* The coarsest precision in the candidate's stretch. */
double stretches_tolerance(const Search *search, const Stretches *stretches);

/* One experiment: a stretch run again with a change. */
typedef struct Replay {
    bool of_baseline;
    const Step *original, *edited; /* a step and what runs in its place; may be NULL */
    int operand;                   /* of `edited`, whose value is `value`; or -1 */
    int slot;                      /* else this slot's value is `value`, if that is not NULL */
    Value *value;
    bool widen;      /* 16-bit floats become float32 */
    double dither;   /* noise on every float operand, relative to each element */
    int dither_bits; /* or as from quantising to this many bits */
} Replay;

/* The distance of the replayed end from `swap`'s value; infinite if the change is refused. */
MUST_USE Status stretches_replay(Search *search, const Stretches *stretches, const Swap *swap,
                                 const Replay *replay, double *distance);

/* The case against one pair of stretches. */
typedef struct Inquiry {
    Search *search;
    const Stretches *stretches;
    const Swap *swap;
    IntVec core, base_core;
    double healed; /* a distance at or below this counts as put right */
    Culprit culprit;
    bool solved;
    bool proved; /* by a repair */
    size_t replays;
    Text message;
} Inquiry;

/* explain.c */
MUST_USE Status inquiry_open(Inquiry *inquiry, Search *search, const Stretches *stretches, const Swap *swap,
                             double distance);
void inquiry_close(Inquiry *inquiry);
#define LOCAL_INQUIRY(name) CLEANUP(inquiry_close) Inquiry name = {0}
void inquiry_solve(Inquiry *inquiry, Cause cause, const Step *focus, const Step *base_focus);
void explain_attribute(Inquiry *inquiry, const char *name, const Attr *ours, const Attr *theirs);
MUST_USE Status explain_operand(Inquiry *inquiry, const Step *step, const Swap *swap, const Step *base_step);
MUST_USE Status explain_by_comparing(Inquiry *inquiry, const Step *step, const Step *base_step);
MUST_USE Status explain_by_outline(Inquiry *inquiry);

/* repair.c: looks for one edit that puts the stretch right. */
MUST_USE Status repair_attributes(Inquiry *inquiry);
MUST_USE Status repair_any(Inquiry *inquiry);

/* A copy of the step with one attribute set, or removed if `value` is NULL. It lasts for the current scope.
 */
MUST_USE Status step_with_attribute(Ctx *cx, const Step *step, const char *name, const Attr *value,
                                    Step *edited);

/* culprit.c */
MUST_USE Status culprit_convict(Search *search, const Swap *swap);
MUST_USE Status culprit_audit(Search *search, int slot); /* a matched result may still hide a fault */

/* Whether a loose match, `depth` steps after the last, is further off than precision explains. A
 * residual connection can dilute a fault that far. */
MUST_USE Status culprit_doubt(Search *search, int slot, int depth, bool *doubtful);
MUST_USE Status culprit_record(Inquiry *inquiry);
Swap link_swap(const Search *search, int slot);

/* What the free-running candidate gave for one slot. */
typedef struct Free {
    const Side *side;
    const Metrics *metrics;
    bool agrees; /* within the user's tolerance */
    enum {
        RUIN_NONE,
        RUIN_INFINITE,
        RUIN_ZERO,
        RUIN_NAN
    } ruin; /* what it has turned to, unlike the baseline */
} Free;

typedef enum Way {
    WAY_VALUE,
    WAY_ROUNDED, /* weights with the same use, equal but for rounding */
    WAY_CHANGED, /* weights with the same use */
    WAY_POSITION,
} Way;

/* pairs.c: one baseline slot for each candidate slot, at most, or -1. */
typedef struct Pairs {
    int *base, *slot;   /* by candidate slot, and by baseline slot */
    const char **notes; /* by candidate slot */
    Way *ways;          /* by candidate slot */
    int *places;        /* by unpaired candidate slot: the baseline slot before which it is listed */
} Pairs;
MUST_USE Status pairs_assign(Search *search, Pairs *pairs);
void pairs_join(Pairs *pairs, int slot, int base);

/* weights.c */
MUST_USE Status weights_pair(Search *search, Pairs *pairs);
double weight_step(const Search *search, int slot, int base); /* the coarser quantisation of the two, or 0 */

/* free.c: runs the candidate on its own values. On a failure, `free` holds what was computed. */
MUST_USE Status free_run(Search *search, const Pairs *pairs, Free *free);

const Metrics *metrics_of_equals(Ctx *cx, size_t count);

/* precision.c */
MUST_USE Status precision_explains(Inquiry *inquiry, bool *explains);
MUST_USE Status precision_rank(Search *search, const Free *free);

/* harm.c: what the candidate's own value at `slot` does to the baseline's outputs. */
MUST_USE Status harm_measure(Search *search, int slot, double *harm);

/* rows.c */
MUST_USE Status rows_list(Search *search, const Pairs *pairs, const Free *free);

/* reproducer.c */
MUST_USE Status reproducer_build(Search *search, const Stretches *stretches, const Swap *swap,
                                 Reproducer *reproducer);
