/* Sequences and optionals. In inference a sequence is abstract if its length is not known; otherwise it
 * holds its items, which may be abstract themselves. */
#include <inttypes.h>

#include "ops/op.h"
#include "tensor/take.h"

static Status yield_open_sequence(Op *op, DType dtype) {
    return op_yield(op, 0, value_sequence(op->cx, dtype, NULL, 0));
}

static Status run_sequence_empty(Op *op) {
    DType dtype = DT_F32;
    TRY(op_dtype(op, "dtype", TYPES_ALL, &dtype));
    return op_yield(op, 0, value_sequence(op->cx, dtype, (Value *[]){NULL}, 0));
}

static Status run_sequence_construct(Op *op) {
    return op_yield(op, 0, value_sequence(op->cx, op->in[0]->dtype, op->in, (size_t)op->in_count));
}

static Status run_sequence_length(Op *op) {
    int64_t length = value_is_abstract(op->in[0]) ? DIM_UNKNOWN : (int64_t)op->in[0]->count;
    return op_yield(op, 0, tensor_from(op->cx, DT_I64, SHAPE_SCALAR, &length));
}

/* Whether inference lacks the sequence's length, or the position that input `index` gives. */
static bool position_is_open(const Op *op, int index) {
    return value_is_abstract(op->in[0]) || (op_input(op, index) && value_is_abstract(op->in[index]));
}

/* The position in input `index`, else the last one. An insertion may also go at the very end. */
static Status read_position(Op *op, int index, bool inserting, size_t *position) {
    int64_t count = (int64_t)op->in[0]->count, given = inserting ? count : -1;
    TRY(op_scalar_int(op, index, &given));
    if (!inserting || given != count)
        TRY(index_resolve(op->cx, given, count, &given));
    *position = (size_t)given;
    return OK;
}

/* What all the items have in common, for inference. */
static Shape shape_of_any_item(const Value *sequence) {
    Shape shape = sequence->count ? sequence->items[0]->shape : *SHAPE_UNKNOWN;
    for (size_t k = 1; k < sequence->count; k++) {
        const Shape *other = &sequence->items[k]->shape;
        if (other->rank != shape.rank)
            return *SHAPE_UNKNOWN;
        for (int axis = 0; axis < shape.rank; axis++)
            if (other->dims[axis] != shape.dims[axis])
                shape.dims[axis] = DIM_UNKNOWN;
    }
    return shape;
}

static Status run_sequence_at(Op *op) {
    const Value *sequence = op->in[0];
    if (position_is_open(op, 1)) {
        Shape shape = shape_of_any_item(sequence);
        return op_declare(op, 0, sequence->dtype, &shape);
    }
    size_t position;
    TRY(read_position(op, 1, false, &position));
    return op_yield(op, 0, sequence->items[position]);
}

/* Yields input 0 with `item` put in at the position, or with the item there taken out if it is NULL. */
static Status yield_edited(Op *op, DType dtype, size_t position, Value *item) {
    const Value *sequence = op->in[0];
    Value **items = ctx_scratch(op->cx, sequence->count + 1, sizeof(Value *));
    NEED(op->cx, items);
    size_t count = 0;
    for (size_t k = 0; k <= sequence->count; k++) {
        if (k == position && item)
            items[count++] = item;
        if (k < sequence->count && (k != position || item))
            items[count++] = sequence->items[k];
    }
    return op_yield(op, 0, value_sequence(op->cx, dtype, items, count));
}

static Status run_sequence_insert(Op *op) {
    DType have = op->in[0]->dtype, dtype = op->in[1]->dtype;
    if (have && dtype && have != dtype && op->in[0]->count)
        return INVALID(op->cx, "a sequence of %s cannot take %s", dtype_name(have), dtype_name(dtype));
    if (position_is_open(op, 2))
        return yield_open_sequence(op, dtype);
    size_t position;
    TRY(read_position(op, 2, true, &position));
    if (position == op->in[0]->count)
        return op_yield(op, 0, value_sequence_append(op->cx, op->in[0], op->in[1]));
    return yield_edited(op, dtype, position, op->in[1]);
}

static Status run_sequence_erase(Op *op) {
    if (position_is_open(op, 1))
        return yield_open_sequence(op, op->in[0]->dtype);
    size_t position;
    TRY(read_position(op, 1, false, &position));
    return yield_edited(op, op->in[0]->dtype, position, NULL);
}

