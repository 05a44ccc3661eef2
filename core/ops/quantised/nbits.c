/* MatMulNBits and MatMulBnb4: products with weights of a few bits. */
#include <inttypes.h>

#include "ops/expect.h"
#include "ops/quantised/packing.h"
#include "ops/quantised/product.h"
#include "tensor/gemm.h"

static Status expect_count(Ctx *cx, const Tensor *x, const char *name, size_t count) {
    if (!x || x->count == count)
        return OK;
    return INVALID(cx, "%s must have %zu elements for this N, K, bits and block_size, not %zu", name, count,
                   x->count);
}

static Status read_sizes(const Op *op, int64_t bits, Packed *w) {
    int64_t n, k, block;
    TRY(op_count(op, "N", 1, &n));
    TRY(op_count(op, "K", 1, &k));
    TRY(op_count(op, "block_size", 16, &block));
    if ((bits != 2 && bits != 4 && bits != 8) || (block & (block - 1)))
        return INVALID(op->cx, "bits must be 2, 4 or 8, and block_size a power of two");
    *w = (Packed){(size_t)n, (size_t)k, (size_t)k, (size_t)bits, (size_t)block};
    return OK;
}

static Status read_groups(const Op *op, Packed *w) {
    Ctx *cx = op->cx;
    Tensor *groups = op_input(op, 4);
    if (!groups)
        return OK;
    if (groups->count < w->depth)
        return INVALID(cx, "g_idx must have K elements");
    NEED(cx, groups = tensor_aligned(cx, groups));
    w->groups = groups->data;
    for (size_t k = 0; k < w->depth; k++)
        if ((size_t)w->groups[k] >= w->pitch / w->block)
            return INVALID(cx, "g_idx names block %d of %zu", w->groups[k], w->pitch / w->block);
    return OK;
}

/* `w` comes with its sizes. */
static Status nbits_read(const Op *op, Packed *w) {
    Ctx *cx = op->cx;
    size_t blocks = divide_up(w->depth, w->block), zero_bytes = divide_up(blocks * w->bits, 8);
    w->pitch = blocks * w->block;
    w->zero_pitch = zero_bytes * 8 / w->bits;
    w->codes = op->in[1]->data;
    w->scales = op->in[2];
    w->zeros = op_input(op, 3);
    TRY(expect_count(cx, op->in[1], "B", w->rows * (w->pitch * w->bits / 8)));
    TRY(expect_count(cx, w->scales, "scales", w->rows * blocks));
    TRY(expect_count(cx, w->zeros, "zero_points",
                     w->rows * (w->zeros && w->zeros->dtype == DT_U8 ? zero_bytes : blocks)));
    return read_groups(op, w);
}

static Status nbits_sizes(const Op *op, Packed *w) {
    if (op_int(op, "weight_prepacked"))
        return UNSUPPORTED(op->cx, "weight_prepacked, a layout for one device, is not supported");
    return read_sizes(op, op_int(op, "bits"), w);
}

/* An empty B stands for a projection that is left out. */
static bool nbits_omitted(const Op *op) {
    return op->in[1]->data && op->in[1]->count == 0;
}

/* onnxruntime's CPU provider computes in float32 at every other level, and with these inputs. */
static bool nbits_rounds(const Op *op) {
    const Tensor *zeros = op_input(op, 3);
    bool grouped = op->node->input_count > 4 && *op->node->inputs[4];
    return op_int(op, "accuracy_level") == 4 && !grouped && (!zeros || zeros->dtype == DT_U8) &&
           has_byte_kernel(op_int(op, "bits"), op_int(op, "block_size"));
}

static Status nbits_open(const Op *op, int index, PackedWeight *weight) {
    Packed *w = &weight->matrix;
    (void)index;
    TRY(nbits_sizes(op, w));
    if (!nbits_omitted(op))
        return nbits_read(op, w);
    NEED(op->cx, weight->values = weight->steps =
                     tensor_zeros(op->cx, DT_F32, SHAPE((int64_t)w->depth, (int64_t)w->rows)));
    return OK;
}

