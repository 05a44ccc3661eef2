/* Whether two results are the same values. They are judged slice by slice, so that no token, channel or
 * outlier hides the rest. */
#pragma once

#include "compare/likeness.h"
#include "graph/thresholds.h"

/* For each slice, the squares of the expected values, and of the differences. */
typedef struct Slices {
    double *own, *gap;
    size_t count;
} Slices;

/* Cuts two tensors of one count, not 0, into rows of the last axes, and into columns. An element beyond
 * `bound` counts as if it were only that large. The slices belong to the current scope. */
MUST_USE Status slices_measure(Ctx *cx, const Tensor *expected, const Tensor *got, double bound, Slices *rows,
                               Slices *columns);

/* The relative distance in the worst slice, with the elements in the order that they have. It is infinite for
 * values that do not correspond, and at least 1 for integers that differ. */
MUST_USE Status agreement_distance(Ctx *cx, Value *expected, Value *got, double *distance);

/* The same under the closest layout. It is some figure above `limit` if no layout is within that. */
MUST_USE Status agreement_find(Ctx *cx, Value *expected, const Sketch *sketch, Value *got, double limit,
                               Likeness *likeness);

/* `got`, with the values of `expected` at the positions that a [batch, length] mask gives as padding. NULL
 * with no error if their shape has no such positions. */
MUST_USE Status agreement_skip_padding(Ctx *cx, const Tensor *mask, Tensor *expected, Tensor *got,
                                       Tensor **patched);

static inline bool value_is_real(const Value *value) {
    return value->kind == VALUE_TENSOR && dtype_in(value->dtype, TYPES_REAL);
}

static inline bool value_is_float(const Value *value) {
    return value->kind == VALUE_TENSOR && dtype_is_float(value->dtype);
}

static inline bool values_comparable(const Value *expected, const Value *got) {
    return value_is_real(expected) && value_is_real(got) && expected->count == got->count && got->count;
}
