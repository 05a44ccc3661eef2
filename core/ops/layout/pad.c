/* Padding, and cropping as negative padding. */
#include <inttypes.h>

#include "ops/op.h"
#include "tensor/take.h"

typedef enum PadMode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

typedef struct Padding {
    int64_t before[MAX_RANK], after[MAX_RANK];
} Padding;

/* Cuts off what negative pads remove, and leaves only the pads that add. */
static Tensor *pad_crop(Ctx *cx, Tensor *x, Padding *pads, const Shape *padded) {
    for (int k = 0; x && k < x->shape.rank; k++) {
        int64_t dim = x->shape.dims[k], start = MIN(-MIN(pads->before[k], 0), dim);
        int64_t length = MAX(dim - start + MIN(pads->after[k], 0), 0);
        pads->before[k] = MIN(MAX(pads->before[k], 0), padded->dims[k]);
        if (length != dim)
            x = tensor_narrow(cx, x, k, start, length);
    }
    return x;
}

static Tensor *pad_with_constant(Ctx *cx, const Tensor *x, const Padding *pads, const Shape *shape,
                                 const Tensor *value) {
    Tensor *y = value ? tensor_full(cx, value, shape) : tensor_zeros(cx, x->dtype, shape);
    if (!y || !x->count)
        return y;
    Strides to, from;
    shape_strides(shape, to.of);
    shape_strides(&x->shape, from.of);
    int64_t offset = 0;
    for (int k = 0; k < shape->rank; k++)
        offset += pads->before[k] * to.of[k];
    move_strided(cx, dtype_size(x->dtype), &x->shape, tensor_at(y, (size_t)offset), &to, x->data, &from);
    return y;
}

/* Where a place that may lie outside [0, dim) reads from. */
static int64_t pad_source(PadMode mode, int64_t place, int64_t dim) {
    if (mode == PAD_EDGE || dim == 1)
        return MAX(0, MIN(place, dim - 1));
    int64_t period = mode == PAD_WRAP ? dim : 2 * (dim - 1);
    place = (place % period + period) % period;
    return place < dim ? place : period - place;
}

static Tensor *pad_with_elements(Ctx *cx, Tensor *x, const Padding *pads, const Shape *shape, PadMode mode) {
    for (int k = 0; x && k < shape->rank; k++) {
        size_t count = (size_t)shape->dims[k];
        if (shape->dims[k] == x->shape.dims[k])
            continue;
        int64_t *places = ctx_scratch(cx, count, sizeof *places);
        if (!places)
            return NULL;
        for (size_t at = 0; at < count; at++)
            places[at] = pad_source(mode, (int64_t)at - pads->before[k], x->shape.dims[k]);
        x = tensor_take(cx, x, k, places, count);
    }
    return x;
}

/* A NULL value pads with zeros. */
static Status yield_padded(Op *op, Padding *pads, const Shape *shape, PadMode mode, const Tensor *value) {
    TRY(op_begin_as(op, op->in[0]->dtype, shape));
    Tensor *x = pad_crop(op->cx, op->in[0], pads, shape);
    NEED(op->cx, x);
    if (mode == PAD_CONSTANT || shape_product(shape, 0, shape->rank) == 0)
        return op_yield(op, 0, pad_with_constant(op->cx, x, pads, shape, value));
    if (!x->count)
        return INVALID(op->cx, "an empty tensor can be padded only with a constant");
    return op_yield(op, 0, pad_with_elements(op->cx, x, pads, shape, mode));
}

/* Far beyond any tensor's size, and small enough to add without overflow. */
static Status check_extent(Op *op, int64_t extent) {
    if (extent < -(INT64_MAX >> 8) || extent > INT64_MAX >> 8)
        return FAIL(&op->cx->err, ERR_LIMIT, "a size of %" PRId64 " is too large", extent);
    return OK;
}

static Status read_pads(Op *op, const Axes *axes, Padding *pads, Shape *shape) {
    Ints list;
    TRY(op_ints(op, "pads", 1, &list));
    if (list.count != 2 * (size_t)axes->count)
        return INVALID(op->cx, "pads has %zu values for %d axes; it needs two for each", list.count,
                       axes->count);
    for (int k = 0; k < axes->count; k++) {
        int axis = axes->of[k];
        TRY(check_extent(op, pads->before[axis] = list.items[k]));
        TRY(check_extent(op, pads->after[axis] = list.items[axes->count + k]));
        shape->dims[axis] = dim_add(shape->dims[axis], pads->before[axis] + pads->after[axis]);
    }
    return OK;
}

static Status run_pad(Op *op) {
    Shape shape = op->in[0]->shape;
    Padding pads = {0};
    Ints list;
    Axes axes;
    int mode;
    TRY(op_choice(op, "mode", (const char *[]){"constant", "reflect", "edge", "wrap", NULL}, &mode));
    TRY(op_declare_open(op, UINT32_MAX));
    TRY(op_ints(op, NULL, 3, &list));
    TRY(axes_resolve(op->cx, &list, shape.rank, &axes));
    TRY(op_declare_open(op, axes.mask));
    TRY(read_pads(op, &axes, &pads, &shape));
    const Tensor *value = op_input(op, 2);
    if (op_attr(op, "value"))
        NEED(op->cx, value = tensor_scalar(op->cx, op->in[0]->dtype, op_float(op, "value")));
    return yield_padded(op, &pads, &shape, (PadMode)mode, value);
}

static Status run_center_crop_pad(Op *op) {
    Shape shape = op->in[0]->shape;
    Padding pads = {0};
    Ints list, sizes;
    Axes axes;
    TRY(op_ints(op, "axes", -1, &list));
    TRY(axes_resolve(op->cx, &list, shape.rank, &axes));
    TRY(op_declare_open(op, axes.mask));
    TRY(op_ints(op, NULL, 1, &sizes));
    if (sizes.count != (size_t)axes.count)
        return INVALID(op->cx, "shape has %zu values for %d axes", sizes.count, axes.count);
    for (int k = 0; k < axes.count; k++) {
        int axis = axes.of[k];
        TRY(check_extent(op, sizes.items[k]));
        int64_t growth = sizes.items[k] - shape.dims[axis];
        pads.before[axis] = growth / 2;
        pads.after[axis] = growth - growth / 2;
        shape.dims[axis] = sizes.items[k];
    }
    return yield_padded(op, &pads, &shape, PAD_CONSTANT, NULL);
}

static const OpDef rows[] = {
    {"Pad", 2, "T:T", TYPES_NUMBER, run_pad,
     ATTRS(A_STRING("mode", "constant"), A_REQUIRED("pads", ATTR_INTS), A_FLOAT("value", 0)), .unaligned = 1},
    {"Pad", 11, "TlT?i?:T", TYPES_ALL, run_pad, ATTRS(A_STRING("mode", "constant")), .unaligned = 1},
    {"CenterCropPad", 18, "Ti:T", TYPES_ALL, run_center_crop_pad, ATTRS(A_OPTIONAL("axes", ATTR_INTS)),
     .unaligned = 1},
};

OP_FAMILY(layout_pad_ops, rows);
