#include "model/wire.h"

#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "onnx.pb-c.h"

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_LENGTH = 2, WIRE_FIXED32 = 5 };
enum { MAX_VARINT_BYTES = 10, LENGTH_BYTES = 5 };

typedef struct Field {
    uint32_t number;
    int wire_type;
    Bytes payload; /* without the tag, and without the length if there is one */
} Field;

typedef struct Pass {
    Error *err;
    Bytes file;
    Text slim;
    size_t messages;
    bool foreign_fields;
} Pass;

static void bytes_skip(Bytes *bytes, size_t count) {
    bytes->data += count;
    bytes->size -= count;
}

static bool varint_read(Bytes *rest, uint64_t *value) {
    *value = 0;
    for (size_t k = 0; k < rest->size && k < MAX_VARINT_BYTES; k++) {
        *value |= (uint64_t)(rest->data[k] & 0x7F) << (7 * k);
        if (rest->data[k] < 0x80) {
            bytes_skip(rest, k + 1);
            return true;
        }
    }
    return false;
}

static Status pass_malformed(const Pass *pass, const uint8_t *at) {
    return FAIL(pass->err, ERR_INVALID, "the encoding is not valid at byte %zu",
                (size_t)(at - pass->file.data));
}

/* Something at `rest` needs `wanted` bytes that are not there. */
static Status pass_overrun(const Pass *pass, Bytes rest, uint64_t wanted) {
    if (rest.data + rest.size != pass->file.data + pass->file.size || wanted <= rest.size)
        return pass_malformed(pass, rest.data);
    return FAIL(pass->err, ERR_INVALID,
                "it is truncated: it ends after %zu bytes, at least %llu short of its last field",
                pass->file.size, (unsigned long long)(wanted - rest.size));
}

static Status number_read(const Pass *pass, Bytes *rest, uint64_t *value) {
    if (varint_read(rest, value))
        return OK;
    return pass_overrun(pass, *rest, rest->size < MAX_VARINT_BYTES ? rest->size + 1 : 0);
}

static Status field_read(const Pass *pass, Bytes *rest, Field *field) {
    const uint8_t *start = rest->data;
    uint64_t tag, size;
    TRY(number_read(pass, rest, &tag));
    if (tag >> 3 == 0 || tag > UINT32_MAX)
        return pass_malformed(pass, start);
    *field = (Field){(uint32_t)(tag >> 3), (int)(tag & 7), *rest};
    switch (field->wire_type) {
    case WIRE_VARINT:
        TRY(number_read(pass, rest, &size));
        field->payload.size -= rest->size;
        return OK;
    case WIRE_LENGTH:
        TRY(number_read(pass, rest, &size));
        break;
    case WIRE_FIXED32:
        size = 4;
        break;
    case WIRE_FIXED64:
        size = 8;
        break;
    default:
        return pass_malformed(pass, start);
    }
    if (size > rest->size)
        return pass_overrun(pass, *rest, size);
    field->payload = (Bytes){rest->data, size};
    bytes_skip(rest, size);
    return OK;
}

static int wire_type_of(ProtobufCType type) {
    switch (type) {
    case PROTOBUF_C_TYPE_FLOAT:
        return WIRE_FIXED32;
    case PROTOBUF_C_TYPE_DOUBLE:
        return WIRE_FIXED64;
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
    case PROTOBUF_C_TYPE_MESSAGE:
        return WIRE_LENGTH;
    default:
        return WIRE_VARINT;
    }
}

/* Whether the field is encoded as the schema says, or is a well-formed packed list of such. */
static bool field_fits(const Field *field, const ProtobufCFieldDescriptor *spec) {
    int wanted = wire_type_of(spec->type);
    if (field->wire_type == wanted)
        return true;
    if (field->wire_type != WIRE_LENGTH || spec->label != PROTOBUF_C_LABEL_REPEATED)
        return false;
    if (wanted != WIRE_VARINT)
        return field->payload.size % (wanted == WIRE_FIXED32 ? 4 : 8) == 0;
    uint64_t ignored;
    for (Bytes rest = field->payload; rest.size;)
        if (!varint_read(&rest, &ignored))
            return false;
    return true;
}

/* Writes a tag and, for a delimited field, leaves room for its length. Returns where the payload starts. */
static size_t field_open(Text *out, uint32_t number, int wire_type) {
    uint32_t tag = number << 3 | (uint32_t)wire_type; /* no number in the schema needs over two bytes */
    uint8_t head[2 + LENGTH_BYTES] = {tag < 0x80 ? tag : (tag & 0x7F) | 0x80, tag >> 7};
    text_append(out, head, (tag < 0x80 ? 1 : 2) + (wire_type == WIRE_LENGTH ? LENGTH_BYTES : 0));
    return out->length;
}

static void field_close(Text *out, size_t start) {
    size_t length = out->length - start;
    for (size_t k = 0; k < LENGTH_BYTES && !out->failed; k++, length >>= 7)
        out->bytes[start - LENGTH_BYTES + k] = (char)((length & 0x7F) | (k + 1 < LENGTH_BYTES ? 0x80 : 0));
}

