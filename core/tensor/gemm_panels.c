/* A tile of b is copied into panels, 16 columns wide, and is converted on the way. Six rows of a at a time
 * then pass over the panels, from where they lie. */
#include "tensor/gemm_panels.h"

#include "base/platform.h"

#if DISPATCHES
#include <immintrin.h>
#include <string.h>

#include "base/checked.h"
#include "tensor/gemm_block.h"

enum { PANELS = 8, COLUMNS = PANELS * WIDTH, FLOAT_DEPTH = 128 };

/* The part of b that is in the panels. */
typedef struct Tile {
    size_t start, depth, words;
    size_t column, width;
} Tile;

/* The stored rows of the next tile, which are fetched into the cache a few at a time while this one is
 * multiplied. They lie too far apart for the processor to foresee. */
typedef struct Ahead {
    const char *row;
    size_t rows, bytes, pitch, each;
} Ahead;

static void ahead_fetch(Ahead *ahead) {
    for (size_t k = 0; k < ahead->each && ahead->rows; k++, ahead->rows--, ahead->row += ahead->pitch)
        for (size_t at = 0; at < ahead->bytes + 63; at += 64)
            __builtin_prefetch(ahead->row + MIN(at, ahead->bytes - 1), 0, 2);
}

static void rows_multiply(const Block *block, Panel *panels, size_t width, Ahead *ahead) {
    size_t span = block_span(block->exact);
    for (size_t column = 0; column < width; column += span) {
        ahead_fetch(ahead);
        block_multiply(block, panels[column / WIDTH], column, MIN(span, width - column));
    }
}

static DType b_dtype(const Gemm *g) {
    return g->b_dtype == DT_UNKNOWN ? DT_F32 : g->b_dtype;
}

/* `count` elements of a stored row of b as floats, which may be misaligned. Zeros follow, up to `padded`. */
AVX2 INLINE const float *b_row(const Gemm *g, size_t row, size_t first, size_t count, size_t padded,
                               size_t size, float *buffer) {
    const char *stored = (const char *)g->b + (row * g->ldb + first) * size;
    if (b_dtype(g) == DT_F32 && count == padded)
        return (const float *)stored;
    lane_load(LANE_F32, buffer, b_dtype(g), stored, 1, count);
    for (size_t k = count; k < padded; k++)
        buffer[k] = 0;
    return buffer;
}

AVX2 static void pack_floats(const Gemm *g, const Tile *tile, Panel *panels) {
    size_t count = divide_up(tile->width, WIDTH), size = dtype_size(b_dtype(g));
    float buffer[COLUMNS];
    for (size_t k = 0; k < tile->depth; k++) {
        const float *row = b_row(g, tile->start + k, tile->column, tile->width, count * WIDTH, size, buffer);
        UNROLLED for (size_t panel = 0; panel < count; panel++) panels[panel][k] =
            (Line){{_mm256_loadu_ps(row + panel * WIDTH), _mm256_loadu_ps(row + panel * WIDTH + 8)}};
    }
}

/* Whole panels of float16 skip the way through a buffer. */
AVX2 static void pack_halves(const Gemm *g, const Tile *tile, Panel *panels) {
    size_t count = tile->width / WIDTH;
    for (size_t k = 0; k < tile->depth; k++) {
        const __m128i *row =
            (const void *)((const char *)g->b + ((tile->start + k) * g->ldb + tile->column) * 2);
        UNROLLED for (size_t panel = 0; panel < count; panel++) panels[panel][k] =
            (Line){{_mm256_cvtph_ps(_mm_loadu_si128(row + 2 * panel)),
                    _mm256_cvtph_ps(_mm_loadu_si128(row + 2 * panel + 1))}};
    }
}

/* Four words of each of eight rows, as half of four lines. */
AVX2 INLINE void transpose_words(const float *const *rows, size_t k, Line *lines, size_t half) {
    __m256 v[4];
    for (int j = 0; j < 4; j++)
        v[j] = _mm256_loadu2_m128(rows[j + 4] + k, rows[j] + k);
    __m256 low01 = _mm256_unpacklo_ps(v[0], v[1]), high01 = _mm256_unpackhi_ps(v[0], v[1]);
    __m256 low23 = _mm256_unpacklo_ps(v[2], v[3]), high23 = _mm256_unpackhi_ps(v[2], v[3]);
    lines[0].halves[half] = _mm256_shuffle_ps(low01, low23, 0x44);
    lines[1].halves[half] = _mm256_shuffle_ps(low01, low23, 0xEE);
    lines[2].halves[half] = _mm256_shuffle_ps(high01, high23, 0x44);
    lines[3].halves[half] = _mm256_shuffle_ps(high01, high23, 0xEE);
}

