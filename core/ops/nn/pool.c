/* Pools: windowed, global and quantised, and MaxUnpool. */
#include <inttypes.h>
#include <math.h>

#include "ops/expect.h"
#include "ops/nn/sliding.h"
#include "ops/quantised/qlinear.h"
#include "tensor/axes.h"
#include "tensor/map.h"
#include "tensor/reduce.h"
#include "tensor/sweep.h"

/* Each window's sum or maximum, as float32 or float64. */
static Tensor *pool(Ctx *cx, Window *window, Tensor *x, bool max) {
    if (!x)
        return NULL;
    double lowest = dtype_is_float(x->dtype) ? -INFINITY : dtype_info(x->dtype)->lowest;
    Shape shape = window_output_shape(window, x->shape.dims[0], x->shape.dims[1]);
    x = tensor_cast(cx, x, x->dtype == DT_F64 ? DT_F64 : DT_F32);
    if (x && value_is_abstract(x))
        return tensor_abstract(cx, x->dtype, &shape);
    Tensor *y = x ? tensor_new(cx, x->dtype, &shape) : NULL;
    if (!y || !y->count)
        return y;
    if (window_prepare(cx, window) != OK)
        return NULL;
    return window_sweep(cx, window, &(Sweep){x, y, .max = max, max ? lowest : 0}) == OK ? y : NULL;
}

static Status begin_pool(Op *op, Window *window) {
    const Tensor *x = op->in[0];
    TRY(window_read(op, &x->shape, NULL, window));
    Shape shape = window_output_shape(window, x->shape.dims[0], x->shape.dims[1]);
    TRY(op_declare(op, 0, x->dtype, &shape));
    TRY(op_declare(op, 1, DT_I64, &shape));
    return op_begin(op);
}

static size_t column_major(const Window *window, size_t place) {
    size_t reversed = 0;
    for (int k = window->rank - 1; k >= 0; k--) {
        size_t size = (size_t)window->axes[k].input;
        reversed = reversed * size + place % size;
        place /= size;
    }
    return reversed;
}

/* The place in x of the first input that has the value of output `index`; -1 for a window of padding. */
static int64_t find_maximum(const Window *window, const Tensor *x, const Tensor *y, size_t index,
                            bool by_columns) {
    size_t base = index / window->outputs * window->inputs;
    size_t row = index % window->outputs / window->width, column = index % window->width;
    double greatest = tensor_get(y, index);
    for (size_t tap = 0; tap < window->taps; tap++) {
        const WindowRun *run = &window->runs[tap * window->rows + row];
        if (column < run->first || column >= run->end)
            continue;
        size_t place = run->source + (column - run->first) * window->step;
        double value = tensor_get(x, base + place);
        if (value == greatest || isnan(value))
            return (int64_t)(base + (by_columns ? column_major(window, place) : place));
    }
    return -1;
}

static Status run_max_pool(Op *op) {
    Window window;
    TRY(begin_pool(op, &window));
    Tensor *y = pool(op->cx, &window, op->in[0], true);
    TRY(op_yield(op, 0, y));
    if (!op_wants(op, 1))
        return OK;
    Tensor *indices = tensor_new(op->cx, DT_I64, &y->shape);
    NEED(op->cx, indices);
    bool by_columns = op_int(op, "storage_order");
    for (size_t k = 0; k < y->count; k++)
        ((int64_t *)indices->data)[k] = find_maximum(&window, op->in[0], y, k, by_columns);
    return op_yield(op, 1, indices);
}

static Status run_nhwc_max_pool(Op *op) {
    Ctx *cx = op->cx;
    Window window;
    Tensor *x = channels_to_front(cx, op->in[0]);
    NEED(cx, x);
    TRY(window_read(op, &x->shape, NULL, &window));
    return op_yield(op, 0, channels_to_back(cx, tensor_cast(cx, pool(cx, &window, x, true), x->dtype)));
}

