#include "workload/pooled.h"

#include <math.h>

#include "compare/elements.h"

/* How far from 1 the sum of probabilities may be. Those in bfloat16 or 8 bits are off by a percent or so. */
#define PROBABILITY_SLACK 0.02

/* One vector from each side, without the places that stay out. */
typedef struct Vectors {
    double *expected, *got;
    size_t length;
} Vectors;

Pooled pooled_empty(void) {
    return (Pooled){.lowest = INFINITY, .highest = -INFINITY, .least_cosine = 1};
}

size_t largest_place(const double *x, size_t length) {
    size_t best = 0;
    for (size_t k = 1; k < length; k++)
        if (x[k] > x[best] || isnan(x[best]))
            best = k;
    return best;
}

/* Drops each place that is not finite, which ruins the pool unless both sides have the same there. */
static void keep_finite(Pooled *pooled, Vectors *v) {
    size_t kept = 0;
    for (size_t k = 0; k < v->length; k++) {
        double e = v->expected[k], g = v->got[k];
        if (isfinite(e) && isfinite(g))
            v->expected[kept] = e, v->got[kept++] = g;
        else
            pooled->ruined |= e != g && !(isnan(e) && isnan(g));
    }
    v->length = kept;
}

/* Returns whether the two differ. */
static bool add_elements(Pooled *pooled, const Vectors *v) {
    double dd = 0, ee = 0, gg = 0, eg = 0, abs = 0, lowest = pooled->lowest, highest = pooled->highest;
    uint64_t unequal = 0;
    for (size_t k = 0; k < v->length; k++) {
        double e = v->expected[k], g = v->got[k], d = fabs(g - e);
        dd += d * d, ee += e * e, gg += g * g, eg += e * g;
        abs = MAX(abs, d), lowest = MIN(lowest, e), highest = MAX(highest, e);
        unequal += d != 0;
    }
    pooled->unequal += unequal;
    pooled->elements += v->length;
    pooled->abs = MAX(pooled->abs, abs);
    pooled->lowest = lowest, pooled->highest = highest;
    pooled->error_squares += dd;
    pooled->expected_squares += ee;
    double cosine = abs == 0 ? 1 : ee == 0 || gg == 0 ? 0 : eg / (sqrt(ee) * sqrt(gg));
    pooled->least_cosine = MIN(pooled->least_cosine, fmax(cosine, -1));
    return abs > 0;
}

/* NaN if an element is negative. */
static double total_mass(const double *x, size_t length) {
    double sum = 0;
    for (size_t k = 0; k < length; k++) {
        if (x[k] < 0)
            return NAN;
        sum += x[k];
    }
    return sum;
}

static double kl_of_probabilities(const Vectors *v) {
    /* A surplus of mass would count in the candidate's favour. */
    if (!(total_mass(v->got, v->length) <= 1 + PROBABILITY_SLACK))
        return INFINITY;
    double kl = 0;
    for (size_t k = 0; k < v->length; k++)
        if (v->expected[k] > 0)
            kl += v->expected[k] * log(v->expected[k] / v->got[k]);
    return kl;
}

static double kl_of_logits(const Vectors *v) {
    double expected_peak = v->expected[largest_place(v->expected, v->length)];
    double got_peak = v->got[largest_place(v->got, v->length)];
    double expected_sum = 0, got_sum = 0, weighted = 0;
    for (size_t k = 0; k < v->length; k++) {
        double e = v->expected[k] - expected_peak, g = v->got[k] - got_peak, weight = exp(e);
        expected_sum += weight;
        got_sum += exp(g);
        weighted += weight * (e - g);
    }
    return weighted / expected_sum + log(got_sum / expected_sum);
}

static void add_label(Pooled *pooled, double label, double expected, double got) {
    if (label < 0)
        return;
    pooled->labelled++;
    pooled->expected_right += label == expected;
    pooled->got_right += label == got;
    pooled->lost += label == expected && label != got;
}

static void add_vectors(Pooled *pooled, Vectors v, bool floats, double label) {
    size_t expected_best = largest_place(v.expected, v.length), got_best = largest_place(v.got, v.length);
    pooled->vectors++;
    pooled->longest = MAX(pooled->longest, v.length);
    pooled->same_top1 += expected_best == got_best;
    add_label(pooled, label, (double)expected_best, (double)got_best);
    keep_finite(pooled, &v);
    if (!add_elements(pooled, &v) || !floats || v.length < 2)
        return;
    bool probabilities = fabs(total_mass(v.expected, v.length) - 1) <= PROBABILITY_SLACK;
    pooled->kl += probabilities ? kl_of_probabilities(&v) : kl_of_logits(&v);
}

/* For a mask of the output's whole shape, which pads within the vector that starts at `start`. */
static void keep_unmasked(Vectors *v, const Tensor *mask, size_t start) {
    size_t kept = 0;
    for (size_t k = 0; k < v->length; k++)
        if (tensor_get(mask, start + k) != 0)
            v->expected[kept] = v->expected[k], v->got[kept++] = v->got[k];
    v->length = kept;
}

