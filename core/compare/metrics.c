#include "compare/metrics.h"

#include <math.h>
#include <string.h>

#include "compare/elements.h"

static const double levels[METRIC_LEVELS] = {0, 1e-4, 1e-3, 0.01, 0.1, 1, 10, 100};

typedef struct Sums {
    double abs, rel, sum;
    double error_squares, expected_squares, got_squares;
    uint64_t dnan, argmax, rep[METRIC_LEVELS];
} Sums;

static void sums_merge(Sums *into, const Sums *from) {
    if (from->abs > into->abs) {
        into->abs = from->abs;
        into->argmax = from->argmax;
    }
    into->rel = MAX(from->rel, into->rel);
    into->sum += from->sum;
    into->error_squares += from->error_squares;
    into->expected_squares += from->expected_squares;
    into->got_squares += from->got_squares;
    into->dnan += from->dnan;
    for (int level = 0; level < METRIC_LEVELS; level++)
        into->rep[level] += from->rep[level];
}

/* Right only where every element is finite, which the sum of the differences then tells. One loop for all
 * six figures would run out of registers. */
#define MEASURE_KERNEL(name, Loose)                                                                          \
    VECTORISED static void name(const void *left, const void *right, size_t count, double *restrict gaps,    \
                                Sums *sums) {                                                                \
        const Loose *expected = left, *got = right;                                                          \
        double abs[WAYS] = {0}, rel[WAYS] = {0}, sum[WAYS] = {0};                                            \
        double dd[WAYS] = {0}, ee[WAYS] = {0}, gg[WAYS] = {0};                                               \
        EACH_WAY(count, {                                                                                    \
            double d = gaps[k] = fabs((double)got[k] - expected[k]);                                         \
            double r = d / (fabs((double)expected[k]) + REL_FLOOR);                                          \
            abs[l] = abs[l] > d ? abs[l] : d;                                                                \
            rel[l] = rel[l] > r ? rel[l] : r;                                                                \
            sum[l] += d;                                                                                     \
        });                                                                                                  \
        EACH_WAY(count, {                                                                                    \
            dd[l] += gaps[k] * gaps[k];                                                                      \
            ee[l] += (double)expected[k] * expected[k];                                                      \
            gg[l] += (double)got[k] * got[k];                                                                \
        });                                                                                                  \
        FOLD_WAYS({                                                                                          \
            abs[l] = MAX(abs[h], abs[l]);                                                                    \
            rel[l] = MAX(rel[h], rel[l]);                                                                    \
            sum[l] += sum[h];                                                                                \
            dd[l] += dd[h];                                                                                  \
            ee[l] += ee[h];                                                                                  \
            gg[l] += gg[h];                                                                                  \
        })                                                                                                   \
        *sums = (Sums){abs[0], rel[0], sum[0], dd[0], ee[0], gg[0]};                                         \
    }

MEASURE_KERNEL(measure_f32, LooseF32)
MEASURE_KERNEL(measure_f64, LooseF64)

/* Magnitudes keep their order as integers, and subtracting those is faster than comparing. */
VECTORISED static uint64_t count_above(const double *gaps, size_t count, double level) {
    uint64_t above = 0, bound, gap;
    memcpy(&bound, &level, sizeof bound);
    _Pragma("GCC unroll 4") for (size_t k = 0; k < count; k++) {
        memcpy(&gap, gaps + k, sizeof gap);
        above += (bound - gap) >> 63;
    }
    return above;
}

typedef struct Pass {
    const Tensor *expected, *got;
    bool wide_integers;
    Chunks chunks;
    Sums sums[MOST_CHUNKS];
} Pass;

/* For blocks with NaN or infinity, and integers that float64 would round. */
static void measure_carefully(const Pass *pass, size_t start, size_t count, double *gaps, Sums *sums) {
    LaneBlock scratch[2];
    const LooseF64 *expected = elements_block(pass->expected, LANE_F64, start, 1, count, &scratch[0]);
    const LooseF64 *got = elements_block(pass->got, LANE_F64, start, 1, count, &scratch[1]);
    *sums = (Sums){0};
    for (size_t k = 0; k < count; k++) {
        double e = expected[k], g = got[k];
        gaps[k] = 0;
        if (isnan(e) || isnan(g)) {
            sums->dnan += !isnan(e) || !isnan(g);
            continue;
        }
        double d = e == g ? 0 : fabs(g - e);
        if (pass->wide_integers)
            d = (double)elements_gap(pass->expected, pass->got, start + k);
        gaps[k] = d;
        sums->abs = MAX(d, sums->abs);
        sums->rel = fmax(isinf(d) ? d : d / (fabs(e) + REL_FLOOR), sums->rel);
        sums->sum += d;
        sums->error_squares += d * d;
        sums->expected_squares += isinf(e) ? 0 : e * e;
        sums->got_squares += isinf(g) ? 0 : g * g;
    }
}