AVX2 static void pack_transposed(const Gemm *g, const Tile *tile, Panel *panels) {
    size_t padded = divide_up(tile->depth, 4) * 4, size = dtype_size(b_dtype(g));
    float buffers[8][FLOAT_DEPTH];
    for (size_t half = 0; half * 8 < tile->width; half++) {
        const float *rows[8];
        for (size_t j = 0; j < 8; j++) /* results past the edge are dropped, so any row will do there */
            rows[j] = b_row(g, tile->column + MIN(half * 8 + j, tile->width - 1), tile->start, tile->depth,
                            padded, size, buffers[j]);
        for (size_t k = 0; k < padded; k += 4)
            transpose_words(rows, k, panels[half / 2] + k, half % 2);
    }
}

/* Eight integers of b. Bytes skip the way through floats where the tile has whole panels. */
AVX2 INLINE __m256i integers_load(DType dtype, const void *row, size_t at) {
    if (dtype == DT_F32)
        return _mm256_cvttps_epi32(_mm256_loadu_ps((const float *)row + at));
    __m128i bytes = _mm_loadu_si64((const char *)row + at);
    return dtype == DT_I8 ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes);
}

AVX2 INLINE __m256i pairs_join(__m256i low, __m256i high) {
    return _mm256_blend_epi16(low, _mm256_slli_epi32(high, 16), 0xAA);
}

AVX2 INLINE void pack_pairs_of(DType dtype, const Gemm *g, const Tile *tile, Panel *panels) {
    size_t count = divide_up(tile->width, WIDTH), size = dtype_size(b_dtype(g));
    float buffers[2][COLUMNS] = {0};
    __m256i zeros[2 * PANELS];
    if (g->b_zeros)
        memcpy(buffers[0], g->b_zeros + tile->column, tile->width * sizeof(float));
    for (size_t half = 0; half < 2 * count; half++)
        zeros[half] = pairs_join(integers_load(DT_F32, buffers[0], 8 * half),
                                 integers_load(DT_F32, buffers[0], 8 * half));
    for (size_t word = 0; word < tile->words; word++) {
        const void *rows[2];
        for (size_t j = 0; j < 2; j++) { /* past the end, a is 0 */
            size_t row = tile->start + MIN(2 * word + j, tile->depth - 1);
            rows[j] = dtype == DT_F32 ? (const void *)b_row(g, row, tile->column, tile->width, count * WIDTH,
                                                            size, buffers[j])
                                      : (const char *)g->b + row * g->ldb + tile->column;
        }
        for (size_t half = 0; half < 2 * count; half++)
            panels[half / 2][word].halves[half % 2] = (__m256)_mm256_sub_epi16(
                pairs_join(integers_load(dtype, rows[0], 8 * half), integers_load(dtype, rows[1], 8 * half)),
                zeros[half]);
    }
}

AVX2 static void pack_pairs(const Gemm *g, const Tile *tile, Panel *panels) {
    if (g->b_dtype == DT_I8 && tile->width % WIDTH == 0)
        pack_pairs_of(DT_I8, g, tile, panels);
    else if (g->b_dtype == DT_U8 && tile->width % WIDTH == 0)
        pack_pairs_of(DT_U8, g, tile, panels);
    else
        pack_pairs_of(DT_F32, g, tile, panels);
}

AVX2 static void shorten_rows(const Gemm *g, Block *block, size_t depth, ShortRow *restrict shorts) {
    int16_t zero = (int16_t)g->a_zero;
    for (size_t row = 0; row < block->rows; row++) {
        const void *a = block->a + row * block->a_pitch;
        if (g->a_dtype == DT_U8)
            for (size_t k = 0; k < depth; k++)
                shorts[row][k] = (int16_t)(((const uint8_t *)a)[k] - zero);
        else if (g->a_dtype == DT_I8)
            for (size_t k = 0; k < depth; k++)
                shorts[row][k] = (int16_t)(((const int8_t *)a)[k] - zero);
        else
            for (size_t k = 0; k < depth; k++)
                shorts[row][k] = (int16_t)(int32_t)((const float *)a)[k];
        if (depth % 2)
            shorts[row][depth] = 0;
    }
    block->a = (const char *)shorts;
    block->a_pitch = sizeof *shorts;
}

