#include "compare/sketch.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "compare/elements.h"

enum { QUARTERS = 4, LETTERS = 26, PREFETCH_BYTES = 3072 };

/* Masks are this many times larger than everything else in their tensor. */
#define MASK_GAP 8

/* The customary -10000, as bfloat16 rounds it. */
#define LEAST_USUAL_MASK (-9984.0)

typedef struct Tally {
    double sum, squares, lowest, highest;
    size_t count, zeros;
} Tally;

static const Tally no_tally = {.lowest = INFINITY, .highest = -INFINITY};

static void tally_merge(Tally *into, const Tally *from) {
    into->sum += from->sum;
    into->squares += from->squares;
    into->lowest = MIN(from->lowest, into->lowest);
    into->highest = MAX(from->highest, into->highest);
    into->count += from->count;
    into->zeros += from->zeros;
}

/* The processor's own prefetcher stops at each page of a mapped file. */
#define fetch_ahead(address) __builtin_prefetch((const char *)(address) + PREFETCH_BYTES)

/* Tallies the elements `x` for which `counts` holds. The extremes pass over NaN in any case. */
#define TALLY_KERNEL(name, Real, Loose, counts)                                                              \
    VECTORISED static Tally name(const void *block, size_t count) {                                          \
        const Loose *values = block;                                                                         \
        double sum[WAYS] = {0}, squares[WAYS] = {0};                                                         \
        Real lowest[WAYS], highest[WAYS];                                                                    \
        uint32_t skipped[WAYS] = {0}, zeros[WAYS] = {0};                                                     \
        for (size_t l = 0; l < WAYS; l++)                                                                    \
            lowest[l] = INFINITY, highest[l] = -INFINITY;                                                    \
        EACH_WAY_AFTER(count, fetch_ahead(values + base), {                                                  \
            Real x = values[k];                                                                              \
            Real term = (counts) ? x : 0;                                                                    \
            sum[l] += (double)term;                                                                          \
            squares[l] += (double)term * (double)term;                                                       \
            lowest[l] = lowest[l] > x ? x : lowest[l];                                                       \
            highest[l] = highest[l] < x ? x : highest[l];                                                    \
            skipped[l] += !(counts);                                                                         \
            zeros[l] += x == 0;                                                                              \
        });                                                                                                  \
        FOLD_WAYS({                                                                                          \
            sum[l] += sum[h];                                                                                \
            squares[l] += squares[h];                                                                        \
            lowest[l] = MIN(lowest[h], lowest[l]);                                                           \
            highest[l] = MAX(highest[h], highest[l]);                                                        \
            skipped[l] += skipped[h];                                                                        \
            zeros[l] += zeros[h];                                                                            \
        })                                                                                                   \
        return (Tally){sum[0], squares[0], lowest[0], highest[0], count - skipped[0], zeros[0]};             \
    }

TALLY_KERNEL(tally_all_f32, float, LooseF32, true)
TALLY_KERNEL(tally_all_f64, double, LooseF64, true)
TALLY_KERNEL(tally_numbers_f32, float, LooseF32, x == x)
TALLY_KERNEL(tally_numbers_f64, double, LooseF64, x == x)

/* Turns the elements outside a range into NaN. In one loop with the tally, this would not vectorise. */
#define SIEVE_KERNEL(name, Real, Loose)                                                                      \
    VECTORISED static void name(const void *block, size_t count, Real above, Real most,                      \
                                void *restrict kept) {                                                       \
        for (size_t k = 0; k < count; k++) {                                                                 \
            Real x = ((const Loose *)block)[k];                                                              \
            ((Real *)kept)[k] = ((x > above) & (x <= most)) ? x : NAN;                                       \
        }                                                                                                    \
    }

SIEVE_KERNEL(sieve_f32, float, LooseF32)
SIEVE_KERNEL(sieve_f64, double, LooseF64)

static void tally_range(Tally *into, Lane lane, const void *block, size_t count, double above, double most) {
    LaneBlock kept;
    for (size_t at = 0; at < count; at += LANE_BLOCK) {
        size_t length = MIN(count - at, (size_t)LANE_BLOCK);
        if (lane == LANE_F32)
            sieve_f32((const LooseF32 *)block + at, length, (float)above, (float)fmin(most, FLT_MAX), &kept);
        else
            sieve_f64((const LooseF64 *)block + at, length, above, most, &kept);
        Tally tally = (lane == LANE_F32 ? tally_numbers_f32 : tally_numbers_f64)(&kept, length);
        tally_merge(into, &tally);
    }
}

