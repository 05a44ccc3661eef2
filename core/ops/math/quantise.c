/* Quantising and dequantising, and onnxruntime's QLinear operators that do both around a float one. */
#include "tensor/quantise.h"
#include "ops/math/common.h"

/* Repeats each of a blocked parameter's entries over its block. */
static Status expand_blocks(Ctx *cx, const Shape *shape, int axis, int64_t block, Tensor **part) {
    Shape wanted = *shape;
    int64_t length = shape->dims[axis];
    int64_t blocks = wanted.dims[axis] = length / block + (length % block != 0);
    if (!shape_equal(&(*part)->shape, &wanted))
        return INVALID(cx, "with blocks of %lld, the scale and zero point must have the shape %s, not %s",
                       (long long)block, shape_text(&wanted).text, shape_text(&(*part)->shape).text);
    if ((*part)->count == 0 || blocks == 1)
        return OK;
    int64_t inner = shape_product(shape, axis + 1, shape->rank);
    int64_t outer = (int64_t)(*part)->count / inner;
    Tensor *entries = tensor_reshape(cx, *part, SHAPE(outer, 1, inner));
    wanted.dims[axis] = blocks * block;
    Tensor *repeated = tensor_reshape(cx, tensor_expand(cx, entries, SHAPE(outer, block, inner)), &wanted);
    NEED(cx, *part = tensor_narrow(cx, repeated, axis, 0, length));
    return OK;
}

/* A scale or zero point, made to broadcast against input 0: per tensor, per axis or per block. */
static Status broadcast_parameter(const Op *op, int index, Tensor **part) {
    Ctx *cx = op->cx;
    const Shape *shape = &op->in[0]->shape;
    *part = op_input(op, index);
    if (!*part)
        return OK;
    int64_t block = op_int(op, "block_size");
    if (block < 0)
        return INVALID(cx, "block_size may not be negative");
    if ((*part)->count == 1 && (block == 0 || (*part)->shape.rank <= 1)) {
        NEED(cx, *part = tensor_reshape(cx, *part, SHAPE_SCALAR));
        return OK;
    }
    int axis = 0;
    TRY(op_axis(op, "axis", shape->rank, &axis));
    if (block > 0)
        return expand_blocks(cx, shape, axis, block, part);
    if (!shape_equal(&(*part)->shape, SHAPE(shape->dims[axis])))
        return INVALID(cx, "input %d has the shape %s, but axis %d of the data has %lld elements", index,
                       shape_text(&(*part)->shape).text, axis, (long long)shape->dims[axis]);
    NEED(cx, *part = align_at_axis(cx, *part, axis, shape->rank));
    return OK;
}

static Status begin_linear(Op *op, DType dtype, Tensor **scale, Tensor **zero) {
    TRY(op_declare(op, 0, dtype, &op->in[0]->shape));
    TRY(op_begin(op));
    TRY(broadcast_parameter(op, 1, scale));
    return broadcast_parameter(op, 2, zero);
}

static Status run_quantise(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    Tensor *scale = NULL;
    Tensor *zero = op_input(op, 2);
    DType dtype = zero ? zero->dtype : DT_U8;
    DType precision = DT_F32;
    TRY(dtype_attr(op, "output_dtype", zero ? TYPE(zero->dtype) : op->def->types, &dtype));
    TRY(dtype_attr(op, "precision", TYPES_FLOAT, &precision));
    TRY(begin_linear(op, dtype, &scale, &zero));
    if (op_int(op, "precision") || !dtype_is_float(scale->dtype)) {
        x = calc_div(cx, tensor_cast(cx, x, precision), tensor_cast(cx, scale, precision));
        scale = tensor_scalar(cx, DT_F32, 1);
    }
    if (dtype_is_float(dtype))
        return op_yield(op, 0, cast_to_minifloat(op, tensor_quantise(cx, x, scale, zero, DT_F32), dtype));
    return op_yield(op, 0, tensor_quantise(cx, x, scale, zero, dtype));
}

