#include "inputs/fill.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/rng.h"
#include "inputs/forms.h"
#include "tensor/lane.h"

enum { SEQUENCE_ITEMS = 3, MAP_ENTRIES = 4, SMALL = 9, WORDS_IN_TEXT = 6, ZERO_SHARE = 16, NAN_SHARE = 12 };

/* Honest conversions may disagree on padding on the left, so the samples of a default run have none. */
enum { FIRST_PADDED_LEFT = 5 };

typedef struct Filler {
    Ctx *cx;
    const Sizes *sizes;
    const Usage *usage;
    Fill fill;
    Variation variation;
    int sample;
    Rng rng;
    Role role;
    bool whole;  /* integers, whatever the dtype */
    bool ranged; /* values lie within [low, high] */
    double low, high;
} Filler;

Variation variation_of(int sample) {
    static const Variation variations[] = {
        {"normal", SIGNS_MIXED, 1},       {"tiny", SIGNS_MIXED, 1e-3},     {"large", SIGNS_MIXED, 100},
        {"thresholds", AT_THRESHOLDS, 1}, {"negative", SIGNS_NEGATIVE, 1}, {"positive", SIGNS_POSITIVE, 1},
        {"minute", SIGNS_MIXED, 1e-6},    {"zero rows", ZERO_ROWS, 1},
    };
    /* Later rounds fall between the first one's scales, and beyond them. */
    static const double factors[] = {1, 10, 0.1};
    Variation variation = variations[(size_t)sample % COUNT_OF(variations)];
    variation.scale *= factors[(size_t)sample / COUNT_OF(variations) % COUNT_OF(factors)];
    return variation;
}

static size_t draw_below(Filler *filler, size_t count) {
    return (size_t)(rng_next(&filler->rng) % count);
}

static size_t row_length(const Tensor *x) {
    return x->shape.rank ? (size_t)x->shape.dims[x->shape.rank - 1] : 1;
}

