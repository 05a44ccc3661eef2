/* Whether two tensors are the same values, up to a reshape, a transposition and rounding. */
#pragma once

#include "compare/sketch.h"

/* How to lay an expected tensor out like the one we got: reshape to `shape`, transpose by `perm`,
 * reshape. A rank of 0 means that the elements are already in the same order. */
typedef struct Layout {
    Shape shape;
    int perm[MAX_RANK];
} Layout;

typedef struct Likeness {
    /* Relative L2 over the ordinary elements; infinite if NaNs, infinities or masks disagree. */
    double distance;
    Layout layout;
} Likeness;

/* A lower bound on the distance under every layout. */
double sketch_distance(const Sketch *expected, const Sketch *got);

/* Finds the closest layout. Gives up early, with some distance above `limit`, if none is within it. */
MUST_USE Status likeness_measure(Ctx *cx, Value *expected, const Sketch *sketch, Value *got, double limit,
                                 Likeness *likeness);

/* The distance with the elements in the order they have. */
MUST_USE Status likeness_distance(Ctx *cx, Value *expected, const Sketch *sketch, Value *got, double limit,
                                  double *distance);

/* `expected` under the layout, with the shape of `like`. */
Tensor *layout_apply(Ctx *cx, const Layout *layout, Tensor *expected, const Shape *like);

/* Steps through the transpositions that take one shape to the other. Start `*cursor` at 0. */
bool layout_next(const Shape *expected, const Shape *got, int *cursor, Layout *layout);

/* The distance that rounding alone gives a few operations in this dtype. 0 for exact dtypes. */
double rounding_distance(DType dtype);

/* Sketches in order of count and size, for finding look-alikes without comparing all pairs. */
typedef struct SketchIndex {
    const Sketch *sketches;
    int *order;
    int count;
} SketchIndex;

/* `sketches` is borrowed. Those with an empty summary are left out. */
MUST_USE Status sketch_index_build(Ctx *cx, const Sketch *sketches, int count, SketchIndex *index);

/* Up to `most` positions whose sketch_distance is within `limit`, nearest first. Returns how many. */
int sketch_index_find(const SketchIndex *index, const Sketch *sketch, double limit, int *found, int most);
