/* Mixtures of experts: onnxruntime's MoE and QMoE, and GroupedMatMul. Each expert takes its tokens at once.
 */
#include <inttypes.h>
#include <math.h>

#include "ops/expect.h"
#include "ops/quantised/packing.h"
#include "tensor/activate.h"
#include "tensor/axes.h"
#include "tensor/gemm.h"
#include "tensor/take.h"

/* Choices of an expert, sorted by expert. A choice's number is token * per_token + its place among the
 * token's. */
typedef struct Dispatch {
    int64_t *choices, *tokens;
    size_t *starts; /* of each expert's, and then the end */
} Dispatch;

static Status dispatch(Ctx *cx, const int64_t *chosen, size_t count, size_t per_token, size_t experts,
                       Dispatch *d) {
    *d = (Dispatch){ctx_scratch(cx, count, sizeof(int64_t)), ctx_scratch(cx, count, sizeof(int64_t)),
                    ctx_scratch(cx, experts + 2, sizeof(size_t))};
    NEED(cx, d->choices && d->tokens && d->starts);
    memset(d->starts, 0, (experts + 2) * sizeof(size_t));
    for (size_t k = 0; k < count; k++) {
        if ((uint64_t)chosen[k] >= experts)
            return INVALID(cx, "there is no group %" PRId64 " among %zu", chosen[k], experts);
        d->starts[chosen[k] + 2]++;
    }
    for (size_t expert = 0; expert < experts; expert++)
        d->starts[expert + 2] += d->starts[expert + 1];
    for (size_t k = 0; k < count; k++) {
        size_t place = d->starts[chosen[k] + 1]++;
        d->choices[place] = (int64_t)k;
        d->tokens[place] = (int64_t)(k / per_token);
    }
    return OK;
}

static Tensor *tokens_of(Ctx *cx, const Dispatch *d, Tensor *x, size_t expert) {
    return tensor_take(cx, x, 0, d->tokens + d->starts[expert], d->starts[expert + 1] - d->starts[expert]);
}

/* An expert's part of a tensor that has one for each. */
static Tensor *part_of(Ctx *cx, Tensor *x, size_t expert, const Shape *shape) {
    return tensor_window(cx, x, expert * (size_t)shape_product(shape, 0, shape->rank), shape);
}

static Status run_grouped_matmul(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0], *w = op->in[1], *bias = op_input(op, 3), *y;
    bool transposed = op_int(op, "transB");
    TRY(expect_rank(cx, w, "the weights", 3, 3));
    const int64_t *dims = w->shape.dims, n = dims[transposed ? 1 : 2];
    TRY(expect_shape(cx, x, "the input", SHAPE(ANY, dims[transposed ? 2 : 1])));
    TRY(expect_shape(cx, op->in[2], "group_indices", SHAPE(x->shape.dims[0], ANY)));
    TRY(expect_shape(cx, bias, "the bias", SHAPE(dims[0], n)));
    int64_t per_token = op->in[2]->shape.dims[1];
    TRY(op_output(op, x->dtype, SHAPE(x->shape.dims[0], per_token, n), &y));
    Ints chosen;
    Dispatch d;
    TRY(op_ints(op, NULL, 2, &chosen));
    TRY(dispatch(cx, chosen.items, chosen.count, (size_t)per_token, (size_t)dims[0], &d));
    for (size_t group = 0; y->count && group < (size_t)dims[0]; group++) {
        CTX_SCOPE(cx);
        Tensor *rows = tensor_matmul(cx, tokens_of(cx, &d, x, group),
                                     part_of(cx, w, group, SHAPE(dims[1], dims[2])), false, transposed);
        rows = bias ? calc_add(cx, rows, part_of(cx, bias, group, SHAPE(n))) : rows;
        NEED(cx, rows = tensor_cast(cx, rows, y->dtype));
        for (size_t row = 0; row < (size_t)rows->shape.dims[0]; row++)
            memcpy(tensor_at(y, (size_t)(d.choices[d.starts[group] + row] * n)),
                   tensor_at(rows, row * (size_t)n), (size_t)n * dtype_size(y->dtype));
    }
    return OK;
}

