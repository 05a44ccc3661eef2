/* Where expected values come from: a plan's slots, with an index for finding one by its value. The plan is
 * the baseline's twin; or, through align/foreign.h, a model that onnxruntime has run, or a dump of tensors.
 */
#pragma once

#include "align/agreement.h"
#include "eval/store.h"
#include "graph/roles.h"

/* A value without its elements. */
typedef struct Outline {
    ValueKind kind;
    DType dtype;
    Shape shape;
} Outline;

static inline Outline outline_of(const Value *value) {
    return (Outline){value->kind, value->dtype, value->shape};
}

typedef struct Oracle {
    const Plan *plan;
    Store *store; /* borrowed */
    Outline *outlines;
    Sketch *sketches;
    SketchIndex index;
    double
        *limits; /* by slot, the distance within which a result agrees; NULL if our evaluator computes them */
    double reach; /* the largest limit of those that must be sought by value */
    int surveyed; /* slots */
    bool finished;
} Oracle;

static inline double oracle_limit(const Oracle *oracle, int slot) {
    return oracle->limits ? oracle->limits[slot] : MATCH_DISTANCE;
}

/* What these fill in lives until the context closes. */
MUST_USE Status oracle_open(Ctx *cx, const Plan *plan, Store *store, Oracle *oracle);

/* Looks at the values before slot `end`, each once. It is cheapest just after they are computed. */
MUST_USE Status oracle_survey(Ctx *cx, Oracle *oracle, int end);

/* Surveys the rest, and builds the index. */
MUST_USE Status oracle_finish(Ctx *cx, Oracle *oracle);

/* Whether a match with this value is unlikely to be chance. */
static inline bool sketch_tells(const Sketch *sketch) {
    return sketch->count >= 4 && sketch->lowest != sketch->highest;
}
