/* Arithmetic on two or more broadcast tensors. */
#include <math.h>

#include "ops/math/elementwise.h"
#include "tensor/map.h"

typedef struct Arithmetic {
    Tensor *(*apply)(Ctx *cx, Tensor *a, Tensor *b);
    double neutral; /* the second operand that changes nothing */
    bool averages;
} Arithmetic;

/* `c` is what arithmetic made of `a` and `b`, which means nothing if either is a symbolic dimension. */
MAP_TERNARY(mend_dimensions, int64_t,
            dim_known(a) && dim_known(b)     ? c
            : (double)b == p[0]              ? a
            : (double)a == p[0] && p[1] != 0 ? b
                                             : DIM_UNKNOWN);

static Status run_arithmetic(Op *op) {
    const Arithmetic *arithmetic = op->def->data;
    Tensor *a = op->in[0];
    Tensor *b = second_operand(op);
    Tensor *y = arithmetic->apply(op->cx, a, b);
    NEED(op->cx, y);
    if (op_holds_symbols(op, a) || op_holds_symbols(op, b)) {
        const double params[] = {arithmetic->neutral, op->def->flags & OP_COMMUTES};
        y = tensor_map(op->cx, KERNEL(.i64 = mend_dimensions), params, DT_I64, (Tensor *[]){a, b, y}, 3);
    }
    return op_yield(op, 0, y);
}

static Status run_variadic(Op *op) {
    const Arithmetic *arithmetic = op->def->data;
    Tensor *y = op->in[0];
    DType dtype = y->dtype;
    if (op->in_count > 2 || arithmetic->averages)
        y = tensor_widen(op->cx, y);
    for (int k = 1; k < op->in_count; k++)
        y = arithmetic->apply(op->cx, y, op->in[k]);
    if (arithmetic->averages)
        y = calc_div(op->cx, y, tensor_scalar(op->cx, DT_F32, op->in_count));
    return op_yield(op, 0, tensor_cast(op->cx, y, dtype));
}

static uint64_t wrapping_power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            result *= base;
    return result;
}

/* A negative exponent gives a fraction, which truncates to 0 unless the base is 1 or -1. */
MAP_BINARY(pow_i64, int64_t, b < 0 && a != 1 && a != -1 ? 0 : wrapping_power((uint64_t)a, (uint64_t)b));
MAP_BINARY(pow_u64, uint64_t, wrapping_power(a, b));
MAP_BINARY(pow_f32, float, powf(a, b));
MAP_BINARY(pow_f64, double, pow(a, b));
MAP_FLOATS(MAP_UNARY, square, (a * a));
MAP_FLOATS(MAP_UNARY, cube, (a * a * a));

static Status run_pow(Op *op) {
    Tensor *x = op->in[0];
    Tensor *exponent = second_operand(op);
    NEED(op->cx, exponent);
    /* Decomposed norms and Gelus square and cube whole activations, and pow is ten times slower. */
    bool scalar = exponent->count == 1 && exponent->shape.rank <= x->shape.rank && dtype_is_float(x->dtype);
    if (scalar && tensor_get(exponent, 0) == 2)
        return op_yield(op, 0, map_unary(op->cx, KERNEL(square_f32, square_f64), NULL, x));
    if (scalar && tensor_get(exponent, 0) == 3)
        return op_yield(op, 0, map_unary(op->cx, KERNEL(cube_f32, cube_f64), NULL, x));
    return op_yield(op, 0, map_binary(op->cx, KERNEL(pow_f32, pow_f64, pow_i64, pow_u64), x, exponent));
}

static int64_t truncated_remainder(int64_t a, int64_t b) {
    return b == 0 || b == -1 ? 0 : a % b;
}

/* Moves a remainder from the dividend's sign to the divisor's. */
#define FLOORED(rest, b) ((rest) != 0 && ((rest) < 0) != ((b) < 0) ? (rest) + (b) : (rest))

MAP_BINARY(fmod_f64, double, fmod(a, b));
MAP_BINARY(fmod_i64, int64_t, truncated_remainder(a, b));
MAP_BINARY(mod_f64, double, copysign(FLOORED(fmod(a, b), b), b));
MAP_BINARY(mod_i64, int64_t, FLOORED(truncated_remainder(a, b), b));
MAP_BINARY(mod_u64, uint64_t, b == 0 ? 0 : a % b);

static Status run_mod(Op *op) {
    const MapKernel *kernel = op_int(op, "fmod") ? KERNEL(NULL, fmod_f64, fmod_i64, mod_u64)
                                                 : KERNEL(NULL, mod_f64, mod_i64, mod_u64);
    return op_yield(op, 0, map_binary(op->cx, kernel, op->in[0], op->in[1]));
}

// clang-format off
#define ARITHMETIC(name, since, attributes, traits, ...) \
    {name, since, "TT:T", TYPES_NUMBER, run_arithmetic, attributes, traits, \
     .data = &(const Arithmetic){__VA_ARGS__}, .unaligned = ALL_INPUTS, .symbolic = ALL_INPUTS}
#define BINARY(name, traits, ...) \
    ARITHMETIC(name, 1, OLD_BROADCAST_ATTRS, 0, __VA_ARGS__), \
    ARITHMETIC(name, 7, NULL, (traits) | OP_LIGHT, __VA_ARGS__)
#define VARIADIC(name, types, ...) \
    {name, 1, "TT*:T", types, run_variadic, NULL, OP_COMMUTES, .data = &(const Arithmetic){__VA_ARGS__}}
// clang-format on

static const OpDef rows[] = {
    BINARY("Add", OP_COMMUTES, calc_add, 0),
    BINARY("Sub", 0, calc_sub, 0),
    BINARY("Mul", OP_COMMUTES, calc_mul, 1),
    BINARY("Div", 0, calc_div, 1),
    VARIADIC("Min", TYPES_NUMBER, calc_min),
    VARIADIC("Max", TYPES_NUMBER, calc_max),
    VARIADIC("Sum", TYPES_NUMBER, calc_add),
    VARIADIC("Mean", TYPES_FLOAT, calc_add, .averages = true),
    {"Pow", 1, "TT:T", TYPES_FLOAT, run_pow, OLD_BROADCAST_ATTRS},
    {"Pow", 7, "TU:T", TYPES_NUMBER, run_pow, .types_u = TYPES_NUMBER},
    {"Mod", 10, "TT:T", TYPES_NUMBER, run_mod, ATTRS(A_INT("fmod", 0))},
};

OP_FAMILY(math_arithmetic_ops, rows);
