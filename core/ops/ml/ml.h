/* What the operators of ai.onnx.ml share. Where the standard is silent they follow onnxruntime, for which
 * converters write their models. */
#pragma once

#include "ops/op.h"

#define ML_NUMBERS (TYPE(DT_F32) | TYPE(DT_F64) | TYPES_INDEX)
#define A_INTS(name) A_OPTIONAL(name, ATTR_INTS)
#define A_FLOATS(name) A_OPTIONAL(name, ATTR_FLOATS)
#define A_STRINGS(name) A_OPTIONAL(name, ATTR_STRINGS)
#define A_TENSOR(name) A_OPTIONAL(name, ATTR_TENSOR)

/* The first of these attributes that is given and not empty, flattened; else an empty float32 tensor. */
#define ml_list(op, ...) ml_first_list(op, (const char *const[]){__VA_ARGS__, NULL})
Tensor *ml_first_list(const Op *op, const char *const *names);

/* The length of a list attribute, or 0 if it is absent. */
size_t ml_length(const Op *op, const char *name);

/* A list of numbers as float64 or int64, with exactly `count` values. `values` is the address of a pointer to
 * that type. */
MUST_USE Status ml_numbers(const Op *op, Tensor *list, const char *name, DType dtype, size_t count,
                           void *values);

/* Input 0 as [samples, features]. One of rank 1 is a single sample. */
MUST_USE Status ml_samples(const Op *op, Shape *shape);

/* The numbers are those of TreeEnsemble's attribute. */
typedef enum Transform {
    TRANSFORM_NONE,
    TRANSFORM_SOFTMAX,
    TRANSFORM_LOGISTIC,
    TRANSFORM_SOFTMAX_ZERO,
    TRANSFORM_PROBIT
} Transform;

MUST_USE Status ml_transform(const Op *op, Transform *transform);

/* In place, on each row of a float64 matrix. */
void scores_transform(Tensor *scores, Transform transform);

/* A classifier's outputs in the making. */
typedef struct Classes {
    Tensor *labels;
    Transform transform;
    size_t samples;
    int64_t *winners; /* for each sample, a place in `labels` */
} Classes;

/* Reads the labels and the transform. */
MUST_USE Status classes_read(Op *op, Classes *classes);

/* Declares the labels and `width` scores for each sample, and begins. */
MUST_USE Status classes_begin(Op *op, Classes *classes, size_t width);

/* The winners become each row's first highest score. */
void classes_pick_highest(Classes *classes, const Tensor *scores);

/* Turns the second class's float64 scores into both classes': the first gets 1 - score if they are
 * probabilities, else -score. */
Tensor *scores_for_both(Ctx *cx, const Tensor *scores, bool probabilities);

/* Transforms the float64 scores, and yields both outputs. */
MUST_USE Status classes_yield(Op *op, const Classes *classes, Tensor *scores);
