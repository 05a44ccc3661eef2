/* Explaining one pair of stretches that disagree, and recording it as a culprit. */
#pragma once

#include "blame/stretch.h"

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
void explain_wiring(Inquiry *inquiry, int slot, int base);
void explain_attribute(Inquiry *inquiry, const char *name, const Attr *ours, const Attr *theirs);
MUST_USE Status explain_operand(Inquiry *inquiry, const Step *step, const Swap *swap, const Step *base_step);
MUST_USE Status explain_by_comparing(Inquiry *inquiry, const Step *step, const Step *base_step);

/* outline.c: where no single edit is to blame, says what can be seen from outside the stretches. */
MUST_USE Status explain_by_outline(Inquiry *inquiry);

/* repair.c: looks for one edit that puts the stretch right. */
MUST_USE Status repair_attributes(Inquiry *inquiry);
MUST_USE Status repair_any(Inquiry *inquiry);

/* A copy of the step, in the current scope, with one attribute set, or removed if `value` is NULL. */
MUST_USE Status step_with_attribute(Ctx *cx, const Step *step, const char *name, const Attr *value,
                                    Step *edited);

/* precision.c: whether fewer bits alone account for the difference. */
MUST_USE Status precision_explains(Inquiry *inquiry, bool *explains);

/* culprit.c */
MUST_USE Status culprit_convict(Search *search, const Swap *swap);
MUST_USE Status culprit_record(Inquiry *inquiry);

/* audit.c: a matched result may still hide a fault. */
MUST_USE Status audit_match(Search *search, int slot);

/* Stretches that agree but for coarse rounding may each hold the same node, with other attributes. */
MUST_USE Status audit_insides(Search *search, const Stretches *stretches, bool *faulty);

/* Whether a loose match, `depth` steps after the last, is further off than precision explains. A
 * residual connection can dilute a fault that far. */
MUST_USE Status audit_doubt(Search *search, int slot, int depth, bool *doubtful);

/* reproducer.c */
MUST_USE Status reproducer_build(Search *search, const Stretches *stretches, const Swap *swap,
                                 Reproducer *reproducer);