static void measure_block(const Pass *pass, size_t start, size_t count, Sums *total) {
    Lane lane = elements_lane(pass->expected, pass->got);
    LaneBlock scratch[2];
    const void *expected = elements_block(pass->expected, lane, start, 1, count, &scratch[0]);
    const void *got = elements_block(pass->got, lane, start, 1, count, &scratch[1]);
    _Alignas(64) double gaps[LANE_BLOCK];
    Sums sums;
    (lane == LANE_F32 ? measure_f32 : measure_f64)(expected, got, count, gaps, &sums);
    bool rounded = pass->wide_integers && sums.expected_squares + sums.got_squares >= 0x1p104;
    if (!isfinite(sums.sum) || rounded)
        measure_carefully(pass, start, count, gaps, &sums);
    for (int level = 0; level < METRIC_LEVELS && sums.abs > levels[level]; level++)
        sums.rep[level] = count_above(gaps, count, levels[level]);
    if (sums.abs > total->abs) {
        size_t k = 0;
        while (k + 1 < count && gaps[k] != sums.abs)
            k++;
        sums.argmax = start + k;
    }
    sums_merge(total, &sums);
}

static void pass_task(void *context, size_t task, int thread) {
    (void)thread;
    Pass *pass = context;
    Sums sums = {0};
    size_t end = chunk_end(&pass->chunks, task);
    for (size_t at = task * pass->chunks.size; at < end; at += LANE_BLOCK)
        measure_block(pass, at, MIN(end - at, (size_t)LANE_BLOCK), &sums);
    pass->sums[task] = sums;
}

static double sums_cosine(const Sums *sums) {
    if (sums->error_squares == 0)
        return 1;
    if (isinf(sums->error_squares))
        return NAN;
    double e = sqrt(sums->expected_squares), g = sqrt(sums->got_squares);
    if (e == 0 || g == 0)
        return 0;
    /* The law of cosines, in the form that keeps its precision when the two are close. */
    double cosine = 1 - (sums->error_squares - (e - g) * (e - g)) / (2 * e * g);
    return fmax(-1, fmin(cosine, 1));
}

static void metrics_finish(Metrics *metrics, const Sums *sums) {
    metrics->abs = sums->abs;
    metrics->rel = sums->rel;
    metrics->sum = sums->sum;
    metrics->n -= sums->dnan;
    metrics->dnan = sums->dnan;
    metrics->argmax = sums->argmax;
    for (int level = 0; level < METRIC_LEVELS; level++)
        metrics->rep[level] = sums->rep[level];
    metrics->l2 = sums->error_squares == 0 ? 0 : sqrt(sums->error_squares / sums->expected_squares);
    metrics->cosine = sums_cosine(sums);
    metrics->snr_db = -20 * log10(metrics->l2);
}

static bool holds_strings(const Value *value) {
    if (value->kind == VALUE_SEQUENCE && value->count)
        return holds_strings(value->items[0]);
    return value->dtype == DT_STRING;
}

/* Replaces the strings' hashes: the expected side by ones, and ours by whether it is equal. */
static Status mark_equal_strings(Ctx *cx, Pass *pass) {
    Tensor *ones = tensor_new(cx, DT_BOOL, &pass->got->shape);
    Tensor *equal = tensor_new(cx, DT_BOOL, &pass->got->shape);
    NEED(cx, ones && equal);
    for (size_t k = 0; k < equal->count; k++) {
        tensor_set(ones, k, 1);
        tensor_set(equal, k, tensor_get(pass->expected, k) == tensor_get(pass->got, k));
    }
    pass->expected = ones;
    pass->got = equal;
    return OK;
}

bool metrics_possible(const Value *expected, const Value *got) {
    return elements_correspond(expected, got);
}

Status metrics_measure(Ctx *cx, Value *expected, Value *got, Metrics *metrics) {
    if (!metrics_possible(expected, got))
        return INVALID(cx, "values of different sizes or kinds cannot be measured against each other");
    CTX_SCOPE(cx);
    Pass pass;
    NEED(cx, pass.expected = elements_flatten(cx, expected));
    NEED(cx, pass.got = elements_flatten(cx, got));
    if (holds_strings(expected))
        TRY(mark_equal_strings(cx, &pass));
    DType dtype = pass.expected->dtype;
    Sums total = {0};
    if (!elements_identical(cx, pass.expected, pass.got)) {
        pass.wide_integers = dtype == pass.got->dtype && (dtype == DT_I64 || dtype == DT_U64);
        pass.chunks = chunks_of(pass.got->count);
        pool_run(cx->pool, pass.chunks.count, pass_task, &pass);
        for (size_t chunk = 0; chunk < pass.chunks.count; chunk++)
            sums_merge(&total, &pass.sums[chunk]);
    }
    *metrics = (Metrics){.n = pass.got->count};
    metrics_finish(metrics, &total);
    return OK;
}

json_t *metrics_json(const Metrics *m) {
    const uint64_t *rep = m->rep;
    json_t *counts = json_pack("[IIIIIIII]", (json_int_t)rep[0], (json_int_t)rep[1], (json_int_t)rep[2],
                               (json_int_t)rep[3], (json_int_t)rep[4], (json_int_t)rep[5], (json_int_t)rep[6],
                               (json_int_t)rep[7]);
    return json_pack("{so so so sI sI sI so so so so}", "abs", json_double(m->abs), "rel",
                     json_double(m->rel), "sum", json_double(m->sum), "n", (json_int_t)m->n, "dnan",
                     (json_int_t)m->dnan, "argmax", (json_int_t)m->argmax, "rep", counts, "l2",
                     json_double(m->l2), "cosine", json_double(m->cosine), "snr_db", json_double(m->snr_db));
}
