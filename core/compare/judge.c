#include "compare/judge.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "compare/elements.h"
#include "compare/ranking.h"

enum { SHOWN_STRING = 60 };

static const char *const outcome_names[] = {"SUCCESS", "RESULT_DIFFERS", "TYPE_MISMATCH", "SHAPE_MISMATCH",
                                            "NOT_SUPPORT"};

typedef struct Judge {
    Ctx *cx;
    const Tolerance *tolerance;
    Judgement *judgement;
    Text place;     /* within a sequence, as "item 2: " */
    Text *message;  /* on the worst element so far, or on the structure */
    double worst;   /* that element's difference; infinite where a NaN or an infinity is unmatched */
    uint64_t count; /* of elements seen */
} Judge;

/* The elements of two tensors of one dtype and shape. */
typedef struct Leaf {
    Tensor *expected, *got;
    const Tensor *keys; /* if they are a map's values */
} Leaf;

static void describe_string(Text *text, Str string) {
    text_add(text, "'");
    text_add_utf8(text, string.bytes, MIN(string.length, (size_t)SHOWN_STRING));
    text_add(text, string.length > SHOWN_STRING ? "...'" : "'");
}

static void describe_element(Text *text, const Tensor *x, size_t index) {
    if (x->dtype == DT_STRING) {
        describe_string(text, ((const Str *)x->data)[index]);
        return;
    }
    uint64_t bits = 0;
    memcpy(&bits, tensor_at(x, index), dtype_size(x->dtype));
    if (dtype_is_float(x->dtype))
        text_printf(text, "%.*g", x->dtype == DT_F64 ? 17 : 9, tensor_get(x, index));
    else if (x->dtype == DT_U64)
        text_printf(text, "%" PRIu64, bits);
    else
        text_printf(text, "%" PRId64, tensor_get_int(x, index));
    text_printf(text, " (0x%0*" PRIx64 ")", 2 * (int)dtype_size(x->dtype), bits);
}

static void describe_index(Text *text, const Shape *shape, size_t index) {
    Shape place = *shape;
    size_t rest = index;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        place.dims[axis] = (int64_t)(rest % (size_t)shape->dims[axis]);
        rest /= (size_t)shape->dims[axis];
    }
    text_printf(text, "index %zu", index);
    if (shape->rank > 1)
        text_printf(text, " %s", shape_text(&place).text);
}

static Text *judge_restart_message(Judge *judge) {
    text_clear(judge->message);
    text_add(judge->message, text_string(&judge->place));
    return judge->message;
}

/* A leaf's worst element outside the tolerance. */
typedef struct Worst {
    size_t index;
    double gap; /* negative while there is none */
    double difference, allowed;
} Worst;

static void judge_keep_worst(Judge *judge, const Leaf *leaf, const Worst *worst) {
    if (worst->gap <= judge->worst)
        return;
    judge->worst = worst->gap;
    Text *text = judge_restart_message(judge);
    text_add(text, "expected ");
    describe_element(text, leaf->expected, worst->index);
    text_add(text, ", got ");
    describe_element(text, leaf->got, worst->index);
    if (leaf->got->dtype != DT_STRING)
        text_printf(text, ", difference %g, tolerance %g", worst->difference, worst->allowed);
    text_add(text, ", at ");
    if (!leaf->keys) {
        describe_index(text, &leaf->got->shape, worst->index);
    } else if (leaf->keys->dtype == DT_STRING) {
        text_add(text, "key ");
        describe_element(text, leaf->keys, worst->index);
    } else {
        text_printf(text, "key %" PRId64, tensor_get_int(leaf->keys, worst->index));
    }
}

static bool strings_equal(Str a, Str b) {
    return a.length == b.length && (a.length == 0 || memcmp(a.bytes, b.bytes, a.length) == 0);
}

static double exact_gap(const Tensor *a, const Tensor *b, size_t index) {
    if (a->dtype == DT_STRING)
        return !strings_equal(((const Str *)a->data)[index], ((const Str *)b->data)[index]);
    return (double)elements_gap(a, b, index);
}

