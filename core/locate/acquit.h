/* Whether a region that disagrees does so only through rounding that the twin still has. */
#pragma once

#include "align/region.h"

typedef enum Acquittal {
    ACQUITTAL_NONE,
    ACQUITTAL_FLOAT32, /* it agrees in float64 */
    ACQUITTAL_WEIGHTS, /* weights with no original account for it */
    ACQUITTAL_RANDOM,  /* the two draw their random numbers in different ways */
} Acquittal;

bool region_has_unverified(const Region *region);

/* `noise` gets the distance that the region would have even if it were right. Float64 is tried if `referee`.
 */
MUST_USE Status region_acquit(const Region *region, bool referee, Acquittal *acquittal, double *noise);