/* The first threshold, in their sorted list, of this feature or a later one. */
static size_t thresholds_seek(const Usage *usage, int64_t feature) {
    size_t low = 0, high = usage->thresholds.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (usage->thresholds.items[middle].feature < feature)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool threshold_draw(Filler *filler, int64_t feature, double *value) {
    size_t first = thresholds_seek(filler->usage, feature), end = thresholds_seek(filler->usage, feature + 1);
    if (first == end)
        return feature >= 0 && threshold_draw(filler, -1, value);
    *value = filler->usage->thresholds.items[first + draw_below(filler, end - first)].value;
    return true;
}

/* At the threshold, or one float32 step to either side. */
static double threshold_edge(Filler *filler, double threshold) {
    if (filler->usage->takes_nan && draw_below(filler, NAN_SHARE) == 0)
        return NAN;
    size_t side = draw_below(filler, 4);
    return side > 1 || fabs(threshold) > 1e38 ? threshold
                                              : nextafterf((float)threshold, side ? INFINITY : -INFINITY);
}

static double float_draw(Filler *filler, const Tensor *x, size_t index) {
    Variation variation = filler->variation;
    double value = rng_normal(&filler->rng), threshold;
    size_t length = row_length(x);
    if (filler->ranged)
        return filler->low + (filler->high - filler->low) * rng_uniform(&filler->rng);
    if (filler->usage->thresholds.count && threshold_draw(filler, (int64_t)(index % length), &threshold)) {
        if (variation.kind == AT_THRESHOLDS)
            return threshold_edge(filler, threshold);
        /* Features come in any unit, and only those near its thresholds take a tree down all its paths. */
        if (filler->usage->in_trees && variation.kind == SIGNS_MIXED && variation.scale == 1)
            return threshold + value * (0.1 * fabs(threshold) + 0.01);
    }
    if (variation.kind == SIGNS_NEGATIVE || variation.kind == SIGNS_POSITIVE)
        return variation.scale * (variation.kind == SIGNS_NEGATIVE ? -fabs(value) : fabs(value));
    bool zero = variation.kind == ZERO_ROWS ? index / length % 2 == 1 : index % ZERO_SHARE == 2;
    /* Even a tensor of a few elements has a negative one. */
    return zero ? 0 : variation.scale * (index == 1 ? -fabs(value) : value);
}

/* The first row is whole, unless it is the only one. No row is all padding. */
static void mask_fill(Filler *filler, Tensor *x) {
    size_t length = row_length(x);
    bool counted = filler->usage->counted;
    bool left = !counted && filler->sample >= FIRST_PADDED_LEFT && filler->sample % 2;
    for (size_t start = 0; start < x->count; start += length) {
        bool whole = length == 1 || (start == 0 && x->count > length);
        whole |=
            counted && filler->sizes->past; /* or the count would cut the cache short, not the new tokens */
        size_t kept = whole ? length : length - 1 - draw_below(filler, length / 2);
        for (size_t k = 0; k < length; k++)
            tensor_set(x, start + k, (left ? length - 1 - k : k) < kept);
    }
}

static double integer_draw(Filler *filler, const Tensor *x, size_t index) {
    const Usage *usage = filler->usage;
    double threshold, span = filler->high - filler->low + 1;
    if (filler->role == ROLE_SHAPE)
        return (double)form_element(filler->sizes, usage, (int64_t)index, (int64_t)x->count, filler->sample);
    if (filler->role == ROLE_POSITION)
        return MIN((double)filler->sizes->past + (double)(index % row_length(x)), filler->high);
    if (filler->role == ROLE_LENGTH && index == 0)
        return filler->high;
    if (x->dtype == DT_BOOL && x->count == 1 && span > 1)
        return filler->sample % 2 == 0;
    /* A lone number that the model compares is a switch, as a sampling rate is. */
    if (!filler->ranged && x->count == 1 && filler->sample == 0 && threshold_draw(filler, -1, &threshold))
        return floor(threshold);
    if (!filler->ranged && usage->thresholds.count &&
        (usage->in_trees || filler->variation.kind == AT_THRESHOLDS) &&
        threshold_draw(filler, (int64_t)(index % row_length(x)), &threshold))
        return floor(threshold) + (double)draw_below(filler, 2);
    /* Both ends of a table are where it is most often cut short or shifted. */
    if (x->count >= 4 && (index == 1 || index == 2))
        return index == 1 ? filler->high : filler->low;
    return MIN(filler->low + floor(span * rng_uniform(&filler->rng)), filler->high);
}

/* One of this element's own feature, if that has any. */
static const Category *category_draw(Filler *filler, const Tensor *x, size_t index) {
    const Category *all = filler->usage->categories.items, *chosen = NULL;
    size_t count = filler->usage->categories.count, seen = 0;
    const Category *any = &all[draw_below(filler, count)];
    for (size_t c = 0; any->feature >= 0 && c < count; c++)
        if (all[c].feature == (int64_t)(index % row_length(x)) && draw_below(filler, ++seen) == 0)
            chosen = &all[c];
    return chosen ? chosen : any;
}

static Status strings_fill(Filler *filler, Tensor *x) {
    static const Str plain[] = {{"lock", 4}, {"Step", 4}, {"the", 3}, {"42", 2}, {"na\xc3\xafve", 6}};
    const Usage *usage = filler->usage;
    for (size_t i = 0; i < x->count; i++) {
        LOCAL_TEXT(text);
        for (int w = 0; w < (usage->is_text ? WORDS_IN_TEXT : 1); w++) {
            Str word = usage->categories.count ? category_draw(filler, x, i)->word
                                               : plain[draw_below(filler, COUNT_OF(plain))];
            text_add(&text, w ? " " : "");
            text_append(&text, word.bytes, word.length);
        }
        TRY(text_status(&text, &filler->cx->err));
        Str *string = (Str *)x->data + i;
        *string = (Str){ctx_string(filler->cx, text_string(&text), text.length), text.length};
        NEED(filler->cx, string->bytes);
    }
    return OK;
}

static void numbers_fill(Filler *filler, Tensor *x) {
    const Usage *usage = filler->usage;
    bool real = dtype_is_float(x->dtype), random = filler->fill == FILL_RANDOM;
    if (random && filler->role == ROLE_MASK) {
        mask_fill(filler, x);
        return;
    }
    for (size_t i = 0; i < x->count; i++) {
        if (filler->fill == FILL_RAMP)
            tensor_set(x, i, (double)i / (real ? (double)x->count : 1));
        else if (!random)
            tensor_set(x, i, filler->fill == FILL_ONES);
        else if (usage->categories.count && !filler->ranged)
            lane_store(LANE_I64, &category_draw(filler, x, i)->number, x->dtype,
                       (char *)x->data + i * dtype_size(x->dtype), 1);
        else
            tensor_set(x, i, real && !filler->whole ? float_draw(filler, x, i) : integer_draw(filler, x, i));
    }
}

static Status tensor_fill(Filler *filler, DType dtype, const Shape *shape, Tensor **tensor) {
    Ctx *cx = filler->cx;
    Tensor *x = *tensor = tensor_zeros(cx, dtype, shape);
    NEED(cx, x);
    if (dtype == DT_STRING)
        return strings_fill(filler, x);
    if (!dtype_in(dtype, TYPES_COMPLEX)) {
        numbers_fill(filler, x);
        return OK;
    }
    size_t parts = filler->fill == FILL_RANDOM ? 2 : 1, width = dtype_size(dtype) / 2;
    for (size_t part = 0; part < parts; part++) {
        Tensor *reals = tensor_new(cx, dtype == DT_C64 ? DT_F32 : DT_F64, shape);
        NEED(cx, reals);
        numbers_fill(filler, reals);
        for (size_t i = 0; i < x->count; i++)
            memcpy((char *)x->data + (2 * i + part) * width, (char *)reals->data + i * width, width);
    }
    return OK;
}

/* Its keys are the first that the model knows. */
static Status map_fill(Filler *filler, const Type *type, Value **value) {
    static const Str plain[MAP_ENTRIES] = {{"a", 1}, {"b", 1}, {"c", 1}, {"d", 1}};
    const Usage *usage = filler->usage;
    bool words = type->dtype == DT_STRING;
    size_t known = usage->categories.count;
    Tensor *keys = tensor_new(filler->cx, type->dtype, SHAPE((int64_t)(known ? known : MAP_ENTRIES))),
           *values;
    NEED(filler->cx, keys);
    LOCAL_TABLE(seen);
    size_t count = 0;
    for (size_t i = 0; i < keys->count; i++) {
        Str word = !words ? (Str){"", 0} : known ? usage->categories.items[i].word : plain[i];
        int64_t number = words ? 0 : known ? usage->categories.items[i].number : (int64_t)i;
        uint64_t hash = hash_bytes(word.bytes, word.length, (uint64_t)number);
        if (table_get(&seen, hash) >= 0)
            continue;
        TRY(table_set(&seen, hash, 0, &filler->cx->err));
        if (words)
            ((Str *)keys->data)[count++] = word;
        else
            lane_store(LANE_I64, &number, keys->dtype, (char *)keys->data + count++ * dtype_size(keys->dtype),
                       1);
    }
    NEED(filler->cx, keys = tensor_window(filler->cx, keys, 0, SHAPE((int64_t)count)));
    TRY(tensor_fill(filler, type->element->dtype, &keys->shape, &values));
    NEED(filler->cx, *value = value_map(filler->cx, keys, values));
    return OK;
}

static Status range_parse(Filler *filler, const char *text, DType dtype) {
    char *middle, *end = NULL;
    filler->low = strtod(text, &middle);
    filler->high = middle != text && *middle == ':' ? strtod(middle + 1, &end) : NAN;
    if (!end || end == middle + 1 || *end || !isfinite(filler->high - filler->low) ||
        filler->low > filler->high)
        return INVALID(filler->cx, "range takes INPUT=LO:HI with LO at most HI, as x=-1:1, not '%s'", text);
    if (!dtype_is_float(dtype)) {
        filler->low = ceil(filler->low);
        filler->high = floor(filler->high);
    }
    const DTypeInfo *info = dtype_info(dtype);
    if (!dtype_in(dtype, TYPES_REAL) || filler->low > filler->high || filler->low < info->lowest ||
        filler->high > info->highest)
        return INVALID(filler->cx, "the range %s does not suit %s", text, info->name);
    filler->ranged = true;
    filler->role = ROLE_PLAIN;
    filler->fill = FILL_RANDOM;
    return OK;
}

static void range_set(Filler *filler, double low, double high, bool binding) {
    filler->low = low;
    filler->high = MAX(high, low);
    filler->ranged = binding;
}

static void range_choose(Filler *filler, const char *name, DType dtype) {
    const Usage *usage = filler->usage;
    const DTypeInfo *info = dtype_info(dtype);
    int64_t extent = usage->extent ? sizes_resolve(filler->sizes, usage->extent) : 0;
    double bound = (double)(usage->bound && extent ? MIN(usage->bound, extent) : MAX(usage->bound, extent));
    int64_t tokens = name_has(name, "past") ? filler->sizes->past : filler->sizes->sequence;
    Role role = filler->role;
    filler->whole = !dtype_is_float(dtype) || (usage->whole && role != ROLE_PLAIN);
    if (role == ROLE_MASK)
        range_set(filler, 0, 1, true);
    else if (dtype == DT_BOOL) /* a cache is generated, so the switch that uses it is on */
        range_set(filler, name_has(name, "cache"), 1, true);
    else if (!filler->whole)
        range_set(filler, 0.5, 1.5, role == ROLE_POSITIVE);
    else if (role == ROLE_POSITION)
        range_set(filler, 0, bound > 0 ? bound - 1 : INT32_MAX, true);
    else if (role == ROLE_LENGTH)
        range_set(filler, 1, bound > 0 ? bound : (double)tokens, true);
    else if (role == ROLE_INDEX)
        range_set(filler, 0, bound > 0 ? bound - 1 : usage->doubtful, true);
    else if (role == ROLE_POSITIVE)
        range_set(filler, 1, 4, true);
    else
        range_set(filler, info->size == 1 ? info->lowest : MAX(info->lowest, -SMALL),
                  info->size == 1 ? info->highest : SMALL, false);
    if (filler->whole)
        filler->high = MIN(filler->high, info->highest);
}

static Status detail_write(const Filler *filler, json_t *detail) {
    static const char *const roles[] = {"plain", "positive", "index", "length", "position", "mask", "shape"};
    Error *err = &filler->cx->err;
    if (filler->fill != FILL_RANDOM)
        return OK;
    TRY(json_put(detail, "role", json_string(roles[filler->role]), err));
    if (!filler->ranged || filler->role == ROLE_POSITION)
        return OK;
    return json_put(detail, "range", json_pack("[ff]", filler->low, filler->high), err);
}

Status input_fill(const Sizes *sizes, int inlet, int sample, json_t *detail, Value **value) {
    Ctx *cx = sizes->run->cx;
    const Options *options = sizes->run->options;
    const Port *port = &sizes->inlets->ports[inlet];
    const Type *type = port->type, *items = type->kind == VALUE_TENSOR ? type : type->element;
    if (!items || items->kind != VALUE_TENSOR || items->dtype == DT_UNKNOWN ||
        (type->kind == VALUE_MAP && !dtype_in(type->dtype, TYPES_INTEGER | TYPE(DT_STRING))))
        return INVALID(
            cx,
            "the type of input '%s' is not declared in full, or is nested, so it cannot be generated; "
            "give it in a file (--inputs)",
            port->name);
    const Usage *usage = &sizes->usages[inlet];
    Rng rng = {hash_mix(hash_mix((uint64_t)options->seed, (uint64_t)sample), (uint64_t)inlet)};
    Filler filler = {cx, sizes, usage, options->fill, variation_of(sample), sample, rng, usage->role};
    const char *range = setting_for(&options->range, port);
    if (range)
        TRY(range_parse(&filler, range, items->dtype));
    else if (dtype_in(items->dtype, TYPES_REAL))
        range_choose(&filler, port->name, items->dtype);
    TRY(detail_write(&filler, detail));

    if (type->optional && sample % 2) {
        NEED(cx, *value = value_none(cx));
        return OK;
    }
    if (type->kind == VALUE_MAP)
        return map_fill(&filler, type, value);
    if (type->kind == VALUE_TENSOR)
        return tensor_fill(&filler, type->dtype, &sizes->shapes[inlet], value);
    Tensor *tensors[SEQUENCE_ITEMS];
    for (int i = 0; i < SEQUENCE_ITEMS; i++)
        TRY(tensor_fill(&filler, items->dtype, &sizes->shapes[inlet], &tensors[i]));
    NEED(cx, *value = value_sequence(cx, items->dtype, tensors, SEQUENCE_ITEMS));
    return OK;
}
