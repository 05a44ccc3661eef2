/* Values in files of their own, as in ONNX's test data. */
#include <string.h>

#include "model/decode.h"

static Status sequence_decode(Decoder *decoder, const Pb__SequenceProto *proto, const Type *type,
                              Value **value);

static const Type *type_element(const Type *type) {
    return type ? type->element : NULL;
}

/* A map's values arrive as a sequence of one-element tensors. */
static Status scalars_join(Ctx *cx, const Value *scalars, DType fallback, Tensor **joined) {
    DType dtype = scalars->count ? scalars->items[0]->dtype : fallback;
    Tensor *x = *joined = tensor_new(cx, dtype ? dtype : DT_F32, SHAPE((int64_t)scalars->count));
    NEED(cx, x);
    for (size_t k = 0; k < x->count; k++) {
        const Value *item = scalars->items[k];
        if (item->kind != VALUE_TENSOR || item->count != 1 || item->dtype != x->dtype)
            return UNSUPPORTED(cx, "a map's values must be single elements of one type");
        memcpy((char *)x->data + k * dtype_size(x->dtype), item->data, dtype_size(x->dtype));
    }
    return OK;
}

static Status map_decode(Decoder *decoder, const Pb__MapProto *proto, const Type *type, Value **value) {
    Ctx *cx = decoder->cx;
    Pb__TensorProto key_list = PB__TENSOR_PROTO__INIT;
    bool strings = proto->key_type == DT_STRING;
    int64_t count = (int64_t)(strings ? proto->n_string_keys : proto->n_keys);
    key_list.data_type = strings ? DT_STRING : DT_I64;
    key_list.n_dims = 1, key_list.dims = &count;
    key_list.n_int64_data = proto->n_keys, key_list.int64_data = proto->keys;
    key_list.n_string_data = proto->n_string_keys, key_list.string_data = proto->string_keys;
    if (!proto->values)
        return INVALID(cx, "the map has no values");
    Value *keys, *scalars, *values;
    TRY(tensor_decode(decoder, &key_list, &keys));
    TRY(sequence_decode(decoder, proto->values, type, &scalars));
    TRY(scalars_join(cx, scalars, scalars->dtype, &values));
    if (keys->count != values->count)
        return INVALID(cx, "the map has %zu keys and %zu values", keys->count, values->count);
    *value = value_map(cx, keys, values);
    NEED(cx, *value);
    return OK;
}

static Status optional_decode(Decoder *decoder, const Pb__OptionalProto *proto, const Type *type,
                              Value **value) {
    if (proto->tensor_value)
        return tensor_decode(decoder, proto->tensor_value, value);
    if (proto->sparse_tensor_value)
        return sparse_decode(decoder, proto->sparse_tensor_value, value);
    if (proto->sequence_value)
        return sequence_decode(decoder, proto->sequence_value, type, value);
    if (proto->map_value)
        return map_decode(decoder, proto->map_value, type, value);
    if (proto->optional_value)
        return optional_decode(decoder, proto->optional_value, type, value);
    *value = value_none(decoder->cx);
    NEED(decoder->cx, *value);
    return OK;
}

static Status sequence_decode(Decoder *decoder, const Pb__SequenceProto *proto, const Type *type,
                              Value **value) {
    Ctx *cx = decoder->cx;
    const Type *element = type_element(type);
    size_t count = proto->n_tensor_values + proto->n_sparse_tensor_values + proto->n_sequence_values +
                   proto->n_map_values + proto->n_optional_values;
    Value **items = (Value **)ctx_scratch(cx, count + 1, sizeof(Value *)), **item = items;
    NEED(cx, items);
    for (size_t k = 0; k < proto->n_tensor_values; k++)
        TRY(tensor_decode(decoder, proto->tensor_values[k], item++));
    for (size_t k = 0; k < proto->n_sparse_tensor_values; k++)
        TRY(sparse_decode(decoder, proto->sparse_tensor_values[k], item++));
    for (size_t k = 0; k < proto->n_sequence_values; k++)
        TRY(sequence_decode(decoder, proto->sequence_values[k], element, item++));
    for (size_t k = 0; k < proto->n_map_values; k++)
        TRY(map_decode(decoder, proto->map_values[k], element, item++));
    for (size_t k = 0; k < proto->n_optional_values; k++)
        TRY(optional_decode(decoder, proto->optional_values[k], element, item++));

    for (size_t k = 1; k < count; k++)
        if (!proto->n_optional_values &&
            (items[k]->kind != items[0]->kind || items[k]->dtype != items[0]->dtype))
            return INVALID(cx, "the sequence's items are of different types");
    DType declared = element && element->kind == VALUE_TENSOR ? element->dtype : DT_UNKNOWN;
    *value = value_sequence(cx, count ? items[0]->dtype : declared, items, count);
    NEED(cx, *value);
    return OK;
}

/* An empty optional is the one kind that needs an OptionalProto, so it stands for that encoding. */
static Status value_decode_as(Ctx *cx, Bytes bytes, ValueKind kind, const Type *type, const char **name,
                              Value **value) {
    static const ProtobufCMessageDescriptor *const schemas[] = {
        [VALUE_TENSOR] = &pb__tensor_proto__descriptor,
        [VALUE_SEQUENCE] = &pb__sequence_proto__descriptor,
        [VALUE_MAP] = &pb__map_proto__descriptor,
        [VALUE_NONE] = &pb__optional_proto__descriptor,
    };
    LOCAL_MESSAGE(message);
    CLEANUP(decoder_free) Decoder decoder = {.cx = cx};
    TRY(wire_parse(cx, bytes, schemas[kind], &message));
    if (kind != VALUE_TENSOR && message.foreign_fields)
        return INVALID(cx, "it does not hold a sequence, a map or an optional");
    switch (kind) {
    case VALUE_TENSOR:
        TRY(name_decode(cx, ((Pb__TensorProto *)message.root)->name, name));
        return tensor_decode(&decoder, message.root, value);
    case VALUE_SEQUENCE:
        TRY(name_decode(cx, ((Pb__SequenceProto *)message.root)->name, name));
        return sequence_decode(&decoder, message.root, type, value);
    case VALUE_MAP:
        TRY(name_decode(cx, ((Pb__MapProto *)message.root)->name, name));
        return map_decode(&decoder, message.root, type, value);
    default:
        TRY(name_decode(cx, ((Pb__OptionalProto *)message.root)->name, name));
        return optional_decode(&decoder, message.root, type, value);
    }
}

Status value_decode(Ctx *cx, Bytes bytes, const Type *expected, const char **name, Value **value) {
    bool optional = expected && expected->optional;
    if (!bytes.size && !optional)
        return INVALID(cx, "the file is empty");
    ValueKind first = optional ? VALUE_NONE : expected ? expected->kind : VALUE_TENSOR;
    Status status = value_decode_as(cx, bytes, first, expected, name, value);
    if (status == OK || status == ERR_MEMORY)
        return status;
    /* It may be a sound value of another kind: the caller then has the better message. */
    Error cause = cx->err;
    for (ValueKind kind = VALUE_TENSOR; kind <= VALUE_MAP; kind++) {
        status = kind == first ? ERR_INVALID : value_decode_as(cx, bytes, kind, expected, name, value);
        if (status == OK || status == ERR_MEMORY)
            return status;
    }
    cx->err = cause;
    return cause.status;
}
