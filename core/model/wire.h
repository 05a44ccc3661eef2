/* Safe protobuf parsing. protobuf-c has no limit on nesting, copies every weight and fails without
 * a reason, so a pre-pass checks the bytes against the schema and gives it a slim copy: known fields
 * only, strings as valid UTF-8, and a WireSpan in place of each tensor's data. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "tensor/ctx.h"

enum {
    WIRE_MAX_DEPTH = 112,        /* of messages; a subgraph takes three, so 32 of them fit */
    WIRE_MAX_MESSAGES = 5000000, /* a node with its attributes and declared type takes about ten */
};

/* What a parsed TensorProto's raw_data holds. */
typedef struct WireSpan {
    Bytes bytes;    /* within the original */
    uint64_t field; /* where they were: one of these three, which all hold little-endian elements */
} WireSpan;
enum { FIELD_FLOAT_DATA = 4, FIELD_RAW_DATA = 9, FIELD_DOUBLE_DATA = 10 };

typedef struct WireMessage {
    void *root; /* of the descriptor's generated type */
    Arena arena;
    bool foreign_fields; /* the root had fields that the schema lacks */
} WireMessage;

/* Free the message even if this fails. */
MUST_USE Status wire_parse(Ctx *cx, Bytes bytes, const ProtobufCMessageDescriptor *schema,
                           WireMessage *message);
void wire_free(WireMessage *message);

#define LOCAL_MESSAGE(name) CLEANUP(wire_free) WireMessage name = {0}
