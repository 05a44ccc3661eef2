/* DequantizePacked: the block formats of GGUF. Each function gives element `k` of one block. */
#include <math.h>

#include "ops/expect.h"
#include "tensor/minifloat.h"

static float half_at(const uint8_t *bytes) {
    float value;
    narrow_floats_load(&value, DT_F16, bytes, 1);
    return value;
}

/* Codes lie in groups of `width` bytes: first the lowest bits of every byte, then the next, and so on. */
static int code_at(const uint8_t *bytes, int bits, int width, int k) {
    int per_group = width * 8 / bits;
    return bytes[k / per_group * width + k % width] >> (k % per_group / width * bits) & ((1 << bits) - 1);
}

static int five_bits(const uint8_t *bytes, int k) {
    return code_at(bytes + 4, 4, 16, k) | code_at(bytes, 1, 1, k) << 4;
}

static float signed_at(const uint8_t *bytes, int k) {
    return (float)(bytes[k] ^ 0x80) - 128;
}

static float q2_k(const uint8_t *b, int k) {
    return half_at(b + 80) * (b[k / 16] & 15) * code_at(b + 16, 2, 32, k) -
           half_at(b + 82) * (b[k / 16] >> 4);
}

static float q3_k(const uint8_t *b, int k) {
    int scale = (code_at(b + 96, 4, 8, k / 16) | code_at(b + 104, 2, 4, k / 16) << 4) - 32;
    return half_at(b + 108) * scale * (code_at(b + 32, 2, 32, k) + 4 * code_at(b, 1, 32, k) - 4);
}

/* Q4_K and Q5_K keep eight scales and eight offsets of six bits in twelve bytes. */
static float scaled_k(const uint8_t *b, int k, int code) {
    int part = k / 32, both[2];
    for (int j = 0; j < 2; j++)
        both[j] =
            part < 4 ? b[4 + 4 * j + part] & 63 : (b[8 + part] >> 4 * j & 15) | b[4 * j + part] >> 6 << 4;
    return half_at(b) * both[0] * code - half_at(b + 2) * both[1];
}

static float q6_k(const uint8_t *b, int k) {
    int code = (code_at(b, 4, 64, k) | code_at(b + 128, 2, 32, k) << 4) - 32;
    return half_at(b + 208) * signed_at(b + 192, k / 16) * code;
}

static float q8_k(const uint8_t *b, int k) {
    float scale;
    memcpy(&scale, b, sizeof scale);
    return scale * signed_at(b + 4, k);
}

static const float iq4_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

static float iq4_xs(const uint8_t *b, int k) {
    int scale = (code_at(b + 4, 4, 1, k / 32) | code_at(b + 2, 2, 1, k / 32) << 4) - 32;
    return half_at(b) * scale * iq4_levels[code_at(b + 8, 4, 16, k)];
}

/* A byte is a fraction of 256, whose digits in base 3 are the codes. */
static float tq1_0(const uint8_t *b, int k) {
    static const int powers[] = {1, 3, 9, 27, 81};
    int first = k < 160 ? 0 : k < 240 ? 32 : 48, width = k < 160 ? 32 : k < 240 ? 16 : 4;
    k -= 5 * first;
    return half_at(b + 52) * (((b[first + k % width] * powers[k / width] & 255) * 3 >> 8) - 1);
}

/* Twice the value, so that no scale overflows. Adding 0 makes a negative zero positive. */
static float doubled_fp4(int code) {
    return 2 * narrow_float_decode(DT_F4E2M1, (uint16_t)code) + 0.0F;
}

static float nvfp4(const uint8_t *b, int k) {
    int code = b[k / 16];
    float scale = code == 0x7F ? 0 : code == 0xFF ? 480 : narrow_float_decode(DT_F8E4M3FN, code & 0x7F);
    return scale / 2 * doubled_fp4(code_at(b + 4, 4, 8, k));
}

// clang-format off
#define ELEMENT(name, expression) static float name(const uint8_t *b, int k) { return expression; }
// clang-format on

