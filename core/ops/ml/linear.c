/* Linear models and support vector machines, computed in float64. */
#include <inttypes.h>
#include <math.h>

#include "ops/ml/ml.h"
#include "tensor/gemm.h"

static Tensor *samples_as_matrix(Op *op) {
    Shape shape;
    return ml_samples(op, &shape) == OK
               ? tensor_reshape(op->cx, tensor_cast(op->cx, op->in[0], DT_F64), &shape)
               : NULL;
}

/* A list attribute as a matrix with a column for each of x's features. */
static Tensor *read_vectors(Op *op, const Tensor *x, const char *name, size_t rows) {
    Tensor *list = x ? tensor_cast(op->cx, ml_list(op, name), DT_F64) : NULL;
    if (list && dim_mul((int64_t)rows, x->shape.dims[1]) != (int64_t)list->count) {
        error_format(&op->cx->err, ERR_INVALID,
                     "%s has %zu values, but needs %zu rows of %" PRId64 " features", name, list->count, rows,
                     x->shape.dims[1]);
        return NULL;
    }
    return list ? tensor_reshape(op->cx, list, SHAPE((int64_t)rows, x->shape.dims[1])) : NULL;
}

/* x times the coefficients, plus the list `offsets` if it is given. */
static Tensor *linear_scores(Op *op, size_t width, const char *offsets) {
    Tensor *x = samples_as_matrix(op), *weights = read_vectors(op, x, "coefficients", width);
    Tensor *scores = weights ? tensor_matmul(op->cx, x, weights, false, true) : NULL,
           *list = ml_list(op, offsets);
    if (list && list->count > 1 && list->count != width) {
        error_format(&op->cx->err, ERR_INVALID, "%s has %zu values, but needs %zu", offsets, list->count,
                     width);
        return NULL;
    }
    return list && !list->count ? scores : calc_add(op->cx, scores, list);
}

static Status begin_regressor(Op *op, int64_t targets, Transform *transform) {
    Shape samples;
    if (targets < 1)
        return INVALID(op->cx, "targets must be positive");
    TRY(ml_transform(op, transform));
    TRY(ml_samples(op, &samples));
    return op_begin_as(op, DT_F32, SHAPE(samples.dims[0], targets));
}

static Status run_linear_regressor(Op *op) {
    Transform transform;
    TRY(begin_regressor(op, op_int(op, "targets"), &transform));
    Tensor *scores = linear_scores(op, (size_t)op_int(op, "targets"), "intercepts");
    NEED(op->cx, scores);
    scores_transform(scores, transform);
    return op_yield(op, 0, scores);
}

static Status run_linear_classifier(Op *op) {
    Classes classes;
    TRY(classes_read(op, &classes));
    size_t count = classes.labels->count;
    TRY(classes_begin(op, &classes, count));
    bool one_score = count == 2 && (int64_t)op_attr(op, "coefficients")->count ==
                                       op->in[0]->shape.dims[op->in[0]->shape.rank - 1];
    Tensor *scores = linear_scores(op, one_score ? 1 : count, "intercepts");
    Tensor *margins = one_score ? scores_for_both(op->cx, scores, false) : scores;
    NEED(op->cx, margins);
    classes_pick_highest(&classes, margins);
    bool complements = one_score && classes.transform == TRANSFORM_NONE;
    return classes_yield(op, &classes, complements ? scores_for_both(op->cx, scores, true) : margins);
}

/* The squared distance between each row of one float64 matrix and each row of another. */
static Tensor *squared_distances(Ctx *cx, const Tensor *a, const Tensor *b) {
    Tensor *y = a && b ? tensor_new(cx, DT_F64, SHAPE(a->shape.dims[0], b->shape.dims[0])) : NULL;
    for (size_t at = 0; y && at < y->count; at++) {
        size_t columns = (size_t)b->shape.dims[0], features = (size_t)b->shape.dims[1];
        const double *p = (const double *)a->data + at / columns * features;
        const double *q = (const double *)b->data + at % columns * features;
        double sum = 0;
        for (size_t k = 0; k < features; k++)
            sum += (p[k] - q[k]) * (p[k] - q[k]);
        ((double *)y->data)[at] = sum;
    }
    return y;
}