/* Tiles go down b, and then across. Past the last, the width is 0. */
static Tile tile_at(const Gemm *g, size_t start, size_t column) {
    size_t each = g->exact ? 2 : 1, deepest = g->exact ? 2 * WORDS : FLOAT_DEPTH;
    size_t depth = divide_up(divide_up(g->k, divide_up(g->k, deepest)), 8) * 8;
    if (start == g->k)
        start = 0, column = MIN(column + COLUMNS, g->n);
    depth = MIN(depth, g->k - start);
    return (Tile){start, depth, divide_up(depth, each), column, MIN(COLUMNS, g->n - column)};
}

static Ahead ahead_of(const Gemm *g, const Tile *next) {
    size_t size = dtype_size(b_dtype(g));
    if (!next->width)
        return (Ahead){0};
    Ahead ahead = g->transpose_b ? (Ahead){(const char *)g->b + (next->column * g->ldb + next->start) * size,
                                           next->width, next->depth * size}
                                 : (Ahead){(const char *)g->b + (next->start * g->ldb + next->column) * size,
                                           next->depth, next->width * size};
    ahead.pitch = g->ldb * size;
    ahead.each = divide_up(ahead.rows, divide_up(g->m, ROWS) * (COLUMNS / block_span(g->exact)));
    return ahead;
}

/* Fewer than four rows would wait for their own sums, so the last two blocks share what is left. */
static size_t block_rows(size_t left) {
    return left <= ROWS ? left : left < ROWS + 4 ? (left + 1) / 2 : ROWS;
}

static void tile_multiply(const Gemm *g, const Tile *tile, Ahead ahead) {
    Panel panels[PANELS];
    size_t a_size = g->a_dtype == DT_UNKNOWN ? sizeof(float) : 1;
    _Alignas(__m256) ShortRow shorts[ROWS];
    bool halves = g->b_dtype == DT_F16 && tile->width % WIDTH == 0 && __builtin_cpu_supports("f16c");
    if (g->exact)
        pack_pairs(g, tile, panels);
    else
        (g->transpose_b ? pack_transposed : halves ? pack_halves : pack_floats)(g, tile, panels);
    for (size_t row = 0, m = g->m, rows; row < m; row += rows) {
        rows = block_rows(m - row);
        Block block = {(const char *)g->a + (row * g->lda + tile->start) * a_size,
                       (char *)g->c + (row * g->ldc + tile->column) * sizeof(float),
                       g->lda * a_size,
                       g->ldc * sizeof(float),
                       rows,
                       tile->words,
                       g->exact,
                       g->accumulate || tile->start};
        if (row + 2 * (size_t)ROWS <= m)
            ahead_fetch(
                &(Ahead){block.a + ROWS * block.a_pitch, ROWS, tile->depth * a_size, block.a_pitch, ROWS});
        if (g->exact)
            shorten_rows(g, &block, tile->depth, shorts);
        rows_multiply(&block, panels, tile->width, &ahead);
    }
}

static bool b_is_a_panel(const Gemm *g) {
    return !g->exact && b_dtype(g) == DT_F32 && !g->transpose_b && g->n == WIDTH && g->ldb == WIDTH &&
           (uintptr_t)g->b % sizeof(Line) == 0;
}

static void panel_multiply(const Gemm *g) {
    for (size_t start = 0; start < g->k; start += FLOAT_DEPTH) {
        Block block = {(const char *)g->a + start * sizeof(float),
                       g->c,
                       g->lda * sizeof(float),
                       g->ldc * sizeof(float),
                       .words = MIN(FLOAT_DEPTH, g->k - start),
                       .accumulate = g->accumulate || start};
        for (size_t row = 0; row < g->m; row += block.rows) {
            block.rows = block_rows(g->m - row);
            block_multiply(&block, (const Line *)g->b + start, 0, WIDTH);
            block.a += block.rows * block.a_pitch, block.c += block.rows * block.c_pitch;
        }
    }
}

