#include "tensor/calc.h"

#include <math.h>

#include "tensor/map.h"

/* Unsigned arithmetic wraps, and gives the bits of the signed result too. */
MAP_FLOATS(MAP_BINARY, add, a + b);
MAP_FLOATS(MAP_BINARY, sub, a - b);
MAP_FLOATS(MAP_BINARY, mul, (a * b));
MAP_FLOATS(MAP_BINARY, div, a / b);
MAP_FLOATS(MAP_BINARY, min, a < b || isnan(a) ? a : b);
MAP_FLOATS(MAP_BINARY, max, a > b || isnan(a) ? a : b);
MAP_BINARY(add_bits, uint64_t, a + b);
MAP_BINARY(sub_bits, uint64_t, a - b);
MAP_BINARY(mul_bits, uint64_t, (a * b));
MAP_BINARY(div_i64, int64_t, b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b);
MAP_BINARY(div_u64, uint64_t, b == 0 ? 0 : a / b);
MAP_BINARY(min_i64, int64_t, a < b ? a : b);
MAP_BINARY(min_u64, uint64_t, a < b ? a : b);
MAP_BINARY(max_i64, int64_t, a > b ? a : b);
MAP_BINARY(max_u64, uint64_t, a > b ? a : b);
MAP_FLOATS(MAP_UNARY, affine, (a * (Element)p[0] + (Element)p[1]));
MAP_FLOATS(MAP_TERNARY, mul_add, (a * b + c));
VECTORISED MAP_UNARY(abs_f32, float, fabsf(a));
MAP_UNARY(abs_f64, double, fabs(a));
MAP_UNARY(abs_i64, int64_t, a < 0 ? 0 - (uint64_t)a : (uint64_t)a);
MAP_UNARY(abs_u64, uint64_t, a);
VECTORISED MAP_UNARY(sqrt_f32, float, sqrtf(a));
MAP_UNARY(sqrt_f64, double, sqrt(a));

Tensor *calc_add(Ctx *cx, Tensor *a, Tensor *b) {
    return map_binary(cx, KERNEL(add_f32, add_f64, add_bits, add_bits), a, b);
}

Tensor *calc_sub(Ctx *cx, Tensor *a, Tensor *b) {
    return map_binary(cx, KERNEL(sub_f32, sub_f64, sub_bits, sub_bits), a, b);
}

Tensor *calc_mul(Ctx *cx, Tensor *a, Tensor *b) {
    return map_binary(cx, KERNEL(mul_f32, mul_f64, mul_bits, mul_bits), a, b);
}

Tensor *calc_div(Ctx *cx, Tensor *a, Tensor *b) {
    return map_binary(cx, KERNEL(div_f32, div_f64, div_i64, div_u64), a, b);
}

Tensor *calc_min(Ctx *cx, Tensor *a, Tensor *b) {
    return map_binary(cx, KERNEL(min_f32, min_f64, min_i64, min_u64), a, b);
}

Tensor *calc_max(Ctx *cx, Tensor *a, Tensor *b) {
    return map_binary(cx, KERNEL(max_f32, max_f64, max_i64, max_u64), a, b);
}

Tensor *calc_affine(Ctx *cx, Tensor *x, double scale, double shift) {
    return map_unary(cx, KERNEL(affine_f32, affine_f64), (double[]){scale, shift}, x);
}

Tensor *calc_abs(Ctx *cx, Tensor *x) {
    return map_unary(cx, KERNEL(abs_f32, abs_f64, abs_i64, abs_u64), NULL, x);
}

Tensor *calc_sqrt(Ctx *cx, Tensor *x) {
    return map_unary(cx, KERNEL(sqrt_f32, sqrt_f64), NULL, x);
}

Tensor *calc_mul_add(Ctx *cx, Tensor *x, Tensor *scale, Tensor *shift) {
    const MapKernel kernel = {mul_add_f32, mul_add_f64};
    return x ? tensor_map(cx, &kernel, NULL, x->dtype, (Tensor *[]){x, scale, shift}, 3) : NULL;
}
