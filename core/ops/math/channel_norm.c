/* Normalisations over channels or chosen axes. Those of transformers are in layer_norm.c. */
#include <math.h>

#include "ops/expect.h"
#include "tensor/activate.h"
#include "tensor/axes.h"
#include "tensor/reduce.h"
#include "tensor/rows.h"

static Status need_channels(const Op *op) {
    if (op->in[0]->shape.rank < 2)
        return INVALID(op->cx, "the input must have a batch and a channel axis");
    return OK;
}

/* Checks that inputs 1 to `last` have this shape. */
static Status need_parameters(const Op *op, int last, const Shape *shape) {
    static const char *const names[] = {"the scale", "the bias", "the mean", "the variance"};
    for (int k = 0; k < last; k++)
        TRY(expect_shape(op->cx, op->in[1 + k], names[k], shape));
    return OK;
}

/* The mean and the biased variance, with the axes kept. */
static Status moments(Ctx *cx, Tensor *x, uint32_t axes, Tensor **mean, Tensor **variance) {
    *mean = tensor_reduce(cx, x, REDUCE_MEAN, axes, true);
    Tensor *centred = calc_sub(cx, x, *mean);
    NEED(cx, *variance = tensor_reduce(cx, calc_mul(cx, centred, centred), REDUCE_MEAN, axes, true));
    return OK;
}

static Tensor *blend(Ctx *cx, Tensor *running, Tensor *current, double momentum) {
    return calc_add(cx, calc_affine(cx, running, momentum, 0), calc_affine(cx, current, 1 - momentum, 0));
}

/* Replaces the running statistics by the batch's own, and yields both. */
static Status train_batch_norm(Op *op, uint32_t axes, Tensor **mean, Tensor **variance) {
    Tensor *running[] = {*mean, *variance};
    TRY(moments(op->cx, tensor_widen(op->cx, op->in[0]), axes, mean, variance));
    Tensor *current[] = {*mean, *variance};
    for (int k = 0; k < 2; k++) {
        TRY(op_yield(op, 1 + k, blend(op->cx, running[k], current[k], op_float(op, "momentum"))));
        TRY(op_yield(op, 3 + k, current[k]));
    }
    return OK;
}

static Status run_batch_norm(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    int rank = x->shape.rank;
    if (rank == 0)
        return INVALID(cx, "the input must have a batch axis");
    /* Before opset 14, asking for the statistics was what meant training. */
    bool training = op->def->since < 14 ? op_wants(op, 1) : op_int(op, "training_mode");
    for (int k = 1; k <= 4 && training; k++)
        TRY(op_declare(op, k, op->in[3]->dtype, &op->in[3]->shape));
    TRY(op_begin_like_input(op));

    bool spatial = !op_attr(op, "spatial") || op_int(op, "spatial");
    Shape shape = {spatial ? 1 : MAX(rank - 1, 1), {1}};
    memcpy(shape.dims, x->shape.dims + 1, (size_t)(rank - 1) * sizeof(int64_t));
    TRY(need_parameters(op, 4, &shape));
    Tensor *parts[4];
    for (int k = 0; k < 4; k++)
        NEED(cx, parts[k] = align_at_axis(cx, tensor_cast(cx, op->in[1 + k], DT_F64), rank > 1, rank));
    Tensor *mean = parts[2];
    Tensor *variance = parts[3];
    if (training)
        TRY(train_batch_norm(op, spatial ? ~2U : 1U, &mean, &variance));

    Tensor *deviation = calc_sqrt(cx, calc_affine(cx, variance, 1, op_float(op, "epsilon")));
    DType lane = lane_dtype(dtype_info(x->dtype)->lane);
    Tensor *factor = tensor_cast(cx, calc_div(cx, parts[0], deviation), lane);
    Tensor *shift = tensor_cast(cx, calc_sub(cx, parts[1], calc_mul(cx, mean, factor)), lane);
    return op_yield(op, 0, calc_mul_add(cx, x, factor, shift));
}

/* Normalises each group of the channels of x, [N, C, ...]. Inputs 1 and 2 are the scale and the bias, with
 * `scales` values each. */
