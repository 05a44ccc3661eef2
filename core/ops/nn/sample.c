/* Operators that read a plane between its elements: GridSample, DeformConv and the region pools. Each
 * point becomes a stencil once, which then serves every channel. */
#include <inttypes.h>
#include <math.h>

#include "ops/nn/conv.h"
#include "ops/nn/cubic.h"
#include "tensor/gemm.h"

enum { LINEAR, NEAREST, CUBIC };
enum { PAD_ZEROS, PAD_BORDER, PAD_REFLECTION };
enum { STENCIL_SIZE = 256, MOST_SAMPLES = 1 << 24 };

typedef struct Sampler {
    int mode, padding;
    bool align_corners;
    int rank;
    const int64_t *dims; /* of the plane */
} Sampler;

typedef struct Stencil {
    size_t count;
    size_t places[STENCIL_SIZE];
    double weights[STENCIL_SIZE];
} Stencil;

static int sampler_width(const Sampler *sampler) {
    return sampler->mode == CUBIC ? 4 : sampler->mode == LINEAR ? 2 : 1;
}

static Status sampler_check(Ctx *cx, const Sampler *sampler) {
    if (pow(sampler_width(sampler), sampler->rank) > STENCIL_SIZE)
        return UNSUPPORTED(cx, "interpolating over %d axes is not supported", sampler->rank);
    return OK;
}

/* The element that stands at a whole coordinate, or -1 for a zero. */
static int64_t sampler_place(const Sampler *sampler, double place, int64_t size) {
    double last = (double)(size - 1);
    if (place >= 0 && place <= last)
        return (int64_t)place;
    if (sampler->padding == PAD_ZEROS || size == 0)
        return -1;
    if (sampler->padding == PAD_REFLECTION) {
        /* The mirrors stand on the outermost elements, or half a step beyond them. */
        double gap = sampler->align_corners ? 0 : 1, period = 2 * (last + gap);
        place = fmod(place < 0 ? -place - gap : place, period);
        place = place > last ? period - gap - place : place;
    }
    return (int64_t)fmin(fmax(place, 0), last);
}

static void stencil_make(const Sampler *sampler, const double *point, Stencil *stencil) {
    int width = sampler_width(sampler);
    stencil->count = 1;
    stencil->places[0] = 0;
    stencil->weights[0] = 1;
    for (int axis = 0; axis < sampler->rank; axis++) {
        double first = width == 1 ? rint(point[axis]) : floor(point[axis]) + 1 - 0.5 * width, weights[4];
        size_t places[4], found = 0, count = stencil->count;
        for (int k = 0; k < width; k++) {
            int64_t place = sampler_place(sampler, first + k, sampler->dims[axis]);
            double distance = fabs(first + k - point[axis]);
            places[found] = (size_t)place;
            weights[found] = width == 1 ? 1 : width == 2 ? 1 - distance : cubic_weight(distance, -0.75);
            found += place >= 0;
        }
        /* Backwards, so that the entries so far are overwritten last. */
        for (size_t k = found; k-- > 0;)
            for (size_t old = 0; old < count; old++) {
                stencil->places[k * count + old] =
                    stencil->places[old] * (size_t)sampler->dims[axis] + places[k];
                stencil->weights[k * count + old] = stencil->weights[old] * weights[k];
            }
        stencil->count *= found;
    }
}

static double stencil_apply(const Stencil *stencil, const double *plane) {
    double sum = 0;
    for (size_t k = 0; k < stencil->count; k++)
        sum += stencil->weights[k] * plane[stencil->places[k]];
    return sum;
}

static size_t plane_size(const Tensor *x) {
    return x->count ? (size_t)shape_product(&x->shape, 2, x->shape.rank) : 0;
}

/* Of a float64 tensor [N, C, ...]. */
static double *plane_at(const Tensor *x, size_t item, size_t channel) {
    return (double *)x->data + (item * (size_t)x->shape.dims[1] + channel) * plane_size(x);
}

/* From [-1, 1] to elements. In the grid's precision, so that ties in "nearest" fall as they do in runtimes.
 */
