/* Models and values to and from ONNX's protobuf encoding. Every byte is untrusted.
 * Tensors share the given bytes where they can, so those must last as long as the run. */
#pragma once

#include "model/graph.h"

/* Where a model's external data is. */
typedef struct ModelFiles {
    const char *folder; /* locations may not leave it; NULL refuses external data */
    bool optional;      /* a missing file gives abstract tensors instead of an error */

    /* If the model's file is a symbolic link, its target's folder. Links to data may lead there too, as
     * they do in a Hugging Face cache. */
    const char *linked_folder;

    /* In place of a folder, as for an archive. Leaves the data NULL if there is no such file. */
    Status (*open)(void *source, const char *location, Bytes *bytes);
    void *source;
} ModelFiles;

enum { MAX_NODE_ATTRS = 1000, MAX_DOMAINS = 10000 };

MUST_USE Status model_decode(Ctx *cx, Bytes bytes, const ModelFiles *files, const Model **model);
MUST_USE Status model_encode(Ctx *cx, const Model *model, Text *out);

/* `edited` is `original` with other nodes and initializers in its main graph, each node with its `number`.
 * Whatever it leaves as it was is written as the file has it, with the fields that we do not know. If the
 * original has external data, that goes to `data`, which is to be the file `data_name` beside the model. */
MUST_USE Status model_rewrite(Ctx *cx, const Model *original, const Model *edited, const char *data_name,
                              Text *out, Text *data);

/* A TensorProto, SequenceProto, MapProto or OptionalProto. The encoding does not say which, so
 * `expected` does; NULL means to tell from the content. `*name` is "" if it has none. The value belongs
 * to the current scope, and may be of another kind than expected. */
MUST_USE Status value_decode(Ctx *cx, Bytes bytes, const Type *expected, const char **name, Value **value);
