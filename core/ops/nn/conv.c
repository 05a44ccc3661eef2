/* Convolutions: im2col a block at a time, then GEMM. */
#include "ops/nn/conv.h"

#include <inttypes.h>
#include <math.h>

#include "base/platform.h"
#include "ops/expect.h"
#include "ops/nn/sliding.h"
#include "ops/nn/winograd.h"
#include "tensor/activate.h"
#include "tensor/axes.h"
#include "tensor/gemm.h"
#include "tensor/sweep.h"

/* Each block of outputs packs the filters again, so blocks must stay wide; but their columns should stay
 * in cache. */
enum { NARROWEST_BLOCK = 192, BLOCK_ELEMENTS = 128 << 10, BLOCK_GRAIN = 8, TASK_PRODUCTS = 1 << 18 };

/* A task makes one block of outputs of one band of filters, for a run of (image, group) pairs. */
typedef struct ConvJob {
    const Window *window;
    Lane lane;
    bool exact;
    int weight_zero;
    const Tensor *x, *w, *bias;
    Tensor *y;
    size_t size;                      /* of an element */
    size_t groups, channels, filters; /* the last two in one group */
    size_t pairs, per_task, block, blocks, band, bands;
    char *scratch;
    size_t scratch_bytes; /* for each thread */
} ConvJob;

static ConvJob job_start(const Window *window, int64_t groups, Tensor *x, Tensor *w, Tensor *bias,
                         Tensor *y) {
    ConvJob job = {window, dtype_info(x->dtype)->lane, .x = x, .w = w, .bias = bias, .y = y};
    job.size = dtype_size(x->dtype);
    job.groups = (size_t)groups;
    job.channels = (size_t)(x->shape.dims[1] / groups);
    job.filters = (size_t)(y->shape.dims[1] / groups);
    job.pairs = (size_t)(x->shape.dims[0] * groups);
    return job;
}

static Status job_take_scratch(Ctx *cx, ConvJob *job, size_t rows, size_t columns) {
    if (!size_mul(rows, columns, &job->scratch_bytes) ||
        !size_mul(job->scratch_bytes, job->size, &job->scratch_bytes))
        return FAIL(&cx->err, ERR_LIMIT, "the convolution is too large");
    job->scratch = ctx_scratch(cx, (size_t)pool_threads(cx->pool), job->scratch_bytes);
    NEED(cx, job->scratch);
    return OK;
}

static char *element_at(const ConvJob *job, const Tensor *x, size_t index) {
    return (char *)x->data + index * job->size;
}

static double bias_of(const ConvJob *job, size_t filter) {
    return job->bias ? tensor_get(job->bias, filter) : 0;
}

VECTORISED static void integers_fill(int32_t *values, size_t count, int32_t value) {
    for (size_t k = 0; k < count; k++)
        values[k] = value;
}

static void convolve_block(const ConvJob *job, size_t pair, size_t start, size_t first_filter,
                           char *scratch) {
    const Window *window = job->window;
    size_t depth = job->channels * window->taps, filter = pair % job->groups * job->filters + first_filter;
    const char *planes = element_at(job, job->x, pair * job->channels * window->inputs);
    Gemm g = {job->lane,
              MIN(job->band, job->filters - first_filter),
              MIN(job->block, window->outputs - start),
              depth,
              .accumulate = job->bias != NULL,
              .lda = depth,
              .ldc = window->outputs,
              .exact = job->exact,
              .a_dtype = job->w->dtype == job->x->dtype ? DT_UNKNOWN : job->w->dtype,
              job->weight_zero};
    g.a = tensor_at(job->w, filter * depth);
    g.c = element_at(job, job->y, (pair * job->filters + first_filter) * window->outputs + start);
    if (scratch)
        window_unfold(window, job->lane, planes, job->channels, start, g.n, scratch);
    g.b = scratch ? scratch : planes + start * job->size;
    g.ldb = scratch ? g.n : window->outputs;
    for (size_t row = 0; job->bias && row < g.m; row++) {
        char *results = (char *)g.c + row * g.ldc * job->size;
        if (job->exact)
            integers_fill((int32_t *)results, g.n, (int32_t)bias_of(job, filter + row));
        else
            plane_fill(job->lane, results, g.n, bias_of(job, filter + row));
    }
    gemm_serial(&g);
}

