#include "tensor/packed.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/platform.h"
#include "tensor/gemm.h"
#include "tensor/move.h"
#include "tensor/packed_lanes.h"
#include "tensor/rows.h"

#if DISPATCHES
#include <immintrin.h>
#endif

enum { LEVELS = 16, TASK_ROWS = 128, TILE = 32 << 10, SMALL_TILE = 6 << 10 };

static inline float zero_of(const Packed *w, size_t row, size_t block) {
    if (!w->zeros)
        return (float)(1U << (w->bits - 1));
    if (w->zeros->dtype == DT_U8)
        return (float)packed_code(w->zeros->data, w->bits, row * w->zero_pitch + block);
    return (float)tensor_get(w->zeros, row * (w->pitch / w->block) + block);
}

/* The number of the scale of a weight. */
static size_t block_of(const Packed *w, size_t row, size_t place) {
    return w->groups ? row * (w->pitch / w->block) + (size_t)w->groups[place]
                     : (row * w->pitch + place) / w->block;
}

static unsigned code_of(const Packed *w, size_t index) {
    return packed_code(w->codes, w->bits, w->levels ? index ^ 1 : index);
}

static inline float scale_of(const Packed *w, size_t block) {
    float scale;
    if (w->scales->dtype != DT_F32)
        return (float)tensor_get(w->scales, block);
    memcpy(&scale, (const char *)w->scales->data + block * sizeof scale, sizeof scale);
    return scale;
}

#if DISPATCHES
/* Codes of 4 bits, 16 at a time, from the start of a block. Returns how many it did. */
__attribute__((target("avx2"))) static size_t load_nibbles(const Packed *w, size_t row, size_t start,
                                                           size_t count, float *weights) {
    const __m256i shifts = w->levels ? _mm256_setr_epi32(4, 0, 12, 8, 20, 16, 28, 24)
                                     : _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    const float *levels = w->levels;
    size_t index = row * w->pitch + start, size = w->block, block = index / size, own = start / size, k = 0;
    const uint8_t *bytes = w->codes + index / 2;
    if (index != block * size || size % 16)
        return 0;
    for (count -= count % 16; k < count; block++, own++) {
        __m256 scale = _mm256_set1_ps(scale_of(w, block)), zero = _mm256_set1_ps(zero_of(w, row, own));
        __builtin_prefetch((const void *)((uintptr_t)bytes + k / 2 + 4 * w->pitch));
        _Pragma("GCC unroll 2") for (size_t end = MIN(k + size, count); k < end; k += 8) {
            __m256i codes = _mm256_srlv_epi32(_mm256_broadcastd_epi32(_mm_loadu_si32(bytes + k / 2)), shifts);
            __m256 values;
            if (levels)
                values = _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(levels), codes),
                                          _mm256_permutevar8x32_ps(_mm256_loadu_ps(levels + 8), codes),
                                          _mm256_castsi256_ps(_mm256_slli_epi32(codes, 28)));
            else
                values = _mm256_cvtepi32_ps(_mm256_and_si256(codes, _mm256_set1_epi32(15))) - zero;
            _mm256_storeu_ps(weights + k, values * scale);
        }
    }
    return k;
}
#endif

/* Weights of one block. */
VECTORISED static void load_run(const Packed *w, size_t index, size_t count, float zero, float scale,
                                float *restrict weights) {
    size_t k = 0;
    for (const uint8_t *codes = w->codes + index; w->bits == 8 && k < count; k++)
        weights[k] = ((float)codes[k] - zero) * scale;
    for (; k < count; k++) {
        unsigned code = code_of(w, index + k);
        weights[k] = (w->levels ? w->levels[code] : (float)code - zero) * scale;
    }
}

void packed_load(const Packed *w, size_t row, size_t start, size_t count, float *weights) {
    size_t place = start;
#if DISPATCHES
    if (w->bits == 4 && !w->groups && __builtin_cpu_supports("avx2"))
        place += load_nibbles(w, row, start, count, weights);
#endif
    for (size_t length; place < start + count; place += length) {
        size_t index = row * w->pitch + place, block = block_of(w, row, place);
        length = w->groups ? 1 : MIN((block + 1) * w->block - index, start + count - place);
        load_run(w, index, length, zero_of(w, row, block - row * w->pitch / w->block), scale_of(w, block),
                 weights + (place - start));
    }
}

/* The wider of the gaps to the levels on either side. */
static float level_gap(const float *levels, unsigned code) {
    float below = INFINITY, above = INFINITY;
    for (int k = 0; k < LEVELS; k++) {
        float gap = levels[k] - levels[code];
        above = gap > 0 ? MIN(above, gap) : above;
        below = gap < 0 ? MIN(below, -gap) : below;
    }
    return isinf(below) ? above : isinf(above) ? below : MAX(below, above);
}