static Tensor *normalise_groups(const Op *op, Tensor *x, int64_t groups, int64_t scales) {
    Ctx *cx = op->cx;
    if (!x || need_parameters(op, 2, SHAPE(scales)) != OK)
        return NULL;
    if (x->count == 0)
        return x;
    int64_t batch = x->shape.dims[0];
    const Shape *by_group = SHAPE(groups, scales / groups, 1);
    Normalise how = {.axis = 2, .epsilon = op_float(op, "epsilon")};
    how.scale = tensor_reshape(cx, op->in[1], by_group);
    how.bias = tensor_reshape(cx, op->in[2], by_group);
    if (!how.scale || !how.bias)
        return NULL;
    Tensor *grouped =
        tensor_reshape(cx, x, SHAPE(batch, groups, scales / groups, (int64_t)x->count / batch / scales));
    return tensor_reshape(cx, tensor_normalise(cx, grouped, &how), &x->shape);
}

static Status run_instance_norm(Op *op) {
    TRY(need_channels(op));
    TRY(op_begin_like_input(op));
    int64_t channels = op->in[0]->shape.dims[1];
    return op_yield(op, 0, normalise_groups(op, op->in[0], channels, channels));
}

static Status run_group_norm(Op *op) {
    TRY(need_channels(op));
    TRY(op_begin_like_input(op));
    int64_t channels = op->in[0]->shape.dims[1], groups;
    TRY(op_count(op, "num_groups", 1, &groups));
    TRY(expect_groups(op->cx, "channels", channels, groups));
    return op_yield(op, 0, normalise_groups(op, op->in[0], groups, op->def->since < 21 ? groups : channels));
}

/* Adds SkipGroupNorm's skip and bias to its input. The skip may have one value for each image and channel. */
static Status add_skip(const Op *op, int channel_axis, Tensor **x) {
    Ctx *cx = op->cx;
    Tensor *skip = op->in[3], *bias = op_input(op, 4);
    const Shape *shape = &op->in[0]->shape;
    if (skip->shape.rank == 2) {
        Shape by_channel = *SHAPE(shape->dims[0], 1, 1, 1);
        by_channel.dims[channel_axis] = shape->dims[channel_axis];
        TRY(expect_shape(cx, skip, "skip", SHAPE(shape->dims[0], shape->dims[channel_axis])));
        NEED(cx, skip = tensor_reshape(cx, skip, &by_channel));
    }
    TRY(expect_broadcast(cx, skip, "skip", shape));
    TRY(expect_shape(cx, bias, "the bias", SHAPE(shape->dims[channel_axis])));
    Tensor *sum = calc_add(cx, tensor_widen(cx, *x), skip);
    NEED(cx, *x = bias ? calc_add(cx, sum, align_at_axis(cx, bias, channel_axis, 4)) : sum);
    return OK;
}

/* onnxruntime's GroupNorm and SkipGroupNorm. */
static Status run_fused_group_norm(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    bool channels_last = op_int(op, "channels_last");
    int channel_axis = channels_last ? 3 : 1, silu = 0;
    int64_t groups;
    TRY(op_choice(op, "activation", (const char *[]){"none", "SiLU", NULL}, &silu));
    TRY(op_count(op, "groups", 1, &groups));
    TRY(expect_rank(cx, x, "X", 4, 4));
    int64_t channels = x->shape.dims[channel_axis];
    TRY(expect_groups(cx, "channels", channels, groups));
    TRY(op_declare(op, 1, x->dtype, &x->shape));
    TRY(op_begin_like_input(op));
    if (op_input(op, 3)) {
        TRY(add_skip(op, channel_axis, &x));
        TRY(op_yield(op, 1, x));
    }
    Tensor *y = normalise_groups(op, channels_last ? channels_to_front(cx, x) : x, groups, channels);
    y = silu ? calc_activation(cx, y, "Swish", 1, NAN) : y;
    return op_yield(op, 0, channels_last ? channels_to_back(cx, y) : y);
}

static Status run_mean_variance_norm(Op *op) {
    Ctx *cx = op->cx;
    uint32_t axes = 0;
    TRY(op_reduced_axes(op, -1, &axes));
    TRY(op_begin_like_input(op));
    Tensor *x = tensor_widen(cx, op->in[0]);
    Tensor *mean = NULL;
    Tensor *variance = NULL;
    TRY(moments(cx, x, axes, &mean, &variance));
    Tensor *deviation = calc_affine(cx, calc_sqrt(cx, variance), 1, op_float(op, "epsilon"));
    return op_yield(op, 0, calc_div(cx, calc_sub(cx, x, mean), deviation));
}

static void lp_row(void *out, const void *in, size_t length, size_t row, const void *squared) {
    (void)row;
    const double *x = in;
    double norm = 0;
    for (size_t k = 0; k < length; k++)
        norm += *(const bool *)squared ? x[k] * x[k] : fabs(x[k]);
    if (*(const bool *)squared)
        norm = sqrt(norm);
    for (size_t k = 0; k < length; k++)
        ((double *)out)[k] = norm == 0 ? 0 : x[k] / norm;
}