static void judge_exact(Judge *judge, const Leaf *leaf, Worst *worst) {
    for (size_t k = 0; k < leaf->got->count; k++) {
        double gap = exact_gap(leaf->expected, leaf->got, k);
        if (gap == 0)
            continue;
        judge->judgement->mismatches++;
        judge->judgement->least_atol = judge->judgement->least_tolerance = INFINITY;
        if (gap > worst->gap)
            *worst = (Worst){k, gap, gap, 0};
    }
}

static void judge_float(Judge *judge, size_t index, double expected, double got, Worst *worst) {
    if (expected == got || (isnan(expected) && isnan(got)))
        return;
    Judgement *judgement = judge->judgement;
    double difference = fabs(got - expected), gap = isnan(difference) ? INFINITY : difference;
    double size = isfinite(expected) ? fabs(expected) : 0;
    double relative = judge->tolerance->rtol * size, allowed = judge->tolerance->atol + relative;
    judgement->least_atol = MAX(gap - relative, judgement->least_atol);
    if (gap > judgement->least_tolerance * (1 + size))
        judgement->least_tolerance = gap / (1 + size);
    if (gap <= allowed && isfinite(gap))
        return;
    judgement->mismatches++;
    if (gap > worst->gap)
        *worst = (Worst){index, gap, difference, allowed};
}

/* Declines a block that has NaN or infinity, or that fails by more than the worst so far. */
VECTORISED static bool judge_block(Judge *judge, const Worst *worst, const LooseF64 *expected,
                                   const LooseF64 *got, size_t count) {
    double atol = judge->tolerance->atol, rtol = judge->tolerance->rtol;
    double excess[WAYS] = {0}, ratio[WAYS] = {0}, sum[WAYS] = {0};
    double failing[WAYS] = {0}, widest[WAYS] = {0};
    EACH_WAY(count, {
        double size = fabs(expected[k]);
        double gap = fabs(got[k] - expected[k]);
        double over = gap - rtol * size;
        double share = gap / (1 + size);
        excess[l] = excess[l] < over ? over : excess[l];
        ratio[l] = ratio[l] < share ? share : ratio[l];
        sum[l] += gap;
        double failed = gap > atol + rtol * size ? 1.0 : 0.0;
        failing[l] += failed;
        widest[l] = widest[l] < failed * gap ? failed * gap : widest[l];
    });
    FOLD_WAYS({
        excess[l] = MAX(excess[h], excess[l]);
        ratio[l] = MAX(ratio[h], ratio[l]);
        sum[l] += sum[h];
        failing[l] += failing[h];
        widest[l] = MAX(widest[h], widest[l]);
    })
    if (!isfinite(sum[0]) || (failing[0] > 0 && widest[0] > worst->gap))
        return false;
    judge->judgement->mismatches += (uint64_t)failing[0];
    judge->judgement->least_atol = MAX(excess[0], judge->judgement->least_atol);
    judge->judgement->least_tolerance = MAX(ratio[0], judge->judgement->least_tolerance);
    return true;
}

static void judge_floats(Judge *judge, const Leaf *leaf, Worst *worst) {
    LaneBlock scratch[2];
    for (size_t at = 0; at < leaf->got->count; at += LANE_BLOCK) {
        size_t count = MIN(leaf->got->count - at, (size_t)LANE_BLOCK);
        const LooseF64 *expected = elements_block(leaf->expected, LANE_F64, at, 1, count, &scratch[0]);
        const LooseF64 *got = elements_block(leaf->got, LANE_F64, at, 1, count, &scratch[1]);
        if (judge_block(judge, worst, expected, got, count))
            continue;
        for (size_t k = 0; k < count; k++)
            judge_float(judge, at + k, expected[k], got[k], worst);
    }
}

