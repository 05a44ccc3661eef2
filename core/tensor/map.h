/* The map driver: an elementwise function of up to three broadcast tensors. */
#pragma once

#include "base/platform.h"
#include "tensor/lane.h"
#include "tensor/value.h"

enum { MAP_INPUTS = 3 };

/* Fills `count` elements of `out`, at most LANE_BLOCK, from contiguous inputs; all are arrays of the lane's
 * type. */
typedef void (*MapFunction)(void *out, const void *const *in, size_t count, const double *params);

/* Does the same in one pass over the result and the first input as they are stored, which may leave the input
 * misaligned, where the other two inputs stay at `b` and `c` all along. */
typedef void (*MapShortcut)(void *out, const void *in, size_t count, float b, float c);

/* A function for each lane. The driver takes the inputs' lane, and f64 where that one is missing,
 * so a cold op is written once. */
typedef struct MapKernel {
    MapFunction f32, f64, i64, u64;
    MapShortcut shortcut; /* optional, for f32 with three inputs; the caller chooses it by their dtypes */
} MapKernel;

#define KERNEL(...) (&(const MapKernel){__VA_ARGS__})

/* Inputs may differ in dtype, be misaligned or be abstract. The result is narrowed to `dtype`. */
Tensor *tensor_map(Ctx *cx, const MapKernel *kernel, const double *params, DType dtype, Tensor *const *in,
                   int count);

/* The same, with the first input's dtype for the result. */
Tensor *map_unary(Ctx *cx, const MapKernel *kernel, const double *params, Tensor *x);
Tensor *map_binary(Ctx *cx, const MapKernel *kernel, Tensor *a, Tensor *b);

/* These define a MapFunction from an expression of the elements `a`, `b`, `c` and the parameters `p`.
 * Put VECTORISED before a hot one. */
#define MAP_FUNCTION(name, type, elements, expression)                                                       \
    static void name(void *out, const void *const *in, size_t count, const double *p) {                      \
        typedef type Element;                                                                                \
        Element *restrict y = out;                                                                           \
        const Element *first = in[0], *second = in[1], *third = in[2];                                       \
        (void)p, (void)second, (void)third;                                                                  \
        for (size_t k = 0; k < count; k++) {                                                                 \
            elements;                                                                                        \
            y[k] = (Element)(expression);                                                                    \
        }                                                                                                    \
    }
#define MAP_UNARY(name, type, expression) MAP_FUNCTION(name, type, Element a = first[k], expression)
#define MAP_BINARY(name, type, expression)                                                                   \
    MAP_FUNCTION(name, type, Element a = first[k]; Element b = second[k], expression)
#define MAP_TERNARY(name, type, expression)                                                                  \
    MAP_FUNCTION(name, type, Element a = first[k]; Element b = second[k]; Element c = third[k], expression)

/* Defines `name##_f32` and `name##_f64` from one expression, with MAP_UNARY or one of its like. */
#define MAP_FLOATS(arity, name, expression)                                                                  \
    VECTORISED arity(name##_f32, float, expression);                                                         \
    arity(name##_f64, double, expression)
