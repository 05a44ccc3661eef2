/* Every result against every reference of its dtype and shape. */
#include "references/parts.h"

#include <math.h>

#include "compare/elements.h"

/* Each takes about a kilobyte in the report. */
enum { MAX_MATCHES = 1000000 };

static uint64_t form_hash(const Tensor *x) {
    return hash_bytes(x->shape.dims, (size_t)x->shape.rank * sizeof(int64_t), x->dtype);
}

Status pairs_index(References *references) {
    Ctx *cx = references->cx;
    NEED(cx, references->next_alike = CTX_NEW(cx, int, (size_t)references->count));
    for (int r = references->count; r-- > 0;) {
        uint64_t form = form_hash(references->items[r].tensor);
        references->next_alike[r] = table_get(&references->forms, form);
        TRY(table_set(&references->forms, form, r, &cx->err));
    }
    return OK;
}

/* Three of the metrics, at three times the speed of all. Right only where every element is finite, which the
 * sum then tells. */
VECTORISED static void floats_measure(const void *left, const void *right, size_t count, Match *match) {
    const LooseF32 *expected = left, *got = right;
    double abs[WAYS] = {0}, rel[WAYS] = {0}, sum[WAYS] = {0};
    EACH_WAY(count, {
        double e = expected[k];
        double d = fabs((double)got[k] - e);
        double r = d / (fabs(e) + REL_FLOOR);
        abs[l] = abs[l] < d ? d : abs[l];
        rel[l] = rel[l] < r ? r : rel[l];
        sum[l] += d;
    });
    for (size_t l = 0; l < WAYS; l++) {
        match->abs = MAX(abs[l], match->abs);
        match->rel = MAX(rel[l], match->rel);
        match->sum += sum[l];
    }
}

typedef struct Batch {
    const Reference *items;
    const Tensor *result;
    Match *matches;
} Batch;

static void batch_task(void *context, size_t task, int thread) {
    (void)thread;
    const Batch *batch = context;
    Match *match = &batch->matches[task];
    const Tensor *expected = batch->items[match->reference].tensor, *got = batch->result;
    if (got->dtype == DT_F32) {
        floats_measure(expected->data, got->data, got->count, match);
        return;
    }
    for (size_t at = 0; at < got->count; at += LANE_BLOCK) {
        LaneBlock scratch[2];
        size_t count = MIN(got->count - at, (size_t)LANE_BLOCK);
        floats_measure(elements_block(expected, LANE_F32, at, 1, count, &scratch[0]),
                       elements_block(got, LANE_F32, at, 1, count, &scratch[1]), count, match);
    }
}

Status pairs_measure(References *references, int slot, Tensor *result) {
    Ctx *cx = references->cx;
    size_t first = references->matches.count;
    for (int r = table_get(&references->forms, form_hash(result)); r >= 0; r = references->next_alike[r]) {
        const Tensor *held = references->items[r].tensor;
        if (held->dtype == result->dtype && shape_equal(&held->shape, &result->shape))
            TRY(vec_push(&references->matches, ((Match){slot, r, .n = result->count}), &cx->err));
    }
    if (references->matches.count == first)
        return OK;
    if (references->matches.count > MAX_MATCHES)
        return FAIL(&cx->err, ERR_LIMIT, "results and references make over %d pairs; use best-only",
                    MAX_MATCHES);
    bool quick = dtype_info(result->dtype)->lane == LANE_F32;
    Batch batch = {references->items, result, references->matches.items + first};
    size_t count = references->matches.count - first;
    if (quick)
        pool_run(cx->pool, count, batch_task, &batch);
    for (Match *match = batch.matches; match < batch.matches + count; match++) {
        if (quick && isfinite(match->sum))
            continue;
        Metrics m;
        TRY(metrics_measure(cx, references->items[match->reference].tensor, result, &m));
        *match = (Match){slot, match->reference, m.abs, m.rel, m.sum, m.n, m.dnan};
    }
    return OK;
}
