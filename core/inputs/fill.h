/* The values of one generated input. */
#pragma once

#include "inputs/sizes.h"

/* What a sample does to floats, to bring out a fault that ordinary values hide. */
typedef struct Variation {
    const char *name;
    enum { SIGNS_MIXED, SIGNS_NEGATIVE, SIGNS_POSITIVE, ZERO_ROWS, AT_THRESHOLDS } kind;
    double scale;
} Variation;

Variation variation_of(int sample);

/* The value belongs to the current scope. Adds "role", and any "range", to `detail`. */
MUST_USE Status input_fill(const Sizes *sizes, int inlet, int sample, json_t *detail, Value **value);