/* How many elements each window averages: the same pool over ones. Padding may count, but not the
 * overhang that ceil_mode adds. */
static Tensor *window_sizes(Ctx *cx, Window window, DType dtype, bool count_padding) {
    for (int k = 0; count_padding && k < window.rank; k++) {
        WindowAxis *axis = &window.axes[k];
        axis->input += axis->before + axis->after;
        axis->before = axis->after = 0;
    }
    Shape plane = window_input_shape(&window, 1, 1);
    Tensor *one = tensor_scalar(cx, dtype, 1);
    return calc_max(cx, pool(cx, &window, tensor_expand(cx, one, &plane), false), one);
}

static Tensor *average_pool(const Op *op, Window *window, Tensor *x) {
    Tensor *sums = pool(op->cx, window, x, false);
    if (!sums || !sums->count)
        return sums;
    return calc_div(op->cx, sums,
                    window_sizes(op->cx, *window, sums->dtype, op_int(op, "count_include_pad")));
}

static Status run_average_pool(Op *op) {
    Window window;
    TRY(begin_pool(op, &window));
    return op_yield(op, 0, average_pool(op, &window, op->in[0]));
}

MAP_UNARY(power_f64, double, pow(fabs(a), p[0]));

static Tensor *magnitude_power(Ctx *cx, Tensor *x, double exponent) {
    return tensor_map(cx, KERNEL(.f64 = power_f64), &exponent, DT_F64, &x, 1);
}

/* It was a float in opset 1. */
static Status read_p(const Op *op, double *p) {
    const Attr *attr = op_attr(op, "p");
    *p = attr->kind == ATTR_FLOAT ? attr->f : (double)attr->i;
    return *p > 0 ? OK : INVALID(op->cx, "p must be positive");
}

static Status run_lp_pool(Op *op) {
    Window window;
    double p;
    TRY(read_p(op, &p));
    TRY(begin_pool(op, &window));
    Tensor *sums = pool(op->cx, &window, magnitude_power(op->cx, op->in[0], p), false);
    return op_yield(op, 0, magnitude_power(op->cx, sums, 1 / p));
}

static Tensor *pool_globally(Ctx *cx, Tensor *x, Reduction reduction) {
    if (!x || expect_rank(cx, x, "the input", 2, MAX_RANK) != OK)
        return NULL;
    return tensor_reduce(cx, x, reduction, (1U << x->shape.rank) - (1U << 2), true);
}

static Status run_global_average_pool(Op *op) {
    return op_yield(op, 0, pool_globally(op->cx, op->in[0], REDUCE_MEAN));
}

static Status run_global_max_pool(Op *op) {
    return op_yield(op, 0, pool_globally(op->cx, op->in[0], REDUCE_MAX));
}

static Status run_global_lp_pool(Op *op) {
    Ctx *cx = op->cx;
    double p;
    TRY(read_p(op, &p));
    Tensor *sums = pool_globally(cx, magnitude_power(cx, op->in[0], p), REDUCE_SUM);
    return op_yield(op, 0, tensor_cast(cx, magnitude_power(cx, sums, 1 / p), op->in[0]->dtype));
}

/* Global if the row has no kernel_shape. */
static Tensor *average_any(const Op *op, Tensor *x) {
    Window window;
    if (!op_attr(op, "kernel_shape"))
        return pool_globally(op->cx, x, REDUCE_MEAN);
    if (!x || window_read(op, &x->shape, NULL, &window) != OK)
        return NULL;
    return average_pool(op, &window, x);
}

static Status run_qlinear_average_pool(Op *op) {
    Ctx *cx = op->cx;
    bool channels_last = op_int(op, "channels_last");
    TRY(expect_rank(cx, op->in[0], "X", 3, MAX_RANK));
    Tensor *x = qlinear_input(op, 0);
    Tensor *y = average_any(op, channels_last ? channels_to_front(cx, x) : x);
    return qlinear_yield(op, channels_last ? channels_to_back(cx, y) : y, 3);
}