static Status run_lp_norm(Op *op) {
    Tensor *x = op->in[0];
    int axis = 0;
    TRY(op_axis(op, "axis", x->shape.rank, &axis));
    int64_t p = op_int(op, "p");
    if (p != 1 && p != 2)
        return INVALID(op->cx, "p is %lld, but must be 1 or 2", (long long)p);
    return op_yield(op, 0, tensor_map_rows(op->cx, x, axis, LANE_F64, x->dtype, lp_row, &(bool){p == 2}));
}

typedef struct Response {
    size_t size;
    double alpha, beta, bias;
} Response;

static void response_row(void *out, const void *in, size_t length, size_t row, const void *context) {
    (void)row;
    const Response *lrn = context;
    const double *x = in;
    for (size_t k = 0; k < length; k++) {
        double sum = 0;
        for (size_t j = k - MIN(k, (lrn->size - 1) / 2); j < length && j <= k + lrn->size / 2; j++)
            sum += x[j] * x[j];
        ((double *)out)[k] = x[k] / pow(lrn->bias + lrn->alpha / (double)lrn->size * sum, lrn->beta);
    }
}

static Status run_lrn(Op *op) {
    Tensor *x = op->in[0];
    TRY(need_channels(op));
    if (op_int(op, "size") <= 0)
        return INVALID(op->cx, "size must be positive");
    Response lrn = {(size_t)op_int(op, "size"), op_float(op, "alpha"), op_float(op, "beta"),
                    op_float(op, "bias")};
    return op_yield(op, 0, tensor_map_rows(op->cx, x, 1, LANE_F64, x->dtype, response_row, &lrn));
}

#define EPSILON A_FLOAT("epsilon", 1e-5F)
#define BATCH_ATTRS EPSILON, A_FLOAT("momentum", 0.9F)
#define GROUP_ATTRS EPSILON, A_REQUIRED("num_groups", ATTR_INT)
#define FUSED_GROUP_ATTRS                                                                                    \
    EPSILON, A_REQUIRED("groups", ATTR_INT), A_REQUIRED("activation", ATTR_INT), A_INT("channels_last", 1)

static const OpDef rows[] = {
    {"BatchNormalization", 1, "Tffff:TT?T?T?T?", TYPES_FLOAT, run_batch_norm,
     ATTRS(BATCH_ATTRS, A_INT("spatial", 1), A_INT("is_test", 0))},
    {"BatchNormalization", 14, "TffUU:TU?U?", TYPES_FLOAT, run_batch_norm,
     ATTRS(BATCH_ATTRS, A_INT("training_mode", 0)), .types_u = TYPES_FLOAT},
    {"InstanceNormalization", 1, "TTT:T", TYPES_FLOAT, run_instance_norm, ATTRS(EPSILON)},
    {"GroupNormalization", 18, "TTT:T", TYPES_FLOAT, run_group_norm, ATTRS(GROUP_ATTRS)},
    {"GroupNormalization", 21, "TTT:T", TYPES_FLOAT, run_group_norm,
     ATTRS(GROUP_ATTRS, A_INT("stash_type", DT_F32))},
    {"GroupNorm", 1, "TUU:T", TYPES_FLOAT, run_fused_group_norm, ATTRS(FUSED_GROUP_ATTRS),
     .domain = DOMAIN_MICROSOFT, .types_u = TYPES_FLOAT},
    {"SkipGroupNorm", 1, "TUUTT?:TT?", TYPES_FLOAT, run_fused_group_norm, ATTRS(FUSED_GROUP_ATTRS),
     .domain = DOMAIN_MICROSOFT, .types_u = TYPES_FLOAT},
    {"MeanVarianceNormalization", 9, "T:T", TYPES_FLOAT, run_mean_variance_norm,
     ATTRS(A_FLOAT("epsilon", 1e-9F),
           {{.name = "axes", .kind = ATTR_INTS, .count = 3, .ints = (const int64_t[]){0, 2, 3}},
            SPEC_DEFAULT})},
    {"LpNormalization", 1, "T:T", TYPES_FLOAT, run_lp_norm, ATTRS(A_INT("axis", -1), A_INT("p", 2))},
    {"LRN", 1, "T:T", TYPES_FLOAT, run_lrn,
     ATTRS(A_FLOAT("alpha", 1e-4F), A_FLOAT("beta", 0.75F), A_FLOAT("bias", 1),
           A_REQUIRED("size", ATTR_INT))},
};

OP_FAMILY(math_channel_norm_ops, rows);
