/* An einsum as an ONNX model, with float32 inputs X0, X1, ... and the output Y. The models last until
 * the context closes. */
#pragma once

#include "einsum/decompose.h"
#include "model/graph.h"

/* The stages as standard operators, in an opset from 13 on. With `any_size` each axis is a symbolic
 * dimension named after its label; no size in the plan may then be 1. */
MUST_USE Status decomposition_model(Ctx *cx, const Decomposition *plan, int opset, bool any_size,
                                    const Model **model);

/* One Einsum node. */
MUST_USE Status einsum_model(Ctx *cx, const Einsum *einsum, const char *equation, int opset,
                             const Model **model);
