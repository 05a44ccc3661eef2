#include "twin/twins.h"

#include <float.h>
#include <math.h>

#include "base/rng.h"
#include "graph/synthesis.h"
#include "twin/originals.h"

static int coarsest_bits(const Twin *twin) {
    int bits = INT32_MAX - 1;
    for (const Site *site = twin->sites; site < twin->sites + twin->site_count; site++)
        if (site->stored && site->origin == ORIGIN_NONE)
            bits = MIN(bits, twin_constant_bits(twin, site->slot));
    return bits;
}

static Status unround_site(const Originals *originals, Twin *twin, Twin *other, Site *site, int finer) {
    Ctx *cx = originals->cx;
    CTX_SCOPE(cx);
    Stored stored;
    Original found;
    TRY(ctx_check_time(cx));
    TRY(weight_open(cx, twin, site, &stored));
    TRY(originals_find(originals, &stored, twin_constant_bits(twin, site->slot) + finer, &found));
    site->origin = found.origin, site->original = found.slot, site->fitted_axes = found.fitted_axes;
    if (found.origin)
        site->local_error =
            found.squares[0] > 0 ? sqrt(found.squares[1] / found.squares[0]) : found.squares[1] > 0;
    Site *theirs = (Site *)twin_site(other, site->original);
    if (theirs) /* it keeps its values, and is as sure as its partner, who is the one that counts */
        theirs->origin = ORIGIN_EXACT, theirs->original = site->slot;
    return site_set(cx, twin, site, found.values);
}

/* A rounded weight takes the values of its original. Of two roundings of one weight, the finer is the
 * original: by at least `finer` bits. */
static Status unround(Ctx *cx, Twin *twin, Twin *other, int finer) {
    CLEANUP(originals_close) Originals originals = {0};
    int bits = coarsest_bits(twin);
    if (bits == INT32_MAX - 1)
        return OK;
    TRY(twin_keep_stored(cx, other, bits + finer));
    TRY(originals_open(&originals, cx, other));
    for (Site *site = twin->sites; site < twin->sites + twin->site_count; site++)
        if (site->stored && site->origin == ORIGIN_NONE)
            TRY(unround_site(&originals, twin, other, site, finer));
    return OK;
}

int twins_unverified(const Twins *twins) {
    int count = twins->sides[CANDIDATE].corrected_count;
    for (const Twin *twin = twins->sides; twin < twins->sides + 2; twin++)
        for (const Site *site = twin->sites; site < twin->sites + twin->site_count; site++)
            count += site->kind == SITE_WEIGHT && site_unverified(site);
    return count;
}

Status site_dither(Ctx *cx, const Twin *twin, const Site *site, uint64_t seed, Tensor **dithered) {
    Rounded rounded;
    Rng rng = {hash_mix(seed, (uint64_t)site->slot)};
    Tensor *own = tensor_aligned(cx, twin->plan->slots[site->slot].constant);
    NEED(cx, own);
    TRY(site_rounded(cx, twin, site, &rounded));
    NEED(cx, *dithered = rounded.values = tensor_new(cx, DT_F32, &own->shape));
    const float *steps = rounded.steps->data, *values = own->data;
    for (size_t k = 0; k < own->count; k++)
        ((float *)rounded.values->data)[k] =
            values[k] + (float)(rng_uniform(&rng) - 0.5) * (isfinite(steps[k]) ? steps[k] : 0);
    if (site->fitted_axes && site->origin) /* then only the factors are uncertain */
        NEED(cx, *dithered = residual_fit(cx, &rounded, own, site->fitted_axes));
    return OK;
}

/* A quantiser's range often stands for a Relu or Clip that the converter folded into it. */

typedef struct Bounds {
    double low, high;
} Bounds;

bool twin_step_is_bound(const Twin *twin, const Step *step) {
    return (step_is(step, "Relu") || step_is(step, "Clip")) &&
           (step_flags(twin_source(twin, step)) & OP_QUANTISED);
}

Status site_neighbours(const Twin *twin, const Topology *topology, const Site *site, IntVec *slots,
                       Error *err) {
    int root = topology->root[site->slot];
    const Step *maker = slot_step(twin->plan, root);
    if (maker && site->grid != GRID_DYNAMIC && site->grid != GRID_PACKED)
        TRY(vec_push(slots, root, err));
    if (maker && twin_step_is_bound(twin, maker) && slot_step(twin->plan, topology->root[maker->inputs[0]]))
        TRY(vec_push(slots, topology->root[maker->inputs[0]], err));
    EACH_USER (user, topology, site->slot)
        if (!(step_flags(&twin->plan->steps[*user]) & OP_SHAPE_ONLY) &&
            step_output(&twin->plan->steps[*user], 0) >= 0)
            TRY(vec_push(slots, twin->plan->steps[*user].outputs[0], err));
    return OK;
}

static double clip_bound(const Topology *topology, const Step *clip, const char *name, int input,
                         double absent) {
    const Attr *attr = node_attr(clip->node, name);
    const Value *value = topology_constant(topology, step_input(clip, input));
    return attr ? attr->f : value && value->count == 1 ? tensor_get(value, 0) : absent;
}