static double grid_coordinate(const Sampler *sampler, const Tensor *grid, size_t index, int64_t size) {
    double x = tensor_get(grid, index), length = (double)size;
    if (grid->dtype == DT_F64)
        return sampler->align_corners ? (x + 1) / 2 * (length - 1) : ((x + 1) * length - 1) / 2;
    float shifted = (float)x + 1;
    return sampler->align_corners ? shifted / 2 * (float)(length - 1) : (shifted * (float)length - 1) / 2;
}

static Status run_grid_sample(Op *op) {
    static const char *const modes[] = {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    Ctx *cx = op->cx;
    Tensor *x = op->in[0], *grid = op->in[1];
    Sampler sampler = {.align_corners = op_int(op, "align_corners"), x->shape.rank - 2, x->shape.dims + 2};
    TRY(op_choice(op, "mode", modes, &sampler.mode));
    TRY(op_choice(op, "padding_mode", paddings, &sampler.padding));
    sampler.mode %= 3;
    TRY(expect_rank(cx, x, "X", 3, MAX_RANK));
    TRY(expect_rank(cx, grid, "the grid", x->shape.rank, x->shape.rank));
    TRY(sampler_check(cx, &sampler));
    Shape shape = x->shape, expected = grid->shape;
    expected.dims[0] = shape.dims[0];
    expected.dims[sampler.rank + 1] = sampler.rank;
    TRY(expect_shape(cx, grid, "the grid", &expected));
    memcpy(shape.dims + 2, grid->shape.dims + 1, (size_t)sampler.rank * sizeof *shape.dims);
    TRY(op_declare(op, 0, x->dtype, &shape));
    TRY(op_begin(op));

    Tensor *y = tensor_new(cx, DT_F64, &shape);
    NEED(cx, y && (x = tensor_cast(cx, x, DT_F64)));
    size_t points = plane_size(y), inputs = plane_size(x), rank = (size_t)sampler.rank;
    for (size_t at = 0; at < points * (size_t)shape.dims[0]; at++) {
        double point[MAX_RANK];
        Stencil stencil;
        for (size_t axis = 0; axis < rank; axis++)
            point[axis] = grid_coordinate(&sampler, grid, at * rank + rank - 1 - axis, sampler.dims[axis]);
        stencil_make(&sampler, point, &stencil);
        const double *in = plane_at(x, at / points, 0);
        double *out = plane_at(y, at / points, 0) + at % points;
        for (size_t channel = 0; channel < (size_t)shape.dims[1]; channel++)
            out[channel * points] = stencil_apply(&stencil, in + channel * inputs);
    }
    return op_yield(op, 0, y);
}

/* [points, rank + 1]: each point of the image in [-1, 1], last axis first, and then a 1. */
static Tensor *base_grid(Ctx *cx, const Shape *image, bool align_corners) {
    size_t width = (size_t)image->rank + 1;
    Tensor *grid = tensor_new(cx, DT_F64, SHAPE(shape_product(image, 0, image->rank), image->rank + 1));
    for (size_t point = 0; grid && point < grid->count / width; point++) {
        double *row = (double *)grid->data + point * width;
        size_t rest = point;
        for (int axis = image->rank - 1; axis >= 0; rest /= (size_t)image->dims[axis--]) {
            double size = (double)image->dims[axis], place = (double)(rest % (size_t)image->dims[axis]);
            *row++ = align_corners ? 2 * place / fmax(size - 1, 1) - 1 : (2 * place + 1) / size - 1;
        }
        *row = 1;
    }
    return grid;
}

static Status run_affine_grid(Op *op) {
    Ctx *cx = op->cx;
    Tensor *theta = op->in[0];
    Ints size;
    TRY(op_ints(op, NULL, 1, &size));
    if (size.count != 4 && size.count != 5)
        return INVALID(cx, "size must have 4 or 5 values, not %zu", size.count);
    Shape image = {(int)size.count - 2}, shape = {(int)size.count, {size.items[0]}};
    for (int k = 0; k < image.rank; k++)
        image.dims[k] = shape.dims[1 + k] = size.items[2 + k];
    shape.dims[shape.rank - 1] = image.rank;
    TRY(expect_shape(cx, theta, "theta", SHAPE(shape.dims[0], image.rank, image.rank + 1)));
    TRY(op_declare(op, 0, theta->dtype, &shape));
    TRY(op_begin(op));
    return op_yield(
        op, 0, tensor_matmul(cx, base_grid(cx, &image, op_int(op, "align_corners")), theta, false, true));
}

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
    Sampler sampler = {LINEAR, PAD_ZEROS, false, window->rank, d->x->shape.dims + 2};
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
        for (size_t plane = first; plane < first + channels; plane++)
            ((double *)
                 d->columns->data)[(plane * window->taps + task % window->taps) * window->outputs + out] =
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
    TRY(sampler_check(cx, &(Sampler){LINEAR, .rank = conv.window.rank}));
    int64_t batch = x->shape.dims[0], channels = x->shape.dims[1],
            taps = shape_product(&w->shape, 2, w->shape.rank);
    if (dim_known(channels) && channels % groups)
        return INVALID(cx, "%" PRId64 " channels cannot be split into %" PRId64 " offset groups", channels,
                       groups);
    Shape expected = window_output_shape(&conv.window, batch, dim_mul(groups, taps));
    TRY(expect_shape(cx, op_input(op, 4), "the mask", &expected));
    expected.dims[1] = dim_mul(expected.dims[1], conv.window.rank);
    TRY(expect_shape(cx, op->in[2], "the offset", &expected));
    TRY(op_declare(op, 0, x->dtype, &conv.shape));
    TRY(op_begin(op));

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
    return op_yield(op, 0, bias ? calc_add(cx, y, along_channels(cx, bias, conv.shape.rank)) : y);
}