static void convolve_task(void *context, size_t task, int thread) {
    const ConvJob *job = context;
    size_t band = task % job->bands, block = task / job->bands % job->blocks;
    size_t first = task / job->bands / job->blocks * job->per_task;
    char *scratch = job->scratch ? job->scratch + (size_t)thread * job->scratch_bytes : NULL;
    for (size_t pair = first; pair < MIN(first + job->per_task, job->pairs); pair++)
        convolve_block(job, pair, block * job->block, band * job->band, scratch);
}

static double job_products(const ConvJob *job) {
    return (double)(job->filters * job->window->outputs) * (double)(job->channels * job->window->taps);
}

static Status convolve(Ctx *cx, ConvJob *job) {
    size_t outputs = job->window->outputs, depth = job->channels * job->window->taps;
    size_t blocks = MAX(1, outputs / MAX(NARROWEST_BLOCK, BLOCK_ELEMENTS / depth));
    if (blocks > 1)
        blocks += blocks % 2;
    job->block = MIN(outputs, divide_up(divide_up(outputs, blocks), BLOCK_GRAIN) * BLOCK_GRAIN);
    job->blocks = divide_up(outputs, job->block);
    bool lone = job->pairs * job->blocks == 1 && job_products(job) >= 4 * TASK_PRODUCTS;
    job->band = lone ? divide_up(divide_up(job->filters, 2), BLOCK_GRAIN) * BLOCK_GRAIN : job->filters;
    job->bands = divide_up(job->filters, job->band);
    if (!window_is_pointwise(job->window))
        TRY(job_take_scratch(cx, job, depth, job->block));
    pool_run(cx->pool, divide_up(job->pairs, job->per_task) * job->blocks * job->bands, convolve_task, job);
    return OK;
}

/* With no input to read, only the bias is left. */
static Tensor *bias_alone(Ctx *cx, Tensor *bias, DType dtype, const Shape *shape) {
    Tensor *zeros = tensor_zeros(cx, dtype, shape);
    return bias ? calc_add(cx, zeros, align_at_axis(cx, bias, 1, shape->rank)) : zeros;
}

Tensor *conv_run(Ctx *cx, Conv *conv, Tensor *x, Tensor *w, Tensor *bias) {
    x = tensor_widen(cx, x);
    w = !x ? NULL : conv->exact ? w : tensor_cast(cx, w, x->dtype);
    if (!w)
        return NULL;
    if (!x->count || !w->count || !shape_product(&conv->shape, 0, conv->shape.rank))
        return bias_alone(cx, bias, conv->exact ? DT_I32 : x->dtype, &conv->shape);
    if (window_prepare(cx, &conv->window) != OK)
        return NULL;

    /* GEMM gains nothing on so few filters, and so few taps sum exactly in float32. */
    enum { DIRECT_FILTERS = 2, EXACT_TAPS = 256 };
    bool depthwise = w->shape.dims[1] == 1 && w->shape.dims[0] <= DIRECT_FILTERS * conv->groups &&
                     (!conv->exact || conv->window.taps <= EXACT_TAPS);
    Tensor *y = tensor_new(cx, conv->exact && !depthwise ? DT_I32 : x->dtype, &conv->shape);
    if (!y)
        return NULL;
    bool done = false;
    if (winograd_suits(conv, x, w) && winograd_run(cx, conv, x, w, bias, y, &done) != OK)
        return NULL;
    if (done)
        return y;
    ConvJob job = job_start(&conv->window, conv->groups, x, w, conv->exact && depthwise ? NULL : bias, y);
    job.exact = conv->exact;
    job.weight_zero = conv->weight_zero;
    job.per_task = (size_t)MAX(1, TASK_PRODUCTS / job_products(&job));
    if ((depthwise ? window_sweep(cx, &conv->window, &(Sweep){x, y, w, job.bias}) : convolve(cx, &job)) != OK)
        return NULL;
    if (!conv->exact || !depthwise)
        return y;
    y = tensor_cast(cx, y, DT_I32);
    return bias ? calc_add(cx, y, align_at_axis(cx, bias, 1, conv->shape.rank)) : y;
}

