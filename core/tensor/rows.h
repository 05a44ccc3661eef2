/* The along-an-axis driver: a function of each row of a tensor, in a lane and over the pool. */
#pragma once

#include "tensor/lane.h"
#include "tensor/value.h"

/* `out` and `in` are distinct arrays of the lane. `row` counts in the order of the other axes. */
typedef void (*RowFunction)(void *out, const void *in, size_t length, size_t row, const void *context);

/* Applies the function along one axis of `x`, which may be misaligned or abstract. The result has x's
 * shape, and is narrowed to `dtype`. */
Tensor *tensor_map_rows(Ctx *cx, Tensor *x, int axis, Lane lane, DType dtype, RowFunction function,
                        const void *context);

/* Partial results that a loop over a row keeps apart. Floating-point sums may not be reordered, so
 * this is what lets the compiler vectorise them, with the same bits for every instruction set. */
enum { ROW_LANES = 16 };

/* Folds `term`, an expression of the index `k`, over a row into `total`, a variable whose value at the
 * start is neutral. `combine` is a macro of two values. */
#define ROW_FOLD(total, length, combine, term)                                                               \
    do {                                                                                                     \
        __typeof__(total) partial[ROW_LANES];                                                                \
        size_t whole = (length) - (length) % ROW_LANES;                                                      \
        for (size_t j = 0; j < ROW_LANES; j++)                                                               \
            partial[j] = (total);                                                                            \
        for (size_t at = 0; at < whole; at += ROW_LANES) {                                                   \
            _Pragma("GCC unroll 1") for (size_t j = 0; j < ROW_LANES; j++) {                                 \
                size_t k = at + j;                                                                           \
                partial[j] = combine(partial[j], term);                                                      \
            }                                                                                                \
        }                                                                                                    \
        for (size_t k = whole; k < (length); k++)                                                            \
            (total) = combine(total, term);                                                                  \
        for (size_t half = ROW_LANES / 2; half > 0; half /= 2)                                               \
            for (size_t j = 0; j < half; j++)                                                                \
                partial[j] = combine(partial[j], partial[j + half]);                                         \
        (total) = combine(total, partial[0]);                                                                \
    } while (0)

#define ROW_PLUS(a, b) ((a) + (b))
