/* How one tensor differs from another: in words, and by channel. */
#pragma once

#include "align/agreement.h"
#include "base/text.h"

/* A slice along one axis that is much worse than the tensor as a whole. */
typedef struct Channel {
    bool found;
    int axis;
    int64_t index;
    double error; /* relative L2 within it */
} Channel;

/* Appends a predicate, as "is the baseline's, transposed" or "has channel 17 negated". */
MUST_USE Status difference_describe(Ctx *cx, Value *expected, Value *got, Text *text);

MUST_USE Status difference_worst_channel(Ctx *cx, Value *expected, Value *got, Channel *channel);

/* A share in words: "0.31%", "12%", or "3.4 times its size" beyond the whole. */
void share_describe(double share, Text *text);