static Status run_dequantise(Op *op) {
    Tensor *scale = NULL;
    Tensor *zero = NULL;
    DType dtype = dtype_in(op->in[1]->dtype, TYPES_FLOAT) ? op->in[1]->dtype : DT_F32;
    TRY(dtype_attr(op, "output_dtype", TYPES_FLOAT, &dtype));
    TRY(begin_linear(op, dtype, &scale, &zero));
    return op_yield(op, 0, tensor_dequantise(op->cx, op->in[0], scale, zero, dtype));
}

static Status run_dynamic_quantise(Op *op) {
    TRY(op_declare(op, 0, DT_U8, &op->in[0]->shape));
    TRY(op_declare(op, 1, DT_F32, SHAPE_SCALAR));
    TRY(op_declare(op, 2, DT_U8, SHAPE_SCALAR));
    TRY(op_begin(op));
    Tensor *scale = NULL;
    Tensor *zero = NULL;
    TRY(op_yield(op, 0, tensor_quantise_dynamic(op->cx, op->in[0], &scale, &zero)));
    TRY(op_yield(op, 1, scale));
    return op_yield(op, 2, zero);
}

/* A QLinear operator's scale, at `index`, and the zero point after it, as scalars. */
static Status scalar_parameters(const Op *op, int index, Tensor **scale, Tensor **zero) {
    NEED(op->cx, *scale = tensor_reshape(op->cx, op->in[index], SHAPE_SCALAR));
    *zero = op_input(op, index + 1);
    if (*zero)
        NEED(op->cx, *zero = tensor_reshape(op->cx, *zero, SHAPE_SCALAR));
    return OK;
}

/* The input at `index`, dequantised by the two after it. */
static Tensor *real_input(const Op *op, int index) {
    Tensor *scale = NULL;
    Tensor *zero = NULL;
    if (scalar_parameters(op, index + 1, &scale, &zero) != OK)
        return NULL;
    return tensor_dequantise(op->cx, op->in[index], scale, zero, DT_F32);
}

/* Yields `y`, quantised by the input at `index` and the one after it. */
static Status yield_quantised(Op *op, Tensor *y, int index) {
    Tensor *scale = NULL;
    Tensor *zero = NULL;
    NEED(op->cx, y);
    TRY(scalar_parameters(op, index, &scale, &zero));
    return op_yield(op, 0, tensor_quantise(op->cx, y, scale, zero, zero ? zero->dtype : op->in[0]->dtype));
}

static Status run_qlinear_add(Op *op) {
    return yield_quantised(op, calc_add(op->cx, real_input(op, 0), real_input(op, 3)), 6);
}

static Status run_qlinear_mul(Op *op) {
    return yield_quantised(op, calc_mul(op->cx, real_input(op, 0), real_input(op, 3)), 6);
}

static Status run_qlinear_activation(Op *op) {
    Tensor *y = calc_activation(op->cx, real_input(op, 0), op->def->data, op_float(op, "alpha"), NAN);
    return yield_quantised(op, y, 3);
}

static Status run_qlinear_softmax(Op *op) {
    int axis = 0;
    TRY(op_axis(op, "axis", op->in[0]->shape.rank, &axis));
    TRY(begin_like_input(op));
    Tensor *x = real_input(op, 0);
    if (op_int(op, "opset") < 13) {
        x = flatten_from(op->cx, x, axis);
        axis = 1;
    }
    return yield_quantised(op, calc_softmax(op->cx, x, axis, false), 3);
}

static Status run_qlinear_reduce_mean(Op *op) {
    Ints axes;
    uint32_t mask = 0;
    TRY(op_ints(op, "axes", -1, &axes));
    TRY(axes_mask(op->cx, &axes, op->in[0]->shape.rank, &mask));
    Tensor *y = tensor_reduce(op->cx, real_input(op, 0), REDUCE_MEAN, axes.count ? mask : UINT32_MAX,
                              op_int(op, "keepdims"));
    return yield_quantised(op, y, 3);
}

MAP_TERNARY(choose_f32, float, a != 0 ? b : c);

static Status run_qlinear_where(Op *op) {
    Tensor *in[] = {op->in[0], real_input(op, 1), real_input(op, 4)};
    return yield_quantised(op, tensor_map(op->cx, KERNEL(choose_f32), NULL, DT_F32, in, 3), 7);
}

