/* The innermost part of a product by panels: a few rows of a, times panels of b. Private to the GEMM driver.
 */
#pragma once

#include "tensor/gemm.h"

#define AVX2 __attribute__((target("avx2,fma,f16c"), optimize("O3")))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 24")

enum { ROWS = 6, WIDTH = GEMM_PANEL, WORDS = 192 };

/* A word is 32 bits: a float, or two int16 from successive rows of b. */
typedef float Words __attribute__((vector_size(32)));

typedef struct Line {
    _Alignas(64) Words halves[2];
} Line;

/* The spare line keeps the panels in different sets of the cache. */
typedef Line Panel[WORDS + 1];

/* A row of a, in an exact product. */
typedef int16_t ShortRow[2 * WORDS];

typedef struct Block {
    const char *a;
    char *c;
    size_t a_pitch, c_pitch; /* in bytes */
    size_t rows, words;
    bool exact, accumulate;
} Block;

/* How many columns one call of block_multiply takes on this processor. */
size_t block_span(bool exact);

/* Makes `width` columns of c, from `column` on. `b` is the first line of their first panel. */
void block_multiply(const Block *block, const Line *b, size_t column, size_t width);
