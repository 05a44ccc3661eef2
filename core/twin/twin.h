/* The exact twin of a model: the same computation in float32, with every rounding taken out. Each place where
 * the model rounds is a site, which can be switched on again. All of it lives until the context closes.
 * docs/diagnosis.md has the method. */
#pragma once

#include "graph/pairing.h"
#include "tensor/quantise.h"

typedef enum SiteKind { SITE_ACTIVATION, SITE_WEIGHT, SITE_CONSTANT } SiteKind;

/* The values that a site rounds to. */
typedef enum Grid {
    GRID_FLOAT,   /* those of a narrow float */
    GRID_LINEAR,  /* (code - zero) * scale */
    GRID_DYNAMIC, /* 256 steps over the tensor's own range */
    GRID_PACKED,  /* the operator's own, as ops/packed_weights.h describes */
    GRID_WHOLE,   /* whole numbers, in quantisation that is written out by hand */
} Grid;

/* How integer codes stand for real values. */
typedef struct Encoding {
    int scale, zero; /* slots of the model; -1 for 1 and for 0 */
    int axis;        /* along which they vary, if they do */
    int64_t block;
    int times; /* a further scale, or -1: a bias is counted in steps of its input's scale times its weight's
                */
} Encoding;

#define ENCODING(scale, zero, axis) ((Encoding){scale, zero, axis, 0, -1})

/* What a stored weight turned out to be a rounding of. */
typedef enum Origin {
    ORIGIN_NONE,   /* nothing in the other model: the twin keeps the rounded values */
    ORIGIN_FITTED, /* the other model's weight with factors that we had to fit, or only in part */
    ORIGIN_NEAR,   /* the other model's weight, though not by rounding to the nearest, as GPTQ leaves it */
    ORIGIN_EXACT,
} Origin;

typedef struct Site {
    SiteKind kind;
    Grid grid;
    DType dtype;
    int slot;         /* of the twin; the rounding comes after the step that makes it */
    int name;         /* the model's slot that holds the rounded value */
    const Step *step; /* the model's that rounds, or decodes a weight; NULL for a narrow constant or input */
    Encoding encoding;

    /* Of a site whose rounded values are stored in the file. */
    bool stored;
    int input; /* of `step`, for GRID_PACKED */
    Origin origin;
    int original;         /* a slot of the other twin, or -1 */
    double local_error;   /* relative L2, of the stored values from the twin's */
    unsigned fitted_axes; /* a bit for each */
} Site;

typedef struct Twin {
    const Plan *model;
    Plan *plan;
    bool is_model; /* nothing was lowered, so each slot of the model has its very value in the twin */

    Site *sites; /* in the order of their slots */
    int site_count;
    int *site_at; /* by slot of the twin, or -1 */

    /* By slot of the twin: for a bias that the model shifts to make up for a weight's rounding, that weight;
     * else -1. */
    int *corrects;
    int corrected_count;

    int *slot_of;        /* by slot of the model: the twin's with its real value, or -1 */
    Encoding *encodings; /* by slot of the model: how it decodes to that; `scale` is -1 if it need not */
    int *named;          /* by slot of the twin: the model's that it is named after */
    int *lowered;        /* by step of the twin: the model's that it comes from */
} Twin;

/* Stored sites get their values later. Where the model or `other` has narrow floats, Casts between floats
 * only hand their values on, so that both twins have one form. `other` may be NULL. */
MUST_USE Status twin_build(Ctx *cx, const Plan *model, const Plan *other, Twin *twin);

static inline const Site *twin_site(const Twin *twin, int slot) {
    return slot >= 0 && twin->site_at[slot] >= 0 ? &twin->sites[twin->site_at[slot]] : NULL;
}

/* The model's step that a step of the twin comes from. */
static inline const Step *twin_source(const Twin *twin, const Step *step) {
    return &twin->model->steps[twin->lowered[step - twin->plan->steps]];
}

static inline bool site_unverified(const Site *site) {
    return site && site->stored && site->origin != ORIGIN_EXACT;
}

/* Whether a step of the twin still rounds, because we know no exact form of it. */
bool twin_step_rounds(const Twin *twin, const Step *step);

static inline bool dtype_is_narrow(DType dtype) {
    return dtype_is_float(dtype) && dtype_size(dtype) < sizeof(float);
}

/* The value of a slot of the model that depends on constants alone; NULL with no error if it is not one. */
MUST_USE Status model_constant(Ctx *cx, const Plan *model, int slot, Tensor **value);

/* site.c. All results are float32, and belong to the current scope. */

/* The twin's value `x` of the site's slot, as the model would round it. */
MUST_USE Status site_round(Ctx *cx, const Twin *twin, const Site *site, Tensor *x, Tensor **rounded);

/* The range beyond which the site clips or overflows; infinite if it has none, or not one for all elements.
 */
MUST_USE Status site_range(Ctx *cx, const Twin *twin, const Site *site, double *low, double *high);

/* An encoding's scale and zero point, for codes of this shape. The scale is NULL if one is not a constant. */
MUST_USE Status encoding_parameters(Ctx *cx, const Plan *model, Encoding encoding, const Shape *shape,
                                    Quantised *found);

/* Codes of the model as real values; NULL with no error if their parameters are not constants. */
MUST_USE Status twin_decode(Ctx *cx, const Twin *twin, Encoding encoding, Tensor *codes, Tensor **real);

/* A scale or zero point in a shape that broadcasts against codes of this shape. */
Tensor *parameter_broadcast(Ctx *cx, Tensor *parameter, int axis, int64_t block, const Shape *shape);
