/* Functions of one element, other than activations. */
#include <math.h>

#include "ops/math/elementwise.h"
#include "tensor/activate.h"
#include "tensor/map.h"

static Status run_function(Op *op) {
    Tensor *(*const *function)(Ctx *, Tensor *) = op->def->data;
    return op_yield(op, 0, (*function)(op->cx, op->in[0]));
}

MAP_FLOATS(MAP_UNARY, neg, -a);
MAP_UNARY(neg_bits, uint64_t, 0 - a);
MAP_FLOATS(MAP_UNARY, reciprocal, 1 / a);
MAP_UNARY(sign_f64, double, a > 0 ? 1 : a < 0 ? -1 : a);
MAP_UNARY(sin_f32, float, sinf(a));
MAP_UNARY(cos_f32, float, cosf(a));

#define FROM_LIBM(function) VECTORISED MAP_UNARY(function##_f64, double, function(a))
FROM_LIBM(ceil);
FROM_LIBM(floor);
FROM_LIBM(rint);
FROM_LIBM(sin);
FROM_LIBM(cos);
FROM_LIBM(tan);
FROM_LIBM(asin);
FROM_LIBM(acos);
FROM_LIBM(atan);
FROM_LIBM(sinh);
FROM_LIBM(cosh);
FROM_LIBM(asinh);
FROM_LIBM(acosh);
FROM_LIBM(atanh);
FROM_LIBM(expm1);
FROM_LIBM(log1p);

// clang-format off
#define UNARY(name, since, types, ...) {name, since, "T:T", types, run_kernel, NULL, OP_LIGHT, .data = KERNEL(__VA_ARGS__)}
#define FUNCTION(name, since, types, function) \
    {name, since, "T:T", types, run_function, NULL, OP_LIGHT, \
     .data = (Tensor *(*const[])(Ctx *, Tensor *)){function}}
// clang-format on

static const OpDef rows[] = {
    FUNCTION("Abs", 1, TYPES_NUMBER, calc_abs),
    UNARY("Neg", 1, TYPES_FLOAT | TYPES_SIGNED, neg_f32, neg_f64, neg_bits),
    UNARY("Sign", 9, TYPES_NUMBER, .f64 = sign_f64),
    UNARY("Reciprocal", 1, TYPES_FLOAT, reciprocal_f32, reciprocal_f64),
    UNARY("Ceil", 1, TYPES_FLOAT, .f64 = ceil_f64),
    UNARY("Floor", 1, TYPES_FLOAT, .f64 = floor_f64),
    UNARY("Round", 11, TYPES_FLOAT, .f64 = rint_f64),
    UNARY("Sin", 7, TYPES_FLOAT, sin_f32, sin_f64),
    UNARY("Cos", 7, TYPES_FLOAT, cos_f32, cos_f64),
    UNARY("Tan", 7, TYPES_FLOAT, .f64 = tan_f64),
    UNARY("Asin", 7, TYPES_FLOAT, .f64 = asin_f64),
    UNARY("Acos", 7, TYPES_FLOAT, .f64 = acos_f64),
    UNARY("Atan", 7, TYPES_FLOAT, .f64 = atan_f64),
    UNARY("Sinh", 9, TYPES_FLOAT, .f64 = sinh_f64),
    UNARY("Cosh", 9, TYPES_FLOAT, .f64 = cosh_f64),
    UNARY("Asinh", 9, TYPES_FLOAT, .f64 = asinh_f64),
    UNARY("Acosh", 9, TYPES_FLOAT, .f64 = acosh_f64),
    UNARY("Atanh", 9, TYPES_FLOAT, .f64 = atanh_f64),
    FUNCTION("Sqrt", 1, TYPES_FLOAT, calc_sqrt),
    FUNCTION("Exp", 1, TYPES_FLOAT, calc_exp),
    FUNCTION("Log", 1, TYPES_FLOAT, calc_log),
    UNARY("Expm1", 29, TYPES_FLOAT, .f64 = expm1_f64),
    UNARY("Log1p", 29, TYPES_FLOAT, .f64 = log1p_f64),
    FUNCTION("Erf", 9, TYPES_NUMBER, calc_erf),
};

OP_FAMILY(math_unary_ops, rows);
