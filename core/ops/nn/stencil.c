#include "ops/nn/stencil.h"

#include <math.h>

#include "ops/nn/cubic.h"

static int sampler_width(const Sampler *sampler) {
    return sampler->mode == SAMPLE_CUBIC ? 4 : sampler->mode == SAMPLE_LINEAR ? 2 : 1;
}

Status sampler_check(Ctx *cx, const Sampler *sampler) {
    if (pow(sampler_width(sampler), sampler->rank) > STENCIL_SIZE)
        return UNSUPPORTED(cx, "interpolating over %d axes is not supported", sampler->rank);
    return OK;
}

/* The element that stands at a whole coordinate, or -1 for a zero. */
static int64_t sampler_place(const Sampler *sampler, double place, int64_t size) {
    double last = (double)(size - 1);
    if (place >= 0 && place <= last)
        return (int64_t)place;
    if (sampler->padding == BEYOND_ZEROS || size == 0)
        return -1;
    if (sampler->padding == BEYOND_REFLECTION) {
        /* The mirrors stand on the outermost elements, or half a step beyond them. */
        double gap = sampler->align_corners ? 0 : 1, period = 2 * (last + gap);
        place = fmod(place < 0 ? -place - gap : place, period);
        place = place > last ? period - gap - place : place;
    }
    return (int64_t)fmin(fmax(place, 0), last);
}

void stencil_make(const Sampler *sampler, const double *point, Stencil *stencil) {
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
