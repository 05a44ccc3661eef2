/* How two results can be the same though their values differ. A converter may rescale, permute or rotate
 * channels, and undo that in a later layer. A relation proves nothing: only a later plain match does. */
#pragma once

#include "align/agreement.h"

typedef enum Relation {
    RELATION_NONE,
    RELATION_RESCALED, /* by a positive factor for each channel */
    RELATION_ROTATED,  /* a permutation of the channels is a rotation too */
    RELATION_MASKED,   /* they differ only in the value of their masks */
} Relation;

/* For two results of one shape. */
MUST_USE Status relation_between(Ctx *cx, Value *expected, Value *got, Relation *relation);

/* The same for two weights, which may be related along both of their first axes at once. */
Relation relation_of_weights(const Tensor *expected, const Tensor *got);
