/* TensorProto and SparseTensorProto to tensors. Nothing is allocated for a declared shape until the
 * data has been seen to fill it. */
#include <string.h>

#include "base/checked.h"
#include "model/decode.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Tensors share the file's little-endian bytes"
#endif

enum { LOCATION_EXTERNAL = 1 };

/* A few bytes can declare a sparse tensor of any size. */
#define MAX_DENSIFIED_BYTES ((size_t)4 << 30)

Status name_decode(Ctx *cx, const char *text, const char **name) {
    *name = text && text[0] ? ctx_string(cx, text, strlen(text)) : "";
    NEED(cx, *name);
    return OK;
}

Status str_decode(Ctx *cx, ProtobufCBinaryData bytes, Str *str) {
    *str = (Str){bytes.len ? ctx_string(cx, (const char *)bytes.data, bytes.len) : "", bytes.len};
    NEED(cx, str->bytes);
    return OK;
}

/* A tensor's declaration. */
typedef struct Extent {
    DType dtype;
    Shape shape;
    size_t count, file_bytes;
} Extent;

static Status extent_decode(Ctx *cx, int32_t dtype, const int64_t *dims, size_t rank, Extent *extent) {
    if (dtype == DT_UNKNOWN)
        return INVALID(cx, "it has no element type");
    if (dtype < 0 || dtype >= DT_COUNT)
        return UNSUPPORTED(cx, "its element type, number %d, is not one that Lockstep knows", dtype);
    if (rank > MAX_RANK)
        return FAIL(&cx->err, ERR_LIMIT, "it has %zu dimensions, and the limit is %d", rank, MAX_RANK);
    *extent = (Extent){.dtype = (DType)dtype, .shape.rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++) {
        if (dims[axis] < 0)
            return INVALID(cx, "it has the negative dimension %lld", (long long)dims[axis]);
        extent->shape.dims[axis] = dims[axis];
    }
    int64_t count = shape_product(&extent->shape, 0, (int)rank), bits;
    if (!dim_known(count) || !int_mul(count, (int64_t)dtype_size(extent->dtype) * 8, &bits))
        return FAIL(&cx->err, ERR_LIMIT, "its shape %s is too large", shape_text(&extent->shape).text);
    extent->count = (size_t)count;
    extent->file_bytes = (extent->count * dtype_info(extent->dtype)->bits + 7) / 8;
    return OK;
}

static Status extent_check(Ctx *cx, const Extent *extent, size_t wanted, size_t found, const char *unit) {
    if (wanted == found)
        return OK;
    return INVALID(cx, "%s%s needs %zu %s of data, but it has %zu", dtype_name(extent->dtype),
                   shape_text(&extent->shape).text, wanted, unit, found);
}

static bool bools_are_canonical(Bytes bytes) {
    uint8_t all = 0;
    for (size_t k = 0; k < bytes.size; k++)
        all |= bytes.data[k];
    return all <= 1;
}

static Status raw_decode(Ctx *cx, const Extent *extent, Bytes bytes, Tensor **tensor) {
    if (extent->dtype == DT_STRING)
        return INVALID(cx, "strings cannot be stored as raw or external data");
    TRY(extent_check(cx, extent, extent->file_bytes, bytes.size, "bytes"));
    bool packed = dtype_info(extent->dtype)->bits < 8;
    bool shared = !packed && (extent->dtype != DT_BOOL || bools_are_canonical(bytes));
    Tensor *x = *tensor = shared ? tensor_borrow(cx, extent->dtype, &extent->shape, bytes)
                                 : tensor_new(cx, extent->dtype, &extent->shape);
    NEED(cx, x);
    if (packed)
        tensor_unpack_bits(x, bytes.data, 1);
    else if (!shared)
        for (size_t k = 0; k < x->count; k++)
            ((uint8_t *)x->data)[k] = bytes.data[k] != 0;
    return OK;
}

/* The repeated field that the standard gives to a dtype. */
typedef struct List {
    const void *items;
    size_t count, item_size;
    uint64_t span_field; /* its number, if the pre-pass may have made it a span */
} List;

static List list_for(const Pb__TensorProto *proto, DType dtype) {
    switch (dtype) {
    case DT_F32:
    case DT_C64:
        return (List){proto->float_data, proto->n_float_data, sizeof(float), FIELD_FLOAT_DATA};
    case DT_F64:
    case DT_C128:
        return (List){proto->double_data, proto->n_double_data, sizeof(double), FIELD_DOUBLE_DATA};
    case DT_I64:
        return (List){proto->int64_data, proto->n_int64_data, sizeof(int64_t)};
    case DT_U32:
    case DT_U64:
        return (List){proto->uint64_data, proto->n_uint64_data, sizeof(uint64_t)};
    case DT_STRING:
        return (List){proto->string_data, proto->n_string_data, sizeof(ProtobufCBinaryData)};
    default:
        return (List){proto->int32_data, proto->n_int32_data, sizeof(int32_t)};
    }
}