enum { FC1, FC2, FC3, LAYERS };
enum { RELU, GELU, SILU, IDENTITY, RELU2, SWIGLU, GEGLU };
enum { UNFUSED, INTERLEAVED, HALVES };
enum { QMOE_ZEROS = 11, QMOE_MIXING = 14, QMOE_FLOAT_SCALES = 15, QMOE_INPUTS = 21 };

/* One projection of every expert, [experts, n, k]. */
typedef struct Layer {
    Tensor *weights, *bias, *scales, *zeros;
    int64_t n, k, bits, block; /* the last two are 0 unless it is quantised */
} Layer;

typedef struct Mixture {
    const Op *op;
    int64_t experts, top;
    int activation, fusion;
    Layer layers[LAYERS];
} Mixture;

static bool is_quantised(const Op *op) {
    return op->def->flags & OP_PACKED;
}

static int64_t layer_bits(const Op *op, int layer) {
    static const char *const names[] = {"fc1_expert_weight_bits", "fc2_expert_weight_bits",
                                        "fc3_expert_weight_bits"};
    return op_int(op, op_attr(op, names[layer]) ? names[layer] : "expert_weight_bits");
}

static Status layer_open(const Op *op, int number, Layer *layer) {
    if (!is_quantised(op)) {
        *layer = (Layer){op_input(op, 2 + 2 * number), op_input(op, 3 + 2 * number)};
        return expect_rank(op->cx, layer->weights, "the experts' weights", 3, 3);
    }
    *layer = (Layer){op_input(op, 2 + 3 * number), op_input(op, 4 + 3 * number), op_input(op, 3 + 3 * number),
                     op_input(op, QMOE_ZEROS + number), .bits = layer_bits(op, number)};
    if (layer->bits != 2 && layer->bits != 4 && layer->bits != 8)
        return UNSUPPORTED(op->cx, "expert_weight_bits other than 2, 4 and 8 are not supported");
    if (layer->weights && !layer->scales)
        return INVALID(op->cx, "the experts' weights need their scales");
    return expect_rank(op->cx, layer->weights, "the experts' weights", 3, 3);
}

/* The weights of one expert. Older models swap the last two sizes in the shape, but not in memory. */
static int64_t layer_size(const Layer *layer) {
    return dim_mul(shape_product(&layer->weights->shape, 1, 3), layer->bits ? 8 / layer->bits : 1);
}

/* Scales of rank 2 are one for each row. `layer` comes with its sizes. */
static Status layer_check_packing(const Op *op, int64_t experts, Layer *layer) {
    Ctx *cx = op->cx;
    const Shape *shape = &layer->scales->shape;
    bool blocked = shape->rank == 3;
    int64_t blocks = blocked ? shape->dims[2] : 1, each = 8 / layer->bits;
    layer->block =
        blocked && op_int(op, "block_size") > 0 ? op_int(op, "block_size") : layer->k / MAX(blocks, 1);
    if (layer->k % each || dim_mul(layer->block, blocks) != layer->k)
        return INVALID(cx, "rows of %" PRId64 " weights do not fit block_size and the scales %s", layer->k,
                       shape_text(shape).text);
    TRY(expect_shape(cx, layer->scales, "the scales",
                     blocked ? SHAPE(experts, layer->n, blocks) : SHAPE(experts, layer->n)));
    return expect_shape(cx, layer->zeros, "the zero points",
                        blocked ? SHAPE(experts, layer->n, (blocks + each - 1) / each)
                                : SHAPE(experts, (layer->n + each - 1) / each));
}