static Status check_channels(Ctx *cx, int64_t channels, int64_t expected) {
    if (dim_compatible(channels, expected))
        return OK;
    return INVALID(cx, "the input has %" PRId64 " channels, but the weights and group call for %" PRId64,
                   channels, expected);
}

Status conv_read(const Op *op, const Tensor *x, const Tensor *w, const Tensor *bias, Conv *conv) {
    *conv = (Conv){0};
    TRY(op_count(op, "group", 1, &conv->groups));
    TRY(window_read(op, &x->shape, &w->shape, &conv->window));
    TRY(check_channels(op->cx, x->shape.dims[1], dim_mul(w->shape.dims[1], conv->groups)));
    TRY(expect_groups(op->cx, "channels", x->shape.dims[1], conv->groups));
    TRY(expect_groups(op->cx, "filters", w->shape.dims[0], conv->groups));
    conv->shape = window_output_shape(&conv->window, x->shape.dims[0], w->shape.dims[0]);
    return expect_shape(op->cx, bias, "the bias", SHAPE(w->shape.dims[0]));
}

/* Also FusedConv, which adds a fourth input and then applies an activation. */
static Status run_conv(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0], *w = op->in[1], *bias = op_input(op, 2), *addend = op_input(op, 3);
    Conv conv;
    TRY(conv_read(op, x, w, bias, &conv));
    TRY(expect_shape(cx, addend, "Z", &conv.shape));
    TRY(op_begin_as(op, x->dtype, &conv.shape));
    Tensor *y = conv_run(cx, &conv, x, w, bias);
    if (addend)
        y = calc_add(cx, y, addend);
    const char *activation = op_string(op, "activation");
    if (activation[0]) {
        const Attr *parameters = op_attr(op, "activation_params");
        size_t count = parameters ? parameters->count : 0;
        y = calc_activation(cx, y, activation, count > 0 ? parameters->floats[0] : NAN,
                            count > 1 ? parameters->floats[1] : NAN);
    }
    return op_yield(op, 0, y);
}

/* The weights too have their channels last, whatever onnxruntime's schema says. */
static Status run_nhwc_conv(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = channels_to_front(cx, op->in[0]), *w = channels_to_front(cx, op->in[1]),
           *bias = op_input(op, 2);
    NEED(cx, x && w);
    Conv conv;
    TRY(conv_read(op, x, w, bias, &conv));
    Tensor *y = op->inferring ? tensor_abstract(cx, x->dtype, &conv.shape) : conv_run(cx, &conv, x, w, bias);
    return op_yield(op, 0, channels_to_back(cx, tensor_cast(cx, y, x->dtype)));
}