typedef struct Part {
    Tally high, low; /* the finite elements above MASK_LEVEL, and the rest of them */
    double sum;      /* of every element */
    bool minus_infinity;
} Part;

static void part_add(Part *part, Lane lane, const void *block, size_t count, bool may_mask) {
    Tally all = (lane == LANE_F32 ? tally_all_f32 : tally_all_f64)(block, count);
    part->sum += all.sum;
    if (!may_mask || (isfinite(all.sum) && all.lowest > MASK_LEVEL)) {
        tally_merge(&part->high, &all);
        return;
    }
    tally_range(&part->high, lane, block, count, MASK_LEVEL, DBL_MAX);
    tally_range(&part->low, lane, block, count, -INFINITY, MASK_LEVEL);
    part->minus_infinity |= all.lowest == -INFINITY;
}

/* Each quarter of the summary is cut into the same chunks, and a task is one of those. */
typedef struct Pass {
    const Tensor *x;
    Chunks chunks;
    Part parts[QUARTERS * MOST_CHUNKS];
} Pass;

static void pass_task(void *context, size_t task, int thread) {
    (void)thread;
    Pass *pass = context;
    const Tensor *x = pass->x;
    size_t chunk = task % pass->chunks.count, origin = task / pass->chunks.count * pass->chunks.total;
    size_t end = MIN(origin + chunk_end(&pass->chunks, chunk), x->count);
    Lane lane = elements_lane(x, x);
    size_t step = x->dtype == lane_dtype(lane) ? 8 * LANE_BLOCK : LANE_BLOCK;
    Part part = {no_tally, no_tally};
    LaneBlock scratch;
    for (size_t at = origin + chunk * pass->chunks.size; at < end; at += step) {
        size_t count = MIN(end - at, step);
        part_add(&part, lane, elements_block(x, lane, at, 1, count, &scratch), count,
                 dtype_is_float(x->dtype));
    }
    pass->parts[task] = part;
}

static char summary_letter(double sum) {
    if (!(fabs(sum) < 1e10))
        return '?';
    return (char)('A' + ((int64_t)sum % LETTERS + LETTERS) % LETTERS);
}

static bool is_masked(const Part *whole) {
    const Tally *high = &whole->high, *low = &whole->low;
    if (low->count == 0)
        return whole->minus_infinity;
    if (high->count == 0)
        return low->lowest == low->highest && low->highest <= LEAST_USUAL_MASK;
    return MASK_GAP * MAX(-high->lowest, high->highest) <= -low->highest;
}

static void sketch_finish(Sketch *sketch, const Part *whole) {
    Tally ordinary = whole->high;
    sketch->special = sketch->count - whole->high.count - whole->low.count;
    sketch->masked = is_masked(whole);
    if (!sketch->masked)
        tally_merge(&ordinary, &whole->low);
    sketch->sum = ordinary.sum;
    sketch->norm = sqrt(ordinary.squares);
    sketch->lowest = ordinary.count ? ordinary.lowest : 0;
    sketch->highest = ordinary.count ? ordinary.highest : 0;
    sketch->zeros = ordinary.zeros;
}

Status sketch_take(Ctx *cx, Value *value, Sketch *sketch) {
    *sketch = (Sketch){.summary = "????"};
    if (!elements_known(value))
        return OK;
    CTX_SCOPE(cx);
    Pass pass;
    NEED(cx, pass.x = elements_flatten(cx, value));
    sketch->count = pass.x->count;
    pass.chunks = chunks_of((sketch->count + QUARTERS - 1) / QUARTERS);
    size_t tasks = QUARTERS * pass.chunks.count;
    if (sketch->count > LEAST_CHUNK)
        pool_run(cx->pool, tasks, pass_task, &pass);
    else
        for (size_t task = 0; task < tasks; task++)
            pass_task(&pass, task, 0);

    Part whole = {no_tally, no_tally};
    double sums[QUARTERS] = {0};
    for (size_t task = 0; task < tasks; task++) {
        const Part *part = &pass.parts[task];
        tally_merge(&whole.high, &part->high);
        tally_merge(&whole.low, &part->low);
        whole.minus_infinity |= part->minus_infinity;
        sums[task / pass.chunks.count] += part->sum;
    }
    for (int k = 0; k < QUARTERS; k++)
        sketch->summary[k] = summary_letter(sums[k]);
    sketch_finish(sketch, &whole);
    return OK;
}