/* The kernel between each sample and each support vector. */
static Status svm_kernels(Op *op, size_t vector_count, Tensor **kernels) {
    enum { KERNEL_LINEAR, KERNEL_POLY, KERNEL_RBF, KERNEL_SIGMOID };
    int kernel;
    TRY(op_choice(op, "kernel_type", (const char *[]){"LINEAR", "POLY", "RBF", "SIGMOID", NULL}, &kernel));
    const Attr *given = op_attr(op, "kernel_params");
    if (given && given->count && given->count != 3)
        return INVALID(op->cx, "kernel_params must hold gamma, coef0 and degree");
    const float *params = given && given->count ? given->floats : (const float[3]){0};
    double gamma = params[0], offset = params[1], degree = params[2];

    Tensor *x = samples_as_matrix(op), *vectors = read_vectors(op, x, "support_vectors", vector_count);
    NEED(op->cx, vectors);
    *kernels = kernel == KERNEL_RBF ? squared_distances(op->cx, x, vectors)
                                    : tensor_matmul(op->cx, x, vectors, false, true);
    NEED(op->cx, *kernels);
    double *values = (*kernels)->data;
    for (size_t k = 0; kernel != KERNEL_LINEAR && k < (*kernels)->count; k++)
        values[k] = kernel == KERNEL_RBF    ? exp(-gamma * values[k])
                    : kernel == KERNEL_POLY ? pow(gamma * values[k] + offset, degree)
                                            : tanh(gamma * values[k] + offset);
    return OK;
}

static Status svm_regress(Op *op, size_t vector_count, Tensor **scores) {
    const double *weights, *rho;
    Tensor *kernels;
    TRY(ml_numbers(op, ml_list(op, "coefficients"), "coefficients", DT_F64, vector_count, &weights));
    TRY(ml_numbers(op, ml_list(op, "rho"), "rho", DT_F64, 1, &rho));
    TRY(svm_kernels(op, vector_count, &kernels));
    Tensor *column = tensor_from(op->cx, DT_F64, SHAPE((int64_t)vector_count, 1), weights);
    NEED(op->cx, column);
    *scores = calc_affine(op->cx, tensor_matmul(op->cx, kernels, column, false, false), 1, *rho);
    return OK;
}

static Status run_svm_regressor(Op *op) {
    Transform transform;
    Tensor *scores;
    TRY(begin_regressor(op, 1, &transform));
    if (op_int(op, "n_supports") > 0)
        TRY(svm_regress(op, (size_t)op_int(op, "n_supports"), &scores));
    else
        scores = linear_scores(op, 1, "rho");
    NEED(op->cx, scores);
    for (size_t k = 0; op_int(op, "one_class") && k < scores->count; k++)
        tensor_set(scores, k, tensor_get(scores, k) > 0 ? 1 : -1);
    scores_transform(scores, transform);
    return op_yield(op, 0, scores);
}

/* A machine for each pair of classes, in libsvm's layout. */
typedef struct Machines {
    size_t classes, pairs, vectors;
    size_t *starts; /* of each class's support vectors, and then their end */
    const double *weights, *rho, *slopes, *offsets;
} Machines;

static Status machines_read(Op *op, Machines *svm, bool calibrated) {
    const int64_t *sizes;
    TRY(ml_numbers(op, ml_list(op, "vectors_per_class"), "vectors_per_class", DT_I64, svm->classes, &sizes));
    NEED(op->cx, svm->starts = ctx_scratch(op->cx, svm->classes + 1, sizeof(size_t)));
    svm->starts[0] = 0;
    for (size_t k = 0; k < svm->classes; k++) {
        if ((uint64_t)sizes[k] > INT32_MAX - svm->vectors)
            return INVALID(op->cx, "vectors_per_class cannot hold %" PRId64, sizes[k]);
        svm->starts[k + 1] = svm->vectors += (size_t)sizes[k];
    }
    TRY(ml_numbers(op, ml_list(op, "coefficients"), "coefficients", DT_F64, (svm->classes - 1) * svm->vectors,
                   &svm->weights));
    TRY(ml_numbers(op, ml_list(op, "rho"), "rho", DT_F64, svm->pairs, &svm->rho));
    if (!calibrated)
        return OK;
    TRY(ml_numbers(op, ml_list(op, "prob_a"), "prob_a", DT_F64, svm->pairs, &svm->slopes));
    return ml_numbers(op, ml_list(op, "prob_b"), "prob_b", DT_F64, svm->pairs, &svm->offsets);
}