static Status layer_check(const Op *op, int64_t experts, int64_t n, int64_t k, Layer *layer) {
    if (!layer->weights)
        return layer->bias || layer->scales || layer->zeros ? INVALID(op->cx, "fc3 lacks its weights") : OK;
    layer->n = n;
    layer->k = k;
    if (layer->weights->shape.dims[0] != experts || layer_size(layer) != dim_mul(n, k) || n < 1 || k < 1)
        return INVALID(op->cx,
                       "the weights %s are not those of %" PRId64 " experts from %" PRId64 " to %" PRId64,
                       shape_text(&layer->weights->shape).text, experts, k, n);
    TRY(expect_shape(op->cx, layer->bias, "the experts' bias", SHAPE(experts, n)));
    return layer->bits ? layer_check_packing(op, experts, layer) : OK;
}

static Status refuse_float_codes(const Op *op) {
    if (strcmp(op_string(op, "quant_type"), "int") != 0)
        return UNSUPPORTED(op->cx, "quant_type '%s' is not supported", op_string(op, "quant_type"));
    if (op_int(op, "weights_prepacked") > 0)
        return UNSUPPORTED(op->cx, "weights_prepacked, a layout for one device, is not supported");
    for (int k = QMOE_FLOAT_SCALES; k < QMOE_INPUTS; k++)
        TRY(refuse_input(op, k, "a global or activation scale"));
    return OK;
}

static Status mixture_read(const Op *op, int64_t hidden, Mixture *m) {
    static const char *const activations[] = {"relu",  "gelu",   "silu",  "identity",
                                              "relu2", "swiglu", "geglu", NULL};
    *m = (Mixture){op};
    if (is_quantised(op))
        TRY(refuse_float_codes(op));
    TRY(op_choice(op, "activation_type", activations, &m->activation));
    TRY(op_choice(op, "swiglu_fusion", (const char *const[]){"", "", "", NULL}, &m->fusion));
    TRY(op_count(op, "k", 1, &m->top));
    for (int k = 0; k < LAYERS; k++)
        TRY(layer_open(op, k, &m->layers[k]));
    bool gated = m->activation >= SWIGLU, fused = gated && !m->layers[FC3].weights;
    if (gated && !fused && m->fusion != UNFUSED)
        return INVALID(op->cx, "swiglu_fusion leaves no place for fc3");
    m->fusion = !fused ? UNFUSED : m->fusion == HALVES ? HALVES : INTERLEAVED;
    m->experts = m->layers[FC2].weights->shape.dims[0];
    int64_t inner = layer_size(&m->layers[FC2]) / MAX(hidden, 1);
    if (m->top > m->experts)
        return INVALID(op->cx, "k is more than the %" PRId64 " experts", m->experts);
    TRY(layer_check(op, m->experts, fused ? 2 * inner : inner, hidden, &m->layers[FC1]));
    TRY(layer_check(op, m->experts, hidden, inner, &m->layers[FC2]));
    return layer_check(op, m->experts, inner, hidden, &m->layers[FC3]);
}

static Status layer_packed(Ctx *cx, const Layer *layer, size_t expert, Packed *w) {
    size_t n = (size_t)layer->n, k = (size_t)layer->k, bits = (size_t)layer->bits;
    *w = (Packed){n,
                  k,
                  k,
                  bits,
                  (size_t)layer->block,
                  (const uint8_t *)layer->weights->data + expert * n * (k * bits / 8)};
    NEED(cx, w->scales = part_of(cx, layer->scales, expert, SHAPE(layer->n, layer->k / layer->block)));
    if (!layer->zeros)
        return OK;
    const Shape *zeros = &layer->zeros->shape;
    w->zero_pitch = zeros->rank == 3 ? (size_t)zeros->dims[2] * 8 / bits : 1;
    NEED(cx, w->zeros = part_of(cx, layer->zeros, expert, SHAPE(shape_product(zeros, 1, zeros->rank))));
    return OK;
}