/* The field of a tensor that can stay in the file: raw_data, or floats in a single packed run. */
static Status tensor_find_span(const Pass *pass, Bytes rest, WireSpan *span) {
    WireSpan floats = {0};
    size_t runs = 0;
    while (rest.size) {
        Field field;
        TRY(field_read(pass, &rest, &field));
        if (field.number == FIELD_RAW_DATA)
            *span = (WireSpan){field.payload, field.number};
        if (field.number == FIELD_FLOAT_DATA || field.number == FIELD_DOUBLE_DATA) {
            floats = (WireSpan){field.payload, field.number};
            runs++;
        }
    }
    if (runs == 1 && !span->bytes.size)
        *span = floats;
    return OK;
}

static Status message_copy(Pass *pass, Bytes rest, const ProtobufCMessageDescriptor *schema, int depth);

static Status field_copy(Pass *pass, const Field *field, const ProtobufCFieldDescriptor *spec, int depth) {
    size_t start = field_open(&pass->slim, field->number, field->wire_type);
    if (spec->type == PROTOBUF_C_TYPE_MESSAGE)
        TRY(message_copy(pass, field->payload, spec->descriptor, depth + 1));
    else if (spec->type == PROTOBUF_C_TYPE_STRING)
        text_add_utf8(&pass->slim, (const char *)field->payload.data, field->payload.size);
    else
        text_append(&pass->slim, field->payload.data, field->payload.size);
    if (field->wire_type == WIRE_LENGTH)
        field_close(&pass->slim, start);
    if (pass->slim.length > INT_MAX)
        return FAIL(pass->err, ERR_LIMIT, "it has over 2 GB of content besides its raw tensor data");
    return OK;
}

static Status message_copy(Pass *pass, Bytes rest, const ProtobufCMessageDescriptor *schema, int depth) {
    if (depth > WIRE_MAX_DEPTH)
        return FAIL(pass->err, ERR_LIMIT, "it is nested too deeply: the limit is %d levels of messages",
                    WIRE_MAX_DEPTH);
    if (++pass->messages > WIRE_MAX_MESSAGES)
        return FAIL(pass->err, ERR_LIMIT,
                    "it has more than the limit of %d nodes, attributes and other parts", WIRE_MAX_MESSAGES);
    bool is_tensor = schema == &pb__tensor_proto__descriptor;
    WireSpan span = {0};
    if (is_tensor)
        TRY(tensor_find_span(pass, rest, &span));

    uint64_t seen = 0; /* a bit for each of the schema's fields */
    while (rest.size) {
        const uint8_t *start = rest.data;
        Field field;
        TRY(field_read(pass, &rest, &field));
        const ProtobufCFieldDescriptor *spec = protobuf_c_message_descriptor_get_field(schema, field.number);
        pass->foreign_fields |= !spec && depth == 0;
        if (!spec)
            continue;
        /* No writer repeats a single message, and merging the copies would take quadratic time. */
        uint64_t bit = (uint64_t)1 << (spec - schema->fields);
        bool single = spec->type == PROTOBUF_C_TYPE_MESSAGE && spec->label != PROTOBUF_C_LABEL_REPEATED;
        if (!field_fits(&field, spec) || (single && (seen & bit)))
            return pass_malformed(pass, start);
        seen |= bit;
        if (!is_tensor || (field.number != FIELD_RAW_DATA && field.number != span.field))
            TRY(field_copy(pass, &field, spec, depth));
    }
    if (span.field) {
        size_t start = field_open(&pass->slim, FIELD_RAW_DATA, WIRE_LENGTH);
        text_append(&pass->slim, &span, sizeof span);
        field_close(&pass->slim, start);
    }
    return text_status(&pass->slim, pass->err);
}

typedef struct Allowance {
    Arena *arena;
    size_t bytes;
    bool exceeded;
} Allowance;

static void *allowance_alloc(void *context, size_t size) {
    Allowance *allowance = context;
    allowance->exceeded |= size > allowance->bytes || allowance->arena->bytes > allowance->bytes - size;
    return allowance->exceeded ? NULL : arena_alloc(allowance->arena, size, 1);
}

static void allowance_free(void *context, void *block) {
    (void)context, (void)block;
}

Status wire_parse(Ctx *cx, Bytes bytes, const ProtobufCMessageDescriptor *schema, WireMessage *message) {
    Pass pass = {.err = &cx->err, .file = bytes};
    Status status = message_copy(&pass, bytes, schema, 0);
    Allowance allowance = {&message->arena, cx->heap.limit ? cx->heap.limit : SIZE_MAX};
    if (status == OK) {
        ProtobufCAllocator allocator = {allowance_alloc, allowance_free, &allowance};
        message->foreign_fields = pass.foreign_fields;
        message->root = protobuf_c_message_unpack(schema, &allocator, pass.slim.length,
                                                  (const uint8_t *)text_string(&pass.slim));
    }
    text_free(&pass.slim);
    if (allowance.exceeded)
        return FAIL(&cx->err, ERR_LIMIT, "parsing it needs more than the memory limit of %zu bytes",
                    allowance.bytes);
    return status == OK && !message->root ? FAIL_MEMORY(&cx->err) : status;
}

void wire_free(WireMessage *message) {
    arena_free(&message->arena);
    *message = (WireMessage){0};
}
