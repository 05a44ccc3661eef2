/* Operators that work along one axis: the softmax family, ArgMin and ArgMax, and running totals. */
#include <math.h>

#include "ops/op.h"
#include "tensor/activate.h"
#include "tensor/axes.h"
#include "tensor/rows.h"

/* A search for the best element of a row. As in numpy, NaN is better than any number. */
typedef struct Search {
    bool smallest, last;
    int64_t *found; /* an index for each row, if wanted */
} Search;

/* Writes a row that is 1 at the best element, and 0 elsewhere. */
#define SEARCH_ROW(name, type, is_nan)                                                                       \
    static void name(void *out, const void *in, size_t length, size_t row, const void *context) {            \
        typedef type Element;                                                                                \
        const Search *search = context;                                                                      \
        const Element *x = in;                                                                               \
        size_t best = search->last ? length - 1 : 0;                                                         \
        for (size_t step = 1; step < length && !is_nan(x[best]); step++) {                                   \
            size_t k = search->last ? length - 1 - step : step;                                              \
            if ((search->smallest ? x[k] < x[best] : x[k] > x[best]) || is_nan(x[k]))                        \
                best = k;                                                                                    \
        }                                                                                                    \
        memset(out, 0, length * sizeof(Element));                                                            \
        ((Element *)out)[best] = 1;                                                                          \
        if (search->found)                                                                                   \
            search->found[row] = (int64_t)best;                                                              \
    }

#define NEVER(x) false
SEARCH_ROW(search_f32, float, isnan);
SEARCH_ROW(search_f64, double, isnan);
SEARCH_ROW(search_i64, int64_t, NEVER);
SEARCH_ROW(search_u64, uint64_t, NEVER);

static Tensor *mark_best(Ctx *cx, Tensor *x, int axis, DType dtype, const Search *search) {
    static const RowFunction functions[] = {search_f32, search_f64, search_i64, search_u64};
    if (!x)
        return NULL;
    Lane lane = dtype_info(x->dtype)->lane;
    return tensor_map_rows(cx, x, axis, lane, dtype, functions[lane], search);
}

static Status run_arg(Op *op) {
    Tensor *x = op->in[0];
    int axis = 0;
    TRY(op_axis(op, "axis", x->shape.rank, &axis));
    Shape shape = {0};
    for (int k = 0; k < x->shape.rank; k++)
        if (k != axis || op_int(op, "keepdims"))
            shape.dims[shape.rank++] = k == axis ? 1 : x->shape.dims[k];
    Tensor *y = NULL;
    TRY(op_output(op, DT_I64, &shape, &y));
    if (y->count > 0 && x->count == 0)
        return INVALID(op->cx, "axis %d is empty, so it has no extreme element", axis);
    Search search = {strcmp(op->def->name, "ArgMin") == 0, op_int(op, "select_last_index"), y->data};
    NEED(op->cx, mark_best(op->cx, x, axis, DT_BOOL, &search));
    return OK;
}

static Status run_softmax_family(Op *op) {
    Tensor *x = op->in[0];
    int axis = 0;
    TRY(op_axis(op, "axis", x->shape.rank, &axis));
    TRY(op_begin_like_input(op));
    if (op->def->since < 13) {
        x = flatten_from(op->cx, x, axis);
        axis = 1;
    }
    if (strcmp(op->def->name, "Hardmax") == 0)
        return op_yield(op, 0, mark_best(op->cx, x, axis, op->in[0]->dtype, &(Search){0}));
    return op_yield(op, 0, calc_softmax(op->cx, x, axis, strcmp(op->def->name, "LogSoftmax") == 0));
}

typedef struct Running {
    bool product, exclusive, reverse;
} Running;

#define RUNNING_ROW(name, type)                                                                              \
    static void name(void *out, const void *in, size_t length, size_t row, const void *context) {            \
        (void)row;                                                                                           \
        typedef type Element;                                                                                \
        const Running *running = context;                                                                    \
        const Element *x = in;                                                                               \
        Element total = running->product;                                                                    \
        for (size_t step = 0; step < length; step++) {                                                       \
            size_t k = running->reverse ? length - 1 - step : step;                                          \
            Element next = running->product ? total * x[k] : total + x[k];                                   \
            ((Element *)out)[k] = running->exclusive ? total : next;                                         \
            total = next;                                                                                    \
        }                                                                                                    \
    }

RUNNING_ROW(running_f64, double);
RUNNING_ROW(running_bits, uint64_t);

static Status run_cumulative(Op *op) {
    Tensor *x = op->in[0];
    TRY(op_begin_like_input(op));
    int64_t given = 0;
    int axis = 0;
    TRY(op_scalar_int(op, 1, &given));
    TRY(shape_axis(x->shape.rank, given, &axis, &op->cx->err));
    Running running = {strcmp(op->def->name, "CumProd") == 0, op_int(op, "exclusive"), op_int(op, "reverse")};
    bool real = dtype_is_float(x->dtype);
    return op_yield(op, 0,
                    tensor_map_rows(op->cx, x, axis, real ? LANE_F64 : LANE_U64, x->dtype,
                                    real ? running_f64 : running_bits, &running));
}

static void log_sum_row(void *out, const void *in, size_t length, size_t row, const void *context) {
    (void)row, (void)context;
    const double *x = in;
    double total = -INFINITY;
    for (size_t k = 0; k < length; k++) {
        /* Equal infinities have no difference. */
        total = total == x[k] ? total + M_LN2 : fmax(total, x[k]) + log1p(exp(-fabs(total - x[k])));
        ((double *)out)[k] = total;
    }
}

static Status run_log_cum_sum_exp(Op *op) {
    Tensor *x = op->in[0];
    int axis = 0;
    TRY(op_axis(op, "axis", x->shape.rank, &axis));
    return op_yield(op, 0, tensor_map_rows(op->cx, x, axis, LANE_F64, x->dtype, log_sum_row, NULL));
}

#define ARG_ATTRS ATTRS(A_INT("axis", 0), A_INT("keepdims", 1), A_INT("select_last_index", 0))
#define CUMULATIVE_ATTRS ATTRS(A_INT("exclusive", 0), A_INT("reverse", 0))

// clang-format off
#define SOFTMAX_ROWS(name) \
    {name, 1, "T:T", TYPES_FLOAT, run_softmax_family, ATTRS(A_INT("axis", 1))}, \
    {name, 13, "T:T", TYPES_FLOAT, run_softmax_family, ATTRS(A_INT("axis", -1))}
// clang-format on

static const OpDef rows[] = {
    SOFTMAX_ROWS("Softmax"),
    SOFTMAX_ROWS("LogSoftmax"),
    SOFTMAX_ROWS("Hardmax"),
    {"ArgMin", 1, "T:l", TYPES_NUMBER, run_arg, ARG_ATTRS},
    {"ArgMax", 1, "T:l", TYPES_NUMBER, run_arg, ARG_ATTRS},
    {"CumSum", 11, "Ti:T", TYPES_NUMBER, run_cumulative, CUMULATIVE_ATTRS},
    {"CumProd", 26, "Ti:T", TYPES_NUMBER, run_cumulative, CUMULATIVE_ATTRS},
    {"LogCumSumExp", 29, "T:T", TYPES_FLOAT, run_log_cum_sum_exp, ATTRS(A_INT("axis", 0))},
};

OP_FAMILY(math_along_axis_ops, rows);