/* What the support vectors of class `own` add to its machine against class `other`. */
static double machines_share(const Machines *svm, const double *kernels, size_t own, size_t other) {
    const double *weights = svm->weights + (other - (other > own)) * svm->vectors;
    double sum = 0;
    for (size_t k = svm->starts[own]; k < svm->starts[own + 1]; k++)
        sum += weights[k] * kernels[k];
    return sum;
}

static void machines_decide(const Machines *svm, const double *kernels, double *decisions, double *votes) {
    for (size_t i = 0, pair = 0; i < svm->classes; i++) {
        for (size_t j = i + 1; j < svm->classes; j++, pair++) {
            decisions[pair] =
                machines_share(svm, kernels, i, j) + machines_share(svm, kernels, j, i) + svm->rho[pair];
            votes[decisions[pair] > 0 ? i : j]++;
        }
    }
}

/* The quadratic form whose minimum over distributions best fits the pairs' calibrated decisions. */
static void coupling_form(const Machines *svm, const double *decisions, double *form) {
    size_t n = svm->classes;
    memset(form, 0, n * n * sizeof *form);
    for (size_t i = 0, pair = 0; i < n; i++) {
        for (size_t j = i + 1; j < n; j++, pair++) {
            double first = 1 / (1 + exp(decisions[pair] * svm->slopes[pair] + svm->offsets[pair]));
            first = fmin(fmax(first, 1e-7), 1 - 1e-7);
            form[i * n + i] += (1 - first) * (1 - first);
            form[j * n + j] += first * first;
            form[i * n + j] = form[j * n + i] = -first * (1 - first);
        }
    }
}

static double dot(const double *a, const double *b, size_t count) {
    double sum = 0;
    for (size_t k = 0; k < count; k++)
        sum += a[k] * b[k];
    return sum;
}

/* Fills `gradient` with form * p, and gives p * form * p. */
static double coupling_value(const double *form, const double *p, size_t n, double *gradient) {
    for (size_t k = 0; k < n; k++)
        gradient[k] = dot(form + k * n, p, n);
    return dot(p, gradient, n);
}

/* Wu, Lin and Weng's pairwise coupling, by coordinate descent. It stops as early as libsvm does, which
 * shows in the third digit. */
static void coupling_solve(const double *form, size_t n, double *gradient, double *p) {
    for (size_t k = 0; k < n; k++)
        p[k] = 1 / (double)n;
    for (int round = 0; round < 100; round++) {
        double value = coupling_value(form, p, n, gradient), error = 0;
        for (size_t k = 0; k < n; k++)
            error = fmax(error, fabs(gradient[k] - value));
        if (error < 0.005 / (double)n)
            return;
        for (size_t i = 0; i < n; i++) {
            double step = (value - gradient[i]) / form[i * n + i];
            p[i] += step;
            for (size_t k = 0; k < n; k++) {
                p[k] /= 1 + step;
                gradient[k] = (gradient[k] + step * form[i * n + k]) / (1 + step);
            }
            value = dot(p, gradient, n);
        }
    }
}

static Tensor *machines_probabilities(Ctx *cx, const Machines *svm, const Tensor *decisions) {
    size_t n = svm->classes;
    Tensor *y = tensor_new(cx, DT_F64, SHAPE(decisions->shape.dims[0], (int64_t)n));
    double *form = ctx_scratch(cx, n * (n + 1), sizeof *form);
    for (size_t k = 0; y && form && k < y->count / n; k++) {
        coupling_form(svm, (const double *)decisions->data + k * svm->pairs, form);
        coupling_solve(form, n, form + n * n, (double *)y->data + k * n);
    }
    return form ? y : NULL;
}

