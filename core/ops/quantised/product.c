/* Matrix products and convolutions of quantised values. Scales are combined in float32, in the order that
 * runtimes use, so that results round to the same steps. */
#include "ops/quantised/product.h"

#include <math.h>

#include "ops/expect.h"
#include "ops/nn/conv.h"
#include "ops/quantised/qlinear.h"
#include "tensor/axes.h"
#include "tensor/gemm.h"
#include "tensor/map.h"
#include "tensor/quantise.h"

static bool all_zero(const Tensor *x) {
    for (size_t k = 0; k < x->count; k++)
        if (tensor_get(x, k) != 0)
            return false;
    return true;
}

/* Whether all the values have one zero point. If not, it gives 0. */
static bool common_zero(const Quantised *x, int *zero) {
    *zero = 0;
    for (size_t k = 1; x->zero && k < x->zero->count; k++)
        if (tensor_get(x->zero, k) != tensor_get(x->zero, 0))
            return false;
    *zero = x->zero && x->zero->count ? (int)tensor_get(x->zero, 0) : 0;
    return true;
}

/* values - zero, as float32. */
static Tensor *centre(Ctx *cx, const Quantised *x) {
    if (!x->zero || all_zero(x->zero))
        return tensor_cast(cx, x->values, DT_F32);
    return tensor_dequantise(cx, x->values, tensor_scalar(cx, DT_F32, 1), x->zero, DT_F32);
}

/* Shapes one parameter to broadcast against a matrix. It may not vary along the axis that is summed. */
static Status fit_parameter(Ctx *cx, const Tensor *matrix, bool for_rows, Tensor **parameter) {
    Tensor *p = *parameter;
    if (!p)
        return OK;
    if (p->count == 1)
        p = tensor_reshape(cx, p, SHAPE_SCALAR);
    else if (for_rows && p->shape.rank == 1)
        p = tensor_reshape(cx, p, SHAPE(p->shape.dims[0], 1));
    NEED(cx, *parameter = p);
    Shape shape = matrix->shape;
    if (shape.rank > 0)
        shape.dims[MAX(0, shape.rank - (for_rows ? 1 : 2))] = 1;
    return expect_broadcast(cx, p, "a scale or zero point", &shape);
}

static Status fit_parameters(Ctx *cx, Quantised *x, bool for_rows) {
    NEED(cx, x->values);
    TRY(fit_parameter(cx, x->values, for_rows, &x->scale));
    return fit_parameter(cx, x->values, for_rows, &x->zero);
}

/* The product before scaling: int32, or float32 for 8-bit floats. Fits both sides' parameters. */
static Tensor *accumulate(Ctx *cx, Quantised *a, Quantised *b) {
    if (fit_parameters(cx, a, true) != OK || fit_parameters(cx, b, false) != OK)
        return NULL;
    if (!dtype_in(a->values->dtype, TYPES_BYTE) || !dtype_in(b->values->dtype, TYPES_BYTE))
        return tensor_matmul(cx, centre(cx, a), centre(cx, b), false, false);
    int zero;
    Tensor *left = common_zero(a, &zero) ? a->values : centre(cx, a);
    if (b->zero && b->zero->shape.rank > 1)
        return tensor_matmul_exact(cx, left, zero, centre(cx, b), NULL);
    return tensor_matmul_exact(cx, left, zero, b->values, b->zero && !all_zero(b->zero) ? b->zero : NULL);
}

static Tensor *joint_scale(Ctx *cx, const Quantised *a, const Quantised *b) {
    return calc_mul(cx, tensor_cast(cx, a->scale, DT_F32), tensor_cast(cx, b->scale, DT_F32));
}

static Tensor *rescale(Ctx *cx, Tensor *sums, Tensor *scale) {
    return calc_mul(cx, tensor_cast(cx, sums, DT_F32), scale);
}

VECTORISED MAP_TERNARY(to_steps, float, MIN(MAX(rintf(a *b) + c, (float)p[0]), (float)p[1]));

/* Sums in steps of `scale`, as the values of `y`, which comes with its own scale and zero point. */
static Tensor *requantise(Ctx *cx, Tensor *sums, Tensor *scale, const Quantised *y) {
    Tensor *factor = calc_div(cx, scale, tensor_cast(cx, y->scale, DT_F32));
    const DTypeInfo *type = dtype_info(y->zero->dtype);
    if (dtype_is_float(y->zero->dtype))
        return tensor_quantise(cx, rescale(cx, sums, factor), tensor_scalar(cx, DT_F32, 1), y->zero,
                               y->zero->dtype);
    return tensor_map(cx, KERNEL(to_steps), (double[]){type->lowest, type->highest}, y->zero->dtype,
                      (Tensor *[]){sums, factor, y->zero}, 3);
}

