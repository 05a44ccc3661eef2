/* onnxruntime's blocked layout, com.microsoft.nchwc.
 *
 * A blocked activation has the shape [N, C, H, W], with C padded to whole blocks, but lies in memory as
 * [N, C / block, H, W, block]. Elementwise operators and a Concat of channels work on it as it is. On plain
 * data each operator of the domain is its namesake, with the same attributes:
 *
 *     ReorderInput    from NCHW, or NHWC with channels_last; pads the channels with zeros
 *     ReorderOutput   the reverse, and keeps the first `channels`
 *     Conv            com.microsoft's FusedConv; the bias is plain, and input 3 is blocked
 *     Upsample        Resize by whole `scales`, where nearest rounds down
 *     MaxPool, AveragePool, GlobalMaxPool, GlobalAveragePool
 *
 * The block is 8 or 16 by the processor that saved the model, and no file states it. A plan gives each of
 * these nodes the attribute `block_size`. The tensor functions accept abstract tensors, and pass NULL on. */
#pragma once

#include "ops/op.h"

#define DOMAIN_NCHWC "com.microsoft.nchwc"

/* The block of a plan's node; 0 if it is not of this domain. */
int nchwc_block(const Node *node);

/* Between a blocked activation and NCHW, which keeps the padding. nchwc_from_plain adds it. */
Tensor *nchwc_to_plain(Ctx *cx, Tensor *x, int block);
Tensor *nchwc_from_plain(Ctx *cx, Tensor *x, int block);

/* Between the weight of a plan's Conv node and OIHW, of the same shape. Filters and channels that only pad
 * are zeros at the end of their axes. */
Tensor *nchwc_weight_to_plain(Ctx *cx, const Node *conv, Tensor *weight);
Tensor *nchwc_weight_from_plain(Ctx *cx, const Node *conv, Tensor *weight);

/* Whether input 0 of that Conv is blocked. One with fewer channels than a block reads NCHW. */
bool nchwc_conv_reads_blocked(const Node *conv, const Shape *weight);

/* The block that the model was saved with, and the one that onnxruntime uses on this processor. */
MUST_USE Status nchwc_block_of_model(const Model *model, int *block, Error *err);
int nchwc_native_block(void);