/* GEMM gives what every input sends to every tap of a band of filters, and col2im adds that up. */
static void transposed_task(void *context, size_t task, int thread) {
    const ConvJob *job = context;
    const Window *window = job->window;
    size_t pair = task / job->bands, first = task % job->bands * job->band, group = pair % job->groups;
    size_t filters = MIN(job->band, job->filters - first), row = job->filters * window->taps;
    char *columns = job->scratch + (size_t)thread * job->scratch_bytes;
    gemm_serial(&(Gemm){job->lane, filters * window->taps, window->outputs, job->channels,
                        .transpose_a = true,
                        .a = element_at(job, job->w, group * job->channels * row + first * window->taps),
                        .b = element_at(job, job->x, pair * job->channels * window->outputs), .c = columns,
                        .lda = row, .ldb = window->outputs, .ldc = window->outputs});
    for (size_t k = 0; k < filters; k++) {
        char *plane = element_at(job, job->y, (pair * job->filters + first + k) * window->inputs);
        plane_fill(job->lane, plane, window->inputs, bias_of(job, group * job->filters + first + k));
        window_fold(window, job->lane, columns + k * window->taps * window->outputs * job->size, plane);
    }
}

static Status run_conv_transpose(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0], *w = op->in[1], *bias = op_input(op, 2);
    Window window;
    int64_t groups;
    TRY(op_count(op, "group", 1, &groups));
    TRY(window_read_transposed(op, &x->shape, &w->shape, &window));
    TRY(check_channels(cx, x->shape.dims[1], w->shape.dims[0]));
    TRY(expect_groups(cx, "channels", x->shape.dims[1], groups));
    Shape shape = window_input_shape(&window, x->shape.dims[0], dim_mul(w->shape.dims[1], groups));
    TRY(expect_shape(cx, bias, "the bias", SHAPE(shape.dims[1])));
    TRY(op_begin_as(op, x->dtype, &shape));

    NEED(cx, x = tensor_widen(cx, x));
    NEED(cx, w = tensor_cast(cx, w, x->dtype));
    if (!x->count || !shape_product(&shape, 0, shape.rank))
        return op_yield(op, 0, bias_alone(cx, bias, x->dtype, &shape));
    Tensor *y = tensor_new(cx, x->dtype, &shape);
    NEED(cx, y);
    TRY(window_prepare(cx, &window));
    ConvJob job = job_start(&window, groups, x, w, bias, y);
    job.band = MIN(job.filters, divide_up(NARROWEST_BLOCK, window.taps));
    job.bands = divide_up(job.filters, job.band);
    TRY(job_take_scratch(cx, &job, job.band * window.taps, window.outputs));
    pool_run(cx->pool, job.pairs * job.bands, transposed_task, &job);
    return op_yield(op, 0, y);
}

/* The shape [1, 1, sizes...] from an input of sizes. */
static Status read_plane_shape(const Op *op, int index, Shape *shape) {
    Ints sizes;
    TRY(op_ints(op, NULL, index, &sizes));
    *shape = *SHAPE(1, 1);
    for (size_t k = 0; k < sizes.count; k++) {
        if (sizes.items[k] < 0)
            return INVALID(op->cx, "image_shape and block_shape must not be negative");
        TRY(shape_push(shape, sizes.items[k], &op->cx->err));
    }
    return OK;
}

static Status run_col2im(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    Shape image, block;
    Window window;
    TRY(expect_rank(cx, x, "the input", 3, 3));
    TRY(read_plane_shape(op, 1, &image));
    TRY(read_plane_shape(op, 2, &block));
    TRY(window_read(op, &image, &block, &window));
    Shape blocks = window_output_shape(&window, 1, 1);
    int64_t taps = shape_product(&block, 0, block.rank), rows = x->shape.dims[1];
    int64_t channels = dim_known(rows) && dim_known(taps) ? rows / taps : DIM_UNKNOWN;
    TRY(expect_shape(cx, x, "the input",
                     SHAPE(ANY, dim_mul(channels, taps), shape_product(&blocks, 0, blocks.rank))));
    Shape shape = window_input_shape(&window, x->shape.dims[0], channels);
    TRY(op_begin_as(op, x->dtype, &shape));

    Lane lane = dtype_info(x->dtype)->lane == LANE_F32 ? LANE_F32 : LANE_F64;
    Tensor *y = tensor_zeros(cx, lane_dtype(lane), &shape);
    NEED(cx, y);
    NEED(cx, x = tensor_cast(cx, x, y->dtype));
    if (!x->count || !y->count)
        return op_yield(op, 0, y);
    TRY(window_prepare(cx, &window));
    size_t size = dtype_size(y->dtype);
    for (size_t plane = 0; plane < y->count / window.inputs; plane++)
        window_fold(&window, lane, (char *)x->data + plane * window.taps * window.outputs * size,
                    (char *)y->data + plane * window.inputs * size);
    return op_yield(op, 0, y);
}