static Status run_split_to_sequence(Op *op) {
    enum { MOST_INFERRED_ITEMS = 1024 };
    Ctx *cx = op->cx;
    Tensor *x = op->in[0], *split = op_input(op, 1);
    int axis;
    TRY(op_axis(op, "axis", x->shape.rank, &axis));
    int64_t dim = x->shape.dims[axis], each = 1, start = 0;
    if (!dim_known(dim) || (split && value_is_abstract(split)))
        return yield_open_sequence(op, x->dtype);
    bool listed = split && split->shape.rank > 0;
    if (!listed)
        TRY(op_scalar_int(op, 1, &each));
    if (each < 1)
        return INVALID(cx, "split must be positive, not %" PRId64, each);
    size_t count = listed ? split->count : (size_t)(dim / each + (dim % each > 0));
    if (op->inferring && count > MOST_INFERRED_ITEMS)
        return yield_open_sequence(op, x->dtype);

    Shape squeezed = x->shape;
    TRY(shape_splice(&squeezed, axis, axis + 1, SHAPE_SCALAR, &cx->err));
    Value **items = ctx_scratch(cx, count, sizeof(Value *));
    NEED(cx, items);
    for (size_t k = 0; k < count; k++) {
        int64_t length = listed ? tensor_get_int(split, k) : MIN(each, dim - start);
        if (length < 0 || length > dim - start)
            return INVALID(cx, "the sizes in split do not add up to %" PRId64, dim);
        items[k] = tensor_narrow(cx, x, axis, start, length);
        if (!split && !op_int(op, "keepdims"))
            items[k] = tensor_reshape(cx, items[k], &squeezed);
        NEED(cx, items[k]);
        start += length;
    }
    if (start != dim)
        return INVALID(cx, "the sizes in split do not add up to %" PRId64, dim);
    return op_yield(op, 0, value_sequence(cx, x->dtype, items, count));
}

static Status run_concat_from_sequence(Op *op) {
    const Value *sequence = op->in[0];
    if (value_is_abstract(sequence))
        return op_declare(op, 0, sequence->dtype, SHAPE_UNKNOWN);
    Tensor **parts = ctx_scratch(op->cx, sequence->count, sizeof(Tensor *));
    NEED(op->cx, parts);
    bool stacks = op_int(op, "new_axis");
    int axis = 0;
    for (size_t k = 0; k < sequence->count; k++) {
        Shape shape = sequence->items[k]->shape;
        if (sequence->items[k]->kind != VALUE_TENSOR)
            return INVALID(op->cx, "the sequence must hold tensors");
        if (shape.rank == RANK_UNKNOWN)
            return op_declare(op, 0, sequence->dtype, SHAPE_UNKNOWN);
        TRY(op_axis(op, "axis", shape.rank + stacks, &axis));
        if (stacks)
            TRY(shape_splice(&shape, axis, axis, SHAPE(1), &op->cx->err));
        NEED(op->cx, parts[k] = tensor_reshape(op->cx, sequence->items[k], &shape));
    }
    return op_yield(op, 0, tensor_concat(op->cx, parts, sequence->count, axis));
}

static Status run_optional(Op *op) {
    if (op_input(op, 0))
        return op_yield(op, 0, op->in[0]);
    return op_yield(op, 0, value_none(op->cx));
}

static Status run_optional_has_element(Op *op) {
    Tensor *y;
    TRY(op_output(op, DT_BOOL, SHAPE_SCALAR, &y));
    tensor_set(y, 0, op_input(op, 0) && op->in[0]->kind != VALUE_NONE);
    return OK;
}

static Status run_optional_get_element(Op *op) {
    if (op->in[0]->kind != VALUE_NONE)
        return op_yield(op, 0, op->in[0]);
    /* Inference also visits the branch that a check for an element guards. */
    return op->inferring ? OK : INVALID(op->cx, "the optional is empty");
}

static const OpDef rows[] = {
    {"SequenceEmpty", 11, ":q", 0, run_sequence_empty, ATTRS(A_INT("dtype", DT_F32))},
    {"SequenceConstruct", 11, "TT*:q", TYPES_ALL, run_sequence_construct, NULL, OP_ANY_RANK},
    {"SequenceLength", 11, "q:l", 0, run_sequence_length, NULL, OP_SHAPE_ONLY | OP_ANY_RANK},
    {"SequenceAt", 11, "qi:t", 0, run_sequence_at, NULL, OP_ANY_RANK},
    {"SequenceInsert", 11, "qti?:q", 0, run_sequence_insert, NULL, OP_ANY_RANK},
    {"SequenceErase", 11, "qi?:q", 0, run_sequence_erase, NULL, OP_ANY_RANK},
    {"SplitToSequence", 11, "ti?:q", 0, run_split_to_sequence, ATTRS(A_INT("axis", 0), A_INT("keepdims", 1))},
    {"ConcatFromSequence", 11, "q:t", 0, run_concat_from_sequence,
     ATTRS(A_REQUIRED("axis", ATTR_INT), A_INT("new_axis", 0))},
    {"Optional", 15, "v?:v", 0, run_optional, ATTRS(A_OPTIONAL("type", ATTR_TYPE)), OP_ANY_RANK},
    {"OptionalHasElement", 15, "v?:b", 0, run_optional_has_element, NULL, OP_ANY_RANK},
    {"OptionalGetElement", 15, "v:v", 0, run_optional_get_element, NULL, OP_MOVES | OP_ANY_RANK},
};

OP_FAMILY(layout_sequence_ops, rows);
