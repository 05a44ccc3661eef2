/* GatherBlockQuantized: looks rows up in a quantised table, and dequantises only those. */
#include <math.h>

#include "ops/expect.h"
#include "ops/quantised/packing.h"
#include "tensor/axes.h"
#include "tensor/map.h"
#include "tensor/quantise.h"
#include "tensor/take.h"

typedef struct BlockTable {
    Quantised parts;
    Shape shape; /* in values, of which a uint8 may hold several */
    int gather_axis, block_axis;
    int64_t block, blocks;
    size_t bits; /* of a value in a uint8; 0 for other dtypes */
} BlockTable;

static Status check_parameters(Ctx *cx, const BlockTable *t) {
    const Quantised *q = &t->parts;
    Shape shape = t->shape;
    shape.dims[t->block_axis] = t->blocks;
    if (dtype_is_float(q->values->dtype)) {
        if (q->zero)
            return INVALID(cx, "data of %s takes no zero points", dtype_name(q->values->dtype));
        for (int k = 0; k < MIN(shape.rank, q->scale->shape.rank); k++)
            shape.dims[k] = k != t->block_axis && q->scale->shape.dims[k] == 1 ? 1 : shape.dims[k];
    }
    TRY(expect_shape(cx, q->scale, "scales", &shape));
    if (t->bits && dim_known(t->blocks))
        shape.dims[t->block_axis] = (int64_t)divide_up((size_t)t->blocks * t->bits, 8);
    return expect_shape(cx, q->zero, "zero_points", &shape);
}

static Status table_read(const Op *op, BlockTable *t) {
    Ctx *cx = op->cx;
    Tensor *data = op->in[0];
    *t = (BlockTable){{data, op->in[2], op_input(op, 3)}, data->shape};
    TRY(op_axis(op, "gather_axis", t->shape.rank, &t->gather_axis));
    TRY(op_axis(op, "quantize_axis", t->shape.rank, &t->block_axis));
    TRY(op_count(op, "block_size", dtype_is_float(data->dtype) ? 0 : 1, &t->block));
    int64_t bits = op_int(op, "bits"), *length = &t->shape.dims[t->block_axis];
    if (data->dtype == DT_U8) {
        if (bits != 2 && bits != 4 && bits != 8)
            return INVALID(cx, "bits must be 2, 4 or 8");
        if (t->block_axis != t->shape.rank - 1 || t->gather_axis == t->block_axis)
            return INVALID(cx, "for uint8 data, quantize_axis must be the last, and gather_axis another");
        t->bits = (size_t)bits;
        *length = dim_mul(*length, 8 / bits);
    } else if (!dtype_is_float(data->dtype) && bits != 4) {
        return INVALID(cx, "bits must be 4 for %s data", dtype_name(data->dtype));
    }
    if (!t->block)
        t->block = dim_known(*length) ? MAX(*length, 1) : 1;
    t->blocks = dim_known(*length) ? (int64_t)divide_up((size_t)*length, (size_t)t->block) : DIM_UNKNOWN;
    return check_parameters(cx, t);
}

/* The first `length` codes of each row of bytes, a byte each. */
static Tensor *spread_codes(Ctx *cx, const Tensor *x, size_t bits, int64_t length) {
    if (!x)
        return NULL;
    Shape shape = x->shape;
    size_t width = (size_t)shape.dims[shape.rank - 1];
    shape.dims[shape.rank - 1] = length;
    Tensor *y = tensor_new(cx, DT_U8, &shape);
    for (size_t row = 0; y && length && row < y->count / (size_t)length; row++) {
        const uint8_t *bytes = (const uint8_t *)x->data + row * width;
        uint8_t *codes = (uint8_t *)y->data + row * (size_t)length;
        for (size_t k = 0; k < (size_t)length; k++)
            codes[k] = (uint8_t)packed_code(bytes, bits, k);
    }
    return y;
}

/* Leaves a code and its parameters for each element. */
static Status table_spread(Ctx *cx, BlockTable *t) {
    Quantised *q = &t->parts;
    int64_t length = t->shape.dims[t->block_axis];
    if (t->bits)
        NEED(cx, q->values = spread_codes(cx, q->values, t->bits, length));
    if (t->bits && q->zero)
        NEED(cx, q->zero = spread_codes(cx, q->zero, t->bits, t->blocks));
    if (q->zero)
        NEED(cx, q->zero = tensor_repeat_blocks(cx, q->zero, t->block_axis, t->block, length));
    else if (t->bits)
        NEED(cx, q->zero = tensor_scalar(cx, DT_U8, 1 << (t->bits - 1)));
    NEED(cx, q->scale = tensor_repeat_blocks(cx, q->scale, t->block_axis, t->block, length));
    return OK;
}