static Status judge_leaf(Judge *judge, Leaf leaf) {
    if (dtype_in(leaf.got->dtype, TYPES_COMPLEX)) {
        NEED(judge->cx, leaf.expected = elements_flatten(judge->cx, leaf.expected));
        NEED(judge->cx, leaf.got = elements_flatten(judge->cx, leaf.got));
        leaf.keys = NULL;
    }
    judge->count += leaf.got->count;
    if (elements_identical(judge->cx, leaf.expected, leaf.got))
        return OK;
    judge->judgement->identical = false;
    Worst worst = {.gap = -1};
    if (dtype_is_float(leaf.got->dtype))
        judge_floats(judge, &leaf, &worst);
    else
        judge_exact(judge, &leaf, &worst);
    judge_keep_worst(judge, &leaf, &worst);
    return OK;
}

/* Ends the judgement on a difference of structure, which no tolerance excuses. */
PRINTF_LIKE(3, 4) static Status judge_refuse(Judge *judge, Outcome outcome, const char *format, ...) {
    judge->judgement->outcome = outcome;
    judge->judgement->identical = false;
    judge->judgement->least_atol = judge->judgement->least_tolerance = INFINITY;
    va_list args;
    va_start(args, format);
    text_vprintf(judge_restart_message(judge), format, args);
    va_end(args);
    return OK;
}

static Status judge_tensors(Judge *judge, Leaf leaf) {
    const Tensor *expected = leaf.expected, *got = leaf.got;
    if (expected->dtype != got->dtype)
        return judge_refuse(judge, OUTCOME_TYPE_MISMATCH, "expected type %s, got %s",
                            dtype_name(expected->dtype), dtype_name(got->dtype));
    if (!shape_equal(&expected->shape, &got->shape))
        return judge_refuse(judge, OUTCOME_SHAPE_MISMATCH, "expected shape %s, got %s",
                            shape_text(&expected->shape).text, shape_text(&got->shape).text);
    return judge_leaf(judge, leaf);
}

static Status judge_maps(Judge *judge, const Value *expected, const Value *got) {
    for (int k = 0; k < 2; k++)
        if (expected->items[k]->dtype != got->items[k]->dtype)
            return judge_refuse(judge, OUTCOME_TYPE_MISMATCH, "expected %s of type %s, got %s",
                                k ? "values" : "keys", dtype_name(expected->items[k]->dtype),
                                dtype_name(got->items[k]->dtype));
    size_t count = expected->items[0]->count;
    if (count != got->items[0]->count)
        return judge_refuse(judge, OUTCOME_RESULT_DIFFERS, "expected a map of size %zu, got %zu", count,
                            got->items[0]->count);
    Leaf leaf = {0};
    Tensor *keys[2] = {0};
    TRY(map_sorted(judge->cx, expected, &keys[0], &leaf.expected));
    TRY(map_sorted(judge->cx, got, &keys[1], &leaf.got));
    for (size_t k = 0; k < count; k++) {
        if (exact_gap(keys[0], keys[1], k) == 0)
            continue;
        TRY(judge_refuse(judge, OUTCOME_RESULT_DIFFERS, "the keys differ: expected "));
        describe_element(judge->message, keys[0], k);
        text_add(judge->message, ", got ");
        describe_element(judge->message, keys[1], k);
        return OK;
    }
    leaf.keys = keys[0];
    return judge_leaf(judge, leaf);
}

static Status judge_value(Judge *judge, Value *expected, Value *got);

static Status judge_sequences(Judge *judge, const Value *expected, const Value *got) {
    if (expected->count != got->count)
        return judge_refuse(judge, OUTCOME_RESULT_DIFFERS, "expected a sequence of length %zu, got %zu",
                            expected->count, got->count);
    size_t outer = judge->place.length;
    for (size_t k = 0; k < got->count && judge->judgement->outcome == OUTCOME_SUCCESS; k++) {
        CTX_SCOPE(judge->cx);
        text_printf(&judge->place, "item %zu: ", k);
        TRY(text_status(&judge->place, &judge->cx->err));
        TRY(judge_value(judge, expected->items[k], got->items[k]));
        judge->place.length = outer;
        judge->place.bytes[outer] = '\0';
    }
    return OK;
}