static Status add_tensors(Ctx *cx, Pooled *pooled, const Tensor *expected, const Tensor *got, View view) {
    bool floats = dtype_is_float(expected->dtype);
    pooled->numbers = true;
    pooled->floats |= floats;
    if (!expected->count)
        return OK;
    for (size_t k = 0; view.labels && !floats && k < expected->count; k++)
        if (!view.mask || tensor_get(view.mask, k / (expected->count / view.mask->count)) != 0)
            add_label(pooled, tensor_get(view.labels, k), tensor_get(expected, k), tensor_get(got, k));
    size_t length = expected->shape.rank ? (size_t)expected->shape.dims[expected->shape.rank - 1] : 1;
    double *room = ctx_scratch(cx, 2 * length, sizeof(double));
    NEED(cx, room);
    bool masks_elements = view.mask && view.mask->shape.rank == expected->shape.rank;
    for (size_t start = 0; start < expected->count; start += length) {
        if (view.mask && !masks_elements &&
            tensor_get(view.mask, start / (expected->count / view.mask->count)) == 0)
            continue;
        Vectors v = {room, room + length, length};
        lane_load(LANE_F64, v.expected, expected->dtype, tensor_at(expected, start), 1, length);
        lane_load(LANE_F64, v.got, got->dtype, tensor_at(got, start), 1, length);
        if (masks_elements)
            keep_unmasked(&v, view.mask, start);
        if (v.length)
            add_vectors(pooled, v, floats,
                        view.labels && floats ? tensor_get(view.labels, start / length) : -1);
    }
    return OK;
}

Status pooled_add(Ctx *cx, Pooled *pooled, Value *expected, Value *got, View view) {
    CTX_SCOPE(cx);
    if (!elements_correspond(expected, got) || !shape_equal(&expected->shape, &got->shape)) {
        pooled->ruined = true;
        pooled->numbers |= expected->dtype != DT_STRING;
        pooled->floats |= dtype_is_float(expected->dtype);
        return OK;
    }
    for (size_t k = 0; expected->kind == VALUE_SEQUENCE && k < expected->count; k++)
        TRY(pooled_add(cx, pooled, expected->items[k], got->items[k], (View){0}));
    if (expected->kind == VALUE_SEQUENCE || expected->kind == VALUE_NONE || expected->dtype == DT_STRING)
        return OK;
    NEED(cx, expected = elements_flatten(cx, expected));
    NEED(cx, got = elements_flatten(cx, got));
    return add_tensors(cx, pooled, expected, got, view);
}

void pooled_merge(Pooled *into, const Pooled *from) {
    into->samples += from->samples;
    into->failing += from->failing;
    into->elements += from->elements;
    into->unequal += from->unequal;
    into->abs = MAX(into->abs, from->abs);
    into->error_squares += from->error_squares;
    into->expected_squares += from->expected_squares;
    into->lowest = MIN(into->lowest, from->lowest);
    into->highest = MAX(into->highest, from->highest);
    into->ruined |= from->ruined;
    into->numbers |= from->numbers;
    into->floats |= from->floats;
    into->vectors += from->vectors;
    into->same_top1 += from->same_top1;
    into->longest = MAX(into->longest, from->longest);
    into->least_cosine = MIN(into->least_cosine, from->least_cosine);
    into->kl += from->kl;
    into->labelled += from->labelled;
    into->expected_right += from->expected_right;
    into->got_right += from->got_right;
    into->lost += from->lost;
    into->expected_boxes += from->expected_boxes;
    into->got_boxes += from->got_boxes;
    into->matched_boxes += from->matched_boxes;
}

static double ratio(double part, uint64_t whole, double if_empty) {
    return whole ? part / (double)whole : if_empty;
}

double pooled_value(const Pooled *p, Metric metric) {
    const MetricSpec *spec = &metric_specs[metric];
    if (metric == METRIC_SAMPLES || metric == METRIC_FAILING)
        return (double)(metric == METRIC_SAMPLES ? p->samples : p->failing);
    if (metric == METRIC_BOXES)
        return ratio(2 * (double)p->matched_boxes, p->expected_boxes + p->got_boxes, 1);
    if (p->ruined)
        return spec->higher_is_better ? spec->lowest : spec->highest;
    switch (metric) {
    case METRIC_ABS:
        return p->abs;
    case METRIC_L2:
        return p->error_squares == 0 ? 0 : sqrt(p->error_squares / p->expected_squares);
    case METRIC_COSINE:
        return p->least_cosine;
    case METRIC_TOP1:
        return ratio((double)p->same_top1, p->vectors, 1);
    case METRIC_KL:
        return ratio(p->kl < 0 ? 0 : p->kl, p->vectors, 0);
    case METRIC_PSNR:
        return p->error_squares == 0
                   ? INFINITY
                   : 20 * log10(p->highest - p->lowest) - 10 * log10(ratio(p->error_squares, p->elements, 0));
    case METRIC_ACCURACY_DROP:
        return ratio((double)p->expected_right - (double)p->got_right, p->labelled, NAN);
    default:
        return NAN;
    }
}

void spread_add(Spread *spread, double figure) {
    if (isnan(figure))
        return;
    spread->least = spread->count ? MIN(spread->least, figure) : figure;
    spread->greatest = spread->count ? MAX(spread->greatest, figure) : figure;
    spread->count++;
    if (isinf(figure))
        return;
    double step = figure - spread->mean;
    spread->mean += step / (double)++spread->finite;
    spread->squares += step * (figure - spread->mean);
}

json_t *spread_json(const Spread *s) {
    if (!s->count)
        return json_null();
    bool finite = s->finite == s->count;
    return json_pack("{so so so so}", "min", json_double(s->least), "mean",
                     json_double(finite ? s->mean : s->least + s->greatest), "std",
                     json_double(finite ? sqrt(s->squares / (double)s->count) : NAN), "max",
                     json_double(s->greatest));
}
