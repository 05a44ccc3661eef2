/* The search for faults of logic between two twins. A fault lies at or before the first suspect in whose
 * place the baseline's value heals what follows. docs/diagnosis.md has the method. */
#pragma once

#include "explain/culprit.h"
#include "locate/acquit.h"
#include "locate/suspects.h"

/* A region that disagrees without a fault. */
typedef struct Excused {
    int slot;
    Acquittal acquittal;
    double distance;
} Excused;

typedef struct Search {
    Alignment *al;
    const char *skipped_rules;
    bool traces; /* its decisions, on standard error */

    /* Called for each new culprit, while its region still has the values that show it. May be NULL. */
    Status (*found)(void *owner, const Region *region, Culprit *culprit);
    void *owner;

    Culprits culprits;
    VEC(Excused) excused;
    bool gave_up; /* it ran out of trials, so some culprits may be wider than they need be */

    /* The search's own. */
    const uint64_t *places;
    Suspects suspects;
    int verdicts, splits, trials_left;
} Search;

MUST_USE Status search_run(Search *search);
void search_close(Search *search);

/* convict.c */

/* Settles a pair that is known to correspond: acquits it, or records its culprit. The slot that is then
 * trusted goes to `trusted`; it is an earlier one if the region holds several faults. */
MUST_USE Status search_settle(Search *search, int slot, const Counterpart *to, int *trusted);

/* Settles the first of these steps that differs from its peer, if the models have one form there. `trusted`
 * is -1 if there is none. */
MUST_USE Status search_split(Search *search, const IntVec *steps, int *trusted);

/* Goes on from the baseline's value if rounded weights explain the region. */
MUST_USE Status search_excuse(Search *search, int slot, const Counterpart *to, bool *excused);

/* Looks behind matches that are less close than float32 explains, for a difference that the files spell out.
 */
MUST_USE Status search_audit(Search *search);

void search_trace(const Search *search, int slot, int base, const char *format, ...) PRINTF_LIKE(4, 5);