typedef struct Unpacking {
    const Packed *w;
    Tensor *result, *steps;
    size_t start;
    float gaps[LEVELS];
} Unpacking;

static Unpacking unpacking_of(const Packed *w, Tensor *result) {
    Unpacking u = {w, result};
    for (unsigned code = 0; w->levels && code < LEVELS; code++)
        u.gaps[code] = level_gap(w->levels, code);
    return u;
}

static void load_steps(const Unpacking *u, size_t row, size_t start, size_t count, float *steps) {
    const Packed *w = u->w;
    for (size_t place = start, first = row * w->pitch; place < start + count;) {
        size_t block = block_of(w, row, place);
        size_t end = w->groups ? place + 1 : MIN((block + 1) * w->block - first, start + count);
        for (float scale = fabsf(scale_of(w, block)); place < end; place++)
            steps[place - start] = w->levels ? scale * u->gaps[code_of(w, first + place)] : scale;
    }
}

static void weights_task(void *context, size_t row, int thread) {
    const Unpacking *u = context;
    (void)thread;
    packed_load(u->w, row, 0, u->w->depth, (float *)u->result->data + row * u->w->depth);
}

static void steps_task(void *context, size_t row, int thread) {
    const Unpacking *u = context;
    (void)thread;
    load_steps(u, row, 0, u->w->depth, (float *)u->result->data + row * u->w->depth);
}

static Tensor *unpack(Ctx *cx, const Packed *w, PoolTask task) {
    Unpacking u = unpacking_of(w, tensor_new(cx, DT_F32, SHAPE((int64_t)w->rows, (int64_t)w->depth)));
    if (u.result)
        pool_run(cx->pool, w->rows, task, &u);
    return u.result;
}

Tensor *packed_weights(Ctx *cx, const Packed *w) {
    return unpack(cx, w, weights_task);
}

Tensor *packed_steps(Ctx *cx, const Packed *w) {
    return unpack(cx, w, steps_task);
}

enum { BAND = 32, NIBBLES = 8 };

/* One band of codes of 4 bits, within one block, of `count` rows. Their words are gathered first, so that
 * each place is then one loop across the rows. */
VECTORISED static void load_nibbles_across(const Packed *w, size_t row, size_t count, size_t place,
                                           float *restrict weights, float *restrict steps) {
    uint32_t words[BAND / NIBBLES][TASK_ROWS];
    float scales[TASK_ROWS], zeros[TASK_ROWS];
    size_t blocks = w->pitch / w->block, block = place / w->block;
    for (size_t k = 0; k < count; k++) {
        for (size_t word = 0; word < BAND / NIBBLES; word++)
            memcpy(&words[word][k], w->codes + ((row + k) * w->pitch + place + word * NIBBLES) / 2,
                   sizeof(uint32_t));
        scales[k] = scale_of(w, (row + k) * blocks + block);
        zeros[k] = zero_of(w, row + k, block);
    }
    for (size_t at = 0; at < BAND; at++) {
        for (size_t k = 0; k < count; k++)
            weights[at * w->rows + k] =
                ((float)(int32_t)(words[at / NIBBLES][k] >> at % NIBBLES * 4 & 15) - zeros[k]) * scales[k];
        for (size_t k = 0; steps && k < count; k++)
            steps[at * w->rows + k] = fabsf(scales[k]);
    }
}

static void transposed_task(void *context, size_t task, int thread) {
    const Unpacking *u = context;
    const Packed *w = u->w;
    size_t across = divide_up(w->rows, TASK_ROWS), row = task % across * TASK_ROWS,
           first = task / across * BAND;
    size_t rows = MIN((size_t)TASK_ROWS, w->rows - row), place = u->start + first,
           count = MIN((size_t)BAND, (size_t)u->result->shape.dims[0] - first);
    float *weights = (float *)u->result->data + first * w->rows + row, run[BAND];
    float *steps = u->steps ? (float *)u->steps->data + first * w->rows + row : NULL;
    (void)thread;
    if (w->bits == 4 && !w->groups && !w->levels && count == BAND &&
        !((w->block | w->pitch | place) % BAND)) {
        load_nibbles_across(w, row, rows, place, weights, steps);
        return;
    }
    for (size_t k = 0; k < rows; k++) {
        packed_load(w, row + k, place, count, run);
        for (size_t at = 0; at < count; at++)
            weights[at * w->rows + k] = run[at];
        if (steps)
            load_steps(u, row + k, place, count, run);
        for (size_t at = 0; steps && at < count; at++)
            steps[at * w->rows + k] = run[at];
    }
}