static Status judge_value(Judge *judge, Value *expected, Value *got) {
    if (expected->kind != got->kind)
        return judge_refuse(judge, OUTCOME_TYPE_MISMATCH, "expected %s, got %s", kind_words(expected->kind),
                            kind_words(got->kind));
    if (got->kind == VALUE_SEQUENCE)
        return judge_sequences(judge, expected, got);
    if (got->kind == VALUE_MAP)
        return judge_maps(judge, expected, got);
    return got->kind == VALUE_NONE ? OK : judge_tensors(judge, (Leaf){expected, got, NULL});
}

Value *value_clamped(Ctx *cx, Value *value) {
    if (value->kind == VALUE_MAP) {
        Tensor *values = value_clamped(cx, value->items[1]);
        return values ? value_map(cx, value->items[0], values) : NULL;
    }
    if (value->kind == VALUE_SEQUENCE && value->count) {
        Value **items = ctx_scratch(cx, value->count, sizeof(Value *));
        for (size_t k = 0; items && k < value->count; k++) {
            items[k] = value_clamped(cx, value->items[k]);
            if (!items[k])
                return NULL;
        }
        return items ? value_sequence(cx, value->dtype, items, value->count) : NULL;
    }
    if (value->kind != VALUE_TENSOR || !dtype_in(value->dtype, TYPES_REAL))
        return value;
    Tensor *copy = tensor_from(cx, value->dtype, &value->shape, value->data);
    for (size_t k = 0; copy && k < copy->count; k++) {
        double x = tensor_get(copy, k);
        if (x < 0 || x > 255)
            tensor_set(copy, k, x < 0 ? 0 : 255);
    }
    return copy;
}

/* The verdict where the structures agree. */
static void judge_conclude(Judge *judge) {
    Judgement *judgement = judge->judgement;
    if (judgement->mismatches == 0) {
        if (judgement->identical)
            text_add(judge->message, "identical");
        else
            text_printf(judge->message, "within tolerance, the largest difference is %g",
                        judgement->metrics.abs);
        return;
    }
    text_printf(judge->message, "; %" PRIu64 " of %" PRIu64 " differ", judgement->mismatches, judge->count);
    if ((double)judgement->mismatches / (double)judge->count > judge->tolerance->mismatch_share)
        judgement->outcome = OUTCOME_RESULT_DIFFERS;
    else
        text_printf(judge->message, ", within the allowed share of %g", judge->tolerance->mismatch_share);
}

static Status judge_known(Judge *judge, Value *expected, Value *got) {
    Ctx *cx = judge->cx;
    Judgement *judgement = judge->judgement;
    judgement->identical = true; /* until a part differs; the order of a map's keys is no difference */
    if (judge->tolerance->post_processing) {
        const Value *unclamped = got;
        NEED(cx, got = value_clamped(cx, got));
        judgement->identical = value_identical(unclamped, got);
    }
    TRY(judge_value(judge, expected, got));
    judgement->measured = judgement->outcome != OUTCOME_SHAPE_MISMATCH && metrics_possible(expected, got);
    if (judgement->measured) {
        TRY(metrics_measure(cx, expected, got, &judgement->metrics));
        judge_ranking(expected, got, judgement);
    }
    if (judgement->outcome == OUTCOME_SUCCESS)
        judge_conclude(judge);
    return OK;
}

VECTORISED static double largest_finite(const LooseF64 *values, size_t count) {
    double largest[WAYS] = {0};
    EACH_WAY(count, {
        double size = fabs(values[k]) < INFINITY ? fabs(values[k]) : 0;
        largest[l] = largest[l] > size ? largest[l] : size;
    });
    FOLD_WAYS(largest[l] = MAX(largest[l], largest[h]))
    return largest[0];
}

