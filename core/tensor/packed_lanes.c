/* Eight rows of weights lie side by side in the lanes, 32 codes of each at a time, and every token passes
 * over them. With int8 activations such sums fit 16 bits, so the instruction for bytes is exact here. */
#include "tensor/packed_lanes.h"

#include "base/platform.h"

#if DISPATCHES
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "tensor/lane.h"

#define AVX2 __attribute__((target("avx2,fma"), optimize("O3")))
#define UNROLLED _Pragma("GCC unroll 8")

enum { GROUP = 32, LANES = 8, TOKENS = 128, TOGETHER = 4, TASK_ROWS = 128, MOST_FLOAT_TOKENS = 2 };

/* Of each eight codes the even ones come first, as the low halves of the weights' bytes do. */
typedef struct Group {
    int32_t words[GROUP / 4];
    float step, sum;
} Group;

typedef struct Product {
    const Packed *w;
    const float *a;
    float *c;
    size_t tokens, groups;
    Group *rounded; /* [group][token]; NULL if the activations stay floats */
} Product;

AVX2 static void round_token(void *context, size_t token, int thread) {
    const Product *p = context;
    size_t depth = p->w->depth, block = p->w->block;
    const float *x = p->a + token * depth;
    float step = 0, inverse = 0;
    (void)thread;
    for (size_t start = 0; start < depth; start += GROUP) {
        if (start % block == 0)
            block_step(x + start, MIN(block, depth - start), &step, &inverse);
        float padded[GROUP];
        const float *values = x + start;
        int8_t codes[GROUP];
        int32_t sum = 0;
        if (isnan(step) || depth - start < GROUP)
            values = memcpy(memset(padded, 0, sizeof padded), values,
                            (isnan(step) ? 0 : depth - start) * sizeof(float));
        for (size_t k = 0; k < GROUP; k++)
            sum += codes[k] = (int8_t)(int32_t)rintf(values[k] * inverse);
        Group *group = &p->rounded[start / GROUP * p->tokens + token];
        __m256i order =
            _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15));
        _mm256_storeu_si256((__m256i *)group->words,
                            _mm256_shuffle_epi8(_mm256_loadu_si256((__m256i *)codes), order));
        group->step = step;
        group->sum = (float)sum;
    }
}

/* A group of codes as four words, with a row in each lane. */
AVX2 static inline void words_load(const uint8_t *const *rows, size_t offset, __m256i *words) {
    __m256i v[4];
    UNROLLED for (int j = 0; j < 4; j++) v[j] =
        _mm256_loadu2_m128i((const void *)(rows[j + 4] + offset), (const void *)(rows[j] + offset));
    __m256i low01 = _mm256_unpacklo_epi32(v[0], v[1]), high01 = _mm256_unpackhi_epi32(v[0], v[1]);
    __m256i low23 = _mm256_unpacklo_epi32(v[2], v[3]), high23 = _mm256_unpackhi_epi32(v[2], v[3]);
    words[0] = _mm256_unpacklo_epi64(low01, low23), words[1] = _mm256_unpackhi_epi64(low01, low23);
    words[2] = _mm256_unpacklo_epi64(high01, high23), words[3] = _mm256_unpackhi_epi64(high01, high23);
}

/* `count` is a constant. One token's steps each wait for the last, so several take turns. */
AVX2 __attribute__((always_inline)) static inline void
tokens_add(const __m256i *codes, __m256 scales, __m256 zeros, const Group *a, int count, __m256 *sums) {
    __m256i halves[TOGETHER];
    __m256 dots[TOGETHER];
    UNROLLED for (int j = 0; j < GROUP / 4; j++) {
        UNROLLED for (int k = 0; k < count; k++) {
            __m256i product = _mm256_maddubs_epi16(codes[j], _mm256_set1_epi32(a[k].words[j]));
            halves[k] = j ? _mm256_add_epi16(halves[k], product) : product;
            __asm__ volatile("" : "+x"(halves[k])); /* or GCC regroups the sums, and spills them */
        }
    }
    UNROLLED for (int k = 0; k < count; k++) {
        dots[k] = _mm256_cvtepi32_ps(_mm256_madd_epi16(halves[k], _mm256_set1_epi16(1)));
        __asm__ volatile("" : "+x"(dots[k]));
    }
    UNROLLED for (int k = 0; k < count; k++) sums[k] =
        _mm256_fmadd_ps(_mm256_fnmadd_ps(zeros, _mm256_set1_ps(a[k].sum), dots[k]),
                        scales * _mm256_set1_ps(a[k].step), sums[k]);
}

AVX2 static inline void bytes_add(const __m256i *words, __m256 scales, __m256 zeros, const Group *a,
                                  size_t tokens, __m256 *sums) {
    __m256i codes[GROUP / 4];
    UNROLLED for (int j = 0; j < GROUP / 4; j++) codes[j] =
        _mm256_srli_epi16(words[j / 2], j % 2 * 4) & _mm256_set1_epi8(15);
    size_t token = 0;
    for (; token + TOGETHER <= tokens; token += TOGETHER)
        tokens_add(codes, scales, zeros, a + token, TOGETHER, sums + token);
    for (; token < tokens; token++)
        tokens_add(codes, scales, zeros, a + token, 1, sums + token);
}