static Status classify_by_pairs(Op *op, Classes *classes) {
    Ctx *cx = op->cx;
    size_t n = classes->labels->count;
    Machines svm = {.classes = n, .pairs = n * (n - 1) / 2};
    bool calibrated = ml_length(op, "prob_a");
    Tensor *kernels;
    TRY(classes_begin(op, classes, calibrated || n == 2 ? n : svm.pairs));
    TRY(machines_read(op, &svm, calibrated));
    TRY(svm_kernels(op, svm.vectors, &kernels));
    Tensor *decisions = tensor_new(cx, DT_F64, SHAPE((int64_t)classes->samples, (int64_t)svm.pairs));
    Tensor *votes = tensor_zeros(cx, DT_F64, SHAPE((int64_t)classes->samples, (int64_t)n));
    NEED(cx, decisions && votes);
    for (size_t k = 0; k < classes->samples; k++)
        machines_decide(&svm, (const double *)kernels->data + k * svm.vectors,
                        (double *)decisions->data + k * svm.pairs, (double *)votes->data + k * n);
    classes_pick_highest(classes, votes);
    if (calibrated)
        return classes_yield(op, classes, machines_probabilities(cx, &svm, decisions));
    return classes_yield(op, classes, n == 2 ? scores_for_both(cx, decisions, false) : decisions);
}

static Status run_svm_classifier(Op *op) {
    Classes classes;
    TRY(classes_read(op, &classes));
    if (ml_length(op, "vectors_per_class"))
        return classify_by_pairs(op, &classes);
    TRY(classes_begin(op, &classes, classes.labels->count));
    Tensor *scores = linear_scores(op, classes.labels->count, "rho");
    NEED(op->cx, scores);
    classes_pick_highest(&classes, scores);
    return classes_yield(op, &classes, scores);
}

static Status run_cdist(Op *op) {
    Tensor *a = op->in[0], *b = op->in[1];
    int rooted;
    TRY(op_choice(op, "metric", (const char *[]){"sqeuclidean", "euclidean", NULL}, &rooted));
    if (a->shape.rank != 2 || b->shape.rank != 2 || !dim_compatible(a->shape.dims[1], b->shape.dims[1]))
        return INVALID(op->cx, "the inputs must be matrices with the same number of columns");
    TRY(op_begin_as(op, a->dtype, SHAPE(a->shape.dims[0], b->shape.dims[0])));
    Tensor *y = squared_distances(op->cx, tensor_cast(op->cx, a, DT_F64), tensor_cast(op->cx, b, DT_F64));
    return op_yield(op, 0, rooted ? calc_sqrt(op->cx, y) : y);
}

#define LABELS A_INTS("classlabels_ints"), A_STRINGS("classlabels_strings")
#define MACHINE                                                                                              \
    A_FLOATS("coefficients"), A_FLOATS("rho"), A_FLOATS("support_vectors"), A_FLOATS("kernel_params"),       \
        A_STRING("kernel_type", "LINEAR"), A_STRING("post_transform", "NONE")

static const OpDef rows[] = {
    {"LinearRegressor", 1, "T:r", ML_NUMBERS, run_linear_regressor,
     ATTRS(A_FLOATS("coefficients"), A_FLOATS("intercepts"), A_INT("targets", 1),
           A_STRING("post_transform", "NONE")),
     .domain = DOMAIN_ML},
    {"LinearClassifier", 1, "T:tr", ML_NUMBERS, run_linear_classifier,
     ATTRS(A_REQUIRED("coefficients", ATTR_FLOATS), A_FLOATS("intercepts"), LABELS, A_INT("multi_class", 0),
           A_STRING("post_transform", "NONE")),
     .domain = DOMAIN_ML},
    {"SVMRegressor", 1, "T:r", ML_NUMBERS, run_svm_regressor,
     ATTRS(MACHINE, A_INT("n_supports", 0), A_INT("one_class", 0)), .domain = DOMAIN_ML},
    {"SVMClassifier", 1, "T:tr", ML_NUMBERS, run_svm_classifier,
     ATTRS(MACHINE, LABELS, A_INTS("vectors_per_class"), A_FLOATS("prob_a"), A_FLOATS("prob_b")),
     .domain = DOMAIN_ML},
    {"CDist", 1, "TT:T", TYPES_FLOAT, run_cdist, ATTRS(A_STRING("metric", "sqeuclidean")),
     .domain = DOMAIN_MICROSOFT},
};

OP_FAMILY(ml_linear_ops, rows);
