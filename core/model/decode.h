/* Shared by the files of the decoder. Generated types go no further than this folder. */
#pragma once

#include "model/codec.h"
#include "model/wire.h"
#include "onnx.pb-c.h"

typedef struct Decoder {
    Ctx *cx;
    const ModelFiles *files; /* NULL refuses external data */
    Table locations;         /* of the external files so far, into `external` */
    VEC(Bytes) external;     /* with NULL data for a missing optional one */
    const char *missing_file;
    size_t densified_bytes;
} Decoder;

void decoder_free(Decoder *decoder);

/* The tensors belong to the current scope. */
MUST_USE Status tensor_decode(Decoder *decoder, const Pb__TensorProto *proto, Tensor **tensor);
MUST_USE Status sparse_decode(Decoder *decoder, const Pb__SparseTensorProto *proto, Tensor **tensor);

/* The bytes of an external tensor; `size` of them unless it states a length. The data is NULL if the
 * file is missing and optional. */
MUST_USE Status external_bytes(Decoder *decoder, const Pb__TensorProto *proto, size_t size, Bytes *bytes);

static inline const char *or_empty(const char *text) {
    return text ? text : "";
}

/* A copy that outlives the parsed message. An absent string gives "". */
MUST_USE Status name_decode(Ctx *cx, const char *text, const char **name);
MUST_USE Status str_decode(Ctx *cx, ProtobufCBinaryData bytes, Str *str);