static Status run_matmul_nbits(Op *op) {
    Ctx *cx = op->cx;
    Tensor *a = op->in[0], *bias = op_input(op, 5);
    Packed w;
    TRY(nbits_sizes(op, &w));
    Tensor *b = tensor_abstract(cx, DT_F32, SHAPE((int64_t)w.depth, (int64_t)w.rows));
    TRY(product_begin(op, a, b, bias, a->dtype));
    if (nbits_omitted(op))
        return product_yield(op, tensor_zeros(cx, DT_F32, &op->out[0]->shape), bias);
    TRY(nbits_read(op, &w));
    return product_yield(op, packed_matmul(cx, a, &w, nbits_rounds(op)), bias);
}

/* The values of bitsandbytes' two kinds of code: FP4, and the quantiles of a normal distribution. */
static const float bnb4_levels[2][16] = {
    {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3, -1,
     -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0, 0.0795803F,
     0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
};

static Status bnb4_read(const Op *op, Packed *w) {
    int kind;
    TRY(op_choice(op, "quant_type", (const char *const[]){"FP4", "NF4", NULL}, &kind));
    w->levels = bnb4_levels[kind];
    w->codes = op->in[1]->data;
    w->scales = op->in[2];
    TRY(expect_count(op->cx, op->in[1], "B", divide_up(w->rows * w->depth, 2)));
    return expect_count(op->cx, w->scales, "absmax", divide_up(w->rows * w->depth, w->block));
}

static Status bnb4_open(const Op *op, int index, PackedWeight *weight) {
    Packed w;
    (void)index;
    TRY(read_sizes(op, 4, &w));
    TRY(bnb4_read(op, &w));
    if (op_int(op, "transB"))
        weight->matrix = w;
    else
        NEED(op->cx,
             (weight->values = packed_weights(op->cx, &w)) && (weight->steps = packed_steps(op->cx, &w)));
    return OK;
}

static Status run_matmul_bnb4(Op *op) {
    Ctx *cx = op->cx;
    Tensor *a = op->in[0];
    bool transposed = op_int(op, "transB");
    Packed w;
    TRY(read_sizes(op, 4, &w));
    int64_t n = (int64_t)w.rows, k = (int64_t)w.depth;
    TRY(product_begin(op, a, tensor_abstract(cx, DT_F32, transposed ? SHAPE(k, n) : SHAPE(n, k)), NULL,
                      a->dtype));
    TRY(bnb4_read(op, &w));
    return op_yield(op, 0,
                    transposed ? packed_matmul(cx, a, &w, false)
                               : tensor_matmul(cx, a, packed_weights(cx, &w), false, false));
}

#define TYPES_WEIGHT (TYPE(DT_F32) | TYPE(DT_F16) | TYPE(DT_BF16))
#define SIZE_ATTRS A_REQUIRED("K", ATTR_INT), A_REQUIRED("N", ATTR_INT), A_REQUIRED("block_size", ATTR_INT)

static const OpDef rows[] = {
    {"MatMulNBits", 1, "TUTV?w?T?:T", TYPES_WEIGHT, run_matmul_nbits,
     ATTRS(SIZE_ATTRS, A_INT("bits", 4), A_INT("accuracy_level", 0), A_INT("weight_prepacked", 0)),
     OP_QUANTISED | OP_PACKED, DOMAIN_MICROSOFT, &(const Packing){1 << 1, nbits_open, nbits_rounds},
     TYPE(DT_U8), TYPE(DT_U8) | TYPES_FLOAT, .unaligned = ALL_INPUTS},
    {"MatMulBnb4", 1, "TUT:T", TYPES_WEIGHT, run_matmul_bnb4,
     ATTRS(SIZE_ATTRS, A_REQUIRED("quant_type", ATTR_INT), A_INT("transB", 1),
           A_IMPLIED("training_mode", ATTR_INT)),
     OP_QUANTISED | OP_PACKED, DOMAIN_MICROSOFT, &(const Packing){1 << 1, bnb4_open}, TYPE(DT_U8),
     .unaligned = ALL_INPUTS},
};

OP_FAMILY(quantised_nbits_ops, rows);
