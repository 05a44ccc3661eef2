/* What a model does with an input: which values are valid for it, and which are telling. */
#pragma once

#include "eval/plan.h"

/* In rising order of how much each rules out. */
typedef enum Role {
    ROLE_PLAIN,
    ROLE_POSITIVE,
    ROLE_INDEX,
    ROLE_LENGTH,
    ROLE_POSITION,
    ROLE_MASK,
    ROLE_SHAPE
} Role;

/* What an input in ROLE_SHAPE says about the tensor that it goes with. */
typedef enum Form {
    FORM_NONE,
    FORM_AXES,
    FORM_UNIT_AXES, /* those of size 1 */
    FORM_NEW_AXES,
    FORM_EXPANDED,
    FORM_RESHAPED,
    FORM_RESIZED,
    FORM_REPEATS,
    FORM_PADS,
    FORM_STARTS,
    FORM_PARTS,    /* of one axis */
    FORM_KEYS,     /* in the cache and in this step */
    FORM_LAST_KEY, /* one less */
} Form;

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
    Form form;
    Shape subject;  /* of the tensor that `form` is about; for FORM_PARTS, the size to divide */
    bool whole;     /* floats that are cast to integers */
    bool counted;   /* a mask of which only the sum is used, so that it cannot have padding on the left */
    bool grouped;   /* a cache of GroupQueryAttention */
    bool convolved; /* so its trailing axes must be large */
    bool doubtful;  /* it becomes an index, by arithmetic that we do not follow */
    bool like_mask, is_text, in_trees, takes_nan;
    VEC(Threshold) thresholds;
    VEC(Category) categories;
} Usage;

void usage_free(Usage *usage);

/* Adds what this plan does with its input number `input`. `known` is from plan_infer. */
MUST_USE Status usage_study(Ctx *cx, const Plan *plan, Value *const *known, int input, Usage *usage);

/* Whether the name holds the word, in any case. */
bool name_has(const char *name, const char *word);