Tensor *quantised_matmul(Ctx *cx, Quantised a, Quantised b) {
    Tensor *sums = accumulate(cx, &a, &b);
    return sums ? rescale(cx, sums, joint_scale(cx, &a, &b)) : NULL;
}

Status product_begin(Op *op, const Tensor *a, const Tensor *b, const Tensor *bias, DType dtype) {
    Shape shape;
    NEED(op->cx, a && b);
    TRY(matmul_shape(op->cx, &a->shape, &b->shape, false, false, &shape));
    TRY(expect_broadcast(op->cx, bias, "the bias", &shape));
    return op_begin_as(op, dtype, &shape);
}

static Status run_matmul_integer(Op *op) {
    Quantised a = {op->in[0], NULL, op_input(op, 2)}, b = {op->in[1], NULL, op_input(op, 3)};
    TRY(product_begin(op, a.values, b.values, NULL, DT_I32));
    return op_yield(op, 0, accumulate(op->cx, &a, &b));
}

static Status run_qlinear_matmul(Op *op) {
    Ctx *cx = op->cx;
    Quantised a = op_quantised(op, 0), b = op_quantised(op, 3), y = {NULL, op->in[6], op->in[7]};
    TRY(quantised_per_tensor(cx, &y, "y"));
    TRY(product_begin(op, a.values, b.values, NULL, y.zero->dtype));
    Tensor *sums = accumulate(cx, &a, &b);
    NEED(cx, sums);
    return op_yield(op, 0, requantise(cx, sums, joint_scale(cx, &a, &b), &y));
}

Status product_yield(Op *op, Tensor *y, Tensor *bias) {
    return op_yield(op, 0, bias ? calc_add(op->cx, y, bias) : y);
}

static Status run_matmul_integer_to_float(Op *op) {
    Quantised a = {op->in[0], op->in[2], op_input(op, 4)}, b = {op->in[1], op->in[3], op_input(op, 5)};
    Tensor *bias = op_input(op, 6);
    TRY(product_begin(op, a.values, b.values, bias, a.scale->dtype));
    /* The fusion that writes this operator may hand it the two scales in either order. */
    if (b.scale->count == 1 && a.scale->count != 1) {
        a.scale = op->in[3];
        b.scale = op->in[2];
    }
    return product_yield(op, quantised_matmul(op->cx, a, b), bias);
}

static Status run_dynamic_quantize_matmul(Op *op) {
    Quantised a, b = op_quantised(op, 1);
    Tensor *bias = op_input(op, 4);
    TRY(product_begin(op, op->in[0], b.values, bias, DT_F32));
    TRY(tensor_quantise_dynamic(op->cx, op->in[0], &a));
    return product_yield(op, quantised_matmul(op->cx, a, b), bias);
}

static Status run_qgemm(Op *op) {
    Ctx *cx = op->cx;
    Quantised a = op_quantised(op, 0), b = op_quantised(op, 3), y = {NULL, op_input(op, 7), op_input(op, 8)};
    Tensor *c = op_input(op, 6);
    if (!y.scale != !y.zero)
        return INVALID(cx, "y_scale and y_zero_point must be given together");
    TRY(quantised_per_tensor(cx, &y, "y"));
    TRY(expect_rank(cx, a.values, "A", 2, 2));
    TRY(expect_rank(cx, b.values, "B", 2, 2));
    if (op_int(op, "transA"))
        a.values = tensor_transpose(cx, a.values, (int[]){1, 0});
    if (op_int(op, "transB"))
        b.values = tensor_transpose(cx, b.values, (int[]){1, 0});
    TRY(product_begin(op, a.values, b.values, c, y.zero ? y.zero->dtype : DT_F32));
    Tensor *sums = accumulate(cx, &a, &b);
    NEED(cx, sums = c ? calc_add(cx, sums, c) : sums);
    a.scale = calc_affine(cx, a.scale, op_float(op, "alpha"), 0);
    Tensor *scale = joint_scale(cx, &a, &b);
    return op_yield(op, 0, y.zero ? requantise(cx, sums, scale, &y) : rescale(cx, sums, scale));
}

/* Shapes a parameter of the weights, one number or one for each filter, to broadcast along `axis`. */
static Status fit_to_filters(Ctx *cx, const Conv *conv, int axis, Tensor **parameter) {
    if (!*parameter)
        return OK;
    if ((*parameter)->count != 1)
        TRY(expect_shape(cx, *parameter, "a scale or zero point of the weights", SHAPE(conv->shape.dims[1])));
    Tensor *vector = tensor_reshape(cx, *parameter, SHAPE((int64_t)(*parameter)->count));
    NEED(cx, *parameter = align_at_axis(cx, vector, axis, conv->shape.rank));
    return OK;
}