AVX2 static inline __m256 floats_dot(const __m256i *words, __m256 zeros, const float *a) {
    __m256 parts[4];
    UNROLLED for (int word = 0; word < 4; word++) {
        parts[word] = _mm256_setzero_ps();
        UNROLLED for (int j = 0; j < 8; j++) {
            __m256 codes = _mm256_cvtepi32_ps(_mm256_srli_epi32(words[word], 4 * j) & _mm256_set1_epi32(15));
            parts[word] = _mm256_fmadd_ps(codes - zeros, _mm256_set1_ps(*a++), parts[word]);
        }
    }
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

AVX2 static inline void parameters_load(const Packed *w, const size_t *rows, size_t blocks, size_t block,
                                        __m256 *scales, __m256 *zeros) {
    const LooseF32 *all = (const LooseF32 *)w->scales->data + block;
    *scales = _mm256_setr_ps(all[rows[0] * blocks], all[rows[1] * blocks], all[rows[2] * blocks],
                             all[rows[3] * blocks], all[rows[4] * blocks], all[rows[5] * blocks],
                             all[rows[6] * blocks], all[rows[7] * blocks]);
    *zeros = _mm256_set1_ps(8);
    for (int j = 0; w->zeros && j < LANES; j++)
        (*zeros)[j] = (float)packed_code(w->zeros->data, 4, rows[j] * w->zero_pitch + block);
}

AVX2 static void lanes_multiply(const Product *p, size_t first_row, size_t first_token) {
    const Packed *w = p->w;
    size_t tokens = MIN(TOKENS, p->tokens - first_token), blocks = w->pitch / w->block, rows[LANES];
    int shift = __builtin_ctzll(w->block / GROUP);
    const uint8_t *bytes[LANES];
    __m256 sums[TOKENS], scales, zeros;
    for (size_t j = 0; j < LANES; j++) { /* results past the edge are dropped, so any row will do there */
        rows[j] = MIN(first_row + j, w->rows - 1);
        bytes[j] = w->codes + rows[j] * w->pitch / 2;
    }
    memset(sums, 0, tokens * sizeof *sums);
    for (size_t group = 0; group < p->groups; group++) {
        __m256i words[4];
        /* The next rows follow these in memory. */
        for (size_t line = 0; line < 2; line++)
            __builtin_prefetch(
                (const void *)((uintptr_t)bytes[0] + LANES * w->pitch + (2 * group + line) * 64));
        words_load(bytes, group * GROUP / 2, words);
        parameters_load(w, rows, blocks, group >> shift, &scales, &zeros);
        if (p->rounded)
            bytes_add(words, scales, zeros, p->rounded + group * p->tokens + first_token, tokens, sums);
        for (size_t token = 0; !p->rounded && token < tokens; token++)
            sums[token] +=
                scales * floats_dot(words, zeros, p->a + (first_token + token) * w->depth + group * GROUP);
    }
    __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)MIN(LANES, w->rows - first_row)),
                                      _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    for (size_t token = 0; token < tokens; token++)
        _mm256_maskstore_ps(p->c + (first_token + token) * w->rows + first_row, mask, sums[token]);
}

static void rows_task(void *context, size_t task, int thread) {
    const Product *p = context;
    (void)thread;
    for (size_t token = 0; token < p->tokens; token += TOKENS)
        for (size_t row = task * TASK_ROWS; row < MIN((task + 1) * TASK_ROWS, p->w->rows); row += LANES)
            lanes_multiply(p, row, token);
}

bool packed_lanes_suit(const Packed *w, size_t tokens, bool in_bytes) {
    if (!in_bytes && (tokens > MOST_FLOAT_TOKENS || w->depth % GROUP))
        return false;
    return w->bits == 4 && !w->levels && !w->groups && w->block >= GROUP && !(w->block & (w->block - 1)) &&
           w->pitch % w->block == 0 && (!w->zeros || w->zeros->dtype == DT_U8) &&
           __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

Status packed_lanes_multiply(Ctx *cx, const Tensor *a, const Packed *w, bool in_bytes, Tensor *c) {
    Product p = {w, a->data, c->data, c->count / w->rows, divide_up(w->depth, GROUP)};
    if (in_bytes) {
        NEED(cx, p.rounded = ctx_scratch(cx, p.tokens * p.groups, sizeof(Group)));
        pool_run(cx->pool, p.tokens, round_token, &p);
    }
    pool_run(cx->pool, divide_up(w->rows, TASK_ROWS), rows_task, &p);
    return OK;
}
#else
bool packed_lanes_suit(const Packed *w, size_t tokens, bool in_bytes) {
    (void)w, (void)tokens, (void)in_bytes;
    return false;
}

Status packed_lanes_multiply(Ctx *cx, const Tensor *a, const Packed *w, bool in_bytes, Tensor *c) {
    (void)a, (void)w, (void)in_bytes, (void)c;
    return UNSUPPORTED(cx, "this processor has no kernel for codes of 4 bits");
}
#endif