static Status list_decode(Ctx *cx, const Extent *extent, List list, Tensor **tensor) {
    DType dtype = extent->dtype;
    size_t parts = dtype_in(dtype, TYPES_COMPLEX) ? 2 : 1;
    unsigned bits = dtype_info(dtype)->bits;
    bool packed = bits == 2 || bits == 4; /* here one of six bits has an item to itself */
    size_t wanted = packed ? extent->file_bytes : extent->count * parts;
    TRY(extent_check(cx, extent, wanted, list.count, "values"));
    Tensor *x = *tensor = tensor_new(cx, dtype, &extent->shape);
    NEED(cx, x);
    if (packed) {
        tensor_unpack_bits(x, list.items, list.item_size);
        return OK;
    }
    size_t size = dtype_size(dtype) / parts;
    for (size_t k = 0; k < list.count; k++) {
        if (dtype == DT_STRING)
            TRY(str_decode(cx, ((const ProtobufCBinaryData *)list.items)[k], (Str *)x->data + k));
        else if (dtype == DT_BOOL)
            ((uint8_t *)x->data)[k] = ((const int32_t *)list.items)[k] != 0;
        else /* a narrow element is the low bytes of its item */
            memcpy((char *)x->data + k * size, (const char *)list.items + k * list.item_size, size);
    }
    return OK;
}

static Status abstract_decode(Ctx *cx, const Extent *extent, Tensor **tensor) {
    *tensor = tensor_abstract(cx, extent->dtype, &extent->shape);
    NEED(cx, *tensor);
    return OK;
}

Status tensor_decode(Decoder *decoder, const Pb__TensorProto *proto, Tensor **tensor) {
    Ctx *cx = decoder->cx;
    Extent extent;
    TRY(extent_decode(cx, proto->data_type, proto->dims, proto->n_dims, &extent));
    if (proto->data_location == LOCATION_EXTERNAL) {
        Bytes bytes;
        TRY(external_bytes(decoder, proto, extent.file_bytes, &bytes));
        return bytes.data ? raw_decode(cx, &extent, bytes, tensor) : abstract_decode(cx, &extent, tensor);
    }
    List list = list_for(proto, extent.dtype);
    WireSpan span = {0};
    if (proto->has_raw_data)
        memcpy(&span, proto->raw_data.data, sizeof span);
    if (span.bytes.size && (span.field == FIELD_RAW_DATA || span.field == list.span_field))
        return raw_decode(cx, &extent, span.bytes, tensor);
    return list_decode(cx, &extent, list, tensor);
}

/* Indices are either positions, of shape [n], or coordinates, of shape [n, rank]. */
static Status sparse_position(Ctx *cx, const Tensor *indices, size_t k, const Tensor *dense,
                              size_t *position) {
    bool flat = indices->shape.rank == 1;
    size_t width = flat ? 1 : (size_t)dense->shape.rank;
    *position = 0;
    for (size_t axis = 0; axis < width; axis++) {
        int64_t index = tensor_get_int(indices, k * width + axis);
        int64_t size = flat ? (int64_t)dense->count : dense->shape.dims[axis];
        if (index < 0 || index >= size)
            return INVALID(cx, "its sparse index %lld is outside its shape %s", (long long)index,
                           shape_text(&dense->shape).text);
        *position = *position * (size_t)size + (size_t)index;
    }
    return OK;
}

static Status sparse_scatter(Ctx *cx, const Tensor *values, const Tensor *indices, Tensor *dense) {
    int64_t count = (int64_t)values->count;
    if (!indices || !dtype_in(indices->dtype, TYPES_INTEGER) ||
        (!shape_equal(&indices->shape, SHAPE(count)) &&
         !shape_equal(&indices->shape, SHAPE(count, dense->shape.rank))))
        return INVALID(cx, "its sparse indices do not go with its %zu values", values->count);
    size_t size = dtype_size(dense->dtype);
    for (size_t k = 0; k < values->count; k++) {
        size_t position;
        TRY(sparse_position(cx, indices, k, dense, &position));
        memcpy((char *)dense->data + position * size, (const char *)values->data + k * size, size);
    }
    return OK;
}

Status sparse_decode(Decoder *decoder, const Pb__SparseTensorProto *proto, Tensor **tensor) {
    Ctx *cx = decoder->cx;
    if (!proto->values)
        return INVALID(cx, "it is sparse but has no values");
    Extent extent;
    Tensor *values, *indices = NULL;
    TRY(extent_decode(cx, proto->values->data_type, proto->dims, proto->n_dims, &extent));
    TRY(tensor_decode(decoder, proto->values, &values));
    if (proto->indices)
        TRY(tensor_decode(decoder, proto->indices, &indices));
    if (value_is_abstract(values) || (indices && value_is_abstract(indices)))
        return abstract_decode(cx, &extent, tensor);

    decoder->densified_bytes += extent.count * dtype_size(extent.dtype);
    if (decoder->densified_bytes > MAX_DENSIFIED_BYTES)
        return FAIL(&cx->err, ERR_LIMIT,
                    "its shape %s takes sparse tensors over their limit of %zu GiB when dense",
                    shape_text(&extent.shape).text, MAX_DENSIFIED_BYTES >> 30);
    Tensor *dense = *tensor = tensor_zeros(cx, extent.dtype, &extent.shape);
    NEED(cx, dense);
    return values->count ? sparse_scatter(cx, values, indices, dense) : OK;
}