static Tensor *convolve_exactly(Ctx *cx, Conv *conv, Quantised x, Quantised w, Tensor *bias) {
    if (fit_to_filters(cx, conv, 0, &w.zero) != OK)
        return NULL;

    conv->exact = true;
    bool as_bytes = gemm_takes_bytes() && w.values->shape.dims[1] > 1 && common_zero(&w, &conv->weight_zero);
    return conv_run(cx, conv, centre(cx, &x), as_bytes ? w.values : centre(cx, &w), bias);
}

static Status run_conv_integer(Op *op) {
    Quantised x = {op->in[0], NULL, op_input(op, 2)}, w = {op->in[1], NULL, op_input(op, 3)};
    Conv conv;
    TRY(quantised_per_tensor(op->cx, &x, "x"));
    TRY(conv_read(op, x.values, w.values, NULL, &conv));
    TRY(op_begin_as(op, DT_I32, &conv.shape));
    return op_yield(op, 0, convolve_exactly(op->cx, &conv, x, w, NULL));
}

static Status run_qlinear_conv(Op *op) {
    Ctx *cx = op->cx;
    Quantised x = op_quantised(op, 0), w = op_quantised(op, 3), y = {NULL, op->in[6], op->in[7]};
    bool channels_last = op_int(op, "channels_last");
    Conv conv;
    TRY(quantised_per_tensor(cx, &x, "x"));
    TRY(quantised_per_tensor(cx, &y, "y"));
    NEED(cx, x.values = channels_last ? channels_to_front(cx, x.values) : x.values);
    TRY(conv_read(op, x.values, w.values, op_input(op, 8), &conv));
    Tensor *result = tensor_abstract(cx, y.zero->dtype, &conv.shape);
    if (!op->inferring) {
        TRY(fit_to_filters(cx, &conv, 1, &w.scale));

        result =
            requantise(cx, convolve_exactly(cx, &conv, x, w, op_input(op, 8)), joint_scale(cx, &x, &w), &y);
    }
    return op_yield(op, 0, channels_last ? channels_to_back(cx, result) : result);
}

#define BYTES_TUV .types_u = TYPES_BYTE, .types_v = TYPES_BYTE
#define TYPES_EIGHT_BITS (TYPES_BYTE | TYPES_MINIFLOAT)

static const OpDef rows[] = {
    {"MatMulInteger", 10, "TUT?U?:w", TYPES_BYTE, run_matmul_integer, NULL, OP_QUANTISED, BYTES_TUV},
    {"ConvInteger", 10, "TUT?U?:w", TYPES_BYTE, run_conv_integer, ATTRS(CONV_ATTRS), OP_QUANTISED, BYTES_TUV},
    {"QLinearMatMul", 10, "TfTUfUfV:V", TYPES_EIGHT_BITS, run_qlinear_matmul, NULL, OP_QUANTISED,
     .types_u = TYPES_EIGHT_BITS, .types_v = TYPES_EIGHT_BITS},
    {"QLinearConv", 10, "TrTUrUrVw?:V", TYPES_BYTE, run_qlinear_conv, ATTRS(CONV_ATTRS), OP_QUANTISED,
     BYTES_TUV},
    {"QLinearConv", 1, "TrTUrUrVw?:V", TYPES_BYTE, run_qlinear_conv,
     ATTRS(CONV_ATTRS, A_INT("channels_last", 0)), OP_QUANTISED, DOMAIN_MICROSOFT, BYTES_TUV},
    {"MatMulIntegerToFloat", 1, "TUVVT?U?V?:V", TYPES_BYTE, run_matmul_integer_to_float, NULL, OP_QUANTISED,
     DOMAIN_MICROSOFT, .types_u = TYPES_BYTE, .types_v = TYPES_FLOAT},
    {"DynamicQuantizeMatMul", 1, "rTrT?r?:r", TYPES_BYTE, run_dynamic_quantize_matmul, NULL, OP_QUANTISED,
     DOMAIN_MICROSOFT},
    {"QGemm", 1, "TrTUrUw?r?V?:t", TYPES_BYTE, run_qgemm,
     ATTRS(A_FLOAT("alpha", 1), A_INT("transA", 0), A_INT("transB", 0)), OP_QUANTISED, DOMAIN_MICROSOFT,
     BYTES_TUV},
};

OP_FAMILY(quantised_product_ops, rows);
