/* Choosing the cheapest cures that are enough. Each try runs the real model, so there should be few: the
 * cures' expected gains say where to try, and each try corrects them. */
#pragma once

#include "fix/cures.h"

typedef struct Tried {
    bool met;
    double error; /* the largest pooled L2 */
    double
        excess; /* by what factor the error would have to fall to meet the bounds; NaN if that is unknown */
    const Plan *plan;
} Tried;

typedef struct Choice {
    Ctx *cx;
    const Cures *cures; /* the best value first */
    int spare_tries;    /* beyond the few that it always takes */

    /* Judges the model with the chosen cures. A try `on_curve` has the first so many of them. */
    Status (*judge)(void *owner, const bool *chosen, bool on_curve, Tried *tried);
    void *owner;

    bool *chosen; /* by cure */
    Tried best;   /* at first that of no cures. If none is enough, it ends as the one with the least error */
} Choice;

MUST_USE Status cures_choose(Choice *choice);