/* A region along one axis, cut into bins. */
typedef struct Span {
    float start, bin;
    int64_t samples; /* in a bin */
} Span;

typedef struct Regions {
    const Tensor *x; /* float64, as is y */
    Tensor *y;
    bool max;
    size_t index, item; /* the region at hand, and its image */
    Span spans[2];
} Regions;

static Status regions_begin(Op *op, int64_t height, int64_t width, int coordinates, Regions *regions) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    TRY(expect_rank(cx, x, "X", 4, 4));
    TRY(expect_shape(cx, op->in[1], "rois", SHAPE(ANY, coordinates)));
    Shape shape = *SHAPE(op->in[1]->shape.dims[0], x->shape.dims[1], height, width);
    TRY(expect_shape(cx, op_input(op, 2), "batch_indices", SHAPE(shape.dims[0])));
    TRY(op_declare(op, 0, x->dtype, &shape));
    TRY(op_begin(op));
    *regions = (Regions){tensor_cast(cx, x, DT_F64), tensor_zeros(cx, DT_F64, &shape)};
    NEED(cx, regions->x && regions->y);
    return OK;
}

static Status regions_choose(Ctx *cx, Regions *regions, size_t index, double item) {
    if (!(item >= 0 && item < (double)regions->x->shape.dims[0]))
        return INVALID(cx, "region %zu is in image %g, which the batch does not have", index, item);
    regions->index = index;
    regions->item = (size_t)item;
    return ctx_check_time(cx);
}

/* A sample less than one element outside the image counts as on its edge, and one further out as zero. */
static void align_stencil(const Regions *r, const int64_t *bin, const int64_t *sample, Stencil *stencil) {
    Sampler sampler = {LINEAR, PAD_BORDER, false, 2, r->x->shape.dims + 2};
    double point[2];
    for (int k = 0; k < 2; k++) {
        const Span *span = &r->spans[k];
        point[k] = span->start + (float)bin[k] * span->bin +
                   ((float)sample[k] + 0.5F) * span->bin / (float)span->samples;
        if (!(point[k] >= -1 && point[k] <= (double)sampler.dims[k])) {
            stencil->count = 0;
            return;
        }
        point[k] = fmin(fmax(point[k], 0), (double)sampler.dims[k] - 1);
    }
    stencil_make(&sampler, point, stencil);
}

