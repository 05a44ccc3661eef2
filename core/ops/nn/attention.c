/* The standard's Attention and LinearAttention, and both domains' RotaryEmbedding. */
#include <inttypes.h>
#include <math.h>

#include "ops/nn/attend.h"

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
    TRY(attention_read_precision(op, &a->precision));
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

    const Tensor *past = op_input(op, 4), *lengths = op_input(op, 6);
    Visible visible = {
        .end = lengths ? lengths->data : NULL, op_int(op, "is_causal"), past ? past->shape.dims[2] : 0};
    if (op_input(op, 3))
        TRY(add_mask(cx, &a, op->in[3]));
    if (visible.causal || visible.end)
        TRY(attention_restrict(cx, &a, &visible, -INFINITY));
    Tensor *y = attention_run(cx, &a);
    TRY(op_yield(op, 0, merged ? heads_merge(cx, y) : y));
    TRY(op_yield(op, 1, a.k));
    TRY(op_yield(op, 2, a.v));
    return op_yield(op, 3, a.stages[stage]);
}

static Status rotate(Op *op, const Rotary *rotary, int64_t heads) {
    Ctx *cx = op->cx;
    bool merged = op->in[0]->shape.rank == 3;
    Tensor *x = merged ? heads_split(cx, op->in[0], heads) : op->in[0];
    NEED(cx, x);
    int64_t rotated =
        op_int(op, "rotary_embedding_dim") ? op_int(op, "rotary_embedding_dim") : x->shape.dims[3];
    const Shape *cache = &rotary->cos->shape;
    if (cache->dims[cache->rank - 1] != rotated / 2)
        return INVALID(
            cx, "to rotate %" PRId64 " elements, the caches' last dimension must be half that, not %" PRId64,
            rotated, cache->dims[cache->rank - 1]);
    Tensor *y = rotary_apply(cx, rotary, x);
    return op_yield(op, 0, merged ? heads_merge(cx, y) : y);
}

static Status begin_rotary(Op *op, const Rotary *rotary) {
    TRY(expect_rank(op->cx, op->in[0], "the input", 3, 4));
    TRY(expect_rank(op->cx, rotary->cos, "cos_cache", 2, 3));
    TRY(op_declare(op, 0, op->in[0]->dtype, &op->in[0]->shape));
    return op_begin(op);
}

static Status run_rotary(Op *op) {
    Rotary rotary = {op->in[1], op->in[2], op_input(op, 3), op_int(op, "interleaved")};
    TRY(begin_rotary(op, &rotary));
    return rotate(op, &rotary, op_int(op, "num_heads"));
}

/* Here the positions may be one offset, and the caches may imply the heads. */
static Status run_microsoft_rotary(Op *op) {
    Ctx *cx = op->cx;
    Rotary rotary = {op->in[2], op->in[3], op->in[1], op_int(op, "interleaved")};
    if (op_int(op, "is_packed_batching"))
        return UNSUPPORTED(cx, "is_packed_batching is not supported");
    TRY(begin_rotary(op, &rotary));
    const Shape *x = &op->in[0]->shape;
    if (rotary.positions->count == 1)
        NEED(cx, rotary.positions = rotary_positions(cx, rotary.positions->data, 1, x->dims[x->rank - 2]));
    int64_t heads = op_int(op, "num_heads"), pairs = rotary.cos->shape.dims[1];
    return rotate(op, &rotary, heads || !pairs ? heads : x->dims[2] / 2 / pairs);
}

/* All in float64 and the core's layout. `decay` and `beta` may be NULL. */
typedef struct LinearAttention {
    Tensor *q, *k, *v, *decay, *beta;
    Tensor *state; /* [batch, key heads, key size, value size], updated in place */
    Tensor *y;
    double *updates; /* a value's worth for each key head */
} LinearAttention;

static double *vector_at(const Tensor *x, size_t head, size_t time) {
    return (double *)x->data + (head * (size_t)x->shape.dims[2] + time) * (size_t)x->shape.dims[3];
}

/* out += factor * (key . state) */
static void recall(const LinearAttention *l, size_t head, const double *key, double factor, double *out) {
    for (size_t row = 0; row < (size_t)l->state->shape.dims[2]; row++) {
        const double *memory = vector_at(l->state, head, row);
        for (size_t k = 0; k < (size_t)l->state->shape.dims[3]; k++)
            out[k] += factor * key[row] * memory[k];
    }
}

static void remember(const LinearAttention *l, size_t head, size_t time) {
    size_t rows = (size_t)l->state->shape.dims[2], size = (size_t)l->state->shape.dims[3];
    const double *key = vector_at(l->k, head, time);
    double *update = memcpy(l->updates + head * size, vector_at(l->v, head, time), size * sizeof *update);
    for (size_t row = 0; l->decay && row < rows; row++) {
        double kept = exp(vector_at(l->decay, head, time)[l->decay->shape.dims[3] == 1 ? 0 : row]);
        for (size_t k = 0; k < size; k++)
            vector_at(l->state, head, row)[k] *= kept;
    }
    if (l->beta)
        recall(l, head, key, -1, update);
    double rate = l->beta ? *vector_at(l->beta, head, time) : 1;
    for (size_t row = 0; row < rows; row++) {
        double *memory = vector_at(l->state, head, row);
        for (size_t k = 0; k < size; k++)
            memory[k] += rate * key[row] * update[k];
    }
}

static void linear_attention_task(void *context, size_t head, int thread) {
    const LinearAttention *l = context;
    size_t group = (size_t)(l->q->shape.dims[1] / l->k->shape.dims[1]);
    (void)thread;
    for (size_t time = 0; time < (size_t)l->k->shape.dims[2]; time++) {
        remember(l, head, time);
        for (size_t reader = head * group; reader < (head + 1) * group; reader++)
            recall(l, head, vector_at(l->q, reader, time), 1, vector_at(l->y, reader, time));
    }
}

