/* Finding the weight of one model that a stored weight of the other is a rounding of. It may be transposed, a
 * part of a larger one, several joined, or scaled by channel. */
#pragma once

#include "twin/residual.h"

typedef struct Constant {
    Tensor *tensor; /* float32 */
    int slot, bits;
    float first; /* element, which no transposition moves */
} Constant;

/* The float constants of a twin, in order of their count and first element. */
typedef struct Originals {
    Ctx *cx;
    const Twin *twin;
    VEC(Constant) sources;
} Originals;

/* Takes the constants that have values by now. */
MUST_USE Status originals_open(Originals *originals, Ctx *cx, const Twin *twin);
void originals_close(Originals *originals);

typedef struct Original {
    Origin origin;
    Tensor *values; /* laid out like the stored weight; in the current scope */
    int slot;       /* -1 if it has several parts */
    unsigned fitted_axes;
    double squares[2]; /* of the stored values, and of their differences from these */
} Original;

/* Looks among those that were stored with at least `bits`. Without an origin, the values are the stored ones.
 */
MUST_USE Status originals_find(const Originals *originals, const Stored *stored, int bits, Original *found);

/* How finely a constant of the twin was stored: a float's bits, or an integer's. */
int twin_constant_bits(const Twin *twin, int slot);
