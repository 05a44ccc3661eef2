/* onnxruntime's attention operators. They differ in how they pack their inputs, masks and caches. */
#include <inttypes.h>
#include <math.h>

#include "ops/nn/attend.h"
#include "ops/nn/quantised.h"
#include "tensor/gemm.h"
#include "tensor/reduce.h"

static Status refuse_attribute(const Op *op, const char *name) {
    return op_int(op, name) ? UNSUPPORTED(op->cx, "the attribute %s is not supported", name) : OK;
}

static Status refuse_input(const Op *op, int index, const char *name) {
    return op_input(op, index) ? UNSUPPORTED(op->cx, "the input %s is not supported", name) : OK;
}

/* A vector gives the end of each item's keys and then, if it is twice as long, their starts. */
static Status add_key_ranges(Ctx *cx, Attention *a, Tensor *mask, double hidden) {
    size_t batch = (size_t)a->scores.dims[0];
    if (mask->count != batch && mask->count != 2 * batch && mask->count != 3 * batch + 2)
        return INVALID(cx, "a mask of %zu lengths does not fit a batch of %zu", mask->count, batch);
    NEED(cx, mask = tensor_cast(cx, mask, DT_I64));
    const int64_t *values = mask->data;
    return attention_restrict(cx, a, &(Visible){mask->count == 2 * batch ? values + batch : NULL, values},
                              hidden);
}

static Status add_key_mask(Ctx *cx, Attention *a, Tensor *mask, int64_t past, double hidden) {
    const int64_t *dims = mask->shape.dims, queries = a->scores.dims[2], keys = a->scores.dims[3];
    TRY(expect_rank(cx, mask, "the mask", 1, 4));
    if (mask->shape.rank == 1)
        return add_key_ranges(cx, a, mask, hidden);
    if (mask->shape.rank < 4)
        mask = tensor_reshape(
            cx, mask, SHAPE(dims[0], 1, mask->shape.rank == 3 ? dims[1] : 1, dims[mask->shape.rank - 1]));
    else if (dims[2] < past + queries || dims[3] < keys) /* it covers the longest sequence */
        return INVALID(cx, "the mask %s is too small for %" PRId64 " keys", shape_text(&mask->shape).text,
                       keys);
    else
        mask = tensor_narrow(cx, tensor_narrow(cx, mask, 2, past, queries), 3, 0, keys);
    return attention_add_mask(cx, a, mask, hidden);
}

/* The part that Attention, QAttention and MultiHeadAttention share. `mask` and `bias` may be NULL. */
static Status attend(Op *op, Attention *a, Tensor *mask, Tensor *bias, int64_t past) {
    Ctx *cx = op->cx;
    a->scale = op_float(op, "scale");
    if (mask)
        TRY(add_key_mask(cx, a, mask, past, op_float(op, "mask_filter_value")));
    if (bias)
        TRY(attention_add_bias(cx, a, bias));
    if (op_int(op, "unidirectional") && a->scores.dims[2] > 1)
        TRY(attention_restrict(cx, a, &(Visible){.causal = true, past}, -INFINITY));
    return op_yield(op, 0, heads_merge(cx, attention_run(cx, a)));
}

static Status declare_result(Op *op, Attention *a, DType dtype) {
    TRY(attention_check(op->cx, a));
    Shape shape = attention_merged_shape(a);
    return op_declare(op, 0, dtype, &shape);
}

/* Puts the cache, if there is one, before the new keys or values. */
static Status extend(Ctx *cx, Tensor *past, Tensor **x) {
    NEED(cx, *x);
    TRY(expect_rank(cx, past, "a past state", 4, 4));
    if (past)
        NEED(cx, *x = tensor_concat(cx, (Tensor *[]){tensor_cast(cx, past, (*x)->dtype), *x}, 2, 2));
    return OK;
}

