/* Both domains' RotaryEmbedding. */
#include "ops/attention/rotary.h"

#include <inttypes.h>

#include "ops/attention/attend.h"
#include "ops/expect.h"
#include "tensor/take.h"

Tensor *rotary_positions(Ctx *cx, const int64_t *starts, int64_t batch, int64_t length) {
    Tensor *positions = tensor_new(cx, DT_I64, SHAPE(batch, length));
    for (size_t k = 0; positions && k < positions->count; k++)
        ((uint64_t *)positions->data)[k] = (uint64_t)starts[k / (size_t)length] + k % (size_t)length;
    return positions;
}

/* A cache as [batch, 1, length, pairs]. */
static Status fit_cache(Ctx *cx, Tensor *positions, const Shape *x, Tensor **cache) {
    if (positions)
        NEED(cx, *cache = tensor_look_up(cx, *cache, positions, "position"));
    TRY(expect_rank(cx, *cache, "a rotary cache", 3, 3));
    const int64_t *dims = (*cache)->shape.dims;
    if (dims[2] > x->dims[3] / 2)
        return INVALID(cx, "a head of size %" PRId64 " has no %" PRId64 " pairs to rotate", x->dims[3],
                       dims[2]);
    TRY(expect_broadcast(cx, *cache, "the rotation at these positions",
                         SHAPE(x->dims[0], x->dims[2], dims[2])));
    NEED(cx, *cache = tensor_reshape(cx, *cache, SHAPE(dims[0], 1, dims[1], dims[2])));
    return OK;
}

Tensor *rotary_apply(Ctx *cx, const Rotary *rotary, Tensor *x) {
    Tensor *cos = rotary->cos, *sin = rotary->sin;
    if (!(x = tensor_widen(cx, x)) || expect_shape(cx, sin, "sin_cache", &cos->shape) != OK ||
        fit_cache(cx, rotary->positions, &x->shape, &cos) != OK ||
        fit_cache(cx, rotary->positions, &x->shape, &sin) != OK)
        return NULL;
    const int64_t *dims = x->shape.dims, pairs = cos->shape.dims[3];
    int member = rotary->interleaved ? 4 : 3; /* the axis that tells the two of a pair apart */
    Shape paired = *SHAPE(dims[0], dims[1], dims[2], pairs, pairs),
          flat = *SHAPE(dims[0], dims[1], dims[2], 2 * pairs);
    Shape angles = *SHAPE(cos->shape.dims[0], 1, cos->shape.dims[2], pairs, pairs);
    paired.dims[member] = 2;
    angles.dims[member] = 1;
    cos = tensor_reshape(cx, cos, &angles);
    sin = tensor_reshape(cx, sin, &angles);

    Tensor *both = tensor_reshape(cx, tensor_narrow(cx, x, 3, 0, 2 * pairs), &paired);
    Tensor *real = tensor_narrow(cx, both, member, 0, 1), *imaginary = tensor_narrow(cx, both, member, 1, 1);
    Tensor *turned[] = {calc_sub(cx, calc_mul(cx, real, cos), calc_mul(cx, imaginary, sin)),
                        calc_add(cx, calc_mul(cx, real, sin), calc_mul(cx, imaginary, cos))};
    Tensor *parts[] = {tensor_reshape(cx, tensor_concat(cx, turned, 2, member), &flat),
                       tensor_narrow(cx, x, 3, 2 * pairs, dims[3] - 2 * pairs)};
    return tensor_concat(cx, parts, 2, 3);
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
    return op_begin_like_input(op);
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
    TRY(refuse_attribute(op, "is_packed_batching"));
    TRY(begin_rotary(op, &rotary));
    const Shape *x = &op->in[0]->shape;
    if (rotary.positions->count == 1)
        NEED(cx, rotary.positions = rotary_positions(cx, rotary.positions->data, 1, x->dims[x->rank - 2]));
    int64_t heads = op_int(op, "num_heads"), pairs = rotary.cos->shape.dims[1];
    int64_t used = op_int(op, "rotary_embedding_dim") / 2;
    if (used > 0 && used < pairs) {
        /* Of wider caches onnxruntime reads rows of the width that it needs, one straight after another. */
        Shape read = *SHAPE(rotary.cos->shape.dims[0], used);
        TRY(expect_shape(cx, rotary.sin, "sin_cache", &rotary.cos->shape));
        NEED(cx, rotary.cos = tensor_window(cx, rotary.cos, 0, &read));
        NEED(cx, rotary.sin = tensor_window(cx, rotary.sin, 0, &read));
    }
    return rotate(op, &rotary, heads || !pairs ? heads : x->dims[2] / 2 / pairs);
}

#define ROTARY_ATTRS A_INT("interleaved", 0), A_INT("num_heads", 0), A_INT("rotary_embedding_dim", 0)

static const OpDef rows[] = {
    {"RotaryEmbedding", 23, "TTTl?:T", TYPES_FLOAT, run_rotary, ATTRS(ROTARY_ATTRS),
     .unaligned = 1U << 1 | 1U << 2},
    {"RotaryEmbedding", 1, "TlTT:T", TYPES_FLOAT, run_microsoft_rotary,
     ATTRS(ROTARY_ATTRS, A_INT("is_packed_batching", 0), A_IMPLIED("scale", ATTR_FLOAT)),
     .domain = DOMAIN_MICROSOFT, .unaligned = 1U << 2 | 1U << 3},
};

OP_FAMILY(attention_rotary_ops, rows);
