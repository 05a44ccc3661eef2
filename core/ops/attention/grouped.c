/* onnxruntime's GroupQueryAttention. Its cache is a buffer, of which each item of the batch uses its own
 * part. */
#include <inttypes.h>
#include <math.h>

#include "ops/attention/attend.h"
#include "ops/attention/rotary.h"
#include "ops/expect.h"
#include "tensor/reduce.h"

enum {
    GQA_QUERY,
    GQA_KEY,
    GQA_VALUE,
    GQA_PAST_KEY,
    GQA_PAST_VALUE,
    GQA_LAST_KEYS,
    GQA_TOTAL,
    GQA_COS,
    GQA_SIN,
    GQA_POSITIONS,
    GQA_BIAS,
    GQA_SINK,
    GQA_KEY_SCALE,
    GQA_VALUE_SCALE,
    GQA_QUERY_NORM,
    GQA_KEY_NORM,
    GQA_QUERY_LENGTHS
};

static Status grouped_read(const Op *op, Attention *a) {
    Ctx *cx = op->cx;
    int64_t heads, key_heads;
    TRY(op_count(op, "num_heads", 1, &heads));
    TRY(op_count(op, "kv_num_heads", 1, &key_heads));
    TRY(refuse_attribute(op, "sliding_window_cache"));
    TRY(refuse_attribute(op, "kv_cache_bit_width"));
    if (strcmp(op_string(op, "k_quant_type"), "NONE") != 0 ||
        strcmp(op_string(op, "v_quant_type"), "NONE") != 0)
        return UNSUPPORTED(cx, "k_quant_type and v_quant_type (a quantised cache) are not supported");
    if (op_int(op, "local_window_size") != -1 &&
        (op_int(op, "local_window_size") < 1 || !op_int(op, "causal")))
        return INVALID(cx, "local_window_size must be -1, or positive in causal attention");
    TRY(refuse_input(op, GQA_KEY_SCALE, "k_scale (a quantised cache)"));
    TRY(refuse_input(op, GQA_VALUE_SCALE, "v_scale (a quantised cache)"));
    *a = (Attention){.scale = op_float(op, "scale"), .softcap = op_float(op, "softcap")};
    if (!op_input(op, GQA_KEY) != !op_input(op, GQA_VALUE))
        return INVALID(cx, "key and value must be given together");
    if (op_input(op, GQA_KEY)) {
        NEED(cx, a->q = heads_split(cx, op->in[GQA_QUERY], heads));
        NEED(cx, a->k = heads_split(cx, op->in[GQA_KEY], key_heads));
        NEED(cx, a->v = heads_split(cx, op->in[GQA_VALUE], key_heads));
    } else {
        TRY(heads_need_width(cx, op->in[GQA_QUERY]));
        int64_t size = op->in[GQA_QUERY]->shape.dims[2] / (heads + 2 * key_heads);
        TRY(attention_unpack(cx, a, op->in[GQA_QUERY],
                             (int64_t[]){heads * size, key_heads * size, key_heads * size}, heads,
                             key_heads));
    }
    TRY(attention_check(cx, a));
    const int64_t *k = a->k->shape.dims;
    TRY(expect_shape(cx, op_input(op, GQA_PAST_KEY), "past_key", SHAPE(k[0], k[1], ANY, k[3])));
    TRY(expect_shape(cx, op_input(op, GQA_PAST_VALUE), "past_value", SHAPE(k[0], k[1], ANY, k[3])));
    TRY(expect_shape(cx, a->v, "the value, by head,", &a->k->shape));
    TRY(expect_shape(cx, op_input(op, GQA_QUERY_LENGTHS), "query_seqlens", SHAPE(k[0])));
    return expect_shape(cx, op_input(op, GQA_SINK), "head_sink", SHAPE(heads));
}

static Status grouped_declare(Op *op, const Attention *a, Shape *cache) {
    const Tensor *past = op_input(op, GQA_PAST_KEY);
    int64_t total = DIM_UNKNOWN, held = past ? past->shape.dims[2] : 0;
    if (!value_is_abstract(op->in[GQA_TOTAL]))
        TRY(op_scalar_int(op, GQA_TOTAL, &total));
    *cache = a->k->shape;
    cache->dims[2] = dim_known(total) && dim_known(held) ? MAX(total, held) : DIM_UNKNOWN;
    const int64_t *dims = a->scores.dims;
    Shape shape = attention_merged_shape(a);
    TRY(op_declare(op, 0, a->q->dtype, &shape));
    TRY(op_declare(op, 1, a->q->dtype, cache));
    TRY(op_declare(op, 2, a->q->dtype, cache));
    return op_declare(op, 3, a->q->dtype, SHAPE(dims[0], dims[1], dims[2], total));
}

