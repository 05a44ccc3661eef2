/* Both kinds of product work on words. Pairs of int16 are multiplied and added at twice the rate of floats;
 * AVX2's instruction for bytes saturates. Each result is summed in the same order at either width. */
#include "base/platform.h"

#if DISPATCHES
#include "tensor/gemm_block.h"

#include <immintrin.h>
#include <string.h>

#include "base/checked.h"

#define AVX512 __attribute__((target("avx512f"), optimize("O3")))

enum { WIDE_PANELS = 4 };

typedef uint32_t Integers __attribute__((vector_size(32)));

AVX2 INLINE Words add_words(bool exact, Words a, Words b) {
    return exact ? (Words)((Integers)a + (Integers)b) : a + b;
}

/* Written out, since GCC would regroup the sums and spill them. */
AVX2 INLINE Words multiply_add(bool exact, Words sum, Words a, Words b) {
    Words product;
    if (exact)
        __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(a), "x"(b));
    else
        __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

/* One word of a times a line of b. The word's own register takes the second product, since none is spare. */
AVX2 INLINE void line_add(bool exact, Words *sums, Words word, Words left, Words right) {
    sums[0] = multiply_add(exact, sums[0], word, left);
    if (exact)
        __asm__("vpmaddwd %2, %1, %1; vpaddd %1, %0, %0" : "+x"(sums[1]), "+x"(word) : "x"(right));
    else
        sums[1] = multiply_add(false, sums[1], word, right);
}

/* Adds to `rows` by 8 * `halves` results. These are constants, so that the sums stay in registers. */
AVX2 INLINE void narrow_add(bool exact, int rows, int halves, const Block *block, const Line *b, char *c,
                            size_t c_pitch) {
    Words sums[ROWS][2];
    const char *a = block->a;
    size_t pitch = exact ? sizeof(ShortRow) : block->a_pitch;
    UNROLLED for (int row = 0; row < rows; row++) {
        sums[row][0] = sums[row][1] = (Words){0};
        __builtin_prefetch(c + row * c_pitch, 1);
    }
    const Line *end = b + block->words;
    do {
        Words left = b->halves[0], right = b->halves[1];
        UNROLLED for (int row = 0; row < rows; row++) {
            Words word = _mm256_broadcast_ss((const float *)(a + row * pitch));
            if (halves == 2)
                line_add(exact, sums[row], word, left, right);
            else
                sums[row][0] = multiply_add(exact, sums[row][0], word, left);
        }
        a += sizeof(float);
    } while (++b < end);
    /* A branch here would make GCC keep the sums in memory all along. */
    Integers kept = (Integers){0} - (uint32_t)block->accumulate;
    UNROLLED for (int k = 0; k < rows * halves; k++) {
        float *to = (float *)(c + k / halves * c_pitch) + (size_t)(k % halves) * 8;
        _mm256_storeu_ps(to, add_words(exact, sums[k / halves][k % halves],
                                       (Words)((Integers)_mm256_loadu_ps(to) & kept)));
    }
}

/* The same for `count` whole panels, a line to a register. `last` has the columns of the last panel. */
AVX512 INLINE void wide_add(bool exact, int rows, int count, const Block *block, const Line *b, char *c,
                            __mmask16 last) {
    __m512 sums[ROWS][WIDE_PANELS], lines[WIDE_PANELS];
    const char *a = block->a;
    size_t pitch = exact ? sizeof(ShortRow) : block->a_pitch, c_pitch = block->c_pitch;
    UNROLLED for (int k = 0; k < rows * count; k++) {
        sums[k / count][k % count] = _mm512_setzero_ps();
        __builtin_prefetch(c + k / count * c_pitch + k % count * sizeof(Line), 1);
    }
    const Line *end = b + block->words;
    do {
        UNROLLED for (int k = 0; k < count; k++) lines[k] = _mm512_load_ps(b + k * (WORDS + 1));
        UNROLLED for (int row = 0; row < rows; row++) {
            __m512 word = _mm512_set1_ps(*(const LooseF32 *)(a + row * pitch));
            UNROLLED for (int k = 0; k < count; k++) {
                if (exact)
                    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums[row][k]) : "v"(word), "v"(lines[k]));
                else
                    sums[row][k] = _mm512_fmadd_ps(word, lines[k], sums[row][k]);
            }
        }
        a += sizeof(float);
    } while (++b < end);
    __mmask16 kept = (__mmask16)(0 - block->accumulate);
    UNROLLED for (int k = 0; k < rows * count; k++) {
        char *to = c + k / count * c_pitch + k % count * sizeof(Line);
        __mmask16 columns = k % count == count - 1 ? last : 0xFFFF;
        __m512 sum = sums[k / count][k % count], before = _mm512_maskz_loadu_ps(columns & kept, to);
        _mm512_mask_storeu_ps(to, columns,
                              exact ? (__m512)_mm512_add_epi32((__m512i)sum, (__m512i)before)
                                    : _mm512_add_ps(sum, before));
    }
}

