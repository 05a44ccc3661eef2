#include "explain/difference.h"

#include <float.h>
#include <math.h>

#include "compare/elements.h"
#include "tensor/move.h"

/* Sums over the pairs in which both elements are finite. */
typedef struct Sums {
    double n, e, g, ee, gg, eg, dd;
} Sums;

static inline bool are_ordinary(double e, double g) {
    return (fabs(e) < INFINITY) & (fabs(g) < INFINITY);
}

static inline void sums_merge(Sums *sums, Sums more) {
    *sums = (Sums){sums->n + more.n,   sums->e + more.e,   sums->g + more.g,  sums->ee + more.ee,
                   sums->gg + more.gg, sums->eg + more.eg, sums->dd + more.dd};
}

static void sums_add(Sums *sums, double e, double g) {
    if (are_ordinary(e, g))
        sums_merge(sums, (Sums){1, e, g, e * e, g * g, e * g, (g - e) * (g - e)});
}

/* A block, in two loops, since each must be simple to vectorise. */
VECTORISED static void sums_add_block(Sums *sums, const LooseF64 *expected, const LooseF64 *got,
                                      size_t count) {
    double x[LANE_BLOCK], y[LANE_BLOCK];
    size_t n = 0;
    for (size_t k = 0; k < count; k++) {
        double e = expected[k], g = got[k];
        bool ordinary = are_ordinary(e, g);
        x[k] = ordinary ? e : 0;
        y[k] = ordinary ? g : 0;
        n += ordinary;
    }
    double e[WAYS] = {0}, g[WAYS] = {0}, ee[WAYS] = {0}, gg[WAYS] = {0}, eg[WAYS] = {0}, dd[WAYS] = {0};
    EACH_WAY(count, {
        e[l] += x[k];
        g[l] += y[k];
        ee[l] += x[k] * x[k];
        gg[l] += y[k] * y[k];
        eg[l] += x[k] * y[k];
        dd[l] += (y[k] - x[k]) * (y[k] - x[k]);
    });
    sums->n += (double)n;
    for (size_t l = 0; l < WAYS; l++)
        sums_merge(sums, (Sums){0, e[l], g[l], ee[l], gg[l], eg[l], dd[l]});
}

/* Sums for each index along an axis of `got`; for an axis of -1, one for the whole. */
static Sums *sums_along(Ctx *cx, const Tensor *expected, const Tensor *got, int axis) {
    size_t size = axis < 0 ? 1 : (size_t)got->shape.dims[axis];
    size_t inner = (size_t)shape_product(&got->shape, axis + 1, got->shape.rank), index = 0, within = 0;
    Sums *sums = ctx_scratch(cx, size, sizeof *sums);
    for (size_t k = 0; sums && k < size; k++)
        sums[k] = (Sums){0};
    for (size_t start = 0; sums && start < got->count; start += LANE_BLOCK) {
        LaneBlock ours, theirs;
        size_t count = MIN(LANE_BLOCK, got->count - start);
        const LooseF64 *e = elements_block(expected, LANE_F64, start, 1, count, &ours);
        const LooseF64 *g = elements_block(got, LANE_F64, start, 1, count, &theirs);
        for (size_t k = 0, run; k < count; k += run) {
            run = inner < 4 * (size_t)WAYS ? 1 : MIN(count - k, inner - within);
            if (run == 1)
                sums_add(&sums[index], e[k], g[k]);
            else
                sums_add_block(&sums[index], e + k, g + k, run);
            within += run;
            if (within == inner) {
                within = 0;
                index = index + 1 == size ? 0 : index + 1;
            }
        }
    }
    return sums;
}

static bool is_scaled(const Sums *s, double *factor) {
    *factor = s->ee > 0 ? s->eg / s->ee : NAN;
    return s->gg - *factor * s->eg <= UNEXPLAINED_SHARE * s->dd;
}

static bool is_shifted(const Sums *s, double *shift) {
    *shift = (s->g - s->e) / s->n;
    return s->dd - s->n * *shift * *shift <= UNEXPLAINED_SHARE * s->dd;
}

/* Appends "negated", "scaled by 2" and so on, if the sums show such a pattern. */
static bool describe_pattern(const Sums *sums, Text *text) {
    double factor, shift;
    if (sums->dd == 0 || sums->n < 2)
        return false;
    if (sums->gg == 0)
        text_add(text, "set to zero");
    else if (is_scaled(sums, &factor) && fabs(factor + 1) < 0.02)
        text_add(text, "negated");
    else if (is_scaled(sums, &factor))
        text_printf(text, "scaled by %.4g", factor);
    else if (is_shifted(sums, &shift))
        text_printf(text, "shifted by %.4g", shift);
    else
        return false;
    return true;
}

/* Describes the difference if one slice holds nearly all of it. */
static Status describe_channel(Ctx *cx, Tensor *expected, Tensor *got, const Sums *whole, Text *text,
                               bool *found) {
    for (int axis = 0; axis < got->shape.rank && !*found && whole->dd > 0; axis++) {
        CTX_SCOPE(cx);
        int64_t size = got->shape.dims[axis], worst = 0;
        if (size < 2)
            continue;
        const Sums *sums = sums_along(cx, expected, got, axis);
        NEED(cx, sums);
        for (int64_t k = 1; k < size; k++)
            worst = sums[k].dd > sums[worst].dd ? k : worst;
        *found = sums[worst].dd >= 0.95 * whole->dd;
        if (*found && sums[worst].n == 1) {
            text_printf(text, "has %.6g as element %lld, the baseline's has %.6g", sums[worst].g,
                        (long long)worst, sums[worst].e);
        } else if (*found) {
            text_printf(text, "has channel %lld of axis %d ", (long long)worst, axis);
            if (!describe_pattern(&sums[worst], text))
                text_add(text, "changed");
        }
    }
    return OK;
}

