/* How the passes in this folder read values: any value as one flat run of real numbers, in blocks. */
#pragma once

#include "base/checked.h"
#include "base/platform.h"
#include "tensor/lane.h"
#include "tensor/value.h"

/* A tensor in TYPES_REAL with the value's elements in order: the value itself if it is one. A complex
 * number gives its two parts, a string a hash, a sequence its items' elements, and a map its values in
 * the order of their keys. */
Tensor *elements_flatten(Ctx *cx, Value *value);

/* Whether the value and everything in it was computed. */
bool elements_known(const Value *value);

/* Whether two values have the same nesting and counts, and strings in the same places. */
bool elements_correspond(const Value *a, const Value *b);

/* value_identical, split over the pool for large tensors. */
bool elements_identical(Ctx *cx, const Value *a, const Value *b);

/* For messages: "a tensor", "a sequence", ... */
const char *kind_words(ValueKind kind);

/* A map's keys and values, sorted by key. */
MUST_USE Status map_sorted(Ctx *cx, const Value *map, Tensor **keys, Tensor **values);

/* The float lane in which two tensors are compared. */
static inline Lane elements_lane(const Tensor *a, const Tensor *b) {
    bool narrow = dtype_info(a->dtype)->lane == LANE_F32 && dtype_info(b->dtype)->lane == LANE_F32;
    return narrow ? LANE_F32 : LANE_F64;
}

/* At most LANE_BLOCK elements, `stride` apart, as a possibly misaligned array of the lane. */
const void *elements_block(const Tensor *x, Lane lane, size_t start, int64_t stride, size_t count,
                           LaneBlock *scratch);

/* The exact |a - b| of two elements of one integer dtype, which float64 may not tell apart. */
uint64_t elements_gap(const Tensor *a, const Tensor *b, size_t index);

/* A pass is cut into chunks by its size alone, and their results are merged in order. */
enum { MOST_CHUNKS = 32, LEAST_CHUNK = 32 * LANE_BLOCK };

typedef struct Chunks {
    size_t count, size, total;
} Chunks;

Chunks chunks_of(size_t total);

static inline size_t chunk_end(const Chunks *chunks, size_t chunk) {
    return MIN((chunk + 1) * chunks->size, chunks->total);
}

/* Runs `statement` for each index `k` below `count`, with `l` choosing one of WAYS accumulators. The
 * order of a sum is then the source's, so it vectorises and gives the same bits on every processor. */
enum { WAYS = 16 };
// clang-format off
#define EACH_WAY(count, statement) EACH_WAY_AFTER(count, (void)0, statement)

/* The same, with `prologue` before each round of WAYS elements, which starts at index `base`. */
#define EACH_WAY_AFTER(count, prologue, statement)                                                           \
    do {                                                                                                     \
        size_t whole = (count) - (count) % WAYS;                                                             \
        for (size_t base = 0; base < whole; base += WAYS) {                                                  \
            prologue;                                                                                        \
            _Pragma("GCC unroll 4") for (size_t l = 0; l < WAYS; l++) {                                      \
                size_t k = base + l;                                                                         \
                statement;                                                                                   \
            }                                                                                                \
        }                                                                                                    \
        for (size_t k = whole, l = 0; k < (count); k++) {                                                    \
            statement;                                                                                       \
        }                                                                                                    \
    } while (0)

/* Folds the accumulators into the first by halves: `statement` merges way `h` into way `l`. */
#define FOLD_HALF(half, statement)                                                                           \
    for (size_t l = 0; l < (half); l++) {                                                                    \
        size_t h = l + (half);                                                                               \
        statement;                                                                                           \
    }
#define FOLD_WAYS(statement)                                                                                 \
    FOLD_HALF(8, statement) FOLD_HALF(4, statement) FOLD_HALF(2, statement) FOLD_HALF(1, statement)
// clang-format on
