#include "tensor/gemm_exact.h"

#include <string.h>

#include "base/checked.h"
#include "base/platform.h"

VECTORISED static void multiply_as_floats(const Gemm *g) {
    float sums[TILE_ROWS * TILE_COLUMNS];
    size_t n = g->n;
    Gemm plain = *g;
    plain.c = sums;
    plain.ldc = n;
    plain.exact = plain.accumulate = false;
    gemm_serial(&plain);
    for (size_t row = 0; row < g->m; row++) {
        uint32_t *c = (uint32_t *)g->c + row * g->ldc;
        for (size_t column = 0; column < n; column++)
            c[column] += (uint32_t)(int32_t)sums[row * n + column];
    }
}

#if DISPATCHES
#include <immintrin.h>

/* AVX2 multiplies and adds pairs of 16-bit integers at twice the rate of floats. Its instruction for
 * bytes is faster still, but saturates. */
#define AVX2 __attribute__((target("avx2"), optimize("O3")))

enum { BLOCK_ROWS = 4, BLOCK_COLUMNS = 16, TILE_PAIRS = TILE_DEPTH / 2 };

typedef int16_t ShortRow[TILE_DEPTH];
typedef uint32_t PairRow[BLOCK_COLUMNS]; /* two rows of b, interleaved */

/* Pads to whole blocks and whole pairs with zeros. */
AVX2 static void pack_a(const Gemm *g, ShortRow *rows) {
    size_t depth = g->k;
    for (size_t row = 0; row < g->m; row++) {
        const float *a = (const float *)g->a + row * g->lda;
        for (size_t k = 0; k < depth; k++)
            rows[row][k] = (int16_t)(int32_t)a[k];
        if (depth % 2)
            rows[row][depth] = 0;
    }
    memset(rows + g->m, 0, -g->m % BLOCK_ROWS * sizeof *rows);
}

AVX2 static inline void pack_b(const Gemm *g, size_t column, size_t width, PairRow *restrict pairs) {
    for (size_t k = 0; k < g->k; k += 2) {
        const float *low = (const float *)g->b + k * g->ldb + column;
        const float *high = k + 1 < g->k ? low + g->ldb : low; /* past the end, a is 0 */
        _Pragma("GCC unroll 1") for (size_t j = 0; j < width; j++) pairs[k / 2][j] =
            ((uint32_t)(int32_t)low[j] & UINT16_MAX) | (uint32_t)(int32_t)high[j] << 16;
    }
}

AVX2 static inline void multiply_block(ShortRow *a, PairRow *b, size_t pairs, PairRow *sums) {
    __m256i left[BLOCK_ROWS] = {0}, right[BLOCK_ROWS] = {0};
    _Pragma("GCC unroll 2") for (size_t pair = 0; pair < pairs; pair++) {
        __m256i b_left = _mm256_loadu_si256((const __m256i *)b[pair]);
        __m256i b_right = _mm256_loadu_si256((const __m256i *)b[pair] + 1);
        for (int row = 0; row < BLOCK_ROWS; row++) {
            int32_t both;
            memcpy(&both, &a[row][2 * pair], sizeof both);
            left[row] = _mm256_add_epi32(left[row], _mm256_madd_epi16(_mm256_set1_epi32(both), b_left));
            right[row] = _mm256_add_epi32(right[row], _mm256_madd_epi16(_mm256_set1_epi32(both), b_right));
        }
    }
    for (int row = 0; row < BLOCK_ROWS; row++) {
        _mm256_storeu_si256((__m256i *)sums[row], left[row]);
        _mm256_storeu_si256((__m256i *)sums[row] + 1, right[row]);
    }
}

AVX2 static inline __attribute__((always_inline)) void multiply_columns(const Gemm *g, ShortRow *a,
                                                                        size_t column, size_t width) {
    _Alignas(__m256i) PairRow b[TILE_PAIRS], sums[BLOCK_ROWS];
    if (width < BLOCK_COLUMNS)
        memset(b, 0, sizeof b);
    pack_b(g, column, width, b);
    for (size_t first = 0; first < g->m; first += BLOCK_ROWS) {
        multiply_block(a + first, b, (g->k + 1) / 2, sums);
        for (size_t row = 0; row < MIN(BLOCK_ROWS, g->m - first); row++) {
            uint32_t *restrict c = (uint32_t *)g->c + (first + row) * g->ldc + column;
            _Pragma("GCC unroll 1") for (size_t j = 0; j < width; j++) c[j] += sums[row][j];
        }
    }
}

AVX2 static void multiply_as_shorts(const Gemm *g) {
    ShortRow a[TILE_ROWS];
    size_t whole = g->n - g->n % BLOCK_COLUMNS;
    pack_a(g, a);
    for (size_t column = 0; column < whole; column += BLOCK_COLUMNS)
        multiply_columns(g, a, column, BLOCK_COLUMNS);
    if (whole < g->n)
        multiply_columns(g, a, whole, g->n - whole);
}
#endif

void gemm_exact_tile(const Gemm *tile) {
#if DISPATCHES
    if (tile->m > 1 && !tile->transpose_a && !tile->transpose_b && __builtin_cpu_supports("avx2")) {
        multiply_as_shorts(tile);
        return;
    }
#endif
    multiply_as_floats(tile);
}
