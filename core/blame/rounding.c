/* Whether two stored values are the same but for rounding. */
#include <math.h>

#include "blame/difference.h"
#include "compare/elements.h"
#include "compare/likeness.h"

typedef struct Slack {
    double absolute, relative;
    double huge; /* beyond it, converters clamp */
} Slack;

static bool within_slack(double e, double g, const Slack *slack) {
    if (fabs(e - g) <= slack->absolute + slack->relative * fabs(e) || e == g)
        return true;
    if (isnan(e) || isnan(g))
        return isnan(e) && isnan(g);
    bool masks = MAX(e, g) <= -1e4 && MIN(e, g) <= -6e4;
    return masks || (e * g > 0 && fabs(e) >= slack->huge && fabs(g) >= slack->huge && fabs(g) < fabs(e)) ||
           (isinf(g) && fabs(e) >= slack->huge);
}

VECTORISED static size_t count_outside(const LooseF32 *e, const LooseF32 *g, size_t count, float absolute,
                                       float relative) {
    unsigned outside = 0;
    for (size_t k = 0; k < count; k++)
        outside += !(fabsf(e[k] - g[k]) <= absolute + relative * fabsf(e[k]));
    return outside;
}

static Slack slack_between(DType expected, DType got, double step) {
    bool half = expected == DT_F16 || got == DT_F16;
    /* Folding a normalisation into weights takes several roundings. */
    double relative =
        MAX(MAX(rounding_distance(expected), rounding_distance(got)), dtype_is_float(got) ? 1e-5 : 0);
    return (Slack){MAX(step, half ? 1.3e-7 : 0), relative, half ? 1e4 : INFINITY};
}

static bool block_within_slack(const Tensor *expected, const Tensor *got, size_t start, const Slack *slack) {
    LaneBlock ours, theirs;
    size_t count = MIN(LANE_BLOCK, got->count - start);
    if (elements_lane(expected, got) == LANE_F32 &&
        !count_outside(elements_block(expected, LANE_F32, start, 1, count, &ours),
                       elements_block(got, LANE_F32, start, 1, count, &theirs), count, (float)slack->absolute,
                       (float)slack->relative))
        return true;
    const LooseF64 *e = elements_block(expected, LANE_F64, start, 1, count, &ours);
    const LooseF64 *g = elements_block(got, LANE_F64, start, 1, count, &theirs);
    /* An element that came out of a cancellation is only as exact as its neighbours are large. */
    Slack widened = *slack;
    for (size_t k = 0; k < count && count > 1 && dtype_is_float(got->dtype); k++)
        if (fabs(e[k]) < -MASK_LEVEL)
            widened.absolute = MAX(widened.absolute, 1e-6 * fabs(e[k]));
    for (size_t k = 0; k < count; k++)
        if (!within_slack(e[k], g[k], &widened))
            return false;
    return true;
}

bool difference_is_rounding(const Value *expected, const Value *got, double step) {
    if (!values_comparable(expected, got))
        return value_identical(expected, got);
    Slack slack = slack_between(expected->dtype, got->dtype, step);
    for (size_t start = 0; start < got->count; start += LANE_BLOCK)
        if (!block_within_slack(expected, got, start, &slack))
            return false;
    return true;
}
