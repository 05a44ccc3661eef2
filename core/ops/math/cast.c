/* Changes of dtype. */
#include "ops/math/cast.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "tensor/minifloat.h"

#define TYPES_CASTABLE (TYPES_REAL | TYPE(DT_STRING))

/* Floats are written as onnxruntime writes them. */
static const char *element_text(Ctx *cx, const Tensor *x, size_t index) {
    if (x->dtype == DT_U64)
        return ctx_printf(cx, "%" PRIu64, ((const uint64_t *)x->data)[index]);
    if (!dtype_is_float(x->dtype))
        return ctx_printf(cx, "%" PRId64, tensor_get_int(x, index));
    double value = tensor_get(x, index);
    if (isfinite(value))
        return ctx_printf(cx, "%.8g", value);
    return isnan(value) ? "NaN" : value > 0 ? "INF" : "-INF";
}

static Tensor *to_strings(Ctx *cx, Tensor *x) {
    x = tensor_aligned(cx, x);
    Tensor *y = x ? tensor_new(cx, DT_STRING, &x->shape) : NULL;
    for (size_t k = 0; y && k < y->count; k++) {
        const char *text = element_text(cx, x, k);
        if (!text)
            return NULL;
        ((Str *)y->data)[k] = (Str){text, strlen(text)};
    }
    return y;
}

static bool is_blank(const char *text) {
    while (isspace((unsigned char)*text))
        text++;
    return !*text;
}

/* A whole number is read as one, since a double does not hold them all. */
static bool parse_element(const char *text, Tensor *y, size_t index) {
    char *end = NULL;
    if (!dtype_is_float(y->dtype)) {
        errno = 0;
        uint64_t bits = strtoull(text, &end, 10);
        if (end != text && is_blank(end) && errno == 0) {
            lane_store(LANE_U64, &bits, y->dtype, tensor_at(y, index), 1);
            return true;
        }
    }
    tensor_set(y, index, strtod(text, &end));
    return end != text && is_blank(end);
}

static Status parse_strings(Ctx *cx, const Tensor *x, Tensor *y) {
    LOCAL_TEXT(text);
    for (size_t k = 0; k < x->count; k++) {
        const Str *string = (const Str *)x->data + k;
        text_clear(&text);
        text_add_utf8(&text, string->bytes, string->length);
        TRY(text_status(&text, &cx->err));
        if (!parse_element(text_string(&text), y, k))
            return INVALID(cx, "the string '%.60s' is not a number", text_string(&text));
    }
    return OK;
}

static Tensor *from_strings(Ctx *cx, const Tensor *x, DType dtype) {
    Tensor *y = tensor_new(cx, dtype_is_float(dtype) ? DT_F64 : dtype, &x->shape);
    return y && parse_strings(cx, x, y) == OK ? y : NULL;
}

typedef enum RoundMode { ROUND_UP, ROUND_DOWN, ROUND_NEAREST } RoundMode;

/* The codec rounds E8M0 up, so the other modes choose their power of two beforehand. */
static double round_to_power(double value, RoundMode mode) {
    if (mode == ROUND_UP || !isfinite(value) || value == 0)
        return value;
    int exponent = 0;
    double fraction = fabs(frexp(value, &exponent));
    return ldexp(mode == ROUND_NEAREST && fraction >= 0.75 ? 1 : 0.5, exponent);
}

Tensor *cast_to_minifloat(const Op *op, Tensor *x, DType dtype) {
    int mode = ROUND_UP;
    if (!x || (dtype == DT_F8E8M0 && op_attr(op, "round_mode") &&
               op_choice(op, "round_mode", (const char *[]){"up", "down", "nearest", NULL}, &mode) != OK))
        return NULL;
    bool saturate = !op_attr(op, "saturate") || op_int(op, "saturate");
    Tensor *y = tensor_new(op->cx, dtype, &x->shape);
    for (size_t k = 0; y && k < y->count; k++)
        ((uint8_t *)y->data)[k] =
            (uint8_t)narrow_float_encode(dtype, round_to_power(tensor_get(x, k), mode), saturate);
    return y;
}

static Status cast(Op *op, DType dtype) {
    Tensor *x = op->in[0];
    if (x->dtype == dtype)
        return op_yield(op, 0, x);
    TRY(op_declare(op, 0, dtype, &x->shape));
    if (dtype == DT_UNKNOWN || op_holds_symbols(op, x))
        return OK;
    TRY(op_begin(op));
    if (dtype == DT_STRING)
        return op_yield(op, 0, to_strings(op->cx, x));
    if (x->dtype == DT_STRING)
        x = from_strings(op->cx, x, dtype);
    return op_yield(op, 0, dtype_in(dtype, TYPES_MINIFLOAT) ? cast_to_minifloat(op, x, dtype) : x);
}

static Status run_cast(Op *op) {
    DType dtype = DT_UNKNOWN;
    TRY(op_dtype(op, "to", TYPES_CASTABLE, &dtype));
    return cast(op, dtype);
}

static Status run_cast_like(Op *op) {
    return cast(op, op->in[1]->dtype);
}

static Status run_bit_cast(Op *op) {
    const Tensor *x = op->in[0];
    DType dtype = DT_UNKNOWN;
    TRY(op_dtype(op, "to", op->def->types, &dtype));
    unsigned bits = dtype_info(dtype)->bits;
    if (bits != dtype_info(x->dtype)->bits)
        return INVALID(op->cx, "%s and %s differ in width", dtype_name(x->dtype), dtype_name(dtype));
    Tensor *y = NULL;
    TRY(op_output(op, dtype, &x->shape, &y));
    memcpy(y->data, x->data, tensor_bytes(x));
    /* In memory, a narrow integer's sign fills its byte and a bool is 0 or 1. */
    for (size_t k = 0; (bits < 8 || dtype == DT_BOOL) && k < y->count; k++) {
        uint8_t *byte = (uint8_t *)y->data + k;
        *byte &= (1U << bits) - 1;
        if (!dtype_is_float(dtype))
            tensor_set(y, k, *byte);
    }
    return OK;
}

/* The later attributes concern only the dtypes that came with them, so one row serves every opset. */
#define NARROWING_ATTRS A_INT("saturate", 1), A_STRING("round_mode", "up")

static const OpDef rows[] = {
    {"Cast", 6, "T:U", TYPES_CASTABLE, run_cast, ATTRS(A_REQUIRED("to", ATTR_INT), NARROWING_ATTRS),
     OP_MOVES | OP_ANY_RANK, .types_u = TYPES_CASTABLE, .unaligned = ALL_INPUTS, .symbolic = ALL_INPUTS},
    {"CastLike", 15, "TU:U", TYPES_CASTABLE, run_cast_like, ATTRS(NARROWING_ATTRS), OP_MOVES | OP_ANY_RANK,
     .types_u = TYPES_CASTABLE, .unaligned = ALL_INPUTS, .symbolic = ALL_INPUTS},
    {"BitCast", 26, "T:U", TYPES_REAL | TYPES_COMPLEX, run_bit_cast, ATTRS(A_REQUIRED("to", ATTR_INT)),
     .types_u = TYPES_REAL | TYPES_COMPLEX},
};

OP_FAMILY(math_cast_ops, rows);
