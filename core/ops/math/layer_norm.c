/* Layer and RMS normalisation, and onnxruntime's fusions of them with what comes before. */
#include "ops/op.h"
#include "tensor/map.h"
#include "tensor/quantise.h"
#include "tensor/reduce.h"
#include "tensor/take.h"

/* The shape of a statistic over `axis` and all after it. */
static Shape statistic_shape(const Tensor *x, int axis) {
    Shape shape = x->shape;
    for (int k = axis; k < shape.rank; k++)
        shape.dims[k] = 1;
    return shape;
}

static bool is_rms(const Op *op) {
    return strstr(op->def->name, "Simplified") || strstr(op->def->name, "RMS");
}

static Status run_layer_norm(Op *op) {
    Tensor *x = op->in[0];
    Normalise how = {0, op_float(op, "epsilon"), is_rms(op), op->in[1], op_input(op, 2)};
    DType stash = DT_F32;
    TRY(op_axis(op, "axis", x->shape.rank, &how.axis));
    TRY(op_dtype(op, "stash_type", TYPES_FLOAT, &stash));
    Shape statistic = statistic_shape(x, how.axis);
    TRY(op_declare(op, 0, how.scale->dtype, &x->shape));
    TRY(op_declare(op, 1, stash, &statistic));
    TRY(op_declare(op, 2, stash, &statistic));
    TRY(op_begin(op));
    TRY(op_yield(op, 0, tensor_normalise(op->cx, x, &how)));
    TRY(op_yield(op, 1, how.rms ? how.inverse_deviation : how.mean));
    return op_yield(op, 2, how.inverse_deviation);
}

static Status run_skip_layer_norm(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    bool rms = is_rms(op);
    Normalise how = {0, op_float(op, "epsilon"), rms, op->in[2], rms ? NULL : op_input(op, 3)};
    TRY(shape_axis(x->shape.rank, -1, &how.axis, &cx->err));
    Shape statistic = statistic_shape(x, how.axis);
    TRY(op_declare(op, 1, DT_F32, &statistic));
    TRY(op_declare(op, 2, DT_F32, &statistic));
    TRY(op_declare(op, 3, x->dtype, &x->shape));
    TRY(op_begin_like_input(op));
    Tensor *bias = op_input(op, rms ? 3 : 4);
    Tensor *sum = tensor_reshape(cx, calc_add(cx, tensor_widen(cx, x), op->in[1]), &x->shape);
    if (bias)
        sum = tensor_reshape(cx, calc_add(cx, sum, bias), &x->shape);
    TRY(op_yield(op, 0, tensor_normalise(cx, sum, &how)));
    TRY(op_yield(op, 1, how.mean));
    TRY(op_yield(op, 2, how.inverse_deviation));
    return op_yield(op, 3, sum);
}

/* The inputs of EmbedLayerNormalization. Its quantised form has no POSITION_IDS; instead the scales of
 * WORDS to BETA follow MASK, and then their zero points. */
enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
enum { TO_SCALE = MASK + 1 - WORDS, TO_ZERO = TO_SCALE + BETA + 1 - WORDS };

/* `part` is from the input `index`. */
static Tensor *real_values(const Op *op, int index, Tensor *part) {
    if (!(op->def->flags & OP_QUANTISED))
        return tensor_widen(op->cx, part);
    if (!op_input(op, index + TO_SCALE)) {
        (void)INVALID(op->cx, "input %d has no scale", index);
        return NULL;
    }
    return tensor_dequantise(op->cx, part, op->in[index + TO_SCALE], op_input(op, index + TO_ZERO), DT_F32);
}

/* Adds the rows that `ids` choose from the input `index` to `*sum`, which starts as NULL. */
static Status add_embedding(const Op *op, int index, Tensor *ids, Tensor **sum) {
    Tensor *rows = tensor_look_up(op->cx, op->in[index], ids, "id");
    NEED(op->cx, rows);
    rows = real_values(op, index, rows);
    NEED(op->cx, *sum = *sum ? calc_add(op->cx, *sum, rows) : rows);
    return OK;
}

static Tensor *position_ids(const Op *op, int64_t length) {
    if (!(op->def->flags & OP_QUANTISED) && op_input(op, POSITION_IDS))
        return op->in[POSITION_IDS];
    return tensor_reshape(op->cx, tensor_counting(op->cx, length), SHAPE(1, length));
}

