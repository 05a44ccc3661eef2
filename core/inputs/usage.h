/* What a model does with an input: which values are valid for it, and which are telling. */
#pragma once

#include "eval/plan.h"

/* In rising order of how much each rules out. */
typedef enum Role { ROLE_PLAIN, ROLE_POSITIVE, ROLE_INDEX, ROLE_LENGTH, ROLE_POSITION, ROLE_MASK } Role;

typedef struct Threshold {
    int64_t feature; /* along the last axis; -1 for any element */
    double value;
} Threshold;

/* A string or an integer that the model knows. */
typedef struct Category {
    int64_t feature; /* as for a threshold */
    Str word;
    int64_t number;
} Category;

/* A zeroed Usage knows nothing. */
typedef struct Usage {
    Role role;
    int64_t bound;           /* indices lie below it, and lengths at or below; 0 if it is not known */
    int64_t extent;          /* a symbolic dimension that is such a bound too; 0 for none */
    int64_t sizes[MAX_RANK]; /* that weights demand of an axis; 0 for any */
    bool convolved;          /* so its trailing axes must be large */
    bool doubtful;           /* it becomes an index, by arithmetic that we do not follow */
    bool like_mask, is_text, in_trees, takes_nan;
    VEC(Threshold) thresholds;
    VEC(Category) categories;
} Usage;

void usage_free(Usage *usage);

/* Adds what this plan does with its input number `input`. `known` is from plan_infer. */
MUST_USE Status usage_study(Ctx *cx, const Plan *plan, Value *const *known, int input, Usage *usage);

/* Whether the name holds the word, in any case. */
bool name_has(const char *name, const char *word);
