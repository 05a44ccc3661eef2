/* Looking for one edit that makes a region agree. Such an edit proves both the node and the cause, even where
 * the two models have different forms there. A table of named rules proposes the edits. */
#pragma once

#include "explain/culprit.h"

typedef struct Inquiry {
    Ctx *cx;
    Alignment *al;
    const Region *region;
    const Step *only;    /* the one step that may be edited, or NULL for any */
    double goal;         /* the distance at which the region agrees */
    bool spelt_out;      /* only what the baseline itself has may be proposed */
    const char *skipped; /* names of rules, between commas */
    int tries_left;
    const char *rule;
    Edit found;
} Inquiry;

/* Leaves `found` as EDIT_NONE if no rule repairs the region. */
MUST_USE Status inquiry_run(Inquiry *inquiry);

/* NULL past the last. */
const char *rule_name(size_t index);

/* wording.c: the culprit for a region, with the edit that was found, if any. `hashes` are the baseline's
 * places. */
MUST_USE Status culprit_word(const Region *region, const Edit *edit, const Step *only, const uint64_t *hashes,
                             Culprit *culprit);

/* What follows is for the rules. Each proposes edits of one step. */

static inline bool inquiry_open(const Inquiry *inquiry) {
    return !inquiry->found.kind && inquiry->tries_left > 0;
}

static inline Edit edit_of(EditKind kind, const Step *step, const Step *base_step) {
    return (Edit){kind, step, *step, .base_step = base_step, .input = -1, .base = -1};
}

/* Lets the edited step take a value as an input, or omit that input if the value is NULL. */
MUST_USE Status edit_set_input(Ctx *cx, Edit *edit, int input, Value *value);

/* The region's end with the edit, in the current scope; NULL if it does not run. */
MUST_USE Status inquiry_replay(Inquiry *inquiry, const Edit *edit, Value **result);

/* Keeps the edit if it is the first that repairs the region. */
MUST_USE Status inquiry_try(Inquiry *inquiry, const Edit *edit);

/* An `attr` of NULL removes it. */
MUST_USE Status inquiry_try_attribute(Inquiry *inquiry, const Step *step, const char *name, const Attr *attr,
                                      const Step *base_step);
MUST_USE Status inquiry_try_constant(Inquiry *inquiry, const Step *step, int input, Value *value, int base,
                                     const char *words);

/* borrowed.c: what the baseline's region spells out. */
Status rule_counterpart(Inquiry *inquiry, const Step *step);
Status rule_borrowed_attribute(Inquiry *inquiry, const Step *step);
Status rule_borrowed_constant(Inquiry *inquiry, const Step *step);
Status rule_borrowed_operator(Inquiry *inquiry, const Step *step);
Status rule_wiring(Inquiry *inquiry, const Step *step);
Status rule_missing_step(Inquiry *inquiry, const Step *step);
Status rule_joined_weights(Inquiry *inquiry, const Step *step);
Status rule_signs(Inquiry *inquiry, const Step *step);

/* guessed.c: the usual mistakes. */
Status rule_swap(Inquiry *inquiry, const Step *step);
Status rule_drop(Inquiry *inquiry, const Step *step);
Status rule_attribute_value(Inquiry *inquiry, const Step *step);
Status rule_off_by_one(Inquiry *inquiry, const Step *step);
Status rule_sibling_operator(Inquiry *inquiry, const Step *step);
Status rule_transposed(Inquiry *inquiry, const Step *step);

/* solved.c: numbers that are computed from the baseline's result. */
Status rule_number(Inquiry *inquiry, const Step *step);
Status rule_bias(Inquiry *inquiry, const Step *step);
