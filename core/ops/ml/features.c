/* Preparing features: scaling, encoding categories, and going to and from maps. */
#include <inttypes.h>
#include <math.h>

#include "ops/ml/ml.h"
#include "tensor/keys.h"
#include "tensor/take.h"

static Status run_array_feature_extractor(Op *op) {
    const Tensor *x = op->in[0];
    int last = x->shape.rank - 1;
    if (last < 0)
        return INVALID(op->cx, "the input cannot have rank 0");
    Shape shape = last ? x->shape : *SHAPE(1, 0);
    shape.dims[shape.rank - 1] = shape_product(&op->in[1]->shape, 0, op->in[1]->shape.rank);
    TRY(op_begin_as(op, x->dtype, &shape));
    const int64_t *places = op->in[1]->data;
    for (size_t k = 0; k < op->in[1]->count; k++)
        if (places[k] < 0 || places[k] >= x->shape.dims[last])
            return INVALID(op->cx, "there is no feature %" PRId64, places[k]);
    return op_yield(op, 0, tensor_take(op->cx, x, last, places, op->in[1]->count));
}

static Status run_binarizer(Op *op) {
    Tensor *x = op->in[0], *y;
    TRY(op_output(op, x->dtype, &x->shape, &y));
    double threshold = op_float(op, "threshold");
    for (size_t k = 0; k < x->count; k++)
        tensor_set(y, k, tensor_get(x, k) > threshold);
    return OK;
}

/* A list with one value for each feature or one for all, ready to broadcast against input 0. */
static Status read_per_feature(Op *op, const char *name, Tensor **list) {
    const Shape *shape = &op->in[0]->shape;
    NEED(op->cx, *list = ml_list(op, name));
    if ((*list)->count == 1)
        NEED(op->cx, *list = tensor_reshape(op->cx, *list, SHAPE_SCALAR));
    else if (!shape->rank || (int64_t)(*list)->count != shape->dims[shape->rank - 1])
        return INVALID(op->cx, "%s has %zu values, which is not one for each feature", name, (*list)->count);
    return OK;
}

static Status run_scaler(Op *op) {
    Tensor *x = op->in[0], *offset, *scale;
    TRY(op_begin_as(op, DT_F32, &op->in[0]->shape));
    TRY(read_per_feature(op, "offset", &offset));
    TRY(read_per_feature(op, "scale", &scale));
    x = x->dtype == DT_F64 ? x : tensor_cast(op->cx, x, DT_F32);
    return op_yield(op, 0, calc_mul(op->cx, calc_sub(op->cx, x, offset), scale));
}

static Status run_imputer(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0], *y, *imputed;
    bool floats = dtype_is_float(x->dtype);
    TRY(op_output(op, x->dtype, &x->shape, &y));
    TRY(read_per_feature(op, floats ? "imputed_value_floats" : "imputed_value_int64s", &imputed));
    NEED(cx, imputed = tensor_cast(cx, imputed, x->dtype));
    const uint64_t *keys = tensor_order_keys(cx, x);
    const uint64_t *missing =
        tensor_order_keys(cx, ml_list(op, floats ? "replaced_value_float" : "replaced_value_int64"));
    NEED(cx, keys && missing);
    for (size_t k = 0; k < x->count; k++)
        memcpy(tensor_at(y, k),
               keys[k] == *missing ? tensor_at(imputed, k % imputed->count) : tensor_at(x, k),
               dtype_size(x->dtype));
    return OK;
}

static Status run_normalizer(Op *op) {
    enum { NORM_MAX, NORM_L1, NORM_L2 };
    int norm;
    Shape samples;
    Tensor *y;
    TRY(op_choice(op, "norm", (const char *[]){"MAX", "L1", "L2", NULL}, &norm));
    TRY(ml_samples(op, &samples));
    TRY(op_output(op, DT_F32, &op->in[0]->shape, &y));
    const Tensor *x = tensor_cast(op->cx, op->in[0], DT_F64);
    NEED(op->cx, x);
    size_t width = (size_t)samples.dims[1];
    for (size_t at = 0; at < x->count; at += width) {
        const double *row = (const double *)x->data + at;
        double size = norm == NORM_MAX ? -INFINITY : 0;
        for (size_t k = 0; k < width; k++)
            size = norm == NORM_MAX ? fmax(size, row[k])
                                    : size + (norm == NORM_L1 ? fabs(row[k]) : row[k] * row[k]);
        size = norm == NORM_L2 ? sqrt(size) : size;
        for (size_t k = 0; k < width; k++)
            ((float *)y->data)[at + k] = (float)(size == 0 ? row[k] : row[k] / size);
    }
    return OK;
}

