/* The attention core, which the standard's operators and onnxruntime's share. Its tensors are
 * [batch, heads, length, size]. Keys and values may have fewer heads than queries. */
#pragma once

#include "ops/expect.h"

/* Between [batch, length, heads * size] and the core's layout. These accept abstract tensors. */
Tensor *heads_split(Ctx *cx, Tensor *x, int64_t heads);
Tensor *heads_merge(Ctx *cx, Tensor *x);

/* The scores as they are made, in order. */
typedef enum Stage { STAGE_SCALED, STAGE_CAPPED, STAGE_BIASED, STAGE_WEIGHTS, STAGE_COUNT } Stage;

typedef struct Attention {
    Tensor *q, *k, *v;
    double scale;    /* 0 means 1 / sqrt(size) */
    double softcap;  /* 0 means none */
    DType precision; /* that the softmax is rounded to; DT_UNKNOWN means the lane */
    Tensor *sink;    /* a further score for each head, that no value belongs to; may be NULL */
    Tensor *bias;    /* see attention_add_bias */

    Shape scores, result;        /* set by attention_check */
    Tensor *stages[STAGE_COUNT]; /* set by attention_run */
} Attention;

/* Checks that `x` is [batch, length, width], and stops inference if the width is not a number. */
MUST_USE Status heads_need_width(Ctx *cx, const Tensor *x);

/* Cuts q, k and v of these three widths from the last axis of `packed`. */
MUST_USE Status attention_unpack(Ctx *cx, Attention *attention, Tensor *packed, const int64_t *widths,
                                 int64_t heads, int64_t key_heads);

/* Holds q, k and v, which may be abstract, against each other. Call it before the rest. */
MUST_USE Status attention_check(Ctx *cx, Attention *attention);

/* The result's shape after heads_merge. */
Shape attention_merged_shape(const Attention *attention);

/* Adds a term to the scores. A NULL one passes on the failure that gave it. */
MUST_USE Status attention_add_bias(Ctx *cx, Attention *attention, Tensor *bias);

/* Adds `hidden` to the scores where the mask is not positive. */
MUST_USE Status attention_add_mask(Ctx *cx, Attention *attention, Tensor *mask, double hidden);

/* Which keys the queries see. The arrays have an entry for each item of the batch, and may be NULL. */
typedef struct Visible {
    const int64_t *first, *end; /* the keys that are not padding */
    bool causal;
    int64_t past;         /* keys before the first query, */
    const int64_t *pasts; /* unless this says it for each item */
    int64_t window;       /* if positive, a query sees so many keys back, its own among them */
    int64_t ahead;        /* likewise forwards */
} Visible;

/* Adds `hidden` to the scores of the other keys. */
MUST_USE Status attention_restrict(Ctx *cx, Attention *attention, const Visible *visible, double hidden);

/* The result, in q's lane. A query that sees no key gives zeros. */
Tensor *attention_run(Ctx *cx, Attention *attention);

/* The first and last steps of that, for an operator that does its own in between. */
Tensor *attention_scores(Ctx *cx, const Attention *attention);
Tensor *attention_mix(Ctx *cx, const Attention *attention, Tensor *weights);
