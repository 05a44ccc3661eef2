/* Matrices of weights that are stored in a few bits each, with a scale for each block of a row. */
#pragma once

#include "tensor/value.h"

/* A matrix [rows, depth]. Weight (r, k) is code number r * pitch + k. Its value is (code - zero) * scale, or
 * levels[code] * scale, with the parameters of that code's block. Whoever fills this in checks the sizes. */
typedef struct Packed {
    size_t rows, depth, pitch;
    size_t bits;  /* 2, 4 or 8 */
    size_t block; /* it divides `pitch`, unless there are neither zeros nor groups */
    const uint8_t *codes;
    const Tensor *scales; /* this and `zeros` may be misaligned */

    /* NULL for the middle code. Floats, one for each block; or uint8, packed like the codes, with
     * `zero_pitch` of them from one row to the next. */
    const Tensor *zeros;
    size_t zero_pitch;

    const int32_t *groups; /* if set, the block of each place in a row */

    /* If set, 16 values for codes of 4 bits. The first code of a byte is then its high half, not its low. */
    const float *levels;
} Packed;

static inline unsigned packed_code(const uint8_t *codes, size_t bits, size_t index) {
    return (codes[index * bits / 8] >> (index * bits % 8)) & ((1U << bits) - 1);
}

/* `count` weights of a row, from place `start` on. A pool task may call it. */
void packed_load(const Packed *w, size_t row, size_t start, size_t count, float *weights);

/* The weights, and the distance from each to the next value that it could take, as float32 [rows, depth]. */
Tensor *packed_weights(Ctx *cx, const Packed *w);
Tensor *packed_steps(Ctx *cx, const Packed *w);

/* The same for `count` places of every row, from `start` on, but transposed: as [count, rows]. `steps` may be
 * NULL. */
MUST_USE Status packed_transposed(Ctx *cx, const Packed *w, size_t start, size_t count, Tensor **weights,
                                  Tensor **steps);

/* a times the transposed matrix, as float32, without unpacking all of it at once. With `in_bytes`, a is first
 * rounded as tensor_round_blocks does, in the matrix's blocks. */
Tensor *packed_matmul(Ctx *cx, Tensor *a, const Packed *matrix, bool in_bytes);

/* Rounds each block along the last axis to a whole number of 127ths of its largest magnitude, and gives the
 * values that result, in x's dtype. */
Tensor *tensor_round_blocks(Ctx *cx, Tensor *x, size_t block);
