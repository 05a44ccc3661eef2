/* The cubic convolution kernel of Keys, which Resize and GridSample share. */
#pragma once

#include <math.h>

/* The weight of a sample at this distance. */
static inline double cubic_weight(double distance, double a) {
    double d = fabs(distance);
    if (d <= 1)
        return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}
