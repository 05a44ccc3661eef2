/* Operators that we lack, run by onnxruntime one node at a time. */
#pragma once

#include "ops/op.h"

/* The row that runs this node there; NULL if onnxruntime is absent or does not know the operator either.
 * Every plan of a context gets the same row for the same operator. */
MUST_USE Status opaque_row(Ctx *cx, const Node *node, int opset, const OpDef **row);