typedef void (*Narrow)(const Block *block, const Line *b, char *c, size_t c_pitch);
typedef void (*Wide)(const Block *block, const Line *b, char *c, __mmask16 last);

// clang-format off
#define NARROW(name, exact, rows, halves) \
    AVX2 static void name(const Block *block, const Line *b, char *c, size_t c_pitch) { \
        narrow_add(exact, rows, halves, block, b, c, c_pitch); \
    }
#define WIDE(name, exact, rows, count) \
    AVX512 static void name(const Block *block, const Line *b, char *c, __mmask16 last) { \
        wide_add(exact, rows, count, block, b, c, last); \
    }
#define NAME(name, exact, rows, count) name,
#define EACH_ROWS(make, name, exact, count) \
    make(name##1, exact, 1, count) make(name##2, exact, 2, count) make(name##3, exact, 3, count) \
    make(name##4, exact, 4, count) make(name##5, exact, 5, count) make(name##6, exact, 6, count)
#define EACH_NARROW(make, name, exact) EACH_ROWS(make, name##1, exact, 1) EACH_ROWS(make, name##2, exact, 2)
#define EACH_WIDE(make, name, exact) \
    EACH_NARROW(make, name, exact) EACH_ROWS(make, name##3, exact, 3) EACH_ROWS(make, name##4, exact, 4)

EACH_NARROW(NARROW, narrow_floats, false)
EACH_NARROW(NARROW, narrow_pairs, true)
EACH_WIDE(WIDE, wide_floats, false)
EACH_WIDE(WIDE, wide_pairs, true)

/* By whether they are exact, and then by their halves or panels and their rows. */
static const Narrow narrow_kernels[2][2 * ROWS] = {
    {EACH_NARROW(NAME, narrow_floats, false)}, {EACH_NARROW(NAME, narrow_pairs, true)}};
static const Wide wide_kernels[2][WIDE_PANELS * ROWS] = {
    {EACH_WIDE(NAME, wide_floats, false)}, {EACH_WIDE(NAME, wide_pairs, true)}};
// clang-format on

static void narrow_multiply(const Block *block, const Line *b, char *c, size_t width) {
    size_t bytes = width * sizeof(float);
    Narrow kernel = narrow_kernels[block->exact][(bytes > sizeof(Words)) * ROWS + block->rows - 1];
    if (width == WIDTH) {
        kernel(block, b, c, block->c_pitch);
        return;
    }
    Line edge[ROWS] = {0};
    for (size_t row = 0; block->accumulate && row < block->rows; row++)
        memcpy(edge + row, c + row * block->c_pitch, bytes);
    kernel(block, b, (char *)edge, sizeof(Line));
    for (size_t row = 0; row < block->rows; row++)
        memcpy(c + row * block->c_pitch, edge + row, bytes);
}

size_t block_span(bool exact) {
    bool wide = exact ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avx512f");
    return wide ? WIDE_PANELS * WIDTH : WIDTH;
}

void block_multiply(const Block *block, const Line *b, size_t column, size_t width) {
    char *c = block->c + column * sizeof(float);
    size_t count = divide_up(width, WIDTH);
    if (block_span(block->exact) == WIDTH)
        narrow_multiply(block, b, c, width);
    else
        wide_kernels[block->exact][(count - 1) * ROWS + block->rows - 1](
            block, b, c, (__mmask16)(0xFFFF >> (count * WIDTH - width)));
}
#endif