/* Cuts q, k and v of these widths from the last axis of `packed`. */
static Status unpack(Ctx *cx, Tensor *packed, const int64_t *widths, int64_t heads, int64_t key_heads,
                     Attention *a) {
    Tensor **parts[] = {&a->q, &a->k, &a->v};
    int64_t start = 0;
    for (int k = 0; k < 3; start += widths[k++]) {
        if (widths[k] < 0 || widths[k] > WINDOW_LIMIT)
            return INVALID(cx, "a hidden size cannot be %" PRId64, widths[k]);
    }
    TRY(expect_shape(cx, packed, "the packed query, key and value", SHAPE(ANY, ANY, start)));
    start = 0;
    for (int k = 0; k < 3; start += widths[k++])
        NEED(cx, *parts[k] =
                     heads_split(cx, tensor_narrow(cx, packed, 2, start, widths[k]), k ? key_heads : heads));
    return OK;
}

static Status need_width(Ctx *cx, const Tensor *packed) {
    NEED(cx, packed);
    TRY(expect_rank(cx, packed, "the input", 3, 3));
    return dim_known(packed->shape.dims[2]) ? OK : FAIL(&cx->err, ERR_NOT_KNOWN, "the width is not known");
}

static Tensor *half_of(Ctx *cx, Tensor *past, int half) {
    const int64_t *dims = past->shape.dims;
    return tensor_reshape(cx, tensor_narrow(cx, past, 0, half, 1), SHAPE(dims[1], dims[2], dims[3], dims[4]));
}

/* From the projected input on. Keys and values share one cache, [2, batch, heads, length, size]. */
static Status attend_to_self(Op *op, Tensor *packed, DType dtype, Tensor *mask, Tensor *past, Tensor *bias) {
    Ctx *cx = op->cx;
    Attention a = {0};
    TRY(refuse_attribute(op, "do_rotary"));
    TRY(refuse_attribute(op, "past_present_share_buffer"));
    TRY(need_width(cx, packed));
    const Attr *sizes = op_attr(op, "qkv_hidden_sizes");
    if (sizes && sizes->count != 3)
        return INVALID(cx, "qkv_hidden_sizes must have 3 values, not %zu", sizes->count);
    int64_t third = packed->shape.dims[2] / 3, heads = op_int(op, "num_heads");
    TRY(unpack(cx, packed, sizes ? sizes->ints : (int64_t[]){third, third, third}, heads, heads, &a));
    if (past) {
        TRY(expect_shape(cx, past, "past", SHAPE(2, ANY, ANY, ANY, ANY)));
        Tensor *keys = half_of(cx, past, 0), *values = half_of(cx, past, 1);
        NEED(cx, keys && values);
        TRY(extend(cx, keys, &a.k));
        TRY(extend(cx, values, &a.v));
    }
    TRY(declare_result(op, &a, dtype));
    const int64_t *k = a.k->shape.dims;
    TRY(op_declare(op, 1, dtype, SHAPE(2, k[0], k[1], k[2], k[3])));
    TRY(op_begin(op));
    TRY(attend(op, &a, mask, bias, past ? past->shape.dims[3] : 0));
    return op_wants(op, 1) ? op_yield(op, 1, tensor_concat(cx, (Tensor *[]){a.k, a.v}, 2, 0)) : OK;
}

static Status check_projection(const Op *op) {
    TRY(expect_rank(op->cx, op->in[0], "the input", 3, 3));
    TRY(expect_shape(op->cx, op->in[1], "the weights", SHAPE(op->in[0]->shape.dims[2], ANY)));
    return expect_shape(op->cx, op_input(op, 2), "the bias", SHAPE(op->in[1]->shape.dims[1]));
}

static Status run_attention(Op *op) {
    TRY(check_projection(op));
    Tensor *packed = tensor_matmul(op->cx, op->in[0], op->in[1], false, false);
    if (op_input(op, 2))
        packed = calc_add(op->cx, packed, op->in[2]);
    return attend_to_self(op, packed, op->in[0]->dtype, op_input(op, 3), op_input(op, 4), op_input(op, 5));
}