MAP_UNARY(is_one, int64_t, a == 1);

/* The number of tokens in each sequence. */
static Tensor *mask_index(const Op *op, int64_t batch) {
    if (!op_input(op, MASK))
        return tensor_zeros(op->cx, DT_I32, SHAPE(batch));
    Tensor *present = map_unary(op->cx, KERNEL(.i64 = is_one), NULL, op->in[MASK]);
    return tensor_reduce(op->cx, present, REDUCE_SUM, ~1U, false);
}

static Status run_embed_layer_norm(Op *op) {
    Ctx *cx = op->cx;
    const Shape *ids = &op->in[WORD_IDS]->shape;
    const Tensor *words = op->in[WORDS];
    if (ids->rank != 2 || words->shape.rank != 2)
        return INVALID(cx, "the ids and the word embedding must have rank 2");
    if (!op_input(op, SEGMENT_IDS) != !op_input(op, SEGMENTS))
        return INVALID(cx, "segment ids and a segment embedding must be given together");
    DType dtype = dtype_is_float(words->dtype) ? words->dtype : DT_F32;
    const Shape *shape = SHAPE(ids->dims[0], ids->dims[1], words->shape.dims[1]);
    TRY(op_declare(op, 0, dtype, shape));
    TRY(op_declare(op, 1, DT_I32, SHAPE(ids->dims[0])));
    TRY(op_declare(op, 2, dtype, shape));
    TRY(op_begin(op));

    Tensor *sum = NULL;
    TRY(add_embedding(op, WORDS, op->in[WORD_IDS], &sum));
    TRY(add_embedding(op, POSITIONS, position_ids(op, ids->dims[1]), &sum));
    if (op_input(op, SEGMENTS))
        TRY(add_embedding(op, SEGMENTS, op->in[SEGMENT_IDS], &sum));
    Normalise how = {.axis = 2, .epsilon = op_float(op, "epsilon")};
    NEED(cx, how.scale = real_values(op, GAMMA, op->in[GAMMA]));
    NEED(cx, how.bias = real_values(op, BETA, op->in[BETA]));
    TRY(op_yield(op, 0, tensor_normalise(cx, sum, &how)));
    TRY(op_yield(op, 1, mask_index(op, ids->dims[0])));
    return op_yield(op, 2, sum);
}

#define LAYER_ATTRS ATTRS(A_INT("axis", -1), A_FLOAT("epsilon", 1e-5F), A_INT("stash_type", DT_F32))
#define FUSED_EPSILON A_FLOAT("epsilon", 1e-12F)

static const OpDef rows[] = {
    /* onnxruntime writes the first two in the default domain at any opset. */
    {"LayerNormalization", 1, "fTT?:TU?U?", TYPES_FLOAT, run_layer_norm, LAYER_ATTRS, .types_u = TYPES_FLOAT},
    {"SimplifiedLayerNormalization", 1, "fT:TU?", TYPES_FLOAT, run_layer_norm, LAYER_ATTRS,
     .types_u = TYPES_FLOAT},
    {"RMSNormalization", 23, "fT:T", TYPES_FLOAT, run_layer_norm, LAYER_ATTRS},
    {"SkipLayerNormalization", 1, "TTTT?T?:Tr?r?T?", TYPES_FLOAT, run_skip_layer_norm, ATTRS(FUSED_EPSILON),
     .domain = DOMAIN_MICROSOFT},
    {"SkipSimplifiedLayerNormalization", 1, "TTTT?:Tr?r?T?", TYPES_FLOAT, run_skip_layer_norm,
     ATTRS(FUSED_EPSILON), .domain = DOMAIN_MICROSOFT},
    {"EmbedLayerNormalization", 1, "ww?TTT?TTw?w?:Tw?T?", TYPES_FLOAT, run_embed_layer_norm,
     ATTRS(FUSED_EPSILON, A_OPTIONAL("mask_index_type", ATTR_INT)), .domain = DOMAIN_MICROSOFT,
     .unaligned = ALL_INPUTS},
    {"QEmbedLayerNormalization", 1, "ww?TTT?TTw?rrr?rrTTT?TT:rw", TYPES_BYTE, run_embed_layer_norm,
     ATTRS(FUSED_EPSILON), OP_QUANTISED, DOMAIN_MICROSOFT, .unaligned = ALL_INPUTS},
};

OP_FAMILY(math_layer_norm_ops, rows);
