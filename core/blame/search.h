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

#define UNLINKED ((Link){.base = -1, .like = -1, .anchor = -1})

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
MUST_USE Status link_identical(Search *search, int slot, Link link, int base, Match match);
Link link_of_value(Link link, const Value *value);
void link_store(Search *search, int slot, const Link *link); /* as it is */
MUST_USE Status link_substitute(Search *search, const Swap *swap, Match match);
Swap link_swap(const Search *search, int slot);
MUST_USE Status swap_value(Search *search, const Swap *swap, Value **value);
Quantisation link_quantisation(const Search *search, int slot, DType dtype);
double dtype_tolerance(DType dtype);
double weight_step(const Search *search, int slot, int base); /* the coarser quantisation of the two, or 0 */

/* Whether the baseline's value can be given in the form that the candidate's readers need. */
bool can_stand_in(const Side *side, const Link *link);

/* Whether the result may be one that the baseline does without: it is computed from `base` alone, and
 * no match is computed from it. */
bool link_is_surplus(const Search *search, int slot, int base);

/* sources.c: links the initializers and inputs. */
MUST_USE Status match_identical_sources(Search *search); /* may come before the baseline has run */
MUST_USE Status match_sources(Search *search);

/* match.c: links the results of a step whose inputs are done. */
MUST_USE Status match_step(Search *search, const Step *step);

/* Whether an operand is the baseline's but for rounding. */
MUST_USE Status match_operand(Search *search, int slot, int base, bool *agrees);

/* The same for all operands of two steps that have equally many; with `crossed`, of two in reverse. */
MUST_USE Status operands_agree(Search *search, const Step *step, const Step *base_step, bool crossed,
                               bool *agree);

/* foresight.c: sets `spare` in the baseline, before it runs. */
MUST_USE Status foresee_spare_results(Search *search);

/* resync.c: runs the candidate resynchronised, and records the culprits on the way. */
MUST_USE Status resync_run(Search *search);

/* substitute.c: looks for a substitution that puts the open results right; `slot` is -1 if there
 * is none. With `eager`, a counterpart by topology alone will do. */
MUST_USE Status substitute_find(Search *search, bool eager, Swap *swap, bool *proven);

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
