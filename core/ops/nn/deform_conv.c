/* DeformConv: im2col that samples at moved places, then a matrix product. */
#include "ops/expect.h"
#include "ops/nn/conv.h"
#include "ops/nn/stencil.h"
#include "tensor/axes.h"
#include "tensor/gemm.h"

typedef struct Deformation {
    const Window *window;
    const Tensor *x, *offsets, *mask;
    Tensor *columns; /* [N, C, taps, outputs] */
    size_t groups;   /* of offsets */
} Deformation;

/* One tap of one group of one image. */
static void deform_task(void *context, size_t task, int thread) {
    const Deformation *d = context;
    const Window *window = d->window;
    Sampler sampler = {SAMPLE_LINEAR, BEYOND_ZEROS, false, window->rank, d->x->shape.dims + 2};
    size_t channels = (size_t)d->x->shape.dims[1] / d->groups, first = task / window->taps * channels;
    (void)thread;
    for (size_t out = 0; out < window->outputs; out++) {
        double point[WINDOW_RANK];
        int64_t tap = (int64_t)(task % window->taps), place = (int64_t)out;
        for (int k = window->rank - 1; k >= 0; k--) {
            const WindowAxis *axis = &window->axes[k];
            point[k] =
                (double)(place % axis->output * axis->stride + tap % axis->kernel * axis->dilation -
                         axis->before) +
                tensor_get(d->offsets, (task * (size_t)window->rank + (size_t)k) * window->outputs + out);
            place /= axis->output;
            tap /= axis->kernel;
        }
        Stencil stencil;
        stencil_make(&sampler, point, &stencil);
        double factor = d->mask ? tensor_get(d->mask, task * window->outputs + out) : 1;
        double *column = (double *)d->columns->data + task % window->taps * window->outputs + out;
        for (size_t plane = first; plane < first + channels; plane++)
            column[plane * window->taps * window->outputs] =
                factor * stencil_apply(&stencil, (const double *)d->x->data + plane * window->inputs);
    }
}

static Status run_deform_conv(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0], *w = op->in[1], *bias = op_input(op, 3);
    Conv conv;
    int64_t groups;
    TRY(conv_read(op, x, w, bias, &conv));
    TRY(op_count(op, "offset_group", 1, &groups));
    TRY(sampler_check(cx, &(Sampler){SAMPLE_LINEAR, .rank = conv.window.rank}));
    int64_t batch = x->shape.dims[0], channels = x->shape.dims[1],
            taps = shape_product(&w->shape, 2, w->shape.rank);
    TRY(expect_groups(cx, "channels", channels, groups));
    Shape expected = window_output_shape(&conv.window, batch, dim_mul(groups, taps));
    TRY(expect_shape(cx, op_input(op, 4), "the mask", &expected));
    expected.dims[1] = dim_mul(expected.dims[1], conv.window.rank);
    TRY(expect_shape(cx, op->in[2], "the offset", &expected));
    TRY(op_begin_as(op, x->dtype, &conv.shape));

    int64_t outputs = shape_product(&conv.shape, 2, conv.shape.rank), depth = dim_mul(w->shape.dims[1], taps);
    Deformation d = {&conv.window,
                     tensor_cast(cx, x, DT_F64),
                     op->in[2],
                     op_input(op, 4),
                     tensor_new(cx, DT_F64, SHAPE(batch, conv.groups, depth, outputs)),
                     (size_t)groups};
    NEED(cx, d.x && d.columns);
    if (d.columns->count) {
        TRY(window_prepare(cx, &conv.window));
        pool_run(cx->pool, (size_t)(batch * groups * taps), deform_task, &d);
    }
    w = tensor_reshape(cx, w, SHAPE(conv.groups, w->shape.dims[0] / conv.groups, depth));
    Tensor *y = tensor_reshape(cx, tensor_matmul(cx, w, d.columns, false, false), &conv.shape);
    return op_yield(op, 0, bias ? calc_add(cx, y, align_at_axis(cx, bias, 1, conv.shape.rank)) : y);
}

static const OpDef rows[] = {
    {"DeformConv", 19, "TTTT?T?:T", TYPES_FLOAT, run_deform_conv,
     ATTRS(CONV_ATTRS, A_INT("offset_group", 1))},
};

OP_FAMILY(nn_deform_conv_ops, rows);
