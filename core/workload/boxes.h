/* Detections compared as sets: how many of one model's boxes the other has too, in any order. */
#pragma once

#include "setup/options.h"
#include "workload/pooled.h"

/* One model's outputs for one sample. `boxes` is [..., n, 4], or [..., n, 6] with a score and a class after
 * each box. `scores` has one for each box, or one for each box and class. The last two may be NULL. */
typedef struct Detections {
    const Value *boxes, *scores, *classes;
} Detections;

/* Adds both sides' boxes, and the pairs of a largest one-to-one matching within each image and class. */
MUST_USE Status boxes_match(Ctx *cx, const Options *options, Detections expected, Detections got,
                            Pooled *pooled);