/* Each input is cut or padded with zeros to its stated width. */
static Status run_feature_vectorizer(Op *op) {
    Ctx *cx = op->cx;
    Ints widths;
    Shape samples;
    TRY(op_ints(op, "inputdimensions", -1, &widths));
    TRY(ml_samples(op, &samples));
    if (widths.count != (size_t)op->in_count)
        return INVALID(cx, "inputdimensions has %zu values for %d inputs", widths.count, op->in_count);
    int64_t count = samples.dims[0], total = 0, column = 0;
    for (size_t k = 0; k < widths.count; k++) {
        if (widths.items[k] < 0)
            return INVALID(cx, "inputdimensions cannot hold %" PRId64, widths.items[k]);
        total = dim_add(total, widths.items[k]);
    }
    Tensor *y;
    TRY(op_output(op, DT_F32, SHAPE(count, total), &y));
    memset(y->data, 0, tensor_bytes(y));
    for (int k = 0; k < op->in_count && y->count; column += widths.items[k++]) {
        const Tensor *x = tensor_cast(cx, op->in[k], DT_F32);
        NEED(cx, x);
        if ((x->shape.rank > 1 ? x->shape.dims[0] : 1) != count)
            return INVALID(cx, "input %d has another number of samples than the first", k);
        int64_t width = (int64_t)x->count / count;
        move_strided(cx, sizeof(float), SHAPE(count, MIN(width, widths.items[k])), (float *)y->data + column,
                     &(Strides){{total, 1}}, x->data, &(Strides){{width, 1}});
    }
    return OK;
}

/* For each element of x, its place among the keys (the last, if it repeats), or else their count. */
static Status find_places(Op *op, Tensor *keys, Tensor *x, int64_t **places) {
    Ctx *cx = op->cx;
    NEED(cx, keys && x);
    bool comparable = (keys->dtype == DT_STRING) == (x->dtype == DT_STRING) &&
                      dtype_is_float(keys->dtype) == dtype_is_float(x->dtype);
    if (dtype_in(keys->dtype, TYPES_COMPLEX) || dtype_in(x->dtype, TYPES_COMPLEX) || !comparable ||
        keys->count > INT32_MAX)
        return INVALID(cx, "it has no keys for an input of %s", dtype_name(x->dtype));
    const uint64_t *known = tensor_hashes(cx, keys), *wanted = tensor_hashes(cx, x);
    *places = ctx_scratch(cx, x->count, sizeof **places);
    NEED(cx, known && wanted && *places);
    LOCAL_TABLE(table);
    for (size_t k = 0; k < keys->count; k++)
        TRY(table_set(&table, known[k], (int)k, &cx->err));
    for (size_t k = 0; k < x->count; k++) {
        int place = table_get(&table, wanted[k]);
        (*places)[k] = place < 0 ? (int64_t)keys->count : place;
    }
    return OK;
}

/* For each element of x, the value that goes with that key, or else the only element of `fallback`. */
static Tensor *look_up(Op *op, Tensor *keys, Tensor *values, Tensor *fallback, Tensor *x) {
    int64_t *places;
    if (!values || !fallback || find_places(op, keys, x, &places) != OK)
        return NULL;
    if (values->count != keys->count || fallback->count != 1) {
        error_format(&op->cx->err, ERR_INVALID, "it needs a value for each of its %zu keys, and one default",
                     keys->count);
        return NULL;
    }
    Tensor *choices[] = {values, tensor_cast(op->cx, fallback, values->dtype)};
    return tensor_take(op->cx, tensor_concat(op->cx, choices, 2, 0), 0, places, x->count);
}

static Status yield_encoded(Op *op, Tensor *keys, Tensor *values) {
    NEED(op->cx, keys && values);
    TRY(op_begin_as(op, values->dtype, &op->in[0]->shape));
    const char *usual = values->dtype == DT_STRING      ? "default_string"
                        : dtype_is_float(values->dtype) ? "default_float"
                                                        : "default_int64";
    return op_yield(op, 0, look_up(op, keys, values, ml_list(op, "default_tensor", usual), op->in[0]));
}

static Status run_label_encoder(Op *op) {
    return yield_encoded(op, ml_list(op, "keys_tensor", "keys_strings", "keys_int64s", "keys_floats"),
                         ml_list(op, "values_tensor", "values_strings", "values_int64s", "values_floats"));
}

static Status yield_either_way(Op *op, Tensor *strings, Tensor *numbers) {
    return op->in[0]->dtype == DT_STRING ? yield_encoded(op, strings, numbers)
                                         : yield_encoded(op, numbers, strings);
}

static Status run_category_mapper(Op *op) {
    return yield_either_way(op, ml_list(op, "cats_strings"), ml_list(op, "cats_int64s"));
}

static Status run_class_encoder(Op *op) {
    Tensor *classes = ml_list(op, "classes_strings");
    NEED(op->cx, classes);
    return yield_either_way(op, classes, tensor_counting(op->cx, (int64_t)classes->count));
}

