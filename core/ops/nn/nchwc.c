/* The operators of onnxruntime's blocked layout. Each runs its plain namesake between two reorderings. */
#include "ops/nchwc.h"

#include <inttypes.h>

#include "ops/expect.h"
#include "ops/nn/conv.h"
#include "ops/nn/resample.h"
#include "ops/table.h"
#include "tensor/axes.h"

int nchwc_block(const Node *node) {
    const Attr *attr = strcmp(node->domain, DOMAIN_NCHWC) == 0 ? node_attr(node, "block_size") : NULL;
    return attr && attr->kind == ATTR_INT ? (attr->i == 16 ? 16 : 8) : 0;
}

static Status expect_blocks(Ctx *cx, const Tensor *x, int axis, int block) {
    int64_t count = x->shape.dims[axis];
    if (dim_known(count) && count % block)
        return INVALID(cx, "%s does not hold whole blocks of %d along axis %d", shape_text(&x->shape).text,
                       block, axis);
    return OK;
}

/* x as `view`, transposed, and in its own shape again. */
static Tensor *reorder(Ctx *cx, Tensor *x, const Shape *view, const int *perm) {
    return tensor_reshape(cx, tensor_transpose(cx, tensor_reshape(cx, x, view), perm), &x->shape);
}

static Tensor *reorder_activation(Ctx *cx, Tensor *x, int block, bool to_plain) {
    if (!x || expect_rank(cx, x, "a blocked tensor", 4, 4) != OK || expect_blocks(cx, x, 1, block) != OK)
        return NULL;
    if (!x->count)
        return x;
    int64_t plane = shape_product(&x->shape, 2, 4), blocks = (int64_t)x->count / plane / block;
    return reorder(cx, x, to_plain ? SHAPE(blocks, plane, block) : SHAPE(blocks, block, plane),
                   (int[]){0, 2, 1});
}

Tensor *nchwc_to_plain(Ctx *cx, Tensor *x, int block) {
    return reorder_activation(cx, x, block, true);
}

Tensor *nchwc_from_plain(Ctx *cx, Tensor *x, int block) {
    if (!x || expect_rank(cx, x, "a tensor to be blocked", 4, 4) != OK)
        return NULL;
    Shape padding = x->shape;
    padding.dims[1] = dim_known(padding.dims[1]) ? -padding.dims[1] & (block - 1) : DIM_UNKNOWN;
    if (padding.dims[1]) {
        Tensor *zeros = (value_is_abstract(x) ? tensor_abstract : tensor_zeros)(cx, x->dtype, &padding);
        x = tensor_concat(cx, (Tensor *[]){x, zeros}, 2, 1);
    }
    return reorder_activation(cx, x, block, false);
}

bool nchwc_conv_reads_blocked(const Node *conv, const Shape *weight) {
    const Attr *groups = node_attr(conv, "group");
    bool depthwise = groups && groups->i == weight->dims[0] && weight->dims[1] == 1;
    return depthwise || !dim_known(weight->dims[1]) || weight->dims[1] >= nchwc_block(conv);
}

/* A weight lies as [O / block, I / inner, H * W, inner, block], where `inner` is the block, or 1 if I is
 * less. */
static Tensor *reorder_weight(Ctx *cx, const Node *conv, Tensor *w, bool to_plain) {
    int block = nchwc_block(conv);
    if (!w || expect_rank(cx, w, "the weight", 4, 4) != OK || expect_blocks(cx, w, 0, block) != OK)
        return NULL;
    const int64_t *dims = w->shape.dims;
    int inner = dims[1] >= block ? block : 1;
    if (expect_blocks(cx, w, 1, inner) != OK)
        return NULL;
    if (!w->count)
        return w;
    int64_t filters = dims[0] / block, channels = dims[1] / inner, taps = dims[2] * dims[3];
    return to_plain ? reorder(cx, w, SHAPE(filters, channels, taps, inner, block), (int[]){0, 4, 1, 3, 2})
                    : reorder(cx, w, SHAPE(filters, block, channels, inner, taps), (int[]){0, 2, 4, 3, 1});
}

Tensor *nchwc_weight_to_plain(Ctx *cx, const Node *conv, Tensor *weight) {
    return reorder_weight(cx, conv, weight, true);
}

Tensor *nchwc_weight_from_plain(Ctx *cx, const Node *conv, Tensor *weight) {
    return reorder_weight(cx, conv, weight, false);
}

static Status run_reorder_input(Op *op) {
    Tensor *x = op_int(op, "channels_last") ? channels_to_front(op->cx, op->in[0]) : op->in[0];
    return op_yield(op, 0, nchwc_from_plain(op->cx, x, nchwc_block(op->node)));
}

static Status run_reorder_output(Op *op) {
    Ctx *cx = op->cx;
    int64_t channels;
    TRY(op_count(op, "channels", 1, &channels));
    Tensor *x = nchwc_to_plain(cx, op->in[0], nchwc_block(op->node));
    NEED(cx, x);
    if (dim_known(x->shape.dims[1]) && channels > x->shape.dims[1])
        return INVALID(cx, "channels is %" PRId64 ", which is more than the input has", channels);
    x = tensor_narrow(cx, x, 1, 0, channels);
    return op_yield(op, 0, op_int(op, "channels_last") ? channels_to_back(cx, x) : x);
}

