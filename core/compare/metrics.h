/* How far one value is from another, in float64. docs/comparison.md defines each figure. */
#pragma once

#include "base/json.h"
#include "tensor/value.h"

enum { METRIC_LEVELS = 8 };

/* Keeps the relative difference meaningful near zero. */
#define REL_FLOOR 1e-3

typedef struct Metrics {
    double abs, rel, sum, l2, cosine, snr_db;
    uint64_t n, dnan, argmax;
    uint64_t rep[METRIC_LEVELS];
} Metrics;

/* Whether metrics_measure applies: the same structure and counts, and both numbers or both strings. */
bool metrics_possible(const Value *expected, const Value *got);

/* Compares in storage order. Dtypes may differ. Unequal strings count as a difference of 1. */
MUST_USE Status metrics_measure(Ctx *cx, Value *expected, Value *got, Metrics *metrics);

json_t *metrics_json(const Metrics *metrics);
