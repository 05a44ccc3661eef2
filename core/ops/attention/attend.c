#include "ops/attention/attend.h"

#include <inttypes.h>
#include <math.h>

#include "ops/expect.h"
#include "tensor/activate.h"
#include "tensor/gemm.h"
#include "tensor/map.h"
#include "tensor/reduce.h"

static const int swap_heads[] = {0, 2, 1, 3};

Tensor *heads_split(Ctx *cx, Tensor *x, int64_t heads) {
    if (!x || expect_rank(cx, x, "an input with its heads side by side", 3, 3) != OK)
        return NULL;
    const int64_t *dims = x->shape.dims;
    if (heads < 1 || (dim_known(dims[2]) && dims[2] % heads)) {
        error_format(&cx->err, ERR_INVALID, "shape %s cannot be split into %" PRId64 " heads",
                     shape_text(&x->shape).text, heads);
        return NULL;
    }
    int64_t size = dim_known(dims[2]) ? dims[2] / heads : DIM_UNKNOWN;
    return tensor_transpose(cx, tensor_reshape(cx, x, SHAPE(dims[0], dims[1], heads, size)), swap_heads);
}

Tensor *heads_merge(Ctx *cx, Tensor *x) {
    if (!x)
        return NULL;
    const int64_t *dims = x->shape.dims;
    return tensor_reshape(cx, tensor_transpose(cx, x, swap_heads),
                          SHAPE(dims[0], dims[2], dim_mul(dims[1], dims[3])));
}

Status heads_need_width(Ctx *cx, const Tensor *x) {
    NEED(cx, x);
    TRY(expect_rank(cx, x, "the input", 3, 3));
    return dim_known(x->shape.dims[2]) ? OK : FAIL(&cx->err, ERR_NOT_KNOWN, "the width is not known");
}

Status attention_unpack(Ctx *cx, Attention *a, Tensor *packed, const int64_t *widths, int64_t heads,
                        int64_t key_heads) {
    for (int k = 0; k < 3; k++)
        TRY(expect_size(cx, "a hidden size", widths[k], 0));
    TRY(expect_shape(cx, packed, "the packed query, key and value",
                     SHAPE(ANY, ANY, widths[0] + widths[1] + widths[2])));
    NEED(cx, a->q = heads_split(cx, tensor_narrow(cx, packed, 2, 0, widths[0]), heads));
    NEED(cx, a->k = heads_split(cx, tensor_narrow(cx, packed, 2, widths[0], widths[1]), key_heads));
    NEED(cx,
         a->v = heads_split(cx, tensor_narrow(cx, packed, 2, widths[0] + widths[1], widths[2]), key_heads));
    return OK;
}

Status attention_check(Ctx *cx, Attention *a) {
    NEED(cx, a->q && a->k && a->v);
    TRY(expect_rank(cx, a->q, "the query", 4, 4));
    const int64_t *q = a->q->shape.dims, *k = a->k->shape.dims;
    TRY(expect_shape(cx, a->k, "the key, as [batch, heads, length, size],", SHAPE(q[0], ANY, ANY, q[3])));
    TRY(expect_shape(cx, a->v, "the value, as [batch, heads, length, size],", SHAPE(q[0], k[1], k[2], ANY)));
    if (dim_known(k[1]) && (k[1] == 0 || (dim_known(q[1]) && q[1] % k[1])))
        return INVALID(cx, "the query's heads must be a multiple of the key's %" PRId64, k[1]);
    a->scores = *SHAPE(q[0], q[1], q[2], k[2]);
    a->result = *SHAPE(q[0], q[1], q[2], a->v->shape.dims[3]);
    return OK;
}

Shape attention_merged_shape(const Attention *a) {
    const int64_t *dims = a->result.dims;
    return *SHAPE(dims[0], dims[2], dim_mul(dims[1], dims[3]));
}

static DType lane_of(const Attention *a) {
    return lane_dtype(dtype_info(a->q->dtype)->lane);
}

Status attention_add_bias(Ctx *cx, Attention *a, Tensor *bias) {
    NEED(cx, bias = tensor_cast(cx, bias, lane_of(a)));
    TRY(expect_broadcast(cx, bias, "the attention mask or bias", &a->scores));
    NEED(cx, a->bias = a->bias ? calc_add(cx, a->bias, bias) : bias);
    return OK;
}

MAP_UNARY(hide_f64, double, a > 0 ? 0 : p[0]);

Status attention_add_mask(Ctx *cx, Attention *a, Tensor *mask, double hidden) {
    return attention_add_bias(cx, a, tensor_map(cx, KERNEL(.f64 = hide_f64), &hidden, lane_of(a), &mask, 1));
}