/* Runs the function of another row, which the `data` of this one names, on these inputs. */
static Status run_plain(Op *op, Value *const *inputs) {
    Op plain = *op;
    plain.in = inputs;
    Status status = op_row_named(op->def->data)->run(&plain);
    if (status == OK)
        NEED(op->cx, op->out[0] = nchwc_from_plain(op->cx, op->out[0], nchwc_block(op->node)));
    return status;
}

static Status run_pool(Op *op) {
    Tensor *x = nchwc_to_plain(op->cx, op->in[0], nchwc_block(op->node));
    NEED(op->cx, x);
    return run_plain(op, &x);
}

static Status run_conv(Op *op) {
    Ctx *cx = op->cx;
    int block = nchwc_block(op->node);
    Tensor *inputs[] = {op->in[0], op->in[1], op_input(op, 2), op_input(op, 3)};
    NEED(cx, inputs[1] = nchwc_weight_to_plain(cx, op->node, inputs[1]));
    if (nchwc_conv_reads_blocked(op->node, &inputs[1]->shape))
        NEED(cx, inputs[0] = nchwc_to_plain(cx, inputs[0], block));
    if (inputs[3])
        NEED(cx, inputs[3] = nchwc_to_plain(cx, inputs[3], block));
    return run_plain(op, inputs);
}

static Status run_upsample(Op *op) {
    static const int transforms[] = {ASYMMETRIC, ALIGN_CORNERS, HALF_PIXEL};
    Ctx *cx = op->cx;
    Resize resize = {.rounding = FLOOR};
    int block = nchwc_block(op->node), transform;
    const Attr *scales = op_attr(op, "scales");
    TRY(op_choice(op, "mode", (const char *const[]){"nearest", "linear", NULL}, &resize.mode));
    TRY(op_choice(op, "coordinate_transformation_mode",
                  (const char *const[]){"asymmetric", "align_corners", "half_pixel", NULL}, &transform));
    resize.transform = transforms[transform];
    if (resize.mode == NEAREST && resize.transform != ASYMMETRIC)
        return INVALID(cx, "the mode 'nearest' takes only asymmetric coordinates");
    if (scales->count != 4 || scales->ints[0] != 1 || scales->ints[1] != 1)
        return INVALID(cx, "scales must have 4 values, of which the first two are 1");
    Tensor *x = nchwc_to_plain(cx, op->in[0], block);
    NEED(cx, x);
    Shape shape = x->shape;
    for (int k = 0; k < 4; k++) {
        TRY(expect_size(cx, "a scale", scales->ints[k], 1));
        shape.dims[k] = k < 2 ? shape.dims[k] : dim_mul(shape.dims[k], scales->ints[k]);
        resize.axes[k] = (ResizeAxis){x->shape.dims[k], shape.dims[k], (float)scales->ints[k], 0, 1};
    }
    TRY(op_begin_as(op, x->dtype, &shape));
    return op_yield(op, 0, x->count ? nchwc_from_plain(cx, resample(cx, &resize, x), block) : x);
}

#define BLOCK A_IMPLIED("block_size", ATTR_INT)
#define POOL_ATTRS                                                                                           \
    BLOCK, WINDOW_ATTRS, A_REQUIRED("kernel_shape", ATTR_INTS), A_INT("ceil_mode", 0),                       \
        A_FILLED("dilations", 1)
#define FLOAT32 TYPE(DT_F32)

static const OpDef rows[] = {
    {"ReorderInput", 1, "T:T", FLOAT32, run_reorder_input, ATTRS(BLOCK, A_INT("channels_last", 0)), 0,
     DOMAIN_NCHWC},
    {"ReorderOutput", 1, "T:T", FLOAT32, run_reorder_output,
     ATTRS(BLOCK, A_INT("channels_last", 0), A_INT("channels", 0)), 0, DOMAIN_NCHWC},
    {"Conv", 1, "TTT?T?:T", FLOAT32, run_conv,
     ATTRS(BLOCK, CONV_ATTRS, A_OPTIONAL("activation", ATTR_STRING),
           A_OPTIONAL("activation_params", ATTR_FLOATS)),
     0, DOMAIN_NCHWC, "FusedConv", .unaligned = 1U << 1},
    {"MaxPool", 1, "T:T", FLOAT32, run_pool, ATTRS(POOL_ATTRS, A_IMPLIED("storage_order", ATTR_INT)), 0,
     DOMAIN_NCHWC, "MaxPool"},
    {"AveragePool", 1, "T:T", FLOAT32, run_pool, ATTRS(POOL_ATTRS, A_INT("count_include_pad", 0)), 0,
     DOMAIN_NCHWC, "AveragePool"},
    {"GlobalMaxPool", 1, "T:T", FLOAT32, run_pool, ATTRS(BLOCK), 0, DOMAIN_NCHWC, "GlobalMaxPool"},
    {"GlobalAveragePool", 1, "T:T", FLOAT32, run_pool, ATTRS(BLOCK), 0, DOMAIN_NCHWC, "GlobalAveragePool"},
    {"Upsample", 1, "T:T", FLOAT32, run_upsample,
     ATTRS(BLOCK, A_REQUIRED("scales", ATTR_INTS), A_STRING("mode", "nearest"),
           A_STRING("coordinate_transformation_mode", "asymmetric")),
     0, DOMAIN_NCHWC},
};

OP_FAMILY(nn_nchwc_ops, rows);
