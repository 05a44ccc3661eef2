/* What one pass over a value leaves behind: its summary for people, and figures for finding its
 * look-alikes without touching it again. */
#pragma once

#include "tensor/value.h"

typedef struct Sketch {
    char summary[5]; /* four letters, terminated */
    size_t count;

    /* Over the ordinary elements: finite, and not a mask. None depends on the elements' order, so a
     * transposed copy has the same. */
    double sum, norm;
    double lowest, highest;
    size_t zeros;
    size_t special; /* NaN and infinite elements */
    bool masked;    /* it has mask values: hugely negative, and far from all the rest */
} Sketch;

/* Elements at or below this may be an attention mask's, whose exact size does not matter. */
#define MASK_LEVEL (-5e3)

/* An abstract value's summary is "????". */
MUST_USE Status sketch_take(Ctx *cx, Value *value, Sketch *sketch);
