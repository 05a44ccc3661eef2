/* The Reduce operators. */
#include <math.h>

#include "ops/op.h"
#include "tensor/activate.h"
#include "tensor/map.h"
#include "tensor/reduce.h"

/* after(reduce(before(x))); either function may be NULL. */
typedef struct Reducer {
    Reduction reduction;
    Tensor *(*before)(Ctx *cx, Tensor *x);
    Tensor *(*after)(Ctx *cx, Tensor *x);
} Reducer;

static Tensor *squares(Ctx *cx, Tensor *x) {
    return calc_mul(cx, x, x);
}

/* Declares the output, begins, and gives the axes. */
static Status begin_reduction(Op *op, uint32_t *mask) {
    Tensor *x = op->in[0];
    bool keep_dims = op_int(op, "keepdims");
    const Tensor *given = op_input(op, 1);

    if (given && value_is_abstract(given) && keep_dims) {
        Shape vague = x->shape;
        for (int k = 0; k < vague.rank; k++)
            vague.dims[k] = vague.dims[k] == 1 ? 1 : DIM_UNKNOWN;
        TRY(op_declare(op, 0, x->dtype, &vague));
    }
    TRY(op_reduced_axes(op, 1, mask));
    Tensor *y =
        tensor_reduce(op->cx, tensor_abstract(op->cx, x->dtype, &x->shape), REDUCE_SUM, *mask, keep_dims);
    NEED(op->cx, y);
    return op_begin_as(op, x->dtype, &y->shape);
}

static Status run_reduce(Op *op) {
    const Reducer *reducer = op->def->data;
    Ctx *cx = op->cx;
    uint32_t axes = 0;
    TRY(begin_reduction(op, &axes));
    Tensor *x = op->in[0];
    if (reducer->before || reducer->after)
        x = reducer->after && !dtype_is_float(x->dtype) ? tensor_cast(cx, x, DT_F64) : tensor_widen(cx, x);
    if (reducer->before)
        x = reducer->before(cx, x);
    Tensor *y = tensor_reduce(cx, x, reducer->reduction, axes, true);
    return op_yield(op, 0, reducer->after ? reducer->after(cx, y) : y);
}

MAP_FLOATS(MAP_UNARY, finite_or_zero, isfinite(a) ? a : 0);

static Status run_log_sum_exp(Op *op) {
    Ctx *cx = op->cx;
    uint32_t axes = 0;
    TRY(begin_reduction(op, &axes));
    Tensor *x =
        dtype_is_float(op->in[0]->dtype) ? tensor_widen(cx, op->in[0]) : tensor_cast(cx, op->in[0], DT_F64);
    Tensor *largest = tensor_reduce(cx, x, REDUCE_MAX, axes, true);
    Tensor *shift = map_unary(cx, KERNEL(finite_or_zero_f32, finite_or_zero_f64), NULL, largest);
    Tensor *sum = tensor_reduce(cx, calc_exp(cx, calc_sub(cx, x, shift)), REDUCE_SUM, axes, true);
    return op_yield(op, 0, calc_add(cx, calc_log(cx, sum), shift));
}

/* The axes were an attribute, and are an input from opset `moved` on. */
// clang-format off
#define REDUCE_ROWS(name, moved, types, run, reducer) \
    {name, 1, "T:T", types, run, ATTRS(A_OPTIONAL("axes", ATTR_INTS), A_INT("keepdims", 1)), .data = (reducer)}, \
    {name, moved, "Tl?:T", types, run, ATTRS(A_INT("keepdims", 1), A_INT("noop_with_empty_axes", 0)), \
     .data = (reducer)}
#define REDUCE(name, moved, types, ...) REDUCE_ROWS(name, moved, types, run_reduce, (&(const Reducer){__VA_ARGS__}))
// clang-format on

static const OpDef rows[] = {
    REDUCE("ReduceSum", 13, TYPES_NUMBER, REDUCE_SUM),
    REDUCE("ReduceMean", 18, TYPES_NUMBER, REDUCE_MEAN),
    REDUCE("ReduceProd", 18, TYPES_NUMBER, REDUCE_PRODUCT),
    REDUCE("ReduceMin", 18, TYPES_NUMBER | TYPE(DT_BOOL), REDUCE_MIN),
    REDUCE("ReduceMax", 18, TYPES_NUMBER | TYPE(DT_BOOL), REDUCE_MAX),
    REDUCE("ReduceL1", 18, TYPES_NUMBER, REDUCE_SUM, calc_abs),
    REDUCE("ReduceL2", 18, TYPES_NUMBER, REDUCE_SUM, squares, calc_sqrt),
    REDUCE("ReduceSumSquare", 18, TYPES_NUMBER, REDUCE_SUM, squares),
    REDUCE("ReduceLogSum", 18, TYPES_NUMBER, REDUCE_SUM, NULL, calc_log),
    REDUCE_ROWS("ReduceLogSumExp", 18, TYPES_NUMBER, run_log_sum_exp, NULL),
};

OP_FAMILY(math_reduction_ops, rows);
