/* safetensors: the length of a JSON header, the header, then the tensors' bytes. */
#include "formats/readers.h"

#include <string.h>

enum { PREFIX = 8, MAX_HEADER = 100 << 20 };

static const struct {
    const char *name;
    DType dtype;
} dtypes[] = {{"BOOL", DT_BOOL},
              {"U8", DT_U8},
              {"I8", DT_I8},
              {"U16", DT_U16},
              {"I16", DT_I16},
              {"U32", DT_U32},
              {"I32", DT_I32},
              {"U64", DT_U64},
              {"I64", DT_I64},
              {"F16", DT_F16},
              {"F32", DT_F32},
              {"F64", DT_F64},
              {"BF16", DT_BF16},
              {"C64", DT_C64},
              {"F8_E4M3", DT_F8E4M3FN},
              {"F8_E5M2", DT_F8E5M2},
              {"F8_E8M0", DT_F8E8M0},
              {"F8_E4M3FNUZ", DT_F8E4M3FNUZ},
              {"F8_E5M2FNUZ", DT_F8E5M2FNUZ}};

static uint64_t header_length(Bytes bytes) {
    uint64_t length;
    memcpy(&length, bytes.data, sizeof length);
    return length;
}

bool safetensors_recognise(Bytes bytes) {
    return bytes.size > PREFIX && bytes.data[PREFIX] == '{' && header_length(bytes) <= MAX_HEADER;
}

static Status tensor_read(Ctx *cx, json_t *info, Bytes data, Tensor **tensor) {
    CTX_SCOPE(cx);
    const char *type;
    json_t *dims, *dim;
    json_int_t begin, end;
    if (json_unpack(info, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &dims, "data_offsets", &begin,
                    &end) ||
        !json_is_array(dims))
        return INVALID(cx, "its header lacks a dtype, shape or data_offsets");
    DType dtype = DT_UNKNOWN;
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (strcmp(dtypes[i].name, type) == 0)
            dtype = dtypes[i].dtype;
    if (dtype == DT_UNKNOWN)
        return UNSUPPORTED(cx, "the safetensors dtype '%s' is not supported", type);
    Shape shape = {0};
    size_t axis;
    json_array_foreach (dims, axis, dim) {
        if (!json_is_integer(dim) || json_integer_value(dim) < 0)
            return INVALID(cx, "its shape is damaged");
        TRY(shape_push(&shape, json_integer_value(dim), &cx->err));
    }
    if (begin < 0 || end < begin || (uint64_t)end > data.size)
        return INVALID(cx, "its data lies beyond the end of the file, which is cut short or damaged");
    NEED(cx, *tensor = tensor_of_bytes(cx, dtype, &shape, (Bytes){data.data + begin, (size_t)(end - begin)}));
    return OK;
}

Status safetensors_read(Reading *reading, const char *label, Bytes bytes) {
    Ctx *cx = reading->cx;
    size_t length = header_length(bytes);
    if (length > bytes.size - PREFIX)
        return INVALID(cx, "the safetensors header is cut short");
    json_error_t problem;
    json_auto_t *header =
        json_loadb((const char *)bytes.data + PREFIX, length, JSON_REJECT_DUPLICATES, &problem);
    if (!header)
        return INVALID(cx, "the safetensors header is damaged: %s", problem.text);
    json_object_del(header, "__metadata__");

    Group *group = group_add(reading, label, json_object_size(header));
    NEED(cx, group);
    group->unordered = true; /* the writer sorts by dtype and name */
    Bytes data = {bytes.data + PREFIX + length, bytes.size - PREFIX - length};
    Entry *entry = group->entries;
    const char *name;
    json_t *info;
    json_object_foreach (header, name, info) {
        NEED(cx, entry->name = ctx_string(cx, name, strlen(name)));
        TRY_IN(&cx->err, tensor_read(cx, info, data, &entry++->value), "tensor '%s'", name);
    }
    return OK;
}
