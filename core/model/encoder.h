/* What encode.c and rewrite.c share. Functions that return a pointer give NULL on failure. */
#pragma once

#include "model/codec.h"
#include "onnx.pb-c.h"

typedef struct Encoder {
    Ctx *cx;
    Arena arena;
    Status status; /* the first failure, which is checked once at the end */
} Encoder;

/* Fills a repeated message field with `expression` for each k below `count`. */
#define LIST_ENCODE(proto, field, count, expression)                                                         \
    do {                                                                                                     \
        (proto)->field = (__typeof__((proto)->field))encoder_alloc(encoder, count, sizeof(void *));          \
        for (int k = 0; (proto)->field && k < (count); k++)                                                  \
            (proto)->field[(proto)->n_##field++] = (expression);                                             \
    } while (0)

void *encoder_alloc(Encoder *encoder, size_t count, size_t size);
void *message_new(Encoder *encoder, const ProtobufCMessageDescriptor *schema);

ProtobufCBinaryData elements_encode(Encoder *encoder, const Tensor *x);
Pb__TensorProto *tensor_encode(Encoder *encoder, const char *name, const Tensor *x);
Pb__NodeProto *node_encode(Encoder *encoder, const Node *node);
Pb__OperatorSetIdProto *opset_encode(Encoder *encoder, const Opset *opset);

/* Fails if anything before it did. */
MUST_USE Status encoder_pack(Encoder *encoder, const Pb__ModelProto *proto, Text *out);
