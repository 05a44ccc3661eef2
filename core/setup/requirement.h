/* What `--require` takes: the pooled metrics by name, and the syntax of a requirement. */
#pragma once

#include "base/error.h"

typedef enum Metric {
    METRIC_SAMPLES,
    METRIC_FAILING,
    METRIC_ABS,
    METRIC_L2,
    METRIC_COSINE,
    METRIC_TOP1,
    METRIC_KL,
    METRIC_PSNR,
    METRIC_ACCURACY_DROP,
    METRIC_BOXES,
    METRIC_SAME_TOKENS,
    METRIC_COUNT
} Metric;

typedef struct MetricSpec {
    const char *name;
    bool higher_is_better;
    double lowest, highest; /* that it can be */
} MetricSpec;

extern const MetricSpec metric_specs[METRIC_COUNT];

typedef enum RequirementKind { REQUIRE_NO_FAULT, REQUIRE_TOLERANCE, REQUIRE_METRIC } RequirementKind;

typedef struct Requirement {
    const char *text; /* as the user wrote it */
    RequirementKind kind;
    Metric metric;
    double bound;
    size_t output_length; /* `text` starts with the output's name; 0 if it names none */
} Requirement;

/* `no-fault`, `tolerance` or `[OUTPUT:]METRIC=BOUND`. The requirement points into `text`. */
MUST_USE Status requirement_parse(const char *text, Requirement *requirement, Error *err);

bool requirement_names(const Requirement *requirement, const char *output);

/* Whether the value is at least as good as the bound. NaN never is. */
bool requirement_admits(const Requirement *requirement, double value);