static Status run_causal_conv(Op *op) {
    static const char *const activations[] = {"none", "silu", "swish", NULL};
    Ctx *cx = op->cx;
    Tensor *x = op->in[0], *w = op->in[1], *bias = op_input(op, 2), *past = op_input(op, 3);
    int activation;
    TRY(op_choice(op, "activation", activations, &activation));
    TRY(expect_rank(cx, x, "the input", 3, 3));
    int64_t channels = x->shape.dims[1], length = x->shape.dims[2];
    TRY(expect_shape(cx, w, "the weight", SHAPE(channels, 1, ANY)));
    TRY(expect_shape(cx, bias, "the bias", SHAPE(channels)));
    int64_t kernel = w->shape.dims[2], dilation;
    TRY(op_count(op, "dilation", 1, &dilation));
    if (kernel == 0)
        return INVALID(cx, "the kernel must not be empty");
    Shape state = *SHAPE(x->shape.dims[0], channels, dim_mul(dim_add(kernel, -1), dilation));
    TRY(expect_shape(cx, past, "past_state", &state));
    TRY(op_declare(op, 0, x->dtype, &x->shape));
    TRY(op_declare(op, 1, x->dtype, &state));
    TRY(op_begin(op));

    Tensor *padded =
        tensor_concat(cx, (Tensor *[]){past ? past : tensor_zeros(cx, x->dtype, &state), x}, 2, 2);
    NEED(cx, padded);
    Conv conv = {{1, {{padded->shape.dims[2], length, kernel, 1, dilation}}}, channels, x->shape};
    Tensor *y = conv_run(cx, &conv, padded, w, bias);
    TRY(op_yield(op, 0, activation ? calc_mul(cx, y, calc_sigmoid(cx, y)) : y));
    return op_yield(op, 1, tensor_narrow(cx, padded, 2, length, state.dims[2]));
}

static const OpDef rows[] = {
    {"Conv", 1, "TTT?:T", TYPES_FLOAT, run_conv, ATTRS(CONV_ATTRS), .unaligned = 1U << 1},
    {"FusedConv", 1, "TTT?T?:T", TYPES_FLOAT, run_conv,
     ATTRS(CONV_ATTRS, A_OPTIONAL("activation", ATTR_STRING), A_OPTIONAL("activation_params", ATTR_FLOATS)),
     .domain = DOMAIN_MICROSOFT, .unaligned = 1U << 1},
    {"NhwcConv", 1, "TTT?:T", TYPES_FLOAT, run_nhwc_conv, ATTRS(CONV_ATTRS), .domain = DOMAIN_MICROSOFT,
     .unaligned = 1U << 1},
    {"ConvTranspose", 1, "TTT?:T", TYPES_FLOAT, run_conv_transpose,
     ATTRS(CONV_ATTRS, A_FILLED("output_padding", 0), A_OPTIONAL("output_shape", ATTR_INTS)),
     .unaligned = 1U << 1},
    {"Col2Im", 18, "Tll:T", TYPES_REAL, run_col2im,
     ATTRS(A_FILLED("dilations", 1), A_FILLED("pads", 0), A_FILLED("strides", 1))},
    {"CausalConvWithState", 27, "TTT?T?:TT", TYPES_FLOAT, run_causal_conv,
     ATTRS(A_STRING("activation", "none"), A_INT("dilation", 1))},
};

OP_FAMILY(nn_conv_ops, rows);
