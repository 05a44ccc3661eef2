/* Models and values to and from ONNX's protobuf encoding. Every byte is untrusted.
 * Tensors share the given bytes where they can, so those must last as long as the run. */
#pragma once

#include "model/graph.h"

/* Where a model's external data is. */
typedef struct ModelFiles {
    const char *folder; /* locations may not leave it; NULL refuses external data */
    bool optional;      /* a missing file gives abstract tensors instead of an error */
} ModelFiles;

MUST_USE Status model_decode(Ctx *cx, Bytes bytes, const ModelFiles *files, const Model **model);
MUST_USE Status model_encode(Ctx *cx, const Model *model, Text *out);

/* A TensorProto, SequenceProto, MapProto or OptionalProto. The encoding does not say which, so
 * `expected` does; NULL means to tell from the content. `*name` is "" if it has none. */
MUST_USE Status value_decode(Ctx *cx, Bytes bytes, const Type *expected, const char **name, Value **value);