static Status read_gates(const Op *op, const Shape *k, LinearAttention *l) {
    Ctx *cx = op->cx;
    Tensor *decay = op_input(op, 4), *beta = op_input(op, 5);
    if (decay) {
        NEED(cx, l->decay = heads_split(cx, tensor_cast(cx, decay, DT_F64), k->dims[1]));
        TRY(expect_shape(
            cx, l->decay, "decay, by head,",
            SHAPE(k->dims[0], k->dims[1], k->dims[2], l->decay->shape.dims[3] == 1 ? 1 : k->dims[3])));
    }
    if (beta) {
        Shape rates = *SHAPE(k->dims[0], k->dims[2], k->dims[1]);
        TRY(expect_broadcast(cx, beta, "beta", &rates));
        NEED(cx,
             l->beta = heads_split(cx, tensor_expand(cx, tensor_cast(cx, beta, DT_F64), &rates), k->dims[1]));
    }
    return OK;
}

static Status check_update_rule(const Op *op) {
    static const char *const rules[] = {"linear", "gated", "delta", "gated_delta", NULL};
    int rule;
    TRY(op_choice(op, "update_rule", rules, &rule));
    bool gated = rule & 1, delta = rule & 2;
    if (gated != (op_input(op, 4) != NULL) || delta != (op_input(op, 5) != NULL))
        return INVALID(op->cx, "the update rule '%s' takes %s decay and %s beta", rules[rule],
                       gated ? "a" : "no", delta ? "a" : "no");
    return OK;
}

static Status run_linear_attention(Op *op) {
    Ctx *cx = op->cx;
    Tensor *past = op_input(op, 3);
    Attention a = {0};
    TRY(check_update_rule(op));
    NEED(cx, a.q = heads_split(cx, op->in[0], op_int(op, "q_num_heads")));
    NEED(cx, a.k = heads_split(cx, op->in[1], op_int(op, "kv_num_heads")));
    NEED(cx, a.v = heads_split(cx, op->in[2], op_int(op, "kv_num_heads")));
    TRY(attention_check(cx, &a));
    const int64_t *k = a.k->shape.dims;
    Shape state = *SHAPE(k[0], k[1], k[3], a.result.dims[3]), shape = attention_merged_shape(&a);
    TRY(expect_shape(cx, op->in[1], "the key", SHAPE(ANY, a.q->shape.dims[2], ANY)));
    TRY(expect_shape(cx, past, "past_state", &state));
    TRY(op_declare(op, 0, a.q->dtype, &shape));
    TRY(op_declare(op, 1, past ? past->dtype : a.q->dtype, &state));
    TRY(op_begin(op));

    double scale = op_float(op, "scale") != 0 ? op_float(op, "scale") : 1 / sqrt((double)k[3]);
    LinearAttention l = {calc_affine(cx, tensor_cast(cx, a.q, DT_F64), scale, 0),
                         tensor_cast(cx, a.k, DT_F64), tensor_cast(cx, a.v, DT_F64),
                         .state = tensor_zeros(cx, DT_F64, &state), tensor_zeros(cx, DT_F64, &a.result)};
    NEED(cx, l.q && l.k && l.v && l.state && l.y);
    TRY(read_gates(op, &a.k->shape, &l));
    if (past)
        lane_load(LANE_F64, l.state->data, past->dtype, past->data, 1, past->count);
    if (l.state->count) {
        NEED(cx, l.updates = ctx_scratch(cx, l.state->count / (size_t)k[3], sizeof(double)));
        pool_run(cx->pool, (size_t)(k[0] * k[1]), linear_attention_task, &l);
    }
    TRY(op_yield(op, 0, heads_merge(cx, l.y)));
    return op_yield(op, 1, l.state);
}

#define ROTARY_ATTRS A_INT("interleaved", 0), A_INT("num_heads", 0), A_INT("rotary_embedding_dim", 0)

static const OpDef rows[] = {
    {"Attention", 23, "TTUn?T?U?l?:TT?U?T?", TYPES_FLOAT, run_attention,
     ATTRS(A_INT("is_causal", 0), A_OPTIONAL("q_num_heads", ATTR_INT), A_OPTIONAL("kv_num_heads", ATTR_INT),
           A_INT("qk_matmul_output_mode", 0), A_OPTIONAL("scale", ATTR_FLOAT), A_FLOAT("softcap", 0),
           A_OPTIONAL("softmax_precision", ATTR_INT)),
     .types_u = TYPES_FLOAT},
    {"LinearAttention", 27, "TTTU?T?T?:Tf", TYPES_FLOAT, run_linear_attention,
     ATTRS(A_REQUIRED("q_num_heads", ATTR_INT), A_REQUIRED("kv_num_heads", ATTR_INT), A_FLOAT("scale", 0),
           A_STRING("update_rule", "gated_delta"), A_IMPLIED("chunk_size", ATTR_INT)),
     .types_u = TYPES_FLOAT},
    {"RotaryEmbedding", 23, "TTTl?:T", TYPES_FLOAT, run_rotary, ATTRS(ROTARY_ATTRS),
     .unaligned = 1U << 1 | 1U << 2},
    {"RotaryEmbedding", 1, "TlTT:T", TYPES_FLOAT, run_microsoft_rotary,
     ATTRS(ROTARY_ATTRS, A_INT("is_packed_batching", 0), A_FLOAT("scale", 1)), .domain = DOMAIN_MICROSOFT,
     .unaligned = 1U << 2 | 1U << 3},
};

OP_FAMILY(attention_ops, rows);