Status packed_transposed(Ctx *cx, const Packed *w, size_t start, size_t count, Tensor **weights,
                         Tensor **steps) {
    NEED(cx, *weights = tensor_new(cx, DT_F32, SHAPE((int64_t)count, (int64_t)w->rows)));
    Unpacking u = unpacking_of(w, *weights);
    u.start = start;
    if (steps)
        NEED(cx, u.steps = *steps = tensor_new(cx, DT_F32, &u.result->shape));
    pool_run(cx->pool, divide_up(count, BAND) * divide_up(w->rows, TASK_ROWS), transposed_task, &u);
    return OK;
}

VECTORISED void block_step(const float *x, size_t count, float *step, float *inverse) {
    /* As integers, magnitudes keep their order, and NaN comes last. */
    uint32_t largest = 0;
    for (size_t k = 0; k < count; k++) {
        uint32_t bits;
        memcpy(&bits, x + k, sizeof bits);
        largest = MAX(largest, bits & INT32_MAX);
    }
    float peak;
    memcpy(&peak, &largest, sizeof peak);
    *step = isfinite(peak) ? peak / INT8_MAX : NAN;
    *inverse = isfinite(INT8_MAX / peak) ? INT8_MAX / peak : 0;
}

VECTORISED static void round_row(void *out, const void *in, size_t length, size_t row, const void *context) {
    size_t block = *(const size_t *)context;
    (void)row;
    for (size_t start = 0; start < length; start += block) {
        const float *x = (const float *)in + start;
        float *y = (float *)out + start, step, inverse;
        size_t count = MIN(block, length - start);
        block_step(x, count, &step, &inverse);
        for (size_t k = 0; k < count; k++)
            y[k] = rintf(x[k] * inverse) * step;
    }
}

Tensor *tensor_round_blocks(Ctx *cx, Tensor *x, size_t block) {
    return x ? tensor_map_rows(cx, x, x->shape.rank - 1, LANE_F32, x->dtype, round_row, &block) : NULL;
}

typedef struct Product {
    const Packed *w;
    const float *a;
    float *c;
    size_t m;
} Product;

/* Unpacks a tile at a time. A single token reads each weight once, so its tiles stay in the nearest cache. */
static void product_task(void *context, size_t task, int thread) {
    const Product *p = context;
    const Packed *w = p->w;
    size_t depth = p->m > 1 ? TILE / TASK_ROWS : 2048, end = MIN((task + 1) * TASK_ROWS, w->rows);
    size_t rows = p->m > 1 ? TASK_ROWS : MAX(4, SMALL_TILE / MIN(depth, w->depth) / 4 * 4);
    _Alignas(64) float tile[TILE];
    (void)thread;
    for (size_t first = task * TASK_ROWS; first < end; first += rows)
        for (size_t start = 0; start < w->depth; start += depth) {
            size_t n = MIN(rows, end - first), k = MIN(depth, w->depth - start);
            for (size_t row = 0; row < n; row++)
                packed_load(w, first + row, start, k, tile + row * k);
            gemm_serial(&(Gemm){LANE_F32, p->m, n, k, .transpose_b = true, .accumulate = start > 0,
                                .a = p->a + start, .b = tile, .c = p->c + first, .lda = w->depth, .ldb = k,
                                .ldc = w->rows});
        }
}

Tensor *packed_matmul(Ctx *cx, Tensor *a, const Packed *matrix, bool in_bytes) {
    Packed w = *matrix;
    bool in_lanes = a && packed_lanes_suit(&w, a->count / w.depth, in_bytes);
    w.scales = tensor_cast(cx, (Tensor *)w.scales, DT_F32);
    a = tensor_aligned(cx, tensor_cast(cx, a, DT_F32));
    if (!w.scales || !(a = in_bytes && !in_lanes ? tensor_round_blocks(cx, a, w.block) : a))
        return NULL;
    Shape shape = a->shape;
    shape.dims[shape.rank - 1] = (int64_t)w.rows;
    Tensor *c = tensor_new(cx, DT_F32, &shape);
    if (!c || !c->count)
        return c;
    if (in_lanes)
        return packed_lanes_multiply(cx, a, &w, in_bytes, c) == OK ? c : NULL;
    pool_run(cx->pool, divide_up(w.rows, TASK_ROWS), product_task,
             &(Product){&w, a->data, c->data, c->count / w.rows});
    return c;
}
