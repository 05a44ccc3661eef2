/* LinearAttention, which keeps a state of fixed size in place of the keys and values. */
#include <math.h>

#include "ops/attention/attend.h"
#include "ops/expect.h"
#include "tensor/take.h"

/* All in float64 and the core's layout. `decay` and `beta` may be NULL. */
typedef struct LinearAttention {
    Tensor *q, *k, *v, *decay, *beta;
    Tensor *state; /* [batch, key heads, key size, value size], updated in place */
    Tensor *y;
    Tensor *states;  /* after each token, [batch, time, key heads, key size, value size]; may be NULL */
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
        if (l->states) {
            size_t heads = (size_t)l->k->shape.dims[1], size = (size_t)shape_product(&l->state->shape, 2, 4);
            size_t moment = head / heads * (size_t)l->k->shape.dims[2] + time;
            memcpy(tensor_at(l->states, (moment * heads + head % heads) * size), vector_at(l->state, head, 0),
                   size * sizeof(double));
        }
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

/* With v_num_heads, several values share each query and key. */
static Status read_heads(const Op *op, Attention *a) {
    Ctx *cx = op->cx;
    int64_t heads = op_int(op, "q_num_heads"), key_heads = op_int(op, "kv_num_heads"), value_heads;
    TRY(op_count(op, "v_num_heads", 0, &value_heads));
    NEED(cx, a->q = heads_split(cx, op->in[0], heads));
    NEED(cx, a->k = heads_split(cx, op->in[1], key_heads));
    NEED(cx, a->v = heads_split(cx, op->in[2], value_heads ? value_heads : key_heads));
    if (value_heads && (heads != key_heads || value_heads % heads))
        return INVALID(cx, "v_num_heads must be a multiple of kv_num_heads, which must equal q_num_heads");
    for (int k = 0; value_heads && k < 2; k++) {
        Tensor **x = k ? &a->k : &a->q;
        NEED(cx, *x = tensor_repeat_blocks(cx, *x, 1, value_heads / heads, value_heads));
    }
    return attention_check(cx, a);
}

static Status run_linear_attention(Op *op) {
    Ctx *cx = op->cx;
    Tensor *past = op_input(op, 3);
    Attention a = {0};
    TRY(check_update_rule(op));
    TRY(read_heads(op, &a));
    const int64_t *k = a.k->shape.dims;
    Shape state = *SHAPE(k[0], k[1], k[3], a.result.dims[3]), shape = attention_merged_shape(&a);
    TRY(expect_shape(cx, op->in[1], "the key", SHAPE(ANY, a.q->shape.dims[2], ANY)));
    TRY(expect_shape(cx, past, "past_state", &state));
    TRY(op_declare(op, 0, a.q->dtype, &shape));
    TRY(op_declare(op, 1, past ? past->dtype : a.q->dtype, &state));
    Shape states = *SHAPE(k[0], k[2], k[1], k[3], state.dims[3]);
    TRY(op_declare(op, 2, past ? past->dtype : a.q->dtype, &states));
    TRY(op_begin(op));

    double scale = op_float(op, "scale") != 0 ? op_float(op, "scale") : 1 / sqrt((double)k[3]);
    LinearAttention l = {calc_affine(cx, tensor_cast(cx, a.q, DT_F64), scale, 0),
                         tensor_cast(cx, a.k, DT_F64), tensor_cast(cx, a.v, DT_F64),
                         .state = tensor_zeros(cx, DT_F64, &state), tensor_zeros(cx, DT_F64, &a.result)};
    NEED(cx, l.q && l.k && l.v && l.state && l.y);
    if (op_wants(op, 2))
        NEED(cx, l.states = tensor_zeros(cx, DT_F64, &states));
    TRY(read_gates(op, &a.k->shape, &l));
    if (past)
        lane_load(LANE_F64, l.state->data, past->dtype, past->data, 1, past->count);
    if (l.state->count) {
        NEED(cx, l.updates = ctx_scratch(cx, l.state->count / (size_t)k[3], sizeof(double)));
        pool_run(cx->pool, (size_t)(k[0] * k[1]), linear_attention_task, &l);
    }
    TRY(op_yield(op, 0, heads_merge(cx, l.y)));
    TRY(op_yield(op, 1, l.state));
    return l.states ? op_yield(op, 2, l.states) : OK;
}

static const OpDef rows[] = {
    {"LinearAttention", 27, "TTTU?T?T?:Tff?", TYPES_FLOAT, run_linear_attention,
     ATTRS(A_REQUIRED("q_num_heads", ATTR_INT), A_REQUIRED("kv_num_heads", ATTR_INT), A_FLOAT("scale", 0),
           A_INT("v_num_heads", 0), A_STRING("update_rule", "gated_delta"),
           A_IMPLIED("chunk_size", ATTR_INT)),
     .types_u = TYPES_FLOAT},
};

OP_FAMILY(attention_linear_ops, rows);
