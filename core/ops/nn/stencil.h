/* Reading a plane between its elements. Each point becomes a stencil once, which then serves every channel.
 */
#pragma once

#include "tensor/value.h"

enum { SAMPLE_LINEAR, SAMPLE_NEAREST, SAMPLE_CUBIC };
enum { BEYOND_ZEROS, BEYOND_BORDER, BEYOND_REFLECTION };
enum { STENCIL_SIZE = 256 };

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

/* That the sampler's stencils fit in STENCIL_SIZE. */
MUST_USE Status sampler_check(Ctx *cx, const Sampler *sampler);

/* `point` has a coordinate, in elements, for each axis of the plane. */
void stencil_make(const Sampler *sampler, const double *point, Stencil *stencil);

static inline double stencil_apply(const Stencil *stencil, const double *plane) {
    double sum = 0;
    for (size_t k = 0; k < stencil->count; k++)
        sum += stencil->weights[k] * plane[stencil->places[k]];
    return sum;
}

static inline size_t plane_size(const Tensor *x) {
    return x->count ? (size_t)shape_product(&x->shape, 2, x->shape.rank) : 0;
}

/* Of a float64 tensor [N, C, ...]. */
static inline double *plane_at(const Tensor *x, size_t item, size_t channel) {
    return (double *)x->data + (item * (size_t)x->shape.dims[1] + channel) * plane_size(x);
}