ELEMENT(q1_0, half_at(b) * (2 * code_at(b + 2, 1, 1, k) - 1));
ELEMENT(q2_0, half_at(b) * (code_at(b + 2, 2, 1, k) - 1));
ELEMENT(q4_0, half_at(b) * (code_at(b + 2, 4, 16, k) - 8));
ELEMENT(q4_1, half_at(b) * code_at(b + 4, 4, 16, k) + half_at(b + 2));
ELEMENT(q5_0, half_at(b) * (five_bits(b + 2, k) - 16));
ELEMENT(q5_1, half_at(b) * five_bits(b + 4, k) + half_at(b + 2));
ELEMENT(q8_0, half_at(b) * signed_at(b + 2, k));
ELEMENT(q8_1, half_at(b) * signed_at(b + 4, k));
ELEMENT(q4_k, scaled_k(b, k, code_at(b + 16, 4, 32, k)));
ELEMENT(q5_k, scaled_k(b, k, code_at(b + 48, 4, 32, k) | code_at(b + 16, 1, 32, k) << 4));
ELEMENT(iq4_nl, half_at(b) * iq4_levels[code_at(b + 2, 4, 16, k)]);
ELEMENT(tq2_0, half_at(b + 64) * (code_at(b, 2, 32, k) - 1));
ELEMENT(mxfp4, ldexpf(1, b[0] - 128) * doubled_fp4(code_at(b + 1, 4, 16, k)));

typedef struct BlockFormat {
    const char *name;
    float (*element)(const uint8_t *block, int k);
    size_t elements, bytes;
} BlockFormat;

// clang-format off
#define FORMAT(name, elements, bytes) {"gguf:" #name, name, elements, bytes}
static const BlockFormat formats[] = {
    FORMAT(q1_0, 128, 18),   FORMAT(q2_0, 64, 18),     FORMAT(q4_0, 32, 18),   FORMAT(q4_1, 32, 20),
    FORMAT(q5_0, 32, 22),    FORMAT(q5_1, 32, 24),     FORMAT(q8_0, 32, 34),   FORMAT(q8_1, 32, 36),
    FORMAT(q2_k, 256, 84),   FORMAT(q3_k, 256, 110),   FORMAT(q4_k, 256, 144), FORMAT(q5_k, 256, 176),
    FORMAT(q6_k, 256, 210),  FORMAT(q8_k, 256, 292),   FORMAT(iq4_nl, 32, 18), FORMAT(iq4_xs, 256, 136),
    FORMAT(tq1_0, 256, 54),  FORMAT(tq2_0, 256, 66),   FORMAT(mxfp4, 32, 17),  FORMAT(nvfp4, 64, 36),
};
// clang-format on

static Status read_shape(const Op *op, const BlockFormat *format, Shape *shape) {
    const Attr *sizes = op_attr(op, "shape");
    *shape = *SHAPE_SCALAR;
    for (size_t k = 0; k < sizes->count; k++) {
        TRY(expect_size(op->cx, "a size in shape", sizes->ints[k], 0));
        TRY(shape_push(shape, sizes->ints[k], &op->cx->err));
    }
    if (!shape->rank || (size_t)shape->dims[shape->rank - 1] % format->elements)
        return INVALID(op->cx, "the last size in shape must be a multiple of %zu", format->elements);
    return OK;
}

static Status run_dequantise_packed(Op *op) {
    Ctx *cx = op->cx;
    const BlockFormat *format = formats;
    while (strcmp(format->name, op_string(op, "format")) != 0)
        if (++format == formats + COUNT_OF(formats))
            return UNSUPPORTED(cx, "the format '%s' is not supported", op_string(op, "format"));
    DType dtype = DT_F32;
    Shape shape;
    TRY(op_dtype(op, "output_dtype", TYPES_FLOAT, &dtype));
    TRY(read_shape(op, format, &shape));
    TRY(op_begin_as(op, dtype, &shape));
    size_t blocks = (size_t)shape_product(&shape, 0, shape.rank) / format->elements;
    TRY(expect_shape(cx, op->in[0], "the input", SHAPE((int64_t)(blocks * format->bytes))));
    Tensor *y = tensor_new(cx, DT_F32, &shape);
    NEED(cx, y);
    float *values = y->data;
    for (size_t block = 0; block < blocks; block++)
        for (int k = 0; k < (int)format->elements; k++)
            *values++ = format->element((const uint8_t *)op->in[0]->data + block * format->bytes, k);
    return op_yield(op, 0, y);
}

static const OpDef rows[] = {
    {"DequantizePacked", 29, "T:f", TYPE(DT_U8), run_dequantise_packed,
     ATTRS(A_REQUIRED("format", ATTR_STRING), A_REQUIRED("shape", ATTR_INTS), A_INT("output_dtype", DT_F32)),
     OP_QUANTISED},
};

OP_FAMILY(quantised_gguf_ops, rows);