/* Makes it the table of these places alone, which it then uses up. */
static Status table_take(Ctx *cx, BlockTable *t, int64_t *places, size_t count) {
    Quantised *q = &t->parts;
    int axis = t->gather_axis;
    bool shares_scale = axis != t->block_axis && q->scale->shape.dims[axis] != t->shape.dims[axis];
    NEED(cx, q->values = tensor_take(cx, q->values, axis, places, count));
    t->shape.dims[axis] = (int64_t)count;
    if (axis == t->block_axis) {
        for (size_t k = 0; k < count; k++)
            places[k] /= t->block;
        t->block = 1;
    }
    if (!shares_scale)
        NEED(cx, q->scale = tensor_take(cx, q->scale, axis, places, count));
    if (q->zero)
        NEED(cx, q->zero = tensor_take(cx, q->zero, axis, places, count));
    return OK;
}

MAP_BINARY(zero_unless, float, b != 0 ? a : 0);

/* Unlike Gather, this gives zeros for an index that is out of range. */
static Status run_gather_block_quantized(Op *op) {
    Ctx *cx = op->cx;
    const Tensor *indices = op->in[1];
    BlockTable t;
    TRY(table_read(op, &t));
    Shape shape = t.shape;
    TRY(shape_splice(&shape, t.gather_axis, t.gather_axis + 1, &indices->shape, &cx->err));
    TRY(op_begin_as(op, t.parts.scale->dtype, &shape));
    if (!t.parts.values->count)
        return op_yield(op, 0, tensor_zeros(cx, DT_F32, &shape));

    int64_t length = t.shape.dims[t.gather_axis], *places = ctx_scratch(cx, indices->count, sizeof *places);
    Tensor *valid = tensor_new(cx, DT_BOOL, SHAPE((int64_t)indices->count));
    NEED(cx, places && valid);
    for (size_t k = 0; k < indices->count; k++) {
        int64_t index = tensor_get_int(indices, k);
        bool within = index >= -length && index < length;
        places[k] = !within ? 0 : index < 0 ? index + length : index;
        tensor_set(valid, k, within);
    }
    TRY(table_take(cx, &t, places, indices->count));
    TRY(table_spread(cx, &t));
    Tensor *rows = tensor_dequantise(cx, t.parts.values, t.parts.scale, t.parts.zero, DT_F32);
    valid = align_at_axis(cx, valid, t.gather_axis, t.shape.rank);
    return op_yield(op, 0, map_binary(cx, KERNEL(zero_unless), rows, valid));
}

/* The gap above a float with p[0] fraction bits, or p[1] among the subnormals, times the scale. */
MAP_BINARY(float_step, float, fabsf(b) * (a == 0 ? p[1] : MAX(p[1], ldexp(1, ilogbf(a) - (int)p[0]))));

static Status table_unpack(const Op *op, int index, bool steps, Tensor **result) {
    Ctx *cx = op->cx;
    BlockTable t;
    (void)index;
    TRY(table_read(op, &t));
    TRY(table_spread(cx, &t));
    const Quantised *q = &t.parts;
    DType dtype = q->values->dtype;
    if (!steps) {
        *result = tensor_dequantise(cx, q->values, q->scale, q->zero, DT_F32);
    } else if (dtype_is_float(dtype)) {
        const Tensor *least = tensor_from(cx, dtype, SHAPE_SCALAR, &(uint8_t){1});
        NEED(cx, least);
        const double params[] = {dtype_info(dtype)->mantissa, tensor_get(least, 0)};
        *result = tensor_map(cx, KERNEL(float_step), params, DT_F32, (Tensor *[]){q->values, q->scale}, 2);
    } else {
        *result = calc_abs(cx, tensor_cast(cx, q->scale, DT_F32));
    }
    NEED(cx, *result);
    return OK;
}

static Status table_open(const Op *op, int index, PackedWeight *weight) {
    TRY(table_unpack(op, index, false, &weight->values));
    return table_unpack(op, index, true, &weight->steps);
}

static const OpDef rows[] = {
    {"GatherBlockQuantized", 1, "TiUT?:U",
     TYPE(DT_I4) | TYPE(DT_U4) | TYPE(DT_U8) | (TYPES_MINIFLOAT & ~TYPE(DT_F8E8M0)),
     run_gather_block_quantized,
     ATTRS(A_INT("bits", 4), A_INT("block_size", 128), A_INT("gather_axis", 0), A_INT("quantize_axis", 1)),
     OP_QUANTISED | OP_PACKED, DOMAIN_MICROSOFT, &(const Packing){1 << 0, table_open},
     TYPES_FLOAT & ~TYPE(DT_F64), .unaligned = ALL_INPUTS},
};

OP_FAMILY(quantised_gather_ops, rows);
