/* The alignment: the candidate's twin, step by step, with each result linked to the baseline's that has its
 * value. After a link it goes on from the baseline's value, so errors never add up. This is the only owner of
 * links. */
#pragma once

#include "align/oracle.h"
#include "compare/metrics.h"
#include "twin/twins.h"

typedef enum Bond {
    BOND_NONE,
    BOND_SAME,    /* the same function of the same values, so it was not computed */
    BOND_VALUE,   /* its value agrees */
    BOND_TRUSTED, /* it does not, but the baseline's was put in its place */
} Bond;

/* A baseline value as the candidate would hold it. */
typedef struct Counterpart {
    int base;
    const Layout *layout; /* NULL if the elements are in the same order */
    Outline outline;
} Counterpart;

/* Only roots have one. Without a bond, the counterpart's outline is the value's own, and its base is -1. */
typedef struct Link {
    Bond bond;
    Counterpart to;
    double distance;
    const Metrics *metrics; /* of its own value from the counterpart's, where that was at hand; else NULL */
    bool pure;              /* its value is the one that the twin has on its own */
    bool failed;            /* it could not be computed */
} Link;

typedef struct Change {
    int slot;
    Link before;
} Change;

typedef struct Alignment {
    Ctx *cx;
    const Twins *twins;
    const Topology *ours, *theirs;
    const Plan *plan;
    const Oracle *oracle;
    Store *free;        /* the twin on its own values; borrowed */
    const Tensor *mask; /* of padded positions, or NULL */
    bool skipped_padding;

    Store *store; /* the twin on linked values */
    Link *links;
    int *claims;    /* by the first of equal baseline slots: the links to it */
    IntVec pending; /* a queue of steps whose operands have changed */

    /* While a substitution is tried. */
    bool trying;
    VEC(Change) journal;
} Alignment;

/* Fill in the fields down to `mask` but for the topologies and the plan. Close it even if this fails. Every
 * step starts as pending. */
MUST_USE Status align_open(Alignment *al, Value *const *inputs, size_t budget);
void align_close(Alignment *al);

static inline const Link *align_link(const Alignment *al, int slot) {
    return &al->links[al->ours->root[slot]];
}

static inline int align_first(const Alignment *al, int base) {
    return al->twins->pairing.first[base];
}

/* Whether the slot is linked to a baseline slot with this one's value, in its order and shape. */
bool align_holds(const Alignment *al, int slot, int base);

/* Whether a step that computes with the slot's value gives a result of the baseline's. */
bool align_is_vindicated(const Alignment *al, int slot);

/* Walks the pending steps up to this index. */
MUST_USE Status align_settle(Alignment *al, int until);

/* Goes on from the counterpart's value. The steps that read the slot become pending. */
MUST_USE Status align_trust(Alignment *al, int slot, const Counterpart *to, double distance);

/* Tells, of a step that was just walked in a trial, whether it settles the trial. `fresh` has the slots whose
 * values the trial has changed. */
typedef Status Verdict(void *owner, const Step *step, const Table *fresh, bool *settles);

/* Does the same as align_trust for up to `most` steps, and then undoes it. `settled` gets the step at which
 * the verdict held, or -1. */
MUST_USE Status align_try(Alignment *al, int slot, const Counterpart *to, int most, Verdict *verdict,
                          void *owner, int *settled);

/* These belong to the current scope. A slot's own value is what its step gives, whatever it is linked to. */
MUST_USE Status align_own_value(Alignment *al, int slot, Value **value);
MUST_USE Status align_expected(Alignment *al, const Counterpart *to, Value **value);

/* A baseline slot as a counterpart of `slot`, under the closest layout. */
MUST_USE Status align_counterpart(Alignment *al, int slot, int base, Counterpart *to, double *distance);

/* The distance of a value from a counterpart's. It is infinite for another shape, or for NULL. */
MUST_USE Status align_distance(Alignment *al, const Counterpart *to, Value *got, double *distance);

/* Whether a failure is the model's own, so that a search may go on. */
static inline bool status_is_refusal(Status status) {
    return status == ERR_INVALID || status == ERR_UNSUPPORTED;
}

/* Whether a slot is a float constant of several elements that the baseline has nowhere. */
bool align_is_own_weight(const Alignment *al, int slot);
