#include "locate/acquit.h"

#include <math.h>

#include "compare/metrics.h"
#include "twin/originals.h"

static bool side_has_unverified(const Region *region, int side) {
    EACH_STEP (step, region, side)
        EACH_INPUT (input, step)
            if (site_unverified(twin_site(&region->al->twins->sides[side], input)))
                return true;
    return false;
}

bool region_has_unverified(const Region *region) {
    return side_has_unverified(region, BASELINE) || side_has_unverified(region, CANDIDATE);
}

static bool draws(const Region *region, int side) {
    EACH_STEP (step, region, side)
        if (step_flags(step) & OP_RANDOM)
            return true;
    return false;
}

static bool draws_differently(const Region *region) {
    EACH_STEP (step, region, CANDIDATE)
        EACH_STEP (base_step, region, BASELINE)
            if ((step_flags(step) & OP_RANDOM) && step_same_operator(step, base_step))
                return false;
    return draws(region, BASELINE) && draws(region, CANDIDATE);
}

/* How far a variation moves one side's end: in the worst slice, and as a whole. */
typedef struct Shift {
    double worst, whole;
} Shift;

static Status shift_between(Ctx *cx, Value *from, Value *to, Shift *shift) {
    Metrics metrics;
    *shift = (Shift){INFINITY, INFINITY};
    if (!from || !to || !metrics_possible(from, to))
        return OK;
    TRY(metrics_measure(cx, from, to, &metrics));
    shift->whole = metrics.dnan ? INFINITY : metrics.l2;
    return agreement_distance(cx, from, to, &shift->worst);
}

/* Honest rounding is no worse than noise of the same steps. The worst of a few draws makes up for small
 * results. */
static Status dither(const Region *region, Shift *noise) {
    enum { DRAWS = 2 };
    *noise = (Shift){0};
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        Shift most = {0}, shift;
        for (uint64_t seed = 1; seed <= DRAWS && side_has_unverified(region, side); seed++) {
            CTX_SCOPE(region->al->cx);
            Value *plain, *dithered;
            TRY(region_replay(region, side, &(Variation){0}, &plain));
            TRY(region_replay(region, side, &(Variation){.dither = seed}, &dithered));
            TRY(shift_between(region->al->cx, plain, dithered, &shift));
            if (isfinite(shift.worst))
                most = (Shift){fmax(most.worst, shift.worst), fmax(most.whole, shift.whole)};
        }
        *noise = (Shift){hypot(noise->worst, most.worst), hypot(noise->whole, most.whole)};
    }
    return OK;
}

/* Where one product stands for one, its weight can be held against the baseline's, which shows more than the
 * result. */
static Status has_biased_weight(const Region *region, bool *biased) {
    const Alignment *al = region->al;
    const Twin *twin = &al->twins->sides[CANDIDATE];
    const Step *step = slot_step(al->plan, al->ours->root[region->slot]);
    *biased = false;
    if (!step || region_width(region, CANDIDATE) != 1 || region_width(region, BASELINE) != 1)
        return OK;
    EACH_INPUT (input, step) {
        const Site *site = twin_site(twin, al->ours->root[input]);
        Tensor *theirs = topology_constant(al->theirs, pairing_peer(&al->twins->pairing, input));
        Rounded rounded;
        if (!site_unverified(site) || site->origin || !theirs || theirs->dtype != DT_F32 || *biased)
            continue;
        TRY(site_rounded(al->cx, twin, site, &rounded));
        NEED(al->cx, theirs = tensor_aligned(al->cx, theirs));
        *biased =
            shape_equal(&theirs->shape, &rounded.values->shape) && residual_is_systematic(&rounded, theirs);
    }
    return OK;
}

static Status weights_explain(const Region *region, bool *explained, double *noise) {
    CTX_SCOPE(region->al->cx);
    Value *own, *expected;
    Shift allowed, real;
    TRY(dither(region, &allowed));
    TRY(region_replay(region, CANDIDATE, &(Variation){0}, &own));
    TRY(align_expected(region->al, &region->to, &expected));
    TRY(shift_between(region->al->cx, expected, own, &real));
    *noise = DITHER_FACTOR * allowed.worst;
    *explained = region->distance <= 2 * *noise + MATCH_DISTANCE &&
                 real.whole <= DITHER_FACTOR * allowed.whole + MATCH_DISTANCE;
    bool biased = false;
    if (*explained)
        TRY(has_biased_weight(region, &biased));
    *explained &= !biased;
    return OK;
}

static Status float32_explains(const Region *region, bool *does, double *noise) {
    Ctx *cx = region->al->cx;
    CTX_SCOPE(cx);
    Value *narrow[2], *wide[2];
    double own = 0, distance;
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        TRY(region_replay(region, side, &(Variation){0}, &narrow[side]));
        TRY(region_replay(region, side, &(Variation){.float64 = true}, &wide[side]));
        if (!narrow[side] || !wide[side])
            return OK;
        TRY(agreement_distance(cx, wide[side], narrow[side], &distance));
        own = fmax(own, distance);
    }
    const Counterpart *to = &region->to;
    if (!shape_equal(&narrow[CANDIDATE]->shape, &to->outline.shape))
        return OK;
    NEED(cx, wide[BASELINE] = layout_apply(cx, to->layout ? to->layout : &(Layout){0}, wide[BASELINE],
                                           &to->outline.shape));
    TRY(agreement_distance(cx, wide[BASELINE], wide[CANDIDATE], &distance));
    double allowed = fmin(REFEREE_FACTOR * own, REFEREE_CEILING);
    *does = distance <= fmax(MATCH_DISTANCE, allowed) && isfinite(region->distance) == isfinite(own);
    *noise = fmax(*noise, allowed);
    return OK;
}

Status region_acquit(const Region *region, bool referee, Acquittal *acquittal, double *noise) {
    bool explained = false;
    *noise = 0;
    *acquittal = draws_differently(region) ? ACQUITTAL_RANDOM : ACQUITTAL_NONE;
    if (!*acquittal && region_has_unverified(region))
        TRY(weights_explain(region, &explained, noise));
    *acquittal = explained ? ACQUITTAL_WEIGHTS : *acquittal;
    if (!*acquittal && referee)
        TRY(float32_explains(region, &explained, noise));
    *acquittal = explained && !*acquittal ? ACQUITTAL_FLOAT32 : *acquittal;
    return OK;
}