static Status run_qlinear_concat(Op *op) {
    size_t count = (size_t)(op->in_count - 2) / 3;
    if (count == 0 || (op->in_count - 2) % 3 != 0)
        return INVALID(op->cx, "each part must come with a scale and a zero point");
    Tensor **parts = ctx_scratch(op->cx, count, sizeof(Tensor *));
    NEED(op->cx, parts);
    for (size_t k = 0; k < count; k++)
        NEED(op->cx, parts[k] = real_input(op, 2 + 3 * (int)k));
    int axis = 0;
    TRY(op_axis(op, "axis", parts[0]->shape.rank, &axis));
    return yield_quantised(op, tensor_concat(op->cx, parts, count, axis), 0);
}

#define TYPES_CODE ((TYPES_INTEGER & ~(TYPE(DT_I64) | TYPE(DT_U64))) | TYPES_MINIFLOAT)
#define TYPES_SCALE (TYPES_FLOAT | TYPE(DT_F8E8M0) | TYPE(DT_I32))
#define LINEAR_ATTRS A_INT("axis", 1), A_INT("block_size", 0), A_INT("output_dtype", 0)

/* Later opsets only added attributes and dtypes, so one row serves them all. */
// clang-format off
#define LINEAR_ROWS(since, where) \
    {"QuantizeLinear", since, "UVT?:T", TYPES_CODE, run_quantise, \
     ATTRS(LINEAR_ATTRS, A_INT("saturate", 1), A_INT("precision", 0)), OP_MOVES | OP_QUANTISED, where, \
     .types_u = TYPES_SCALE, .types_v = TYPES_SCALE, .unaligned = ALL_INPUTS}, \
    {"DequantizeLinear", since, "TUT?:V", TYPES_CODE, run_dequantise, ATTRS(LINEAR_ATTRS), \
     OP_MOVES | OP_QUANTISED, where, .types_u = TYPES_SCALE & ~TYPE(DT_I32), .types_v = TYPES_FLOAT, \
     .unaligned = ALL_INPUTS}
#define QLINEAR(name, signature, run, attributes, ...) \
    {name, 1, signature, TYPES_BYTE, run, attributes, OP_QUANTISED, DOMAIN_MICROSOFT, __VA_ARGS__}
// clang-format on

static const OpDef rows[] = {
    LINEAR_ROWS(10, NULL),
    LINEAR_ROWS(1, DOMAIN_MICROSOFT),
    {"DynamicQuantizeLinear", 11, "r:TrT", TYPE(DT_U8), run_dynamic_quantise, NULL, OP_MOVES | OP_QUANTISED},
    QLINEAR("QLinearAdd", "TrT?TrT?rT?:T", run_qlinear_add, NULL, NULL),
    QLINEAR("QLinearMul", "TrT?TrT?rT?:T", run_qlinear_mul, NULL, NULL),
    QLINEAR("QLinearSigmoid", "TrT?rT?:T", run_qlinear_activation, NULL, "Sigmoid"),
    QLINEAR("QLinearLeakyRelu", "TrT?rT?:T", run_qlinear_activation, ATTRS(A_FLOAT("alpha", 0.01F)),
            "LeakyRelu"),
    QLINEAR("QLinearSoftmax", "TrT?rT:T", run_qlinear_softmax,
            ATTRS(A_INT("axis", -1), A_REQUIRED("opset", ATTR_INT)), NULL),
    QLINEAR("QLinearReduceMean", "TrT?rT?:T", run_qlinear_reduce_mean,
            ATTRS(A_REQUIRED("axes", ATTR_INTS), A_REQUIRED("keepdims", ATTR_INT)), NULL),
    QLINEAR("QLinearWhere", "bTrTTrTrT:T", run_qlinear_where, NULL, NULL),
    QLINEAR("QLinearConcat", "rTn*:T", run_qlinear_concat, ATTRS(A_REQUIRED("axis", ATTR_INT)), NULL),
};

OP_FAMILY(quantise_ops, rows);