/* It stops at 1, since a larger magnitude changes nothing. */
static double largest_magnitude(const Value *value) {
    double largest = 0;
    size_t items = value->kind == VALUE_SEQUENCE ? value->count : 0;
    for (size_t k = 0; k < items && largest < 1; k++)
        largest = fmax(largest, largest_magnitude(value->items[k]));
    if (value->kind == VALUE_MAP)
        return largest_magnitude(value->items[1]);
    bool parts = dtype_in(value->dtype, TYPES_COMPLEX);
    if (value->kind != VALUE_TENSOR || !(parts || dtype_is_float(value->dtype)))
        return largest;
    Tensor reals = *value;
    if (parts)
        reals.dtype = value->dtype == DT_C64 ? DT_F32 : DT_F64, reals.count *= 2;
    LaneBlock scratch;
    for (size_t at = 0; at < reals.count && largest < 1; at += LANE_BLOCK) {
        size_t count = MIN(reals.count - at, (size_t)LANE_BLOCK);
        largest =
            fmax(largest, largest_finite(elements_block(&reals, LANE_F64, at, 1, count, &scratch), count));
    }
    return largest;
}

Tolerance tolerance_for(Tolerance tolerance, const Value *expected) {
    if (tolerance.scaled && elements_known(expected))
        tolerance.atol =
            fmin(tolerance.atol, fmax(SCALED_ATOL * largest_magnitude(expected), SCALED_ATOL_FLOOR));
    tolerance.scaled = false;
    return tolerance;
}

Status judge_values(Ctx *cx, Value *expected, Value *got, const Tolerance *tolerance, Judgement *judgement) {
    CTX_SCOPE(cx);
    LOCAL_TEXT(message);
    Tolerance applied = tolerance_for(*tolerance, expected);
    *judgement = (Judgement){.atol = applied.atol};
    Judge judge = {cx, &applied, judgement, .message = &message, .worst = -1};
    Status status = elements_known(expected) && elements_known(got)
                        ? judge_known(&judge, expected, got)
                        : judge_refuse(&judge, OUTCOME_NOT_SUPPORT, "the value was not computed");
    text_free(&judge.place);
    TRY(status);
    TRY(text_status(&message, &cx->err));
    snprintf(judgement->message, sizeof judgement->message, "%s", text_string(&message));
    return OK;
}

json_t *judgement_json(const char *name, const Judgement *judgement) {
    json_t *entry = json_pack(
        "{so ss so sb so sI so so}", "name", json_text(name), "status", outcome_names[judgement->outcome],
        "message", json_text(judgement->message), "identical", judgement->identical, "metrics",
        judgement->measured ? metrics_json(&judgement->metrics) : json_null(), "mismatches",
        (json_int_t)judgement->mismatches, "least_atol", json_double(judgement->least_atol),
        "least_tolerance", json_double(judgement->least_tolerance));
    entry = json_with(entry, "atol", json_double(judgement->atol));
    if (!judgement->ranked)
        return entry;
    entry = json_with(entry, "top1", json_double(judgement->top1));
    return json_with(entry, "top5", json_double(judgement->top5));
}

/* A NaN is never beyond it. */
VECTORISED static bool block_is_beyond(const LooseF64 *expected, const LooseF64 *got, size_t count,
                                       double atol, double rtol) {
    uint64_t beyond = 0;
    for (size_t k = 0; k < count; k++) {
        double gap = fabs(got[k] - expected[k]);
        beyond |= (gap > atol + rtol * fabs(expected[k])) | (gap == INFINITY);
    }
    return beyond;
}

Status judge_within(Ctx *cx, Value *expected, Value *got, double atol, double rtol, bool *within) {
    CTX_SCOPE(cx);
    LaneBlock scratch[2];
    NEED(cx, (expected = elements_flatten(cx, expected)) && (got = elements_flatten(cx, got)));
    *within = true;
    for (size_t at = 0; *within && at < got->count; at += LANE_BLOCK) {
        size_t count = MIN(got->count - at, (size_t)LANE_BLOCK);
        *within =
            !block_is_beyond(elements_block(expected, LANE_F64, at, 1, count, &scratch[0]),
                             elements_block(got, LANE_F64, at, 1, count, &scratch[1]), count, atol, rtol);
    }
    return OK;
}
