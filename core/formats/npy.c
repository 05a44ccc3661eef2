/* numpy's .npy, versions 1 to 3: a Python dict literal, then the elements. */
#include "formats/readers.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

#include "base/checked.h"
#include "formats/write.h"
#include "tensor/move.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_LENGTH = 6, MAX_HEADER = 1 << 16, HEADER_ALIGNMENT = 64 };

static const struct {
    DType dtype;
    char kind;
} numpy_types[] = {{DT_BOOL, 'b'}, {DT_I8, 'i'},  {DT_I16, 'i'}, {DT_I32, 'i'}, {DT_I64, 'i'},
                   {DT_U8, 'u'},   {DT_U16, 'u'}, {DT_U32, 'u'}, {DT_U64, 'u'}, {DT_F16, 'f'},
                   {DT_F32, 'f'},  {DT_F64, 'f'}, {DT_C64, 'c'}, {DT_C128, 'c'}};

typedef struct Header {
    DType dtype;
    char kind;
    size_t item_size;
    bool big_endian, fortran;
    Shape shape;
} Header;

bool npy_recognise(Bytes bytes) {
    return bytes.size >= MAGIC_LENGTH && memcmp(bytes.data, magic, MAGIC_LENGTH) == 0;
}

/* What follows `'key':` in the header; "" if it is absent. */
static const char *header_field(const char *text, const char *key) {
    const char *at = strstr(text, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static Status descr_parse(Ctx *cx, const char *descr, Header *header) {
    if (descr[0] == '[')
        return UNSUPPORTED(cx, "it is a structured array; save each field as an array of its own");
    header->big_endian = descr[0] == '>';
    const char *at = descr + (descr[0] && strchr("<>|=", descr[0]));
    header->kind = *at;
    if (header->kind == 'O')
        return UNSUPPORTED(cx,
                           "it is an object array, which numpy stores as a pickle; a pickle can run code, "
                           "so save it as array.astype(str) or with a numeric dtype, and a dict with "
                           "numpy.savez(FILE, **dict)");
    if (header->kind == 'V')
        return UNSUPPORTED(cx, "its dtype is opaque, as .npy stores bfloat16 and float8; save it as float32, "
                               "or with safetensors");
    unsigned long size = *at && isdigit((unsigned char)at[1]) ? strtoul(at + 1, NULL, 10) : 0;
    if ((header->kind == 'U' || header->kind == 'S') && size > 0 && size <= INT32_MAX) {
        header->dtype = DT_STRING;
        header->item_size = size * (header->kind == 'U' ? 4 : 1);
        return OK;
    }
    for (size_t i = 0; i < COUNT_OF(numpy_types); i++)
        if (numpy_types[i].kind == header->kind && dtype_size(numpy_types[i].dtype) == size) {
            header->dtype = numpy_types[i].dtype;
            header->item_size = size;
            return OK;
        }
    return UNSUPPORTED(cx, "numpy's dtype '%.*s' has no counterpart in ONNX",
                       (int)MIN(strcspn(descr, "'\""), 16), descr);
}

static Status shape_parse(Ctx *cx, const char *at, Shape *shape) {
    if (*at++ != '(')
        return INVALID(cx, "the .npy header has no shape");
    *shape = (Shape){0};
    /* Python 2 wrote an L after long integers. */
    while (at += strspn(at, " ,L"), *at != ')') {
        char *end;
        long long dim = strtoll(at, &end, 10);
        if (end == at || dim < 0)
            return INVALID(cx, "the shape in the .npy header is damaged");
        TRY(shape_push(shape, dim, &cx->err));
        at = end;
    }
    return OK;
}

/* Leaves the elements in `bytes`. */
static Status header_read(Ctx *cx, Bytes *bytes, Header *header) {
    const uint8_t *data = bytes->data;
    if (bytes->size < 12)
        return INVALID(cx, "the .npy file is cut short");
    if (data[6] < 1 || data[6] > 3)
        return UNSUPPORTED(cx, ".npy version %d is not supported", data[6]);
    size_t start = data[6] == 1 ? 10 : 12;
    uint32_t length = 0;
    memcpy(&length, data + 8, start - 8);
    if (length > bytes->size - start || length > MAX_HEADER)
        return INVALID(cx, "the .npy header is cut short or damaged");
    char *text = ctx_scratch(cx, (size_t)length + 1, 1);
    NEED(cx, text);
    memcpy(text, data + start, length);
    text[length] = 0;
    *bytes = (Bytes){data + start + length, bytes->size - start - length};

    TRY(descr_parse(cx, header_field(text, "descr"), header));
    const char *order = header_field(text, "fortran_order");
    header->fortran = strncmp(order, "True", 4) == 0;
    if (!header->fortran && strncmp(order, "False", 5) != 0)
        return INVALID(cx, "the .npy header has no fortran_order");
    return shape_parse(cx, header_field(text, "shape"), &header->shape);
}

static Tensor *swapped_copy(Ctx *cx, const Header *header, const Shape *shape, Bytes bytes) {
    Tensor *tensor = tensor_new(cx, header->dtype, shape);
    size_t width = header->item_size / (header->kind == 'c' ? 2 : 1);
    for (size_t i = 0; tensor && i < bytes.size; i++)
        ((uint8_t *)tensor->data)[i] = bytes.data[i ^ (width - 1)];
    return tensor;
}

static Status utf32_decode(Ctx *cx, const uint8_t *item, const Header *header, Str *string) {
    LOCAL_TEXT(text);
    size_t length = 0;
    for (size_t at = 0; at < header->item_size; at += 4) {
        uint32_t code;
        memcpy(&code, item + at, 4);
        code = header->big_endian ? __builtin_bswap32(code) : code;
        if (code > 0x10FFFF)
            return INVALID(cx, "a string holds a character that is not Unicode");
        utf8proc_uint8_t encoded[4];
        text_append(&text, encoded, (size_t)utf8proc_encode_char((utf8proc_int32_t)code, encoded));
        length = code ? text.length : length;
    }
    TRY(text_status(&text, &cx->err));
    *string = (Str){ctx_string(cx, text_string(&text), length), length};
    NEED(cx, string->bytes);
    return OK;
}

/* numpy pads strings with NULs. */
static Tensor *strings_decode(Ctx *cx, const Header *header, const Shape *shape, Bytes bytes) {
    Tensor *tensor = tensor_new(cx, DT_STRING, shape);
    for (size_t i = 0; tensor && i < tensor->count; i++) {
        const uint8_t *item = bytes.data + i * header->item_size;
        Str *string = (Str *)tensor->data + i;
        *string = (Str){(const char *)item, header->item_size};
        if (header->kind == 'U' && utf32_decode(cx, item, header, string) != OK)
            return NULL;
        while (string->length && !string->bytes[string->length - 1])
            string->length--;
    }
    return tensor;
}

Status npy_decode(Ctx *cx, Bytes bytes, Tensor **tensor) {
    CTX_SCOPE(cx);
    Header header;
    TRY(header_read(cx, &bytes, &header));
    int rank = header.shape.rank, reversed[MAX_RANK];
    int64_t count = shape_product(&header.shape, 0, rank);
    size_t size;
    if (count < 0 || !size_mul((size_t)count, header.item_size, &size) || size > bytes.size)
        return INVALID(cx, "the .npy file is cut short: %zu bytes are too few for %s%s", bytes.size,
                       dtype_name(header.dtype), shape_text(&header.shape).text);
    if (size < bytes.size)
        return INVALID(cx, "%zu bytes follow the array; to keep several arrays in a file, use numpy.savez",
                       bytes.size - size);

    Shape stored = header.shape;
    for (int axis = 0; header.fortran && axis < rank; axis++) {
        reversed[axis] = rank - 1 - axis;
        stored.dims[axis] = header.shape.dims[rank - 1 - axis];
    }
    Tensor *x = header.dtype == DT_STRING ? strings_decode(cx, &header, &stored, bytes)
                : header.big_endian && header.item_size > 1
                    ? swapped_copy(cx, &header, &stored, bytes)
                    : tensor_of_bytes(cx, header.dtype, &stored, bytes);
    if (header.fortran && rank > 1)
        x = tensor_transpose(cx, x, reversed);
    NEED(cx, *tensor = ctx_keep(cx, x));
    return OK;
}

/* Writes the string as UTF-32 if `out` is given, and returns its length in characters. */
static size_t utf32_encode(Str string, Text *out) {
    size_t characters = 0;
    for (size_t at = 0; at < string.length; characters++) {
        utf8proc_int32_t code;
        utf8proc_ssize_t step = utf8proc_iterate((const utf8proc_uint8_t *)string.bytes + at,
                                                 (utf8proc_ssize_t)(string.length - at), &code);
        code = step > 0 ? code : 0xFFFD;
        at += step > 0 ? (size_t)step : 1;
        if (out)
            text_append(out, &code, 4);
    }
    return characters;
}

static void header_write(char kind, size_t size, const Shape *shape, Text *out) {
    LOCAL_TEXT(header);
    text_printf(&header, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
                size == 1 && kind != 'U' ? '|' : '<', kind, size);
    for (int axis = 0; axis < shape->rank; axis++)
        text_printf(&header, "%lld, ", (long long)shape->dims[axis]);
    text_add(&header, "), }");
    text_printf(&header, "%*s\n", (int)(HEADER_ALIGNMENT - 1 - (10 + header.length) % HEADER_ALIGNMENT), "");
    text_append(out, magic, MAGIC_LENGTH);
    text_append(out, (uint8_t[]){1, 0, (uint8_t)header.length, (uint8_t)(header.length >> 8)}, 4);
    text_append(out, text_string(&header), header.length);
    out->failed |= header.failed;
}

static void strings_write(const Tensor *tensor, Text *out) {
    const Str *strings = tensor->data;
    size_t width = 1;
    for (size_t i = 0; i < tensor->count; i++)
        width = MAX(width, utf32_encode(strings[i], NULL));
    header_write('U', width, &tensor->shape, out);
    for (size_t i = 0; i < tensor->count && !out->failed; i++)
        for (size_t written = utf32_encode(strings[i], out); written < width; written++)
            text_append(out, "\0\0\0", 4);
}

static char numpy_kind(DType dtype) {
    for (size_t i = 0; i < COUNT_OF(numpy_types); i++)
        if (numpy_types[i].dtype == dtype)
            return numpy_types[i].kind;
    return 0;
}

DType npy_stored_dtype(DType dtype) {
    if (dtype == DT_STRING || numpy_kind(dtype))
        return dtype;
    return dtype_is_float(dtype) ? DT_F32 : dtype_in(dtype, TYPES_SIGNED) ? DT_I8 : DT_U8;
}

Status npy_encode(Ctx *cx, Tensor *tensor, Text *out) {
    CTX_SCOPE(cx);
    NEED(cx, tensor);
    if (tensor->kind != VALUE_TENSOR || value_is_abstract(tensor))
        return UNSUPPORTED(cx,
                           "only a computed tensor can be written as .npy, not a sequence, map or optional");
    if (tensor->dtype == DT_STRING) {
        strings_write(tensor, out);
        return text_status(out, &cx->err);
    }
    DType stored = npy_stored_dtype(tensor->dtype);
    if (stored != tensor->dtype)
        NEED(cx, tensor = tensor_cast(cx, tensor, stored));
    header_write(numpy_kind(stored), dtype_size(stored), &tensor->shape, out);
    text_append(out, tensor->data, tensor_bytes(tensor));
    return text_status(out, &cx->err);
}