/* The standard's "max" takes the greatest weighted corner, not the greatest interpolated value. */
static double greatest_term(const Stencil *stencil, const double *plane) {
    double greatest = stencil->count ? -INFINITY : 0;
    for (size_t k = 0; k < stencil->count; k++)
        greatest = fmax(greatest, stencil->weights[k] * plane[stencil->places[k]]);
    return greatest;
}

static Status align_bin(Ctx *cx, const Regions *r, int64_t bin) {
    enum { SAMPLES_PER_TIME_CHECK = 4096 };
    int64_t width = r->y->shape.dims[3], across = r->spans[1].samples, samples = r->spans[0].samples * across;
    size_t inputs = plane_size(r->x), outputs = plane_size(r->y);
    for (int64_t sample = 0; sample < samples; sample++) {
        if ((bin * samples + sample) % SAMPLES_PER_TIME_CHECK == 0)
            TRY(ctx_check_time(cx));
        Stencil stencil;
        align_stencil(r, (int64_t[]){bin / width, bin % width}, (int64_t[]){sample / across, sample % across},
                      &stencil);
        const double *in = plane_at(r->x, r->item, 0);
        double *out = plane_at(r->y, r->index, 0) + bin;
        for (size_t channel = 0; channel < (size_t)r->y->shape.dims[1]; channel++) {
            double *y = out + channel * outputs;
            if (r->max)
                *y = fmax(sample ? *y : -INFINITY, greatest_term(&stencil, in + channel * inputs));
            else
                *y += stencil_apply(&stencil, in + channel * inputs) / (double)samples;
        }
    }
    return OK;
}

static Status align_spans(const Op *op, bool half_pixel, Regions *r) {
    float scale = op_float(op, "spatial_scale"), shift = half_pixel ? 0.5F : 0;
    double ratio = (double)op_int(op, "sampling_ratio"), all = 1;
    for (size_t k = 0; k < 2; k++) {
        float start = (float)tensor_get(op->in[1], r->index * 4 + 1 - k) * scale - shift;
        float length = (float)tensor_get(op->in[1], r->index * 4 + 3 - k) * scale - shift - start;
        float bin = (half_pixel ? length : fmaxf(length, 1)) / (float)r->y->shape.dims[2 + k];
        double samples = ratio > 0 ? ratio : fmax(ceilf(bin), 0);
        all *= fmax(samples, 1) * (double)r->y->shape.dims[2 + k];
        if (all > MOST_SAMPLES)
            return FAIL(&op->cx->err, ERR_LIMIT, "region %zu needs more than %d samples", r->index,
                        MOST_SAMPLES);
        r->spans[k] = (Span){start, bin, (int64_t)samples};
    }
    return OK;
}

static Status run_roi_align(Op *op) {
    static const char *const modes[] = {"avg", "max", NULL};
    static const char *const transforms[] = {"output_half_pixel", "half_pixel", NULL};
    int max, half_pixel;
    int64_t height, width;
    Regions r;
    TRY(op_choice(op, "mode", modes, &max));
    TRY(op_choice(op, "coordinate_transformation_mode", transforms, &half_pixel));
    TRY(op_count(op, "output_height", 1, &height));
    TRY(op_count(op, "output_width", 1, &width));
    TRY(regions_begin(op, height, width, 4, &r));
    r.max = max;
    for (size_t index = 0; r.y->count && index < op->in[2]->count; index++) {
        TRY(regions_choose(op->cx, &r, index, tensor_get(op->in[2], index)));
        TRY(align_spans(op, half_pixel, &r));
        for (int64_t bin = 0; bin < height * width; bin++)
            TRY(align_bin(op->cx, &r, bin));
    }
    return op_yield(op, 0, r.y);
}