static Status run_one_hot_encoder(Op *op) {
    Tensor *x = op->in[0], *y;
    Tensor *categories = ml_list(op, x->dtype == DT_STRING ? "cats_strings" : "cats_int64s");
    NEED(op->cx, categories);
    Shape shape = x->shape;
    int64_t width = (int64_t)categories->count, *places;
    TRY(shape_push(&shape, width, &op->cx->err));
    TRY(op_output(op, DT_F32, &shape, &y));
    TRY(find_places(op, categories, x->dtype == DT_STRING ? x : tensor_cast(op->cx, x, DT_I64), &places));
    float *row = memset(y->data, 0, tensor_bytes(y));
    for (size_t k = 0; k < x->count; k++, row += width) {
        if (places[k] < width)
            row[places[k]] = 1;
        else if (!op_int(op, "zeros"))
            return INVALID(op->cx, "element %zu is in no category, and zeros is 0", k);
    }
    return OK;
}

static Status run_zip_map(Op *op) {
    Ctx *cx = op->cx;
    if (op->inferring)
        return op_yield(op, 0, value_sequence(cx, DT_F32, NULL, 0));
    Shape samples;
    TRY(ml_samples(op, &samples));
    Tensor *labels = ml_list(op, "classlabels_strings", "classlabels_int64s");
    NEED(cx, labels);
    if (!labels->count || (int64_t)labels->count != samples.dims[1])
        return INVALID(cx, "it has %zu labels for %" PRId64 " columns", labels->count, samples.dims[1]);
    size_t count = (size_t)samples.dims[0];
    Value **maps = ctx_scratch(cx, count, sizeof(Value *));
    NEED(cx, maps);
    for (size_t k = 0; k < count; k++) {
        Tensor *row =
            tensor_strided(cx, op->in[0], &labels->shape, (int64_t)(k * labels->count), &(Strides){{1}});
        NEED(cx, maps[k] = value_map(cx, labels, row));
    }
    return op_yield(op, 0, value_sequence(cx, DT_F32, maps, count));
}

static Status read_map(Op *op, Tensor **keys, Tensor **values) {
    if (op->in[0]->kind != VALUE_MAP)
        return INVALID(op->cx, "input 0 must be a map");
    NEED(op->cx, *keys = tensor_aligned(op->cx, op->in[0]->items[0]));
    NEED(op->cx, *values = tensor_aligned(op->cx, op->in[0]->items[1]));
    return OK;
}

/* The map's values for these keys; zero or the empty string for those that it lacks. */
static Tensor *map_spread(Op *op, Tensor *keys, Tensor *values, Tensor *wanted) {
    return values ? look_up(op, keys, values, tensor_zeros(op->cx, values->dtype, SHAPE(1)), wanted) : NULL;
}

static Status run_dict_vectorizer(Op *op) {
    Tensor *vocabulary = ml_list(op, "string_vocabulary", "int64_vocabulary"), *keys, *values;
    NEED(op->cx, vocabulary);
    TRY(op_begin_as(op, op->in[0]->dtype, SHAPE(1, (int64_t)vocabulary->count)));
    TRY(read_map(op, &keys, &values));
    return op_yield(op, 0, map_spread(op, keys, values, vocabulary));
}

/* Between numbers and strings, as C's strtod and "%f" convert. */
static Tensor *cast_map_values(Ctx *cx, Tensor *x, DType dtype) {
    bool parses = x->dtype == DT_STRING;
    if (parses == (dtype == DT_STRING) || !dtype_in(x->dtype, TYPES_REAL | TYPE(DT_STRING)))
        return tensor_cast(cx, x, dtype);
    Tensor *y = tensor_new(cx, dtype, &x->shape);
    for (size_t k = 0; y && k < x->count; k++) {
        const Str *given = parses ? (const Str *)x->data + k : NULL;
        char *text =
            given ? ctx_string(cx, given->bytes, given->length) : ctx_printf(cx, "%f", tensor_get(x, k));
        if (!text)
            return NULL;
        char *end = NULL;
        if (parses)
            tensor_set(y, k, strtod(text, &end));
        else
            ((Str *)y->data)[k] = (Str){text, strlen(text)};
        if (end == text) {
            error_format(&cx->err, ERR_INVALID, "'%.100s' is not a number", text);
            return NULL;
        }
    }
    return y;
}

