/* The standard's Attention. */
#include <inttypes.h>
#include <math.h>

#include "ops/attention/attend.h"
#include "ops/expect.h"

/* An input in the core's layout: as it is, or split into as many heads as the attribute says. */
static Status read_heads(const Op *op, int index, const char *attribute, Tensor **x) {
    int64_t heads;
    *x = op->in[index];
    TRY(expect_rank(op->cx, *x, "an input", 3, 4));
    if ((*x)->shape.rank == 4)
        return OK;
    TRY(op_count(op, attribute, 1, &heads));
    NEED(op->cx, *x = heads_split(op->cx, *x, heads));
    return OK;
}

/* A mask with too few keys hides the rest. */
static Status add_mask(Ctx *cx, Attention *a, Tensor *mask) {
    bool boolean = mask->dtype == DT_BOOL;
    int last = mask->shape.rank - 1;
    if (last >= 0 && mask->shape.dims[last] < a->scores.dims[3]) {
        Shape rest = mask->shape;
        rest.dims[last] = a->scores.dims[3] - rest.dims[last];
        if (!boolean && !dtype_is_float(mask->dtype))
            NEED(cx, mask = tensor_cast(cx, mask, DT_F64));
        Tensor *hidden = tensor_expand(cx, tensor_scalar(cx, mask->dtype, boolean ? 0 : -INFINITY), &rest);
        mask = tensor_concat(cx, (Tensor *[]){mask, hidden}, 2, last);
    }
    return boolean ? attention_add_mask(cx, a, mask, -INFINITY) : attention_add_bias(cx, a, mask);
}

static Status attention_read(const Op *op, Attention *a) {
    Ctx *cx = op->cx;
    Tensor *past_key = op_input(op, 4), *past_value = op_input(op, 5);
    *a = (Attention){.scale = op_float(op, "scale"), .softcap = op_float(op, "softcap")};
    TRY(op_dtype(op, "softmax_precision", TYPES_FLOAT, &a->precision));
    TRY(read_heads(op, 0, "q_num_heads", &a->q));
    TRY(read_heads(op, 1, "kv_num_heads", &a->k));
    TRY(read_heads(op, 2, "kv_num_heads", &a->v));
    if (!past_key != !past_value)
        return INVALID(cx, "past_key and past_value must be given together");
    TRY(expect_rank(cx, past_key, "past_key", 4, 4));
    TRY(expect_rank(cx, past_value, "past_value", 4, 4));
    if (past_key) {
        NEED(cx, a->k = tensor_concat(cx, (Tensor *[]){past_key, a->k}, 2, 2));
        NEED(cx, a->v = tensor_concat(cx, (Tensor *[]){past_value, a->v}, 2, 2));
    }
    TRY(attention_check(cx, a));
    return expect_shape(cx, op_input(op, 6), "nonpad_kv_seqlen", SHAPE(a->scores.dims[0]));
}

/* With nonpad_kv_seqlen, the queries stand at the last of the keys that are filled. */
static Status read_visible(const Op *op, const Attention *a, Visible *visible) {
    const Tensor *past = op_input(op, 4), *lengths = op_input(op, 6);
    int64_t left = op_int(op, "left_window_size"), right = op_int(op, "right_window_size");
    if (left < -1 || right < -1)
        return INVALID(op->cx, "left_window_size and right_window_size must be -1 or more");
    *visible = (Visible){.causal = op_int(op, "is_causal"),
                         past ? past->shape.dims[2] : 0,
                         .window = MIN(left, SAFE_SIZE) + 1,
                         MIN(right, SAFE_SIZE) + 1};
    if (!lengths)
        return OK;
    if (past)
        return INVALID(op->cx, "nonpad_kv_seqlen cannot be given with past_key");
    int64_t *pasts = ctx_scratch(op->cx, lengths->count, sizeof *pasts);
    NEED(op->cx, visible->pasts = pasts);
    visible->end = lengths->data;
    for (size_t item = 0; item < lengths->count; item++)
        pasts[item] = MIN(MAX(visible->end[item], 0), SAFE_SIZE) - a->scores.dims[2];
    return OK;
}

static Status run_attention(Op *op) {
    Ctx *cx = op->cx;
    Attention a;
    int64_t stage = op_int(op, "qk_matmul_output_mode");
    if (stage < 0 || stage >= STAGE_COUNT)
        return INVALID(cx, "qk_matmul_output_mode must be from 0 to 3, not %" PRId64, stage);
    TRY(attention_read(op, &a));
    bool merged = op->in[0]->shape.rank == 3;
    Shape shape = merged ? attention_merged_shape(&a) : a.result;
    TRY(op_declare(op, 0, a.q->dtype, &shape));
    TRY(op_declare(op, 1, a.k->dtype, &a.k->shape));
    TRY(op_declare(op, 2, a.v->dtype, &a.v->shape));
    TRY(op_declare(op, 3, a.q->dtype, &a.scores));
    TRY(op_begin(op));

    Visible visible;
    TRY(read_visible(op, &a, &visible));
    if (op_input(op, 3))
        TRY(add_mask(cx, &a, op->in[3]));
    if (visible.causal || visible.end || visible.window || visible.ahead)
        TRY(attention_restrict(cx, &a, &visible, -INFINITY));
    Tensor *y = attention_run(cx, &a);
    TRY(op_yield(op, 0, merged ? heads_merge(cx, y) : y));
    TRY(op_yield(op, 1, a.k));
    TRY(op_yield(op, 2, a.v));
    return op_yield(op, 3, a.stages[stage]);
}

static const OpDef rows[] = {
    {"Attention", 23, "TTUn?T?U?l?:TT?U?T?", TYPES_FLOAT, run_attention,
     ATTRS(A_INT("is_causal", 0), A_OPTIONAL("q_num_heads", ATTR_INT), A_OPTIONAL("kv_num_heads", ATTR_INT),
           A_INT("qk_matmul_output_mode", 0), A_OPTIONAL("scale", ATTR_FLOAT), A_FLOAT("softcap", 0),
           A_OPTIONAL("softmax_precision", ATTR_INT), A_INT("left_window_size", -1),
           A_INT("right_window_size", -1)),
     .types_u = TYPES_FLOAT},
};

OP_FAMILY(attention_standard_ops, rows);