static Status run_qattention(Op *op) {
    Ctx *cx = op->cx;
    Quantised x = {op->in[0], op->in[3], op_input(op, 6)}, w = {op->in[1], op->in[4], op_input(op, 7)};
    TRY(check_projection(op));
    const int64_t *dims = x.values->shape.dims;
    Tensor *packed = op->inferring
                         ? tensor_abstract(cx, DT_F32, SHAPE(dims[0], dims[1], w.values->shape.dims[1]))
                         : calc_add(cx, quantised_matmul(cx, x, w), op->in[2]);
    if (op->inferring && !value_is_abstract(x.values)) /* op_begin would go on to compute */
        return FAIL(&cx->err, ERR_NOT_KNOWN, "the projection is not known");
    return attend_to_self(op, packed, op->in[2]->dtype, op_input(op, 5), op_input(op, 8), NULL);
}

/* Part `index` of [batch, length, heads, parts, size], with its heads side by side. */
static Tensor *part_of(Ctx *cx, Tensor *x, int parts, int index) {
    if (expect_shape(cx, x, "a packed input", SHAPE(ANY, ANY, ANY, parts, ANY)) != OK)
        return NULL;
    const int64_t *dims = x->shape.dims;
    return tensor_reshape(cx, tensor_narrow(cx, x, 3, index, 1),
                          SHAPE(dims[0], dims[1], dim_mul(dims[2], dims[4])));
}

/* Adds the next stretch of the bias and splits the heads, unless they are split already. */
static Status read_part(const Op *op, Tensor *x, int64_t *start, Tensor **part) {
    Ctx *cx = op->cx;
    Tensor *bias = op_input(op, 3);
    NEED(cx, *part = x = tensor_widen(cx, x));
    if (x->shape.rank == 4 && *start > 0)
        return OK;
    TRY(need_width(cx, x));
    int64_t width = x->shape.dims[2];
    TRY(expect_rank(cx, bias, "the bias", 1, 1));
    if (bias && dim_known(bias->shape.dims[0]) && bias->shape.dims[0] - *start < width)
        return INVALID(cx, "the bias is too short for the query, key and value");
    if (bias)
        x = calc_add(cx, x, tensor_narrow(cx, bias, 0, *start, width));
    *start = dim_add(*start, width);
    NEED(cx, *part = heads_split(cx, x, op_int(op, "num_heads")));
    return OK;
}

static Status run_multi_head_attention(Op *op) {
    Ctx *cx = op->cx;
    Tensor *q = op->in[0], *k = op_input(op, 1), *v = op_input(op, 2), *past = op_input(op, 6);
    Attention a = {0};
    int64_t start = 0;
    TRY(refuse_input(op, 8, "past_sequence_length"));
    TRY(refuse_input(op, 9, "cache_indirection"));
    TRY(read_part(op, k ? q : part_of(cx, q, 3, 0), &start, &a.q));
    TRY(read_part(op, !k ? part_of(cx, q, 3, 1) : v ? k : part_of(cx, k, 2, 0), &start, &a.k));
    TRY(read_part(op, !k ? part_of(cx, q, 3, 2) : v ? v : part_of(cx, k, 2, 1), &start, &a.v));
    TRY(extend(cx, past, &a.k));
    TRY(extend(cx, op_input(op, 7), &a.v));
    TRY(declare_result(op, &a, q->dtype));
    TRY(op_declare(op, 1, q->dtype, &a.k->shape));
    TRY(op_declare(op, 2, q->dtype, &a.v->shape));
    TRY(op_declare(op, 3, q->dtype, &a.scores));
    TRY(op_begin(op));
    TRY(attend(op, &a, op_input(op, 4), op_input(op, 5), past ? past->shape.dims[2] : 0));
    TRY(op_yield(op, 1, a.k));
    TRY(op_yield(op, 2, a.v));
    return op_yield(op, 3, a.stages[STAGE_BIASED]);
}

/* GroupQueryAttention's inputs. Its cache is a buffer, of which each item of the batch uses its own part. */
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
        TRY(need_width(cx, op->in[GQA_QUERY]));
        int64_t size = op->in[GQA_QUERY]->shape.dims[2] / (heads + 2 * key_heads);
        TRY(unpack(cx, op->in[GQA_QUERY], (int64_t[]){heads * size, key_heads * size, key_heads * size},
                   heads, key_heads, a));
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