/* In blocks of 8 bits, onnxruntime's CPU provider has no other kernel. */
static bool qmoe_rounds(const Op *op) {
    int64_t bits = op_int(op, "expert_weight_bits");
    return has_byte_kernel(bits, op_int(op, "block_size")) &&
           (bits == 8 || (bits == 4 && op_int(op, "accuracy_level") == 4));
}

static Tensor *project(const Mixture *m, int number, size_t expert, Tensor *x) {
    Ctx *cx = m->op->cx;
    const Layer *layer = &m->layers[number];
    Packed w;
    if (!layer->bits)
        x = tensor_matmul(cx, x, part_of(cx, layer->weights, expert, SHAPE(layer->n, layer->k)), false, true);
    else
        x = layer_packed(cx, layer, expert, &w) == OK ? packed_matmul(cx, x, &w, qmoe_rounds(m->op)) : NULL;
    return layer->bias ? calc_add(cx, x, part_of(cx, layer->bias, expert, SHAPE(layer->n))) : x;
}

static Tensor *swiglu(const Op *op, Tensor *gate, Tensor *linear) {
    Ctx *cx = op->cx;
    double limit = op_float_or(op, "swiglu_limit", INFINITY);
    bool after = op_int(op, "swiglu_limit_after_activation");
    gate = calc_activation(cx, gate, "Clip", -INFINITY, after ? INFINITY : limit);
    gate = calc_activation(cx, gate, "Swish", op_float(op, "activation_alpha"), NAN);
    gate = calc_activation(cx, gate, "Clip", -INFINITY, after ? limit : INFINITY);
    linear = calc_activation(cx, linear, "Clip", -limit, limit);
    return calc_mul(cx, gate, calc_affine(cx, linear, 1, op_float(op, "activation_beta")));
}

static Tensor *activate(Ctx *cx, int activation, Tensor *x) {
    if (activation == GELU || activation == GEGLU)
        return calc_gelu(cx, x, true);
    if (activation == SILU)
        return calc_activation(cx, x, "Swish", 1, NAN);
    x = activation == IDENTITY ? x : calc_activation(cx, x, "Relu", NAN, NAN);
    return activation == RELU2 ? calc_mul(cx, x, x) : x;
}

static Tensor *expert_run(const Mixture *m, size_t expert, Tensor *x) {
    Ctx *cx = m->op->cx;
    Tensor *gate = project(m, FC1, expert, x), *linear = NULL;
    if (!gate)
        return NULL;
    int64_t tokens = gate->shape.dims[0], inner = m->layers[FC2].k;
    if (m->fusion != UNFUSED) {
        int axis = m->fusion == HALVES ? 1 : 2;
        Tensor *both =
            tensor_reshape(cx, gate, axis == 1 ? SHAPE(tokens, 2, inner) : SHAPE(tokens, inner, 2));
        gate = tensor_reshape(cx, tensor_narrow(cx, both, axis, 0, 1), SHAPE(tokens, inner));
        linear = tensor_reshape(cx, tensor_narrow(cx, both, axis, 1, 1), SHAPE(tokens, inner));
    } else if (m->layers[FC3].weights) {
        linear = project(m, FC3, expert, x);
    } else {
        return project(m, FC2, expert, activate(cx, m->activation, gate));
    }
    x = m->activation == SWIGLU ? swiglu(m->op, gate, linear)
                                : calc_mul(cx, activate(cx, m->activation, gate), linear);
    return project(m, FC2, expert, x);
}

/* Of equal logits the later wins, as in onnxruntime. */
static void choose_experts(const Mixture *m, const float *logits, int64_t *chosen) {
    for (int64_t expert = 0; expert < m->experts; expert++) {
        int64_t place = MIN(expert, m->top);
        for (; place > 0 && !(logits[expert] < logits[chosen[place - 1]]); place--)
            if (place < m->top)
                chosen[place] = chosen[place - 1];
        if (place < m->top)
            chosen[place] = expert;
    }
}

/* Phi-3.5's rule: a softmax over the experts not yet chosen whose logits are within 2% of the best of them.
 */