/* The indices are places in the output. */
static Status run_max_unpool(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0], *y;
    Window window;
    Ints sizes;
    TRY(window_read_transposed(op, &x->shape, NULL, &window));
    TRY(expect_shape(cx, op->in[1], "I", &x->shape));
    Shape shape = window_input_shape(&window, x->shape.dims[0], x->shape.dims[1]);
    TRY(op_ints(op, NULL, 2, &sizes));
    if (sizes.given && sizes.count != (size_t)shape.rank)
        return INVALID(cx, "output_shape must have %d values, not %zu", shape.rank, sizes.count);
    for (size_t k = 0; k < sizes.count; k++)
        TRY(expect_size(cx, "a size in output_shape", shape.dims[k] = sizes.items[k], 0));
    TRY(op_output(op, x->dtype, &shape, &y));
    memset(y->data, 0, tensor_bytes(y));
    for (size_t k = 0; k < x->count; k++) {
        int64_t index = tensor_get_int(op->in[1], k);
        if ((uint64_t)index >= y->count)
            return INVALID(cx, "index %" PRId64 " is outside the output %s", index, shape_text(&shape).text);
        tensor_set(y, (size_t)index, tensor_get(x, k));
    }
    return OK;
}

#define KERNEL_SHAPE A_REQUIRED("kernel_shape", ATTR_INTS)
#define POOL_ATTRS WINDOW_ATTRS, KERNEL_SHAPE, A_INT("ceil_mode", 0), A_FILLED("dilations", 1)

/* Later opsets only added attributes whose defaults keep the old meaning, so one row serves them all. */
static const OpDef rows[] = {
    {"MaxPool", 1, "T:Tl?", TYPES_FLOAT | TYPES_BYTE, run_max_pool,
     ATTRS(POOL_ATTRS, A_INT("storage_order", 0))},
    {"AveragePool", 1, "T:T", TYPES_FLOAT, run_average_pool,
     ATTRS(POOL_ATTRS, A_INT("count_include_pad", 0))},
    {"LpPool", 1, "T:T", TYPES_FLOAT, run_lp_pool, ATTRS(WINDOW_ATTRS, KERNEL_SHAPE, A_FLOAT("p", 2))},
    {"LpPool", 2, "T:T", TYPES_FLOAT, run_lp_pool, ATTRS(POOL_ATTRS, A_INT("p", 2))},
    {"GlobalAveragePool", 1, "T:T", TYPES_FLOAT, run_global_average_pool},
    {"GlobalMaxPool", 1, "T:T", TYPES_FLOAT, run_global_max_pool},
    {"GlobalLpPool", 1, "T:T", TYPES_FLOAT, run_global_lp_pool, ATTRS(A_FLOAT("p", 2))},
    {"GlobalLpPool", 2, "T:T", TYPES_FLOAT, run_global_lp_pool, ATTRS(A_INT("p", 2))},
    {"MaxUnpool", 9, "Tll?:T", TYPES_FLOAT, run_max_unpool,
     ATTRS(KERNEL_SHAPE, A_FILLED("pads", 0), A_FILLED("strides", 1))},
    {"NhwcMaxPool", 1, "T:T", TYPES_BYTE, run_nhwc_max_pool, ATTRS(POOL_ATTRS), .domain = DOMAIN_MICROSOFT},
    {"QLinearAveragePool", 1, "TrT?rT?:T", TYPES_BYTE, run_qlinear_average_pool,
     ATTRS(POOL_ATTRS, A_INT("count_include_pad", 0), A_INT("channels_last", 0)), OP_QUANTISED,
     DOMAIN_MICROSOFT},
    {"QLinearGlobalAveragePool", 1, "TrTrT:T", TYPES_BYTE, run_qlinear_average_pool,
     ATTRS(A_INT("channels_last", 0)), OP_QUANTISED, DOMAIN_MICROSOFT},
};

OP_FAMILY(nn_pool_ops, rows);