/* Finds how many keys each item had before this step, and has after it. */
static Status grouped_lengths(const Op *op, const Attention *a, Visible *visible) {
    Ctx *cx = op->cx;
    const Tensor *last_keys = op->in[GQA_LAST_KEYS], *fresh = op_input(op, GQA_QUERY_LENGTHS);
    size_t batch = (size_t)a->scores.dims[0];
    int64_t total = tensor_get_int(op->in[GQA_TOTAL], 0), length = a->k->shape.dims[2];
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
    if (!rotary.positions)
        NEED(cx,
             rotary.positions = rotary_positions(cx, visible->pasts, a->scores.dims[0], a->scores.dims[2]));
    NEED(cx, a->q = rotary_apply(cx, &rotary, a->q));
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
        size_t before = (size_t)visible->pasts[head / (size_t)shape->dims[1]];
        char *to = (char *)(*x)->data + head * room * bytes;
        if (before > held)
            return INVALID(cx, "seqlens_k calls for %zu past keys, but the cache has %zu", before, held);
        if (before)
            memcpy(to, (const char *)past->data + head * held * bytes, before * bytes);
        memcpy(to + before * bytes, (const char *)fresh->data + head * length * bytes,
               MIN(length, room - before) * bytes);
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

#define HEAD_ATTRS A_REQUIRED("num_heads", ATTR_INT), A_FLOAT("scale", 0)
#define MASKED_ATTRS HEAD_ATTRS, A_INT("unidirectional", 0), A_FLOAT("mask_filter_value", -10000)
#define SELF_ATTRS MASKED_ATTRS, A_INT("do_rotary", 0), A_INT("past_present_share_buffer", 0)

static const OpDef rows[] = {
    {"Attention", 1, "TTT?w?T?T?w?:TT?", TYPES_FLOAT, run_attention,
     ATTRS(SELF_ATTRS, A_OPTIONAL("qkv_hidden_sizes", ATTR_INTS), A_INT("rotary_embedding_dim", 0)),
     .domain = DOMAIN_MICROSOFT, .unaligned = 1U << 1},
    {"QAttention", 1, "TUVVVw?T?U?V?:VV?", TYPES_BYTE, run_qattention, ATTRS(SELF_ATTRS), OP_QUANTISED,
     DOMAIN_MICROSOFT, .types_u = TYPES_BYTE, .types_v = TYPES_FLOAT},
    {"MultiHeadAttention", 1, "TT?T?T?w?T?T?T?w?w?:TT?T?T?", TYPES_FLOAT, run_multi_head_attention,
     ATTRS(MASKED_ATTRS), .domain = DOMAIN_MICROSOFT},
    {"GroupQueryAttention", 1, "TT?T?T?T?wwT?T?l?T?T?f?f?T?T?w?:TT?T?T?", TYPES_FLOAT,
     run_group_query_attention,
     ATTRS(HEAD_ATTRS, A_REQUIRED("kv_num_heads", ATTR_INT), A_FLOAT("softcap", 0), A_INT("causal", 1),
           A_INT("local_window_size", -1), A_INT("do_rotary", 0), A_INT("rotary_interleaved", 0),
           A_INT("smooth_softmax", -1), A_INT("qk_output", 0), A_FLOAT("qk_norm_epsilon", 1e-6F),
           A_OPTIONAL("q_norm_epsilon", ATTR_FLOAT), A_OPTIONAL("k_norm_epsilon", ATTR_FLOAT),
           A_INT("sliding_window_cache", 0), A_OPTIONAL("kv_cache_bit_width", ATTR_INT),
           A_STRING("k_quant_type", "NONE"), A_STRING("v_quant_type", "NONE")),
     .domain = DOMAIN_MICROSOFT, .unaligned = 1U << GQA_COS | 1U << GQA_SIN},
};

OP_FAMILY(fused_attention_ops, rows);
