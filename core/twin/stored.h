/* Reading the weights that a model stores rounded. All results are float32, and belong to the current scope.
 */
#pragma once

#include "ops/packed_weights.h"
#include "twin/twin.h"

typedef struct Rounded {
    Tensor *values;
    Tensor *steps; /* the spacing of the grid at each value */
    DType narrow;  /* the float type that they were rounded to, if it was one */
} Rounded;

/* A stored site, from which a few rows can be decoded at a time. */
typedef struct Stored {
    const Site *site;
    Shape shape;
    PackedWeight packed; /* of GRID_PACKED */
    Quantised codes;     /* of the others */
} Stored;

MUST_USE Status weight_open(Ctx *cx, const Twin *twin, const Site *site, Stored *stored);

/* Along the first axis. */
MUST_USE Status weight_rows(Ctx *cx, const Stored *stored, int64_t first, int64_t count, Rounded *rounded);

/* All of a site. */
MUST_USE Status site_rounded(Ctx *cx, const Twin *twin, const Site *site, Rounded *rounded);
MUST_USE Status site_stored(Ctx *cx, const Twin *twin, const Site *site, Tensor **values);

/* Gives a stored site its value in the twin. */
MUST_USE Status site_set(Ctx *cx, Twin *twin, const Site *site, Tensor *values);

/* Gives those of at least so many bits that have none yet the values that they are stored with. */
MUST_USE Status twin_keep_stored(Ctx *cx, Twin *twin, int least_bits);