/* A layer without keys of its own reads another's cache, which already holds this step's. */
static bool shares_cache(const Op *op) {
    return op_input(op, GQA_KEY) && op->in[GQA_KEY]->shape.dims[1] == 0;
}

/* Finds how many keys each item had before this step, and has after it. */
static Status grouped_lengths(const Op *op, const Attention *a, Visible *visible) {
    Ctx *cx = op->cx;
    const Tensor *last_keys = op->in[GQA_LAST_KEYS], *fresh = op_input(op, GQA_QUERY_LENGTHS);
    size_t batch = (size_t)a->scores.dims[0];
    int64_t total = tensor_get_int(op->in[GQA_TOTAL], 0), length = a->q->shape.dims[2];
    if (!shares_cache(op) && a->k->shape.dims[2] != length)
        return INVALID(cx, "the key must be as long as the query, or empty");
    if (last_keys->count != batch)
        return INVALID(cx, "seqlens_k must have %zu values, not %zu", batch, last_keys->count);
    int64_t *ends = ctx_scratch(cx, batch, sizeof *ends), *pasts = ctx_scratch(cx, batch, sizeof *pasts);
    NEED(cx, ends && pasts);
    for (size_t item = 0; item < batch; item++) {
        ends[item] = tensor_get_int(last_keys, item) + 1;
        int64_t added = fresh ? tensor_get_int(fresh, item) : MIN(length, ends[item]);
        if (ends[item] > total || added < 0 || added > MIN(length, ends[item]))
            return INVALID(cx,
                           "item %zu cannot have %" PRId64 " keys, %" PRId64 " of them new, when "
                           "total_sequence_length is %" PRId64,
                           item, ends[item], added, total);
        pasts[item] = ends[item] - added;
    }
    *visible = (Visible){.end = ends, op_int(op, "causal"), .pasts = pasts, op_int(op, "local_window_size")};
    return OK;
}

static Status normalise_heads(const Op *op, int index, const char *epsilon, Tensor **x) {
    Normalise how = {3, op_float_or(op, epsilon, op_float(op, "qk_norm_epsilon")), true, op_input(op, index)};
    TRY(expect_shape(op->cx, how.scale, "a norm's weight", SHAPE((*x)->shape.dims[3])));
    if (how.scale)
        NEED(op->cx, *x = tensor_normalise(op->cx, *x, &how));
    return OK;
}

static Status grouped_rotate(const Op *op, const Visible *visible, Attention *a) {
    Ctx *cx = op->cx;
    Rotary rotary = {op_input(op, GQA_COS), op_input(op, GQA_SIN), op_input(op, GQA_POSITIONS),
                     op_int(op, "rotary_interleaved")};
    if (!rotary.cos || !rotary.sin)
        return INVALID(cx, "do_rotary needs cos_cache and sin_cache");
    int64_t length = a->scores.dims[2];
    bool first_prompt = !op_input(op, GQA_QUERY_LENGTHS) && tensor_get_int(op->in[GQA_TOTAL], 0) == length;
    if (!rotary.positions)
        rotary.positions = rotary_positions(cx, visible->pasts, a->scores.dims[0], length);
    else if (first_prompt && rotary.positions->count) /* onnxruntime then counts on from the first id */
        rotary.positions = rotary_positions(cx, rotary.positions->data, 1, length);
    NEED(cx, rotary.positions);
    NEED(cx, a->q = rotary_apply(cx, &rotary, a->q));
    if (!shares_cache(op))
        NEED(cx, a->k = rotary_apply(cx, &rotary, a->k));
    return OK;
}