static float sparse_share(const Mixture *m, const float *logits, const int64_t *chosen, int64_t place) {
    float best = logits[chosen[place]], sum = 0;
    for (int64_t expert = 0; expert < m->experts; expert++)
        if ((place == 0 || expert != chosen[0]) &&
            !(best - logits[expert] > 0.02F * fmaxf(fabsf(logits[expert]), best)))
            sum += expf(logits[expert] - best);
    return 1 / sum;
}

/* `given` is NULL, or takes the place of the softmax. */
static void share_out(const Mixture *m, const float *logits, const float *given, const int64_t *chosen,
                      float *shares) {
    bool normalised = op_int(m->op, "normalize_routing_weights"), sparse = op_int(m->op, "use_sparse_mixer");
    normalised |= is_quantised(m->op) && !given; /* as QMoE's CPU kernel does, whatever the attribute says */
    float best = logits[chosen[0]], all = 0, top = 0;
    for (int64_t expert = 0; expert < m->experts; expert++)
        all += expf(logits[expert] - best);
    for (int64_t k = 0; k < m->top; k++)
        top += shares[k] = sparse  ? sparse_share(m, logits, chosen, k)
                           : given ? given[chosen[k]]
                                   : expf(logits[chosen[k]] - best) / all;
    for (int64_t k = 0; normalised && !sparse && k < m->top; k++)
        shares[k] = top == 0 ? 0 : shares[k] / top;
}

static Status mixture_route(const Mixture *m, Dispatch *d, float **shares) {
    const Op *op = m->op;
    Ctx *cx = op->cx;
    Tensor *logits = tensor_widen(cx, op->in[1]),
           *given = is_quantised(op) ? op_input(op, QMOE_MIXING) : NULL;
    NEED(cx, logits);
    TRY(expect_shape(cx, given, "router_weights", &logits->shape));
    if (given)
        NEED(cx, given = tensor_widen(cx, given));
    if (op_int(op, "use_sparse_mixer") && m->top != 2)
        return INVALID(cx, "use_sparse_mixer needs k to be 2");
    size_t tokens = (size_t)logits->shape.dims[0], top = (size_t)m->top, experts = (size_t)m->experts;
    int64_t *chosen = ctx_scratch(cx, tokens * top, sizeof *chosen);
    NEED(cx, chosen && (*shares = ctx_scratch(cx, tokens * top, sizeof(float))));
    for (size_t token = 0; token < tokens; token++) {
        const float *row = (const float *)logits->data + token * experts;
        choose_experts(m, row, chosen + token * top);
        share_out(m, row, given ? (const float *)given->data + token * experts : NULL, chosen + token * top,
                  *shares + token * top);
    }
    return dispatch(cx, chosen, tokens * top, top, experts, d);
}

static Status run_mixture(Op *op) {
    Ctx *cx = op->cx;
    TRY(expect_rank(cx, op->in[0], "the input", 2, 3));
    TRY(op_begin_like_input(op));
    Tensor *x = flatten_from(cx, tensor_widen(cx, op->in[0]), op->in[0]->shape.rank - 1);
    Tensor *y = x ? tensor_zeros(cx, DT_F32, &x->shape) : NULL;
    NEED(cx, y);
    size_t hidden = (size_t)x->shape.dims[1];
    Mixture m;
    Dispatch d;
    float *shares;
    TRY(mixture_read(op, x->shape.dims[1], &m));
    TRY(expect_shape(cx, op->in[1], "router_probs", SHAPE(x->shape.dims[0], m.experts)));
    TRY(mixture_route(&m, &d, &shares));
    for (size_t expert = 0; expert < (size_t)m.experts; expert++) {
        CTX_SCOPE(cx);
        size_t first = d.starts[expert], count = d.starts[expert + 1] - first;
        const Tensor *rows = count ? expert_run(&m, expert, tokens_of(cx, &d, x, expert)) : y;
        NEED(cx, rows);
        for (size_t row = 0; row < count; row++) {
            float *sum = (float *)y->data + (size_t)d.tokens[first + row] * hidden;
            for (size_t k = 0; k < hidden; k++)
                sum[k] += shares[d.choices[first + row]] * ((const float *)rows->data)[row * hidden + k];
        }
    }
    return op_yield(op, 0, y);
}

