#include "blame/difference.h"

#include <math.h>

#include "compare/elements.h"
#include "compare/likeness.h"
#include "tensor/move.h"

/* Sums over the pairs in which both elements are ordinary. */
typedef struct Sums {
    double n, e, g, ee, gg, eg, dd;
} Sums;

static inline bool are_ordinary(double e, double g) {
    return (fabs(e) < INFINITY) & (fabs(g) < INFINITY) & ((e > MASK_LEVEL) | (g > MASK_LEVEL));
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

/* A fit counts if it leaves under this share of the squared difference. */
static const double UNEXPLAINED = 0.01;

static bool is_scaled(const Sums *s, double *factor) {
    *factor = s->ee > 0 ? s->eg / s->ee : NAN;
    return s->gg - *factor * s->eg <= UNEXPLAINED * s->dd;
}

static bool is_shifted(const Sums *s, double *shift) {
    *shift = (s->g - s->e) / s->n;
    return s->dd - s->n * *shift * *shift <= UNEXPLAINED * s->dd;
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

static Status describe_values(Ctx *cx, Tensor *expected, Tensor *got, Text *text, bool *patterned) {
    Sketch sketch;
    Likeness likeness;
    TRY(sketch_take(cx, expected, &sketch));
    TRY(likeness_measure(cx, expected, &sketch, got, 0.05, &likeness));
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
    *patterned = false;
    TRY(describe_channel(cx, expected, got, whole, text, patterned));
    if (*patterned)
        return OK;
    if (whole->dd == 0 && likeness.distance == 0)
        text_printf(text, "has the shape %s, the baseline's has %s", shape_text(&got->shape).text,
                    shape_text(&expected->shape).text);
    else if (whole->dd == 0)
        text_add(text, "has NaN, infinity or masks in other places than the baseline's");
    else
        text_printf(text, "differs from the baseline's by %.3g%%",
                    100 * sqrt(whole->dd / MAX(whole->ee, 1e-300)));
    return OK;
}

Status difference_describe(Ctx *cx, Value *expected, Value *got, Text *text, bool *patterned) {
    enum { MOST_LISTED = 6 };
    CTX_SCOPE(cx);
    *patterned = true;
    bool few =
        value_is_real(expected) && value_is_real(got) && MAX(expected->count, got->count) <= MOST_LISTED;
    if (few && !tensor_same_bits(expected, got)) {
        text_add(text, "is ");
        describe_elements(got, text);
        text_add(text, ", the baseline's is ");
        describe_elements(expected, text);
        return OK;
    }
    if (values_comparable(expected, got))
        return describe_values(cx, expected, got, text, patterned);
    *patterned = false;
    if (shape_equal(&expected->shape, &got->shape))
        text_add(text, "differs from the baseline's");
    else
        text_printf(text, "has the shape %s, the baseline's has %s", shape_text(&got->shape).text,
                    shape_text(&expected->shape).text);
    return OK;
}

Status difference_worst_channel(Ctx *cx, Value *expected, Value *got, Channel *channel) {
    *channel = (Channel){0};
    if (!values_comparable(expected, got))
        return OK;
    CTX_SCOPE(cx);
    const Sums *whole = sums_along(cx, expected, got, -1);
    NEED(cx, whole);
    /* Worth telling only where a channel is badly hurt, and the whole hides that. */
    double least = MAX(0.1, 5 * sqrt(whole->dd / whole->ee));
    for (int axis = 0; axis < got->shape.rank; axis++) {
        const Sums *sums = sums_along(cx, expected, got, axis);
        NEED(cx, sums);
        for (int64_t k = 0; k < got->shape.dims[axis]; k++) {
            double error = sums[k].n >= 2 && sums[k].ee > 0 ? sqrt(sums[k].dd / sums[k].ee) : 0;
            if (error > MAX(least, channel->error))
                *channel = (Channel){true, axis, k, error};
        }
    }
    return OK;
}