static int compare_integers(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static Status run_cast_map(Op *op) {
    Ctx *cx = op->cx;
    int choice, sparse;
    TRY(op_choice(op, "cast_to", (const char *[]){"TO_FLOAT", "TO_STRING", "TO_INT64", NULL}, &choice));
    TRY(op_choice(op, "map_form", (const char *[]){"DENSE", "SPARSE", NULL}, &sparse));
    DType dtype = (DType[]){DT_F32, DT_STRING, DT_I64}[choice];
    int64_t entries = value_is_abstract(op->in[0]) ? DIM_UNKNOWN : (int64_t)op->in[0]->count;
    int64_t width = sparse ? op_int(op, "max_map") : entries;
    TRY(op_begin_as(op, dtype, SHAPE(1, width)));
    Tensor *keys, *values;
    TRY(read_map(op, &keys, &values));
    if (keys->dtype != DT_I64)
        return INVALID(cx, "the map's keys must be int64");
    Tensor *wanted = sparse ? tensor_counting(cx, width) : tensor_from(cx, DT_I64, SHAPE(width), keys->data);
    NEED(cx, wanted);
    qsort(wanted->data, wanted->count, sizeof(int64_t), compare_integers);
    values = cast_map_values(cx, values, dtype);
    if (dtype != DT_STRING)
        return op_yield(op, 0, map_spread(op, keys, values, wanted));
    return op_yield(op, 0,
                    look_up(op, keys, values, tensor_from(cx, dtype, SHAPE(1), &(Str){"0.f", 3}), wanted));
}

#define DEFAULTS A_INT("default_int64", -1), A_STRING("default_string", "_Unused")
#define CATEGORIES (TYPE(DT_I64) | TYPE(DT_STRING))

static const OpDef rows[] = {
    {"ArrayFeatureExtractor", 1, "Tl:T", TYPES_ALL, run_array_feature_extractor, .domain = DOMAIN_ML},
    {"Binarizer", 1, "T:T", ML_NUMBERS, run_binarizer, ATTRS(A_FLOAT("threshold", 0)), .domain = DOMAIN_ML},
    {"Scaler", 1, "T:r", ML_NUMBERS, run_scaler, ATTRS(A_FLOATS("offset"), A_FLOATS("scale")),
     .domain = DOMAIN_ML},
    {"Imputer", 1, "T:T", ML_NUMBERS, run_imputer,
     ATTRS(A_FLOATS("imputed_value_floats"), A_INTS("imputed_value_int64s"),
           A_FLOAT("replaced_value_float", 0), A_INT("replaced_value_int64", 0)),
     .domain = DOMAIN_ML},
    {"Normalizer", 1, "T:r", ML_NUMBERS, run_normalizer, ATTRS(A_STRING("norm", "MAX")), .domain = DOMAIN_ML},
    {"FeatureVectorizer", 1, "nn*:r", 0, run_feature_vectorizer, ATTRS(A_INTS("inputdimensions")),
     .domain = DOMAIN_ML},
    {"CategoryMapper", 1, "T:t", CATEGORIES, run_category_mapper,
     ATTRS(A_STRINGS("cats_strings"), A_INTS("cats_int64s"), DEFAULTS), .domain = DOMAIN_ML},
    {"LabelEncoder", 1, "T:t", CATEGORIES, run_class_encoder, ATTRS(A_STRINGS("classes_strings"), DEFAULTS),
     .domain = DOMAIN_ML},
    {"LabelEncoder", 2, "T:t", ML_NUMBERS | TYPE(DT_I16) | TYPE(DT_STRING), run_label_encoder,
     ATTRS(A_TENSOR("keys_tensor"), A_STRINGS("keys_strings"), A_INTS("keys_int64s"), A_FLOATS("keys_floats"),
           A_TENSOR("values_tensor"), A_STRINGS("values_strings"), A_INTS("values_int64s"),
           A_FLOATS("values_floats"), A_TENSOR("default_tensor"), A_FLOAT("default_float", -0.0F), DEFAULTS),
     .domain = DOMAIN_ML},
    {"OneHotEncoder", 1, "T:r", ML_NUMBERS | TYPE(DT_STRING), run_one_hot_encoder,
     ATTRS(A_STRINGS("cats_strings"), A_INTS("cats_int64s"), A_INT("zeros", 1)), .domain = DOMAIN_ML},
    {"ZipMap", 1, "r:q", 0, run_zip_map,
     ATTRS(A_STRINGS("classlabels_strings"), A_INTS("classlabels_int64s")), .domain = DOMAIN_ML},
    {"DictVectorizer", 1, "v:t", 0, run_dict_vectorizer,
     ATTRS(A_STRINGS("string_vocabulary"), A_INTS("int64_vocabulary")), OP_ANY_RANK, DOMAIN_ML},
    {"CastMap", 1, "v:t", 0, run_cast_map,
     ATTRS(A_STRING("cast_to", "TO_FLOAT"), A_STRING("map_form", "DENSE"), A_INT("max_map", 1)), OP_ANY_RANK,
     DOMAIN_ML},
};

OP_FAMILY(ml_features_ops, rows);