/* What the other model does to the result in the same place. */
static Bounds bounds_after(const Topology *topology, int slot) {
    Bounds none = {-INFINITY, INFINITY}, bounds = none;
    EACH_USER (user, topology, slot) {
        const Step *step = &topology->plan->steps[*user];
        if (step_is(step, "Relu"))
            bounds.low = 0;
        else if (step_is(step, "Clip"))
            bounds = (Bounds){clip_bound(topology, step, "min", 1, -INFINITY),
                              clip_bound(topology, step, "max", 2, INFINITY)};
        else if (!(step_flags(step) & OP_SHAPE_ONLY))
            return none;
    }
    return bounds;
}

/* Whether the result goes straight into a quantiser. Then that model does not tell what was folded either. */
static bool is_quantised(const Twin *twin, int slot) {
    EACH_READER (reader, twin->plan, slot) {
        const Site *site = twin_site(twin, step_output(&twin->plan->steps[*reader], 0));
        if (site && site->grid == GRID_LINEAR)
            return true;
    }
    return false;
}

static bool can_be_negative(const Step *step) {
    return !step_is(step, "Relu") && !step_is(step, "Clip") && !step_is(step, "Softmax") &&
           !step_is(step, "Sigmoid") && !step_is(step, "HardSigmoid");
}

static Status settle_bound(Ctx *cx, Twins *twins, int side, const Site *site, bool *changed) {
    Twin *twin = &twins->sides[side];
    const Pairing *pairing = &twins->pairing;
    int root = pairing->sides[side].root[site->slot],
        peer = side == CANDIDATE ? pairing->peer[root] : pairing->peer_of[root];
    const Step *maker = slot_step(twin->plan, root);
    Step *step = (Step *)slot_step(twin->plan, site->slot);
    Bounds range, bounds = {0, INFINITY};
    if (!maker || !can_be_negative(maker) || pairing->sides[side].fixed[root])
        return OK;
    TRY(site_range(cx, twin, site, &range.low, &range.high));
    if (peer >= 0 && !is_quantised(&twins->sides[1 - side], peer))
        bounds = bounds_after(&pairing->sides[1 - side], peer);
    double step_size =
        (range.high - range.low) / (dtype_info(site->dtype)->highest - dtype_info(site->dtype)->lowest);
    bool has_own = false; /* an activation that is still there needs no stand-in */
    EACH_USER (user, &pairing->sides[side], root)
        has_own |= !can_be_negative(&twin->plan->steps[*user]);
    bounds.low = range.low >= bounds.low - step_size / 2 ? bounds.low : -INFINITY;
    bounds.high = range.high <= bounds.high + step_size / 2 ? bounds.high : INFINITY;
    if (has_own || !isfinite(step_size) || (isinf(bounds.low) && isinf(bounds.high)))
        return OK;
    *changed = true;
    bool relu = bounds.low == 0 && isinf(bounds.high);
    TRY(step_recast(cx, step, op_find("", relu ? "Relu" : "Clip", 6)));
    TRY(step_set_inputs(cx, step, step->inputs, 1));
    TRY(step_set_outputs(cx, step, step->outputs, 1));
    if (!relu) {
        TRY(step_set_attr(cx, step, (Attr){"min", ATTR_FLOAT, .f = (float)fmax(bounds.low, -FLT_MAX)}));
        TRY(step_set_attr(cx, step, (Attr){"max", ATTR_FLOAT, .f = (float)fmin(bounds.high, FLT_MAX)}));
    }
    return OK;
}

Status twins_pair(Ctx *cx, Twins *twins) {
    const Twin *twin = &twins->sides[CANDIDATE];
    int *originals = indices_new(cx, twin->plan->slot_count);
    NEED(cx, originals);
    for (const Site *site = twin->sites; site < twin->sites + twin->site_count; site++)
        originals[site->slot] = site->original;
    PairingSetup setup = {
        {twins->sides[BASELINE].plan, twin->plan}, twins->input_pairs, twins->output_pairs, originals};
    return pairing_build(cx, &setup, &twins->pairing);
}

Status twins_build(Ctx *cx, const PairingSetup *setup, Twins *twins) {
    Twin *baseline = &twins->sides[BASELINE], *candidate = &twins->sides[CANDIDATE];
    *twins = (Twins){.input_pairs = setup->input_pairs, .output_pairs = setup->output_pairs};
    TRY_IN(&cx->err, twin_build(cx, setup->plans[BASELINE], setup->plans[CANDIDATE], baseline),
           "the baseline");
    TRY_IN(&cx->err, twin_build(cx, setup->plans[CANDIDATE], setup->plans[BASELINE], candidate),
           "the candidate");
    TRY(unround(cx, candidate, baseline, 0));
    TRY(unround(cx, baseline, candidate, 1));
    TRY(twins_pair(cx, twins));
    bool changed = false;
    for (int side = BASELINE; side <= CANDIDATE; side++)
        for (const Site *site = twins->sides[side].sites;
             site < twins->sides[side].sites + twins->sides[side].site_count; site++)
            if (site->grid == GRID_LINEAR && !site->stored)
                TRY(settle_bound(cx, twins, side, site, &changed));
    return changed ? twins_pair(cx, twins) : OK;
}
