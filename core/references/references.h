/* Holding a model's results against reference tensors whose names need match nothing: which result
 * each one is, and between which of them a fault lies. docs/references.md has the rules.
 *
 *     LOCAL_REFERENCES(references);
 *     TRY(references_open(&references, cx, items, count, false));
 *     ... references_observe(&references, side, value) for each side of a trace ...
 *     TRY(references_conclude(&references, plan, inputs));
 */
#pragma once

#include "compare/row.h"

typedef struct Reference {
    const char *key;
    Tensor *tensor; /* must outlive the References; may be misaligned */
    double atol, rtol;
} Reference;

/* A key "NAME:INDEX:LABEL", whose name may hold colons too. Any other key has index -1 and no label. */
typedef struct KeyParts {
    int name_length;
    long index;
    const char *label;
} KeyParts;

KeyParts key_split(const char *key);

typedef enum Standing {
    STANDING_UNMATCHED, /* no result is like it */
    STANDING_AGREES,
    STANDING_DIFFERS,  /* its result is known and is wrong */
    STANDING_INHERITS, /* its result is wrong, but agrees once earlier wrong ones are replaced */
} Standing;

/* What became of one reference. But for `standing`, it is blank for an unmatched one. */
typedef struct Placement {
    Standing standing;
    int slot;
    Likeness likeness;
    Metrics metrics; /* under the layout */
    int merit;       /* settles ties */
} Placement;

/* A result and a reference of one dtype and shape. */
typedef struct Match {
    int slot, reference;
    double abs, rel, sum;
    uint64_t n, dnan;
} Match;

typedef struct Bracket {
    int after, before; /* references: the last that agrees or -1, and the first that does not */
    const int *steps;  /* the suspects between them, in order; none if `before` is unmatched */
    int step_count;
} Bracket;

typedef struct References {
    Ctx *cx;
    const Reference *items;
    int count;

    Placement *placements; /* by reference */
    VEC(Match) matches;    /* only with `all_pairs` */
    VEC(Bracket) brackets; /* in the model's order */
    bool outputs_placed;   /* each of the model's outputs has a reference; set only if some did not agree */

    /* The rest is private to this folder. */
    bool all_pairs;
    Sketch *sketches;
    SketchIndex index;
    double *rounding;      /* by reference: the distance that its own precision explains */
    double model_rounding; /* the same for the narrowest float result so far */
    double widest;         /* the largest limit of any reference */
    int *found;            /* scratch for the index */
    Table counts, names;
    Table forms;     /* from a dtype and shape to the first reference that has them */
    int *next_alike; /* by reference: the next of that dtype and shape, or -1 */
} References;

/* `items` is borrowed, and is best in the order of execution. Close it even if this fails. */
MUST_USE Status references_open(References *references, Ctx *cx, const Reference *items, int count,
                                bool all_pairs);
void references_close(References *references);
#define LOCAL_REFERENCES(name) CLEANUP(references_close) References name = {0}

/* Fits Trace's `observe`. */
MUST_USE Status references_observe(void *references, const Side *side, Value *value);

/* `plan` is the one whose slots were observed. If a reference did not agree, this runs the model a few
 * times more to bracket the faults. */
MUST_USE Status references_conclude(References *references, const Plan *plan, Value *const *inputs);

int references_count(const References *references, Standing standing);

/* Whether the references speak against the model. `outputs_expected` says that each of its outputs is
 * judged in another way. */
bool references_fail(const References *references, bool outputs_expected);