static void pool_bin(const Regions *r, int64_t bin) {
    int64_t width = r->y->shape.dims[3], place[] = {bin / width, bin % width}, from[2], to[2];
    for (int k = 0; k < 2; k++) {
        const Span *span = &r->spans[k];
        double size = (double)r->x->shape.dims[2 + k];
        from[k] = (int64_t)fmin(fmax(floorf((float)place[k] * span->bin) + span->start, 0), size);
        to[k] = (int64_t)fmin(fmax(ceilf((float)(place[k] + 1) * span->bin) + span->start, 0), size);
        if (from[k] >= to[k])
            return;
    }
    for (size_t channel = 0; channel < (size_t)r->y->shape.dims[1]; channel++) {
        const double *in = plane_at(r->x, r->item, channel);
        double greatest = -INFINITY;
        for (int64_t row = from[0]; row < to[0]; row++)
            for (int64_t column = from[1]; column < to[1]; column++)
                greatest = fmax(greatest, in[row * r->x->shape.dims[3] + column]);
        plane_at(r->y, r->index, channel)[bin] = greatest;
    }
}

static Status run_max_roi_pool(Op *op) {
    const Attr *pooled = op_attr(op, "pooled_shape");
    const Tensor *rois = op->in[1];
    float scale = op_float(op, "spatial_scale");
    Regions r;
    if (pooled->count != 2 || pooled->ints[0] < 1 || pooled->ints[1] < 1)
        return INVALID(op->cx, "pooled_shape must be two positive numbers");
    TRY(regions_begin(op, pooled->ints[0], pooled->ints[1], 5, &r));
    for (size_t index = 0; r.y->count && index < rois->count / 5; index++) {
        TRY(regions_choose(op->cx, &r, index, tensor_get(rois, index * 5)));
        for (size_t k = 0; k < 2; k++) {
            float start = roundf((float)tensor_get(rois, index * 5 + 2 - k) * scale);
            float end = roundf((float)tensor_get(rois, index * 5 + 4 - k) * scale);
            r.spans[k] = (Span){start, fmaxf(end - start + 1, 1) / (float)pooled->ints[k]};
        }
        for (int64_t bin = 0; bin < pooled->ints[0] * pooled->ints[1]; bin++)
            pool_bin(&r, bin);
    }
    return op_yield(op, 0, r.y);
}

#define GRID_ATTRS A_INT("align_corners", 0), A_STRING("padding_mode", "zeros")
#define ALIGN_ATTRS                                                                                          \
    A_STRING("mode", "avg"), A_INT("output_height", 1), A_INT("output_width", 1),                            \
        A_INT("sampling_ratio", 0), A_FLOAT("spatial_scale", 1)

static const OpDef rows[] = {
    {"GridSample", 16, "Tf:T", TYPES_REAL, run_grid_sample, ATTRS(GRID_ATTRS, A_STRING("mode", "bilinear"))},
    {"GridSample", 20, "Tf:T", TYPES_REAL, run_grid_sample, ATTRS(GRID_ATTRS, A_STRING("mode", "linear"))},
    {"AffineGrid", 20, "Tl:T", TYPES_FLOAT, run_affine_grid, ATTRS(A_INT("align_corners", 0)),
     .symbolic = 1U << 1},
    {"DeformConv", 19, "TTTT?T?:T", TYPES_FLOAT, run_deform_conv,
     ATTRS(CONV_ATTRS, A_INT("offset_group", 1))},
    {"RoiAlign", 10, "TTl:T", TYPES_FLOAT, run_roi_align,
     ATTRS(ALIGN_ATTRS, A_STRING("coordinate_transformation_mode", "output_half_pixel"))},
    {"RoiAlign", 16, "TTl:T", TYPES_FLOAT, run_roi_align,
     ATTRS(ALIGN_ATTRS, A_STRING("coordinate_transformation_mode", "half_pixel"))},
    {"MaxRoiPool", 1, "TT:T", TYPES_FLOAT, run_max_roi_pool,
     ATTRS(A_REQUIRED("pooled_shape", ATTR_INTS), A_FLOAT("spatial_scale", 1))},
};

OP_FAMILY(sample_ops, rows);