/* Replaces new keys or values by the whole buffer: each item's past, then the new ones, then zeros. */
static Status grouped_extend(const Op *op, const Visible *visible, const Tensor *past, const Shape *shape,
                             Tensor **x) {
    Ctx *cx = op->cx;
    Tensor *fresh = tensor_cast(cx, *x, op->in[GQA_QUERY]->dtype);
    NEED(cx, fresh);
    NEED(cx, *x = tensor_zeros(cx, fresh->dtype, shape));
    size_t bytes = (size_t)shape->dims[3] * dtype_size(fresh->dtype), room = (size_t)shape->dims[2];
    size_t held = past ? (size_t)past->shape.dims[2] : 0, length = (size_t)fresh->shape.dims[2];
    for (size_t head = 0; head * room * bytes < tensor_bytes(*x); head++) {
        size_t item = head / (size_t)shape->dims[1];
        size_t before = (size_t)(shares_cache(op) ? visible->end : visible->pasts)[item];
        size_t end = op_input(op, GQA_QUERY_LENGTHS) ? (size_t)visible->end[item] : room;
        char *to = (char *)(*x)->data + head * room * bytes;
        if (before > held)
            return INVALID(cx, "seqlens_k calls for %zu past keys, but the cache has %zu", before, held);
        if (before)
            memcpy(to, (const char *)past->data + head * held * bytes, before * bytes);
        memcpy(to + before * bytes, (const char *)fresh->data + head * length * bytes,
               MIN(length, end - before) * bytes);
    }
    return OK;
}

static Status run_group_query_attention(Op *op) {
    Ctx *cx = op->cx;
    Attention a;
    Shape cache;
    Visible visible;
    TRY(grouped_read(op, &a));
    TRY(grouped_declare(op, &a, &cache));
    TRY(op_begin(op));
    TRY(grouped_lengths(op, &a, &visible));
    TRY(normalise_heads(op, GQA_QUERY_NORM, "q_norm_epsilon", &a.q));
    TRY(normalise_heads(op, GQA_KEY_NORM, "k_norm_epsilon", &a.k));
    if (op_int(op, "do_rotary"))
        TRY(grouped_rotate(op, &visible, &a));
    TRY(grouped_extend(op, &visible, op_input(op, GQA_PAST_KEY), &cache, &a.k));
    TRY(grouped_extend(op, &visible, op_input(op, GQA_PAST_VALUE), &cache, &a.v));
    TRY(op_yield(op, 1, a.k));
    TRY(op_yield(op, 2, a.v));

    int64_t total = MAX(0, tensor_get_int(op->in[GQA_TOTAL], 0));
    a.k = tensor_narrow(cx, a.k, 2, 0, total);
    a.v = tensor_narrow(cx, a.v, 2, 0, total);
    TRY(attention_check(cx, &a));
    TRY(attention_restrict(cx, &a, &visible, -INFINITY));
    if (op_input(op, GQA_BIAS))
        TRY(attention_add_bias(cx, &a, op->in[GQA_BIAS]));
    a.sink = op_input(op, GQA_SINK);
    if (!a.sink && op_int(op, "smooth_softmax") == 1)
        NEED(cx, a.sink = tensor_zeros(cx, DT_F32, SHAPE(a.scores.dims[1])));
    TRY(op_yield(op, 0, heads_merge(cx, attention_run(cx, &a))));
    return op_yield(op, 3, a.stages[op_int(op, "qk_output") == 2 ? STAGE_WEIGHTS : STAGE_BIASED]);
}

static const OpDef rows[] = {
    {"GroupQueryAttention", 1, "TT?T?T?T?wwT?T?l?T?T?f?f?T?T?w?:TT?T?T?", TYPES_FLOAT,
     run_group_query_attention,
     ATTRS(A_REQUIRED("num_heads", ATTR_INT), A_FLOAT("scale", 0), A_REQUIRED("kv_num_heads", ATTR_INT),
           A_FLOAT("softcap", 0), A_INT("causal", 1), A_INT("local_window_size", -1), A_INT("do_rotary", 0),
           A_INT("rotary_interleaved", 0), A_INT("smooth_softmax", -1), A_INT("qk_output", 0),
           A_FLOAT("qk_norm_epsilon", 1e-6F), A_OPTIONAL("q_norm_epsilon", ATTR_FLOAT),
           A_OPTIONAL("k_norm_epsilon", ATTR_FLOAT), A_INT("sliding_window_cache", 0),
           A_OPTIONAL("kv_cache_bit_width", ATTR_INT), A_STRING("k_quant_type", "NONE"),
           A_STRING("v_quant_type", "NONE")),
     .domain = DOMAIN_MICROSOFT, .unaligned = 1U << GQA_COS | 1U << GQA_SIN},
};

OP_FAMILY(attention_grouped_ops, rows);
