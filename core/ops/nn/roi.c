/* Pools over regions of interest: RoiAlign and MaxRoiPool. */
#include <math.h>

#include "ops/expect.h"
#include "ops/nn/stencil.h"

enum { MOST_SAMPLES = 1 << 24 }; /* in one region */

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
    TRY(op_begin_as(op, x->dtype, &shape));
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
    Sampler sampler = {SAMPLE_LINEAR, BEYOND_BORDER, false, 2, r->x->shape.dims + 2};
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

#define ALIGN_ATTRS                                                                                          \
    A_STRING("mode", "avg"), A_INT("output_height", 1), A_INT("output_width", 1),                            \
        A_INT("sampling_ratio", 0), A_FLOAT("spatial_scale", 1)

static const OpDef rows[] = {
    {"RoiAlign", 10, "TTl:T", TYPES_FLOAT, run_roi_align,
     ATTRS(ALIGN_ATTRS, A_STRING("coordinate_transformation_mode", "output_half_pixel"))},
    {"RoiAlign", 16, "TTl:T", TYPES_FLOAT, run_roi_align,
     ATTRS(ALIGN_ATTRS, A_STRING("coordinate_transformation_mode", "half_pixel"))},
    {"MaxRoiPool", 1, "TT:T", TYPES_FLOAT, run_max_roi_pool,
     ATTRS(A_REQUIRED("pooled_shape", ATTR_INTS), A_FLOAT("spatial_scale", 1))},
};

OP_FAMILY(nn_roi_ops, rows);
