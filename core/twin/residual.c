#include "twin/residual.h"

#include <math.h>

#include "compare/elements.h"
#include "graph/thresholds.h"

/* Sums are in float32, which is twice as fast, unless that overflows or flushes them. */
#define SQUARES_KERNEL(name, Real)                                                                           \
    VECTORISED static double name(const LooseF32 *a, const LooseF32 *b, size_t count) {                      \
        Real sums[WAYS] = {0};                                                                               \
        EACH_WAY(count, {                                                                                    \
            Real gap = a[k] == b[k] ? 0 : a[k] - b[k];                                                       \
            sums[l] += gap * gap;                                                                            \
        });                                                                                                  \
        FOLD_WAYS(sums[l] += sums[h])                                                                        \
        return sums[0];                                                                                      \
    }
SQUARES_KERNEL(squares_in_f32, float)
SQUARES_KERNEL(squares_in_f64, double)

/* A NULL `b` stands for zeros. */
static double squares_between(const LooseF32 *a, const LooseF32 *b, size_t count) {
    static const float zeros[LANE_BLOCK];
    double sum = 0;
    for (size_t at = 0; at < count; at += LANE_BLOCK) {
        const LooseF32 *other = b ? b + at : zeros;
        size_t length = MIN((size_t)LANE_BLOCK, count - at);
        double squares = squares_in_f32(a + at, other, length);
        sum += squares > 1e-30 && squares < INFINITY ? squares : squares_in_f64(a + at, other, length);
    }
    return sum;
}

double squared_norm(const Tensor *x) {
    return squares_between(x->data, NULL, x->count);
}

double squared_difference(const Tensor *a, const Tensor *b) {
    bool fit = a->kind == VALUE_TENSOR && b->kind == VALUE_TENSOR && a->dtype == DT_F32 &&
               b->dtype == DT_F32 && a->count == b->count;
    double squares = fit ? squares_between(a->data, b->data, a->count) : INFINITY;
    return isnan(squares) ? INFINITY : squares;
}

bool residual_is_clamp(DType narrow, float stored, float original) {
    /* onnxconverter-common's bounds. Others use the type's own. */
    const float largest = 1e4F, smallest = 1.2e-7F;
    if (narrow != DT_F16 && narrow != DT_BF16)
        return false;
    if ((stored < 0) != (original < 0)) /* AutoCast makes every tiny value positive */
        return fabsf(stored) <= smallest && fabsf(original) <= smallest;
    if (fabsf(original) < fabsf(stored))
        return fabsf(stored) <= smallest || (isinf(stored) && fabsf(original) > dtype_info(narrow)->highest);
    return fabsf(stored) == largest ||
           (fabsf(stored) > largest && fabsf(original) > dtype_info(narrow)->highest);
}

static float largest_code(const Rounded *rounded) {
    const float *values = rounded->values->data, *steps = rounded->steps->data;
    float largest = 0;
    for (size_t k = 0; k < rounded->values->count; k++)
        if (fabsf(values[k]) > largest * steps[k] && steps[k] > 0)
            largest = fabsf(values[k]) / steps[k];
    return largest;
}

/* Counts the elements that are more than half a step off: those within a whole step and nearer to zero, as at
 * the end of a block, and the rest. */
VECTORISED static void count_strays(const float *values, const float *steps, const float *original,
                                    size_t count, float slack, size_t strays[2]) {
    uint32_t edge = 0, far = 0;
    for (size_t k = 0; k < count; k++) {
        float value = values[k], wanted = original[k], gap = fabsf(value - wanted);
        uint32_t near = (gap <= 0.501F * steps[k] + slack * fabsf(wanted)) & (fabsf(value) < INFINITY);
        uint32_t inward = (gap <= 1.01F * steps[k]) & (fabsf(wanted) > fabsf(value)) & (value * wanted >= 0);
        edge += ~near & inward & 1, far += ~near & ~inward & 1;
    }
    strays[0] += edge, strays[1] += far;
}