Status attention_restrict(Ctx *cx, Attention *a, const Visible *visible, double hidden) {
    bool by_item = visible->first || visible->end || visible->pasts;
    int64_t ahead = visible->causal ? 1 : visible->ahead;
    int64_t queries = ahead > 0 || visible->window > 0 ? a->scores.dims[2] : 1;
    int64_t keys = a->scores.dims[3];
    Tensor *mask = tensor_zeros(cx, DT_BOOL, SHAPE(by_item ? a->scores.dims[0] : 1, 1, queries, keys));
    NEED(cx, mask);
    for (int64_t row = 0; row * keys < (int64_t)mask->count; row++) {
        int64_t item = row / queries;
        int64_t first = visible->first ? MAX(visible->first[item], 0) : 0;
        int64_t end = visible->end ? MIN(visible->end[item], keys) : keys;
        int64_t own = (visible->pasts ? visible->pasts[item] : visible->past) + row % queries;
        end = ahead > 0 ? MIN(end, own + MIN(ahead, SAFE_SIZE)) : end;
        first = visible->window > 0 ? MAX(first, own + 1 - MIN(visible->window, SAFE_SIZE)) : first;
        if (first < end)
            memset((bool *)mask->data + row * keys + first, true, (size_t)(end - first));
    }
    return attention_add_mask(cx, a, mask, hidden);
}

/* Stacks the query heads that share a key head, so that keys and values need no repeating. */
static Tensor *by_key_head(Ctx *cx, const Attention *a, Tensor *x) {
    if (!x)
        return NULL;
    const int64_t *dims = x->shape.dims, heads = a->k->shape.dims[1];
    return tensor_reshape(cx, x, SHAPE(dims[0], heads, dim_mul(dims[1] / heads, dims[2]), dims[3]));
}

Tensor *attention_scores(Ctx *cx, const Attention *a) {
    double scale = a->scale != 0 ? a->scale : 1 / sqrt((double)a->q->shape.dims[3]);
    Tensor *q = by_key_head(cx, a, calc_affine(cx, tensor_widen(cx, a->q), scale, 0));
    return tensor_reshape(cx, tensor_matmul(cx, q, a->k, false, true), &a->scores);
}

Tensor *attention_mix(Ctx *cx, const Attention *a, Tensor *weights) {
    weights = by_key_head(cx, a, tensor_cast(cx, weights, lane_of(a)));
    return tensor_reshape(cx, tensor_matmul(cx, weights, a->v, false, false), &a->result);
}

static Tensor *softmax_with_sink(Ctx *cx, const Attention *a, Tensor *scores) {
    const int64_t *dims = a->scores.dims;
    Tensor *sink = tensor_reshape(cx, tensor_cast(cx, a->sink, scores->dtype), SHAPE(dims[1], 1, 1));
    sink = tensor_expand(cx, sink, SHAPE(dims[0], dims[1], dims[2], 1));
    Tensor *all = calc_softmax(cx, tensor_concat(cx, (Tensor *[]){scores, sink}, 2, 3), 3, false);
    return tensor_narrow(cx, all, 3, 0, dims[3]);
}

MAP_BINARY(unless_blind_f64, double, b == -INFINITY ? 0 : a);

/* The softmax of a row that is all hidden is NaN, which would spread to every later token. */
static Tensor *clear_blind_rows(Ctx *cx, Tensor *weights, Tensor *bias) {
    if (!weights || !bias || !weights->count || !bias->shape.rank)
        return weights;
    Tensor *peaks = tensor_reduce(cx, bias, REDUCE_MAX, 1U << (bias->shape.rank - 1), true);
    for (size_t k = 0; peaks && k < peaks->count; k++)
        if (tensor_get(peaks, k) == -INFINITY)
            return tensor_map(cx, KERNEL(.f64 = unless_blind_f64), NULL, weights->dtype,
                              (Tensor *[]){weights, peaks}, 2);
    return peaks ? weights : NULL;
}

Tensor *attention_run(Ctx *cx, Attention *a) {
    Tensor *x = a->stages[STAGE_SCALED] = attention_scores(cx, a);
    if (a->softcap > 0)
        x = calc_affine(cx, calc_tanh(cx, calc_affine(cx, x, 1 / a->softcap, 0)), a->softcap, 0);
    a->stages[STAGE_CAPPED] = x;
    x = a->stages[STAGE_BIASED] = a->bias ? calc_add(cx, x, a->bias) : x;
    if (a->precision != DT_UNKNOWN)
        x = tensor_cast(cx, x, a->precision);
    if (!x)
        return NULL;
    x = a->sink ? softmax_with_sink(cx, a, x) : calc_softmax(cx, x, 3, false);
    a->stages[STAGE_WEIGHTS] = clear_blind_rows(cx, x, a->bias);
    return attention_mix(cx, a, a->stages[STAGE_WEIGHTS]);
}