/* The scales have a row for each of the weight's, which gives the sizes without the other inputs. */
static Status qmoe_unpack(const Op *op, int index, bool steps, Tensor **result) {
    Ctx *cx = op->cx;
    Layer layer;
    TRY(refuse_float_codes(op));
    TRY(layer_open(op, (index - 2) / 3, &layer));
    TRY(expect_rank(cx, layer.scales, "the scales", 2, 3));
    int64_t experts = layer.scales->shape.dims[0], n = layer.scales->shape.dims[1];
    layer.bias = NULL;
    TRY(layer_check(op, experts, n, layer_size(&layer) / MAX(n, 1), &layer));
    NEED(cx, *result = tensor_new(cx, DT_F32, SHAPE(experts, n, layer.k)));
    for (size_t expert = 0; expert < (size_t)experts; expert++) {
        CTX_SCOPE(cx);
        Packed w;
        TRY(layer_packed(cx, &layer, expert, &w));
        const Tensor *part = steps ? packed_steps(cx, &w) : packed_weights(cx, &w);
        NEED(cx, part);
        memcpy(tensor_at(*result, expert * part->count), part->data, tensor_bytes(part));
    }
    return OK;
}

static Status qmoe_open(const Op *op, int index, PackedWeight *weight) {
    TRY(qmoe_unpack(op, index, false, &weight->values));
    return qmoe_unpack(op, index, true, &weight->steps);
}

#define TYPES_EXPERT (TYPES_FLOAT & ~TYPE(DT_F64))
#define MIXTURE_ATTRS                                                                                        \
    A_INT("k", 1), A_STRING("activation_type", "relu"), A_FLOAT("activation_alpha", 1),                      \
        A_FLOAT("activation_beta", 0), A_INT("normalize_routing_weights", 0), A_INT("use_sparse_mixer", 0),  \
        A_INT("swiglu_fusion", 0), A_OPTIONAL("swiglu_limit", ATTR_FLOAT),                                   \
        A_INT("swiglu_limit_after_activation", 0)

static const OpDef rows[] = {
    {"GroupedMatMul", 29, "TTiT?:T", TYPES_FLOAT, run_grouped_matmul, ATTRS(A_INT("transB", 0)),
     .unaligned = 1U << 1},
    {"MoE", 1, "TTTT?TT?T?T?:T", TYPES_EXPERT, run_mixture, ATTRS(MIXTURE_ATTRS), .domain = DOMAIN_MICROSOFT,
     .unaligned = ALL_INPUTS},
    {"QMoE", 1, "TTUn?T?Un?T?U?n?T?U?U?U?T?n?n?n?n?n?n?:T", TYPES_EXPERT, run_mixture,
     ATTRS(MIXTURE_ATTRS, A_INT("expert_weight_bits", 4), A_OPTIONAL("fc1_expert_weight_bits", ATTR_INT),
           A_OPTIONAL("fc2_expert_weight_bits", ATTR_INT), A_OPTIONAL("fc3_expert_weight_bits", ATTR_INT),
           A_OPTIONAL("block_size", ATTR_INT), A_INT("accuracy_level", 0), A_STRING("quant_type", "int"),
           A_INT("weights_prepacked", -1)),
     OP_QUANTISED | OP_PACKED, DOMAIN_MICROSOFT,
     &(const Packing){1 << 2 | 1 << 5 | 1 << 8, qmoe_open, qmoe_rounds}, TYPE(DT_U8),
     .unaligned = ALL_INPUTS},
};

OP_FAMILY(nn_experts_ops, rows);
