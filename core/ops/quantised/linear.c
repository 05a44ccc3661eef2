/* QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear. */
#include "ops/math/cast.h"
#include "tensor/axes.h"
#include "tensor/quantise.h"
#include "tensor/take.h"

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
    NEED(cx, *part = tensor_repeat_blocks(cx, *part, axis, block, length));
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
    TRY(op_begin_as(op, dtype, &op->in[0]->shape));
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
    TRY(op_dtype(op, "output_dtype", zero ? TYPE(zero->dtype) : op->def->types, &dtype));
    TRY(op_dtype(op, "precision", TYPES_FLOAT, &precision));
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
    TRY(op_dtype(op, "output_dtype", TYPES_FLOAT, &dtype));
    TRY(begin_linear(op, dtype, &scale, &zero));
    return op_yield(op, 0, tensor_dequantise(op->cx, op->in[0], scale, zero, dtype));
}

static Status run_dynamic_quantise(Op *op) {
    TRY(op_declare(op, 0, DT_U8, &op->in[0]->shape));
    TRY(op_declare(op, 1, DT_F32, SHAPE_SCALAR));
    TRY(op_declare(op, 2, DT_U8, SHAPE_SCALAR));
    TRY(op_begin(op));
    Quantised y;
    TRY(tensor_quantise_dynamic(op->cx, op->in[0], &y));
    TRY(op_yield(op, 0, y.values));
    TRY(op_yield(op, 1, y.scale));
    return op_yield(op, 2, y.zero);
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
// clang-format on

static const OpDef rows[] = {
    LINEAR_ROWS(10, NULL),
    LINEAR_ROWS(1, DOMAIN_MICROSOFT),
    {"DynamicQuantizeLinear", 11, "r:TrT", TYPE(DT_U8), run_dynamic_quantise, NULL, OP_MOVES | OP_QUANTISED},
};

OP_FAMILY(quantised_linear_ops, rows);