/* The usual case, which needs no look at any one element. */
static bool is_plainly_nearest(const Rounded *rounded, const float *original) {
    const float *values = rounded->values->data, *steps = rounded->steps->data;
    size_t count = rounded->values->count, strays[2] = {0};
    for (size_t at = 0; at < count && !strays[1]; at += LANE_BLOCK)
        count_strays(values + at, steps + at, original + at, MIN((size_t)LANE_BLOCK, count - at),
                     rounded->narrow ? 0 : SCALE_SLACK, strays);
    return !strays[1] && (double)strays[0] <= (rounded->narrow ? 0 : CLIPPED_SHARE * (double)count);
}

static bool is_nearest(const Rounded *rounded, const float *original) {
    const float *values = rounded->values->data, *steps = rounded->steps->data;
    float slack = rounded->narrow ? 0 : SCALE_SLACK, extreme = -1;
    size_t clipped = 0, count = rounded->values->count, spare = (size_t)((double)count * CLIPPED_SHARE);
    for (size_t k = 0; k < count; k++) {
        float value = values[k], wanted = original[k], gap = fabsf(value - wanted);
        if (gap <= 0.501F * steps[k] + slack * fabsf(wanted) && isfinite(value))
            continue;
        if (value == wanted || (isnan(value) && isnan(wanted)) ||
            residual_is_clamp(rounded->narrow, value, wanted))
            continue;
        if (rounded->narrow || !(fabsf(wanted) > fabsf(value) && value * wanted >= 0))
            return false;
        /* It may have been clipped: at the last code of all, or by up to a step at the end of its block. */
        extreme = extreme < 0 ? largest_code(rounded) : extreme;
        bool last =
            fabsf(value) >= 0.99F * extreme * steps[k] || fabsf(value) >= (extreme - 1.01F) * steps[k];
        if (last ? 3 * ++clipped > count : gap > 1.01F * steps[k] || !spare--)
            return false;
    }
    return true;
}

/* A scale of zero wipes its block out. That is rounding only where float16 could not hold the scale. */
static bool is_wiped(const Rounded *rounded, const float *original) {
    const float *steps = rounded->steps->data, largest_flushed = 255 * 0x1p-25F;
    for (size_t k = 0; k < rounded->values->count; k++)
        if (steps[k] == 0 && fabsf(original[k]) > largest_flushed &&
            original[k] != ((const float *)rounded->values->data)[k])
            return true;
    return false;
}

/* In steps: `u` is the original, and `e` what the rounding added. */
typedef struct Run {
    double n, u, uu, e, ee, ue;
} Run;

typedef struct Runs {
    double count, squares, explained;
    bool wild;   /* some run is far off */
    bool broken; /* and that by a factor, other than 0, with which GPTQ clears unused inputs */
} Runs;

static void runs_add(Runs *runs, const Run *run) {
    double spread = run->uu - run->u * run->u / run->n, joint = run->ue - run->u * run->e / run->n;
    runs->count += run->n;
    runs->squares += run->ee;
    runs->explained += run->e * run->e / run->n + (spread > 0 ? joint * joint / spread : 0);
    if (run->ee <= run->n * NEAR_RESIDUAL_OF_RUN * NEAR_RESIDUAL_OF_RUN)
        return;
    runs->wild = true;
    runs->broken |= run->ue * run->ue > (1 - SYSTEMATIC_SHARE) * run->uu * run->ee &&
                    fabs(run->ue / run->uu + 1) > UNEXPLAINED_SHARE;
}

