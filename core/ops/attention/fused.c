/* onnxruntime's Attention, QAttention and MultiHeadAttention. They differ in how they pack their inputs,
 * masks and caches. */
#include <inttypes.h>
#include <math.h>

#include "ops/attention/attend.h"
#include "ops/expect.h"
#include "ops/quantised/product.h"
#include "tensor/gemm.h"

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

/* The part that all three share. `mask` and `bias` may be NULL. */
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
    TRY(heads_need_width(cx, packed));
    const Attr *sizes = op_attr(op, "qkv_hidden_sizes");
    if (sizes && sizes->count != 3)
        return INVALID(cx, "qkv_hidden_sizes must have 3 values, not %zu", sizes->count);
    int64_t third = packed->shape.dims[2] / 3, heads = op_int(op, "num_heads");
    TRY(attention_unpack(cx, &a, packed, sizes ? sizes->ints : (int64_t[]){third, third, third}, heads,
                         heads));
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
    TRY(heads_need_width(cx, x));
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

#define MASKED_ATTRS                                                                                         \
    A_REQUIRED("num_heads", ATTR_INT), A_FLOAT("scale", 0), A_INT("unidirectional", 0),                      \
        A_FLOAT("mask_filter_value", -10000)
#define SELF_ATTRS MASKED_ATTRS, A_INT("do_rotary", 0), A_INT("past_present_share_buffer", 0)

static const OpDef rows[] = {
    {"Attention", 1, "TTT?w?T?T?w?:TT?", TYPES_FLOAT, run_attention,
     ATTRS(SELF_ATTRS, A_OPTIONAL("qkv_hidden_sizes", ATTR_INTS), A_INT("rotary_embedding_dim", 0)),
     .domain = DOMAIN_MICROSOFT, .unaligned = 1U << 1},
    {"QAttention", 1, "TUVVVw?T?U?V?:VV?", TYPES_BYTE, run_qattention, ATTRS(SELF_ATTRS), OP_QUANTISED,
     DOMAIN_MICROSOFT, .types_u = TYPES_BYTE, .types_v = TYPES_FLOAT},
    {"MultiHeadAttention", 1, "TT?T?T?w?T?T?T?w?w?:TT?T?T?", TYPES_FLOAT, run_multi_head_attention,
     ATTRS(MASKED_ATTRS), .domain = DOMAIN_MICROSOFT},
};

OP_FAMILY(attention_fused_ops, rows);
