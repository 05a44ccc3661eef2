/* Comparisons, logic, bit operations and Where. */
#include <math.h>

#include "ops/math/elementwise.h"
#include "tensor/map.h"

#define COMPARISON(name, expression)                                                                         \
    MAP_FLOATS(MAP_BINARY, name, expression);                                                                \
    MAP_BINARY(name##_i64, int64_t, expression);                                                             \
    MAP_BINARY(name##_u64, uint64_t, expression);                                                            \
    static const MapKernel name = {name##_f32, name##_f64, name##_i64, name##_u64}

COMPARISON(equal, a == b);
COMPARISON(less, a < b);
COMPARISON(greater, a > b);
COMPARISON(less_or_equal, a <= b);
COMPARISON(greater_or_equal, a >= b);

MAP_BINARY(and_bits, uint64_t, (a & b));
MAP_BINARY(or_bits, uint64_t, a | b);
MAP_BINARY(xor_bits, uint64_t, a ^ b);
MAP_UNARY(not_bits, uint64_t, ~a);
MAP_UNARY(not_flag, uint64_t, !a);
MAP_BINARY(left_bits, uint64_t, b < 64 ? a << b : 0);
MAP_BINARY(right_bits, uint64_t, b < 64 ? a >> b : 0);
MAP_BINARY(right_signed, int64_t, a >> MIN((uint64_t)b, 63));
MAP_FLOATS(MAP_UNARY, is_nan, isnan(a) != 0);
MAP_UNARY(is_inf_f64, double, (a == INFINITY && p[0] != 0) || (a == -INFINITY && p[1] != 0));

#define BITS(function) KERNEL(.i64 = (function), .u64 = (function))

/* For the dtypes that have no lane: declares the output, and expands every input to its shape. */
static Status expand_inputs(Op *op, DType dtype, Tensor **expanded, int count, Tensor **y) {
    Shape shape = {0};
    for (int k = 0; k < count; k++)
        TRY(shape_broadcast(&shape, &op->in[k]->shape, &shape, &op->cx->err));
    TRY(op_output(op, dtype, &shape, y));
    for (int k = 0; k < count; k++)
        NEED(op->cx, expanded[k] = tensor_expand(op->cx, op->in[k], &shape));
    return OK;
}

static Status equal_strings(Op *op) {
    Tensor *in[2];
    Tensor *y = NULL;
    TRY(expand_inputs(op, DT_BOOL, in, 2, &y));
    const Str *a = in[0]->data;
    const Str *b = in[1]->data;
    for (size_t k = 0; k < y->count; k++)
        ((uint8_t *)y->data)[k] =
            a[k].length == b[k].length && (!a[k].length || memcmp(a[k].bytes, b[k].bytes, a[k].length) == 0);
    return OK;
}

static bool is_symbol(int64_t dim) {
    return !dim_known(dim) && dim != DIM_UNKNOWN;
}

/* Whether equality can be decided. A symbol is a size, so it is not the -1 that exporters look for
 * before an Expand. */
MAP_BINARY(undecided, int64_t,
           !(dim_known(a) && dim_known(b)) && !(is_symbol(a) && (a == b || (dim_known(b) && b < 0))));

static Status run_equal(Op *op) {
    if (op->in[0]->dtype == DT_STRING)
        return equal_strings(op);
    if (op_holds_symbols(op, op->in[0]) || op_holds_symbols(op, op->in[1])) {
        Tensor *doubts = map_binary(op->cx, KERNEL(.i64 = undecided), op->in[0], op->in[1]);
        NEED(op->cx, doubts);
        for (size_t k = 0; k < doubts->count; k++)
            if (tensor_get_int(doubts, k))
                return op_declare(op, 0, DT_BOOL, &doubts->shape);
    }
    return run_kernel(op);
}

static Status run_shift(Op *op) {
    int right = 0;
    TRY(op_choice(op, "direction", (const char *[]){"LEFT", "RIGHT", NULL}, &right));
    const MapKernel *kernel = right ? KERNEL(.i64 = right_signed, .u64 = right_bits) : BITS(left_bits);
    return op_yield(op, 0, map_binary(op->cx, kernel, op->in[0], op->in[1]));
}

static Status run_is_inf(Op *op) {
    const double detects[] = {op_int(op, "detect_positive") != 0, op_int(op, "detect_negative") != 0};
    return op_yield(op, 0, tensor_map(op->cx, KERNEL(.f64 = is_inf_f64), detects, DT_BOOL, op->in, 1));
}

MAP_FLOATS(MAP_TERNARY, where, a != 0 ? b : c);
MAP_TERNARY(where_bits, uint64_t, a ? b : c);

static Status run_where(Op *op) {
    DType dtype = op->in[1]->dtype;
    if (dtype_in(dtype, TYPES_NUMBER | TYPE(DT_BOOL))) {
        const MapKernel kernel = {where_f32, where_f64, where_bits, where_bits};
        return op_yield(op, 0, tensor_map(op->cx, &kernel, NULL, dtype, op->in, 3));
    }
    Tensor *in[3];
    Tensor *y = NULL;
    TRY(expand_inputs(op, dtype, in, 3, &y));
    size_t size = dtype_size(dtype);
    for (size_t k = 0; k < y->count; k++) {
        const Tensor *chosen = in[((const uint8_t *)in[0]->data)[k] ? 1 : 2];
        memcpy((char *)y->data + k * size, (const char *)chosen->data + k * size, size);
    }
    return OK;
}

// clang-format off
#define PREDICATE(name, since, types, traits, kernel) \
    {name, since, "TT:b", types, run_kernel, NULL, traits, .data = (kernel)}
#define OLD_PREDICATE(name, types, traits, kernel) \
    {name, 1, "TT:b", types, run_kernel, OLD_BROADCAST_ATTRS, .data = (kernel)}, \
    PREDICATE(name, 7, types, traits, kernel)
#define BITWISE(name, function) \
    {name, 18, "TT:T", TYPES_INTEGER, run_kernel, NULL, OP_COMMUTES, .data = BITS(function)}
// clang-format on

static const OpDef rows[] = {
    {"Equal", 1, "TT:b", TYPES_REAL, run_kernel, OLD_BROADCAST_ATTRS, .data = &equal},
    {"Equal", 7, "TT:b", TYPES_REAL | TYPE(DT_STRING), run_equal, NULL, OP_COMMUTES, .data = &equal,
     .symbolic = ALL_INPUTS},
    OLD_PREDICATE("Less", TYPES_NUMBER, 0, &less),
    OLD_PREDICATE("Greater", TYPES_NUMBER, 0, &greater),
    PREDICATE("LessOrEqual", 12, TYPES_NUMBER, 0, &less_or_equal),
    PREDICATE("GreaterOrEqual", 12, TYPES_NUMBER, 0, &greater_or_equal),
    OLD_PREDICATE("And", TYPE(DT_BOOL), OP_COMMUTES, BITS(and_bits)),
    OLD_PREDICATE("Or", TYPE(DT_BOOL), OP_COMMUTES, BITS(or_bits)),
    OLD_PREDICATE("Xor", TYPE(DT_BOOL), OP_COMMUTES, BITS(xor_bits)),
    {"Not", 1, "b:b", 0, run_kernel, .data = BITS(not_flag)},
    BITWISE("BitwiseAnd", and_bits),
    BITWISE("BitwiseOr", or_bits),
    BITWISE("BitwiseXor", xor_bits),
    {"BitwiseNot", 18, "T:T", TYPES_INTEGER, run_kernel, .data = BITS(not_bits)},
    {"BitShift", 11, "TT:T", TYPES_INTEGER, run_shift, ATTRS(A_REQUIRED("direction", ATTR_STRING))},
    {"IsNaN", 9, "T:b", TYPES_FLOAT | TYPES_MINIFLOAT, run_kernel, .data = KERNEL(is_nan_f32, is_nan_f64)},
    {"IsInf", 10, "T:b", TYPES_FLOAT | TYPES_MINIFLOAT, run_is_inf,
     ATTRS(A_INT("detect_negative", 1), A_INT("detect_positive", 1))},
    {"Where", 9, "bTT:T", TYPES_ALL, run_where, .unaligned = ALL_INPUTS, .symbolic = ALL_INPUTS},
};

OP_FAMILY(math_logic_ops, rows);