/* Scales belong to blocks along the first axis or the last, so a wrong one shows in runs along that axis. */
static Runs runs_along(const Rounded *rounded, const float *original, bool first_axis) {
    enum { LENGTH = 32 };
    const float *values = rounded->values->data, *steps = rounded->steps->data;
    const Shape *shape = &rounded->values->shape;
    size_t stride = first_axis ? (size_t)shape_product(shape, 1, shape->rank) : 1;
    Runs runs = {0};
    for (size_t start = 0; start + LENGTH * stride <= rounded->values->count; start += LENGTH * stride) {
        for (size_t first = start; first < start + stride; first++) {
            Run run = {0};
            for (size_t k = first; k < first + LENGTH * stride; k += stride) {
                double u = steps[k] > 0 ? original[k] / steps[k] : 0,
                       e = steps[k] > 0 ? values[k] / steps[k] - u : 0;
                run = (Run){run.n + 1, run.u + u, run.uu + u * u, run.e + e, run.ee + e * e, run.ue + u * e};
            }
            runs_add(&runs, &run);
        }
    }
    return runs;
}

static bool runs_are_noise(Runs runs) {
    return !runs.wild && runs.squares <= runs.count * NEAR_RESIDUAL * NEAR_RESIDUAL &&
           runs.explained <= SYSTEMATIC_SHARE * runs.squares;
}

bool residual_is_systematic(const Rounded *rounded, const Tensor *original) {
    for (int axis = 0; axis < 2; axis++) {
        Runs runs = runs_along(rounded, original->data, axis);
        if (runs.broken || runs.explained > 2 * SYSTEMATIC_SHARE * runs.squares)
            return true;
    }
    return is_wiped(rounded, original->data);
}

Origin residual_grade(const Rounded *rounded, const Tensor *original) {
    enum { FEWEST = 256 }; /* weights, for their statistics to mean something */
    if (is_plainly_nearest(rounded, original->data))
        return ORIGIN_EXACT;
    if (is_wiped(rounded, original->data))
        return ORIGIN_NONE;
    if (is_nearest(rounded, original->data))
        return ORIGIN_EXACT;
    bool near = original->count >= FEWEST && runs_are_noise(runs_along(rounded, original->data, false)) &&
                runs_are_noise(runs_along(rounded, original->data, true));
    return near ? ORIGIN_NEAR : ORIGIN_NONE;
}

/* Least squares, in which each element counts by the fineness of its step. */
static bool fit_axis(Ctx *cx, const Rounded *rounded, Tensor *fitted, int axis) {
    const Shape *shape = &fitted->shape;
    size_t size = (size_t)shape->dims[axis], inner = (size_t)shape_product(shape, axis + 1, shape->rank);
    double *joint = ctx_scratch(cx, 2 * size, sizeof(double));
    if (!joint)
        return false;
    double *own = joint + size;
    memset(joint, 0, 2 * size * sizeof(double));
    const float *values = rounded->values->data, *steps = rounded->steps->data;
    float *x = fitted->data;
    for (size_t start = 0, index = 0; start < fitted->count;
         start += inner, index = index + 1 < size ? index + 1 : 0) {
        for (size_t k = start; k < start + inner; k++) {
            double weighted = steps[k] > 0 ? x[k] / ((double)steps[k] * steps[k]) : 0;
            joint[index] += weighted * values[k];
            own[index] += weighted * x[k];
        }
    }
    for (size_t index = 0; index < size; index++)
        joint[index] = own[index] > 0 ? joint[index] / own[index] : 1;
    for (size_t start = 0, index = 0; start < fitted->count;
         start += inner, index = index + 1 < size ? index + 1 : 0)
        for (size_t k = start; k < start + inner; k++)
            x[k] = (float)(x[k] * joint[index]);
    return true;
}

Tensor *residual_fit(Ctx *cx, const Rounded *rounded, Tensor *original, unsigned axes) {
    enum { ROUNDS = 6 }; /* of fitting two axes in turn */
    Tensor *fitted = tensor_from(cx, DT_F32, &rounded->values->shape, original->data);
    for (int round = 0; fitted && round < (axes == 3 ? ROUNDS : 1); round++)
        for (int axis = 0; axis < 2; axis++)
            if ((axes >> axis & 1) && !fit_axis(cx, rounded, fitted, axis))
                return NULL;
    return fitted;
}