static void describe_elements(const Tensor *x, Text *text) {
    text_add(text, x->count == 1 ? "" : "[");
    for (size_t k = 0; k < x->count; k++) {
        if (dtype_is_float(x->dtype))
            text_printf(text, "%s%.7g", k ? "," : "", tensor_get(x, k));
        else
            text_printf(text, "%s%lld", k ? "," : "", (long long)tensor_get_int(x, k));
    }
    text_add(text, x->count == 1 ? "" : "]");
}

static Status describe_values(Ctx *cx, Tensor *expected, Tensor *got, Text *text) {
    Sketch sketch;
    Likeness likeness;
    TRY(sketch_take(cx, expected, &sketch));
    TRY(likeness_measure(cx, expected, &sketch, got, MATCH_DISTANCE, &likeness));
    if (likeness.layout.shape.rank) {
        text_add(text, "is the baseline's, transposed");
        return OK;
    }
    LOCAL_TEXT(pattern);
    const Sums *whole = sums_along(cx, expected, got, -1);
    NEED(cx, whole);
    if (describe_pattern(whole, &pattern)) {
        text_printf(text, "is the baseline's, %s", text_string(&pattern));
        return OK;
    }
    bool found = false;
    TRY(describe_channel(cx, expected, got, whole, text, &found));
    if (found)
        return OK;
    if (whole->dd == 0 && likeness.distance == 0 && shape_equal(&got->shape, &expected->shape))
        text_add(text, "masks with another value than the baseline's");
    else if (whole->dd == 0 && likeness.distance == 0)
        text_printf(text, "has the shape %s, the baseline's has %s", shape_text(&got->shape).text,
                    shape_text(&expected->shape).text);
    else if (whole->dd == 0)
        text_add(text, "has NaN or infinity in other places than the baseline's");
    else if (whole->ee == 0)
        text_add(text, "is not zero, as the baseline's is");
    else
        text_add(text, "differs from the baseline's by "), share_describe(sqrt(whole->dd / whole->ee), text);
    return OK;
}

static bool same_numbers(const Tensor *a, const Tensor *b) {
    for (size_t k = 0; a->count == b->count && k < a->count; k++)
        if (tensor_get(a, k) != tensor_get(b, k))
            return false;
    return a->count == b->count;
}

void share_describe(double share, Text *text) {
    if (!isfinite(share))
        text_add(text, "an infinite amount");
    else if (share >= 9.995)
        text_printf(text, share < 1e5 ? "%.0f times its size" : "%.1e times its size", share);
    else if (share >= 0.0995)
        text_printf(text, "%.0f%%", 100 * share);
    else if (share >= 1e-5 || share == 0)
        text_printf(text, "%.2g%%", 100 * share);
    else
        text_printf(text, "%.1e of its size", share);
}

Status difference_describe(Ctx *cx, Value *expected, Value *got, Text *text) {
    enum { MOST_LISTED = 6 };
    CTX_SCOPE(cx);
    bool few =
        value_is_real(expected) && value_is_real(got) && MAX(expected->count, got->count) <= MOST_LISTED;
    if (few && !same_numbers(expected, got)) {
        text_add(text, "is ");
        describe_elements(got, text);
        text_add(text, ", the baseline's is ");
        describe_elements(expected, text);
        return OK;
    }
    if (values_comparable(expected, got))
        return describe_values(cx, expected, got, text);
    if (shape_equal(&expected->shape, &got->shape))
        text_add(text, "differs from the baseline's");
    else
        text_printf(text, "has the shape %s, the baseline's has %s", shape_text(&got->shape).text,
                    shape_text(&expected->shape).text);
    return OK;
}

/* The slices run through the axes from `first` to before `end`. A channel that holds next to nothing is
 * passed over, since its error does not matter. */
static void worst_channel_among(const Slices *slices, const Shape *shape, int first, int end,
                                Channel *channel) {
    double whole = 0, gap = 0;
    for (size_t k = 0; k < slices->count; k++)
        whole += slices->own[k], gap += slices->gap[k];
    /* Worth telling only where a channel is badly hurt, and the whole hides that. */
    double least = MAX(0.1, 5 * sqrt(gap / whole));
    for (int axis = first; axis < end && isfinite(gap); axis++) {
        size_t size = (size_t)shape->dims[axis], inner = (size_t)shape_product(shape, axis + 1, end);
        for (size_t index = 0; index < size && (size_t)shape_product(shape, 0, shape->rank) > size; index++) {
            double own = 0, squares = 0;
            for (size_t start = index * inner; start < slices->count; start += size * inner)
                for (size_t k = start; k < start + inner; k++)
                    own += slices->own[k], squares += slices->gap[k];
            if (own * (double)size > DEAD_CHANNEL * DEAD_CHANNEL * whole &&
                sqrt(squares / own) > MAX(least, channel->error))
                *channel = (Channel){true, axis, (int64_t)index, sqrt(squares / own)};
        }
    }
}

Status difference_worst_channel(Ctx *cx, Value *expected, Value *got, Channel *channel) {
    *channel = (Channel){0};
    if (!values_comparable(expected, got))
        return OK;
    CTX_SCOPE(cx);
    Slices rows, columns;
    int split = got->shape.rank;
    TRY(slices_measure(cx, expected, got, FLT_MAX, &rows, &columns));
    while (split && (size_t)shape_product(&got->shape, split, got->shape.rank) < columns.count)
        split--;
    worst_channel_among(&rows, &got->shape, 0, split, channel);
    worst_channel_among(&columns, &got->shape, split, got->shape.rank, channel);
    return OK;
}
