/* Metrics that add up over samples, in float64. docs/datasets.md defines each one.
 * A *vector* lies along a tensor's last axis. */
#pragma once

#include "base/json.h"
#include "setup/requirement.h"
#include "tensor/value.h"

/* The sums behind the metrics, for one sample or many. Start from pooled_empty(). */
typedef struct Pooled {
    uint64_t samples, failing;

    /* Elements. Those that are the same NaN or infinity on both sides stay out. */
    uint64_t elements, unequal;
    double abs, error_squares, expected_squares;
    double lowest, highest; /* expected */
    bool ruined;            /* a NaN or infinity on one side alone, or shapes that do not correspond */

    /* Vectors. */
    bool numbers, floats; /* whether any was seen */
    uint64_t vectors, same_top1;
    size_t longest;
    double least_cosine, kl;

    /* Vectors that have a label, and how many of them each model gets right. */
    uint64_t labelled, expected_right, got_right;
    uint64_t lost; /* right in the baseline alone */

    /* Boxes of each model, and pairs among them. */
    uint64_t expected_boxes, got_boxes, matched_boxes;
} Pooled;

/* What the task says about one sample of an output. Both may be NULL. */
typedef struct View {
    const Tensor *mask;   /* its shape leads the output's; positions where it is 0 stay out */
    const Tensor *labels; /* one for each vector of floats, or each integer; a negative one stays out */
} View;

Pooled pooled_empty(void);

/* The first of the largest elements, which is what top1 compares. */
size_t largest_place(const double *x, size_t length);

/* Adds the elements and vectors of two values. A sequence adds each item, and a map is one vector. */
MUST_USE Status pooled_add(Ctx *cx, Pooled *pooled, Value *expected, Value *got, View view);

void pooled_merge(Pooled *into, const Pooled *from);

/* Not for METRIC_SAME_TOKENS, which belongs to no output. */
double pooled_value(const Pooled *pooled, Metric metric);

/* The least, mean, standard deviation and greatest of a figure over samples. A zeroed one is empty. */
typedef struct Spread {
    uint64_t count, finite;
    double least, greatest, mean, squares; /* the last two are of the finite figures, by Welford's method */
} Spread;

void spread_add(Spread *spread, double figure);
json_t *spread_json(const Spread *spread);
