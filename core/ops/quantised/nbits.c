/* MatMulNBits: the weights are unpacked to float32, and then multiplied as usual. */
#include <inttypes.h>

#include "base/platform.h"
#include "ops/quantised/product.h"
#include "tensor/gemm.h"

/* Weights [N, K] of a few bits each, packed from the low bits up, with parameters for each block of a row. */
typedef struct Blocked {
    size_t rows, depth, block, blocks, bits;
    const uint8_t *codes;
    const float *scales;
    const Tensor *zeros, *groups;
    float *weights;
} Blocked;

static inline unsigned code_at(const uint8_t *codes, size_t bits, size_t index) {
    return (codes[index * bits / 8] >> (index * bits % 8)) & ((1U << bits) - 1);
}

static size_t packed_zeros_in_row(const Blocked *b) {
    return (b->blocks * b->bits + 7) / 8;
}

static float blocked_zero(const Blocked *b, size_t row, size_t block) {
    if (!b->zeros)
        return (float)(1U << (b->bits - 1));
    if (b->zeros->dtype != DT_U8)
        return (float)tensor_get(b->zeros, row * b->blocks + block);
    return (float)code_at((const uint8_t *)b->zeros->data + row * packed_zeros_in_row(b), b->bits, block);
}

/* Inlined for each number of bits, so that the compiler can vectorise it. */
static inline __attribute__((always_inline)) void unpack_codes(const uint8_t *codes, size_t bits,
                                                               size_t count, float *restrict out) {
    size_t each = 8 / bits, bytes = count / each;
    for (size_t byte = 0; byte < bytes; byte++)
        for (size_t k = 0; k < each; k++)
            out[byte * each + k] = (float)(int)code_at(codes + byte, bits, k);
    for (size_t k = bytes * each; k < count; k++)
        out[k] = (float)code_at(codes, bits, k);
}

VECTORISED static void blocked_unpack_row(void *context, size_t row, int thread) {
    const Blocked *b = context;
    const uint8_t *codes = b->codes + row * b->blocks * (b->block * b->bits / 8);
    float *weights = b->weights + row * b->depth;
    size_t length = b->groups ? 1 : b->block;
    (void)thread;
    if (b->bits == 2)
        unpack_codes(codes, 2, b->depth, weights);
    else if (b->bits == 4)
        unpack_codes(codes, 4, b->depth, weights);
    else
        unpack_codes(codes, 8, b->depth, weights);
    for (size_t start = 0, next = 0; start < b->depth; start += length, next++) {
        size_t block = b->groups ? (size_t)tensor_get_int(b->groups, start) : next;
        size_t end = MIN(start + length, b->depth);
        float zero = blocked_zero(b, row, block), scale = b->scales[row * b->blocks + block];
        for (size_t k = start; k < end; k++)
            weights[k] = (weights[k] - zero) * scale;
    }
}

static Status expect_count(Ctx *cx, const Tensor *x, const char *name, size_t count) {
    if (!x || x->count == count)
        return OK;
    return INVALID(cx, "%s must have %zu elements for this N, K, bits and block_size, not %zu", name, count,
                   x->count);
}

static Status blocked_check(Ctx *cx, const Blocked *b, const Tensor *codes, const Tensor *scales) {
    TRY(expect_count(cx, codes, "B", b->rows * b->blocks * (b->block * b->bits / 8)));
    TRY(expect_count(cx, scales, "scales", b->rows * b->blocks));
    bool packed = b->zeros && b->zeros->dtype == DT_U8;
    TRY(expect_count(cx, b->zeros, "zero_points", b->rows * (packed ? packed_zeros_in_row(b) : b->blocks)));
    if (b->groups && b->groups->count < b->depth)
        return INVALID(cx, "g_idx must have K elements");
    for (size_t k = 0; b->groups && k < b->depth; k++)
        if ((uint64_t)tensor_get_int(b->groups, k) >= b->blocks)
            return INVALID(cx, "g_idx names block %" PRId64 " of %zu", tensor_get_int(b->groups, k),
                           b->blocks);
    return OK;
}

/* accuracy_level only permits a runtime to round A, so it is not acted on. */
static Status run_matmul_nbits(Op *op) {
    Ctx *cx = op->cx;
    int64_t n, k, block, bits = op_int(op, "bits");
    TRY(op_count(op, "N", 1, &n));
    TRY(op_count(op, "K", 1, &k));
    TRY(op_count(op, "block_size", 16, &block));
    if ((bits != 2 && bits != 4 && bits != 8) || (block & (block - 1)))
        return INVALID(cx, "bits must be 2, 4 or 8, and block_size a power of two");
    if (op_int(op, "weight_prepacked"))
        return UNSUPPORTED(cx, "weights that are prepacked for one device are not supported");
    Tensor *bias = op_input(op, 5);
    TRY(product_begin(op, op->in[0], tensor_abstract(cx, DT_F32, SHAPE(k, n)), bias, op->in[0]->dtype));

    Blocked b = {(size_t)n,
                 (size_t)k,
                 (size_t)block,
                 (size_t)((k + block - 1) / block),
                 (size_t)bits,
                 op->in[1]->data,
                 .zeros = op_input(op, 3),
                 .groups = op_input(op, 4)};
    TRY(blocked_check(cx, &b, op->in[1], op->in[2]));
    Tensor *scales = tensor_cast(cx, op->in[2], DT_F32), *weights = tensor_new(cx, DT_F32, SHAPE(n, k));
    NEED(cx, scales && weights);
    b.scales = scales->data;
    b.weights = weights->data;
    pool_run(cx->pool, b.rows, blocked_unpack_row, &b);
    return product_yield(op, tensor_matmul(cx, op->in[0], weights, false, true), bias);
}

static const OpDef rows[] = {
    {"MatMulNBits", 1, "TUTV?w?T?:T", TYPE(DT_F32) | TYPE(DT_F16) | TYPE(DT_BF16), run_matmul_nbits,
     ATTRS(A_REQUIRED("K", ATTR_INT), A_REQUIRED("N", ATTR_INT), A_INT("bits", 4),
           A_REQUIRED("block_size", ATTR_INT), A_INT("accuracy_level", 0), A_INT("weight_prepacked", 0)),
     OP_QUANTISED, DOMAIN_MICROSOFT, .types_u = TYPE(DT_U8), .types_v = TYPE(DT_U8) | TYPES_FLOAT},
};

OP_FAMILY(quantised_nbits_ops, rows);
