/* How one tensor differs from another: in words, by channel, or only by rounding. */
#pragma once

#include "base/text.h"
#include "tensor/value.h"

/* A slice along one axis that is much worse than the tensor as a whole. */
typedef struct Channel {
    bool found;
    int axis;
    int64_t index;
    double error; /* relative L2 within it */
} Channel;

static inline bool value_is_real(const Value *value) {
    return value->kind == VALUE_TENSOR && dtype_in(value->dtype, TYPES_REAL);
}

static inline bool values_comparable(const Value *expected, const Value *got) {
    return value_is_real(expected) && value_is_real(got) && expected->count == got->count && got->count;
}

/* Appends a predicate, as "is the baseline's, transposed" or "has channel 17 negated". `patterned`
 * tells whether a pattern was found, beyond a count of differing elements. */
MUST_USE Status difference_describe(Ctx *cx, Value *expected, Value *got, Text *text, bool *patterned);

MUST_USE Status difference_worst_channel(Ctx *cx, Value *expected, Value *got, Channel *channel);

/* Whether two stored values are the same but for rounding: to either one's dtype, or to a
 * quantisation step (0 if there is none). Masks of any size agree. */
bool difference_is_rounding(const Value *expected, const Value *got, double step);