/* A single row of a reads each weight once, so b is not copied. This takes two of its rows at a time, from
 * `k` on, and whole vectors of columns. */
AVX2 INLINE void two_rows_add(DType dtype, const Gemm *g, size_t k, const float *a) {
    size_t size = dtype == DT_F16 ? 2 : 1, n = g->n;
    const char *first = (const char *)g->b + k * g->ldb * size, *second = first + g->ldb * size;
    float *c = g->c;
    __m256 both[] = {_mm256_set1_ps(a[0]), _mm256_set1_ps(a[1])};
    __m256i pair = pairs_join(_mm256_cvttps_epi32(both[0]), _mm256_cvttps_epi32(both[1]));
    for (size_t j = 0; j < n; j += 8) {
        Words sum = _mm256_loadu_ps(c + j);
        if (dtype == DT_F16)
            sum +=
                _mm256_fmadd_ps(both[0], _mm256_cvtph_ps(_mm_loadu_si128((const void *)(first + 2 * j))),
                                both[1] * _mm256_cvtph_ps(_mm_loadu_si128((const void *)(second + 2 * j))));
        else
            sum = (Words)_mm256_add_epi32(
                (__m256i)sum, _mm256_madd_epi16(pair, pairs_join(integers_load(dtype, first, j),
                                                                 integers_load(dtype, second, j))));
        _mm256_storeu_ps(c + j, sum);
    }
}

static bool streaming_suits(const Gemm *g) {
    bool narrow =
        g->exact ? dtype_in(g->b_dtype, TYPES_BYTE) : g->b_dtype == DT_F16 && __builtin_cpu_supports("f16c");
    return narrow && g->m == 1 && !g->transpose_b && g->n % 8 == 0 && g->k % 2 == 0;
}

AVX2 static void stream_b(const Gemm *g) {
    DType a_dtype = g->a_dtype == DT_UNKNOWN ? DT_F32 : g->a_dtype;
    size_t size = dtype_size(g->b_dtype), pitch = g->ldb * size;
    uint32_t total = 0;
    if (!g->accumulate)
        memset(g->c, 0, g->n * sizeof(float));
    for (size_t k = 0; k < g->k; k += 2) {
        float a[2];
        if (k + 2 * (size_t)ROWS + 2 <= g->k)
            ahead_fetch(
                &(Ahead){(const char *)g->b + (k + 2 * (size_t)ROWS) * pitch, 2, g->n * size, pitch, 2});
        lane_load(LANE_F32, a, a_dtype, (const char *)g->a + k * dtype_size(a_dtype), 1, 2);
        a[0] -= (float)g->a_zero, a[1] -= (float)g->a_zero;
        total += g->exact ? (uint32_t)(int32_t)(a[0] + a[1]) : 0;
        if (g->b_dtype == DT_F16)
            two_rows_add(DT_F16, g, k, a);
        else if (g->b_dtype == DT_I8)
            two_rows_add(DT_I8, g, k, a);
        else
            two_rows_add(DT_U8, g, k, a);
    }
    for (size_t j = 0; g->b_zeros && j < g->n; j++)
        ((uint32_t *)g->c)[j] -= total * (uint32_t)(int32_t)g->b_zeros[j];
}

bool gemm_takes_bytes(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

bool gemm_by_panels(const Gemm *g) {
    if (g->lane != LANE_F32 || g->transpose_a || !gemm_takes_bytes())
        return false;
    if (streaming_suits(g)) {
        stream_b(g);
        return true;
    }
    /* BLAS multiplies floats faster with a single row. */
    if (g->exact ? g->transpose_b : g->m == 1)
        return false;
    if (b_is_a_panel(g)) {
        panel_multiply(g);
        return true;
    }
    for (Tile tile = tile_at(g, 0, 0), next; tile.width; tile = next) {
        next = tile_at(g, tile.start + tile.depth, tile.column);
        tile_multiply(g, &tile, ahead_of(g, &next));
    }
    return true;
}
#else
bool gemm_takes_bytes(void) {
    return false;
}

bool gemm_by_panels(const Gemm *g) {
    (void)g;
    return false;
}
#endif
