/* The culprits of precision: the sites that do most harm, and float32's own rounding where that matters. */
#include <math.h>

#include "analysis/parts.h"

enum { MOST_LISTED = 10, MOST_DRAWN = 20 };

/* The nodes to keep in float32 leave this share of the error, or a quarter of that while it is still notable.
 */
#define LEFT_SHARE 0.5
#define NOTABLE_HARM 0.01

/* The slot of the other twin that has this one's value, or -1. */
static int other_slot(const Analysis *analysis, int side, int slot) {
    const Pairing *pairing = &analysis->al.twins->pairing;
    const Site *site = twin_site(&analysis->twins[side], slot);
    if (site && site->stored)
        return site->original;
    if (side == CANDIDATE)
        return align_link(&analysis->al, slot)->to.base;
    int peer = pairing->peer_of[pairing->sides[BASELINE].root[slot]];
    return peer >= 0 && align_holds(&analysis->al, peer, slot) ? peer : -1;
}

/* The twin's step in which a site's rounding takes effect: the one that makes the value, or reads the
 * constant. */
static const Step *step_of_site(const Analysis *analysis, const Loss *loss) {
    const Topology *topology = &analysis->al.twins->pairing.sides[loss->side];
    int slot = loss->site->slot;
    if (slot_step(topology->plan, slot))
        return slot_step(topology->plan, slot);
    return topology_user_count(topology, slot) ? &topology->plan->steps[*topology_users(topology, slot)]
                                               : NULL;
}

static const char *grid_name(const Site *site) {
    if (site->grid == GRID_WHOLE)
        return "whole steps";
    return site->grid == GRID_PACKED && site->dtype == DT_U4   ? "4 bits"
           : site->grid == GRID_PACKED && site->dtype == DT_U2 ? "2 bits"
                                                               : dtype_name(site->dtype);
}

/* Follows the damage in the model as it runs: to the first result that is ruined by it. */
static Status describe_ruin(const Analysis *analysis, int side, int slot, Text *text) {
    enum { FARTHEST = 16 };
    const Twin *twin = &analysis->twins[side];
    for (int steps = 1; twin->model->slots[slot].reader_count && steps < FARTHEST; steps++) {
        CTX_SCOPE(analysis->cx);
        Value *real, *exact;
        Sketch ours, theirs;
        if ((slot = step_output(&twin->model->steps[twin->model->slots[slot].readers[0]], 0)) < 0 ||
            twin->slot_of[slot] < 0)
            break;
        TRY(execution_value(analysis->execution, side, slot, &real));
        TRY(store_get(analysis->execution->exact[side], twin->slot_of[slot], &exact));
        TRY(sketch_take(analysis->cx, real, &ours));
        TRY(sketch_take(analysis->cx, exact, &theirs));
        bool zero = ours.zeros == ours.count && theirs.zeros < theirs.count, nan = false;
        for (size_t k = 0; ours.special > theirs.special && value_is_float(real) && k < real->count && !nan;
             k++)
            nan = isnan(tensor_get(real, k));
        if (zero || nan) {
            text_printf(text, "; the result turns to %s %d node%s later", zero ? "zero" : "NaN", steps,
                        steps == 1 ? "" : "s");
            break;
        }
    }
    return OK;
}

static Status describe_loss(const Analysis *analysis, const Loss *loss, const char *subject, Text *text) {
    const Site *site = loss->site;
    const char *name = dtype_name(site->dtype);
    const Twin *twin = &analysis->twins[loss->side];
    const Tensor *scales = site->grid == GRID_LINEAR && site->encoding.scale >= 0
                               ? twin->model->slots[site->encoding.scale].constant
                               : NULL;
    double low, high, scale = scales && scales->count == 1 ? tensor_get(scales, 0) : 1;
    TRY(site_range(analysis->cx, twin, site, &low, &high));
    if (!isfinite(scale)) { /* calibration met an infinite value, such as a mask */
        text_printf(text, " quantises %s to %s with a scale of %g, which leaves no finite value", subject,
                    name, scale);
    } else if (loss->cause == CAUSE_OVERFLOW && site->stored) {
        text_printf(text, ": %s reaches %.6g, and is clamped to fit %s", subject, loss->largest, name);
    } else if (loss->cause == CAUSE_OVERFLOW) {
        text_printf(text, " overflows %s: %s reaches %.6g, and the largest %s is %.6g", name, subject,
                    loss->largest, name, high);
    } else if (loss->cause == CAUSE_UNDERFLOW && loss->count == 1) {
        text_printf(text, " underflows %s: %s is %.3g, which is too small for it", name, subject,
                    loss->largest);
    } else if (loss->cause == CAUSE_UNDERFLOW) {
        text_printf(text, " underflows %s: %zu of the %zu values of %s are too small for it", name,
                    loss->affected, loss->count, subject);
    } else if (loss->cause == CAUSE_SATURATION) {
        text_printf(text, " clips %s to %.4g..%.4g: %zu of %zu values lie outside, up to a size of %.4g",
                    subject, low, high, loss->affected, loss->count, loss->largest);
    } else {
        text_printf(text, " %s %s to %s, which changes it by ",
                    site->grid == GRID_FLOAT ? "rounds" : "quantises", subject, grid_name(site));
        share_describe(loss->local_error, text);
        text_add(text, loss->unmasked_error == loss->local_error ? " outside its mask" : "");
    }
    return OK;
}

static Status describe_channel(const Analysis *analysis, const Loss *loss, Channel *channel, Text *text) {
    CTX_SCOPE(analysis->cx);
    enum { MOST_ELEMENTS = 1 << 23 }; /* a larger weight is not decoded once more for this remark */
    Value *exact, *rounded;
    TRY(store_get(analysis->execution->exact[loss->side], loss->site->slot, &exact));
    if (loss->site->stored && exact->count > MOST_ELEMENTS)
        return OK;
    TRY(site_round(analysis->cx, &analysis->twins[loss->side], loss->site, exact, &rounded));
    TRY(difference_worst_channel(analysis->cx, exact, rounded, channel));
    if (channel->found) {
        text_printf(text, "; channel %lld of axis %d is off by ", (long long)channel->index, channel->axis);
        share_describe(channel->error, text);
    }
    return OK;
}

static Status word_loss(const Analysis *analysis, const Loss *loss, Culprit *culprit) {
    Ctx *cx = analysis->cx;
    const Twin *twin = &analysis->twins[loss->side];
    const Site *site = loss->site;
    const Step *step = step_of_site(analysis, loss), *focus = culprit->sides[loss->side].focus;
    const Slot *rounded = &twin->plan->slots[analysis->al.twins->pairing.sides[loss->side].root[site->slot]];
    bool own = slot_step(twin->plan, site->slot) &&
               twin->named[analysis->al.twins->pairing.sides[loss->side].root[site->slot]] == site->name &&
               site->name == step_output(focus, 0);
    const char *subject = own ? "its result"
                              : ctx_printf(cx, "%s'%s'",
                                           site->kind == SITE_WEIGHT ? "its weight "
                                           : site->stored            ? "its constant "
                                                                     : "",
                                           rounded->name);
    LOCAL_TEXT(text);
    NEED(cx, subject);
    text_add(&text, loss->side == BASELINE ? "In the baseline, " : "");
    step_describe(focus, &text);
    TRY(describe_loss(analysis, loss, subject, &text));
    if (loss->cause == CAUSE_OVERFLOW || loss->cause == CAUSE_UNDERFLOW)
        TRY(describe_ruin(analysis, loss->side,
                          step && site->stored ? twin->named[step->outputs[0]] : site->name, &text));
    else
        TRY(describe_channel(analysis, loss, &culprit->channel, &text));
    if (loss->measured && isfinite(loss->harm)) {
        text_add(&text, "; that alone moves the outputs by ");
        share_describe(loss->harm, &text);
    }
    text_add(&text, ".");
    TRY(text_status(&text, &cx->err));
    NEED(cx, culprit->message = ctx_string(cx, text.bytes, text.length));
    return OK;
}

static Status blame_one(const Analysis *analysis, int side, const Step *step, Blamed *blamed) {
    const Twin *twin = &analysis->twins[side];
    int index = step ? (int)(step - twin->plan->steps) : -1;
    *blamed = (Blamed){.slot = step && step->outputs[0] >= 0 ? twin->named[step->outputs[0]] : -1,
                       .focus = step ? twin_source(twin, step) : NULL};
    return blamed_fill(analysis->cx, twin, &(IntVec){&index, step != NULL}, blamed);
}

/* Fills in both sides' nodes, and the reproducer. */
static Status blame_step(Analysis *analysis, int side, const Step *step, Culprit *culprit) {
    int result = step_output(step, 0), other = result >= 0 ? other_slot(analysis, side, result) : -1;
    TRY(blame_one(analysis, side, step, &culprit->sides[side]));
    TRY(blame_one(analysis, 1 - side, other >= 0 ? slot_step(analysis->twins[1 - side].plan, other) : NULL,
                  &culprit->sides[1 - side]));
    int base = side == BASELINE ? result : other, slot = side == BASELINE ? other : result;
    culprit->fingerprint = hash_mix(
        base >= 0 ? analysis->search.places[base] : hash_text(step->node->op_type, 0), culprit->cause);
    if (!analysis->execution->comparison->reproduce || other < 0)
        return OK;
    LOCAL_REGION(region);
    TRY(region_collect(&analysis->al, slot, &align_link(&analysis->al, slot)->to, &region));
    return reproducer_build(analysis, &region, &culprit->reproducer);
}

static bool is_listed(const Findings *findings, const Culprit *culprit, int side) {
    VEC_EACH (earlier, &findings->culprits)
        if (!cause_is_logic(earlier->cause) && earlier->sides[side].focus &&
            earlier->fingerprint != culprit->fingerprint &&
            earlier->sides[side].focus->origin == culprit->sides[side].focus->origin &&
            earlier->sides[side].focus != culprit->sides[side].focus)
            return true; /* in another iteration of a loop */
    return false;
}

static Status record_loss(Analysis *analysis, const Loss *loss) {
    const Step *step = step_of_site(analysis, loss);
    Culprit culprit = {loss->cause, loss->measured ? EVIDENCE_ISOLATED : EVIDENCE_SUSPECTED,
                       .local_error = loss->local_error, .harm = loss->measured ? loss->harm : NAN,
                       .reaches_output = true};
    if (!step)
        return OK;
    TRY(blame_step(analysis, loss->side, step, &culprit));
    culprit.fingerprint =
        hash_mix(culprit.fingerprint, (uint64_t)loss->site->kind * 2 + (uint64_t)loss->side);
    if (loss->site->stored)
        culprit.sides[loss->side].operand = analysis->twins[loss->side].model->slots[loss->site->name].name;
    if (is_listed(analysis->findings, &culprit, loss->side))
        return OK;
    TRY(word_loss(analysis, loss, &culprit));
    return vec_push(&analysis->findings->culprits, culprit, &analysis->cx->err);
}

static Status keep_name(Analysis *analysis, int side, const Step *step) {
    NameList *names = &analysis->findings->keep_float32[side];
    const char *name = step ? twin_source(&analysis->twins[side], step)->node->name : "";
    VEC_EACH (kept, names)
        if (strcmp(*kept, name) == 0)
            return OK;
    return *name ? vec_push(names, name, &analysis->cx->err) : OK;
}

static Status keep_in_float32(Analysis *analysis, const Site *site) {
    const Twin *twin = &analysis->twins[CANDIDATE];
    CLEANUP(vec_free) IntVec slots = {0};
    TRY(site_neighbours(twin, analysis->al.ours, site, &slots, &analysis->cx->err));
    VEC_EACH (slot, &slots) {
        int base = other_slot(analysis, CANDIDATE, *slot);
        if (!twin_step_is_bound(twin, slot_step(twin->plan, *slot)))
            TRY(keep_name(analysis, CANDIDATE, slot_step(twin->plan, *slot)));
        if (base >= 0)
            TRY(keep_name(analysis, BASELINE, slot_step(analysis->twins[BASELINE].plan, base)));
    }
    return OK;
}

/* How many of the worst sites must be off for the rest to do only a small part of the harm. */
static size_t sites_to_keep(const Losses *losses) {
    double total = 0, rest = 0;
    VEC_EACH (loss, losses)
        total += isfinite(loss->harm) ? loss->harm * loss->harm : 0;
    if (losses->count && isnan(losses->items[0].harm))
        return MOST_LISTED;
    double allowed =
        fmin(sqrt(total) * LEFT_SHARE, fmax(NOTABLE_HARM, fmin(sqrt(total), 1) * LEFT_SHARE / 4));
    size_t count = losses->count;
    while (count && sqrt(rest += pow(losses->items[count - 1].harm, 2)) <= allowed)
        count--;
    return count;
}

/* Stands for the value that a site rounds, and the way it does so; 0 if either is not known. Stored weights
 * need none: one that both models have alike is its own original. */
static Status rounding_key(const Analysis *analysis, int side, const Site *site, uint64_t *key) {
    const Alignment *al = &analysis->al;
    const Link *link = side == CANDIDATE ? align_link(al, site->slot) : NULL;
    double range[2];
    *key = 0;
    if (site->stored || (link && !link->bond))
        return OK;
    TRY(site_range(analysis->cx, &analysis->twins[side], site, &range[0], &range[1]));
    int base = align_first(al, al->theirs->root[link ? link->to.base : site->slot]);
    if (site->grid != GRID_WHOLE && (site->grid != GRID_LINEAR || isfinite(range[0])))
        *key = hash_mix(hash_bytes(range, sizeof range, (uint64_t)base),
                        hash_mix(site->grid, (uint64_t)dtype_info(site->dtype)->bits));
    return OK;
}

static Status mark_shared(const Analysis *analysis, int side, bool *shared) {
    const Twin *twin = &analysis->twins[side], *other = &analysis->twins[1 - side];
    LOCAL_TABLE(theirs);
    uint64_t key;
    for (int k = 0; k < other->site_count; k++) {
        TRY(rounding_key(analysis, 1 - side, &other->sites[k], &key));
        TRY(table_set(&theirs, key, 1, &analysis->cx->err));
    }
    for (int k = 0; other->site_count && k < twin->site_count; k++) {
        TRY(rounding_key(analysis, side, &twin->sites[k], &key));
        shared[k] = key && table_get(&theirs, key) >= 0;
    }
    return OK;
}

static Status rank_sites(Analysis *analysis, int side) {
    const Execution *execution = analysis->execution;
    const Comparison *comparison = execution->comparison;
    const Twin *twin = &analysis->twins[side];
    bool *counted = CTX_NEW(analysis->cx, bool, (size_t)twin->plan->output_count + 1), any = false;
    bool *shared = CTX_NEW(analysis->cx, bool, (size_t)twin->site_count + 1);
    NEED(analysis->cx, counted && shared);
    TRY(mark_shared(analysis, side, shared));
    for (int caches = 0; caches < 2 && !any; caches++) {
        for (int k = 0; k < comparison->models[BASELINE]->output_count; k++) {
            if (comparison->output_pairs[k] >= 0 &&
                (caches || !output_is_cache(comparison->models[BASELINE]->outputs[k].info->name)))
                any = counted[side == BASELINE ? k : comparison->output_pairs[k]] = true;
        }
    }
    HarmSetup setup = {analysis->cx,
                       side,
                       twin,
                       &execution->twins->pairing.sides[side],
                       execution->exact[side],
                       counted,
                       execution->mask,
                       comparison->harm_trials,
                       comparison->harm_trials >= twin->site_count ? twin->site_count
                                                                   : comparison->harm_trials / 3 + 1,
                       comparison->tell,
                       comparison->listener,
                       shared};
    Status status = harm_rank(&setup, &analysis->findings->losses);
    return status_is_refusal(status) ? OK : status; /* a twin that cannot run has a culprit for that */
}

/* Large tensors are sampled, and their ends are always counted. */
static Status histogram_take(const Analysis *analysis, const Loss *loss, Histogram *histogram) {
    enum { MOST_COUNTED = 1 << 15 };
    CTX_SCOPE(analysis->cx);
    Value *value;
    Sketch sketch;
    TRY(site_range(analysis->cx, &analysis->twins[loss->side], loss->site, &histogram->range[0],
                   &histogram->range[1]));
    TRY(store_get(analysis->execution->exact[loss->side], loss->site->slot, &value));
    TRY(sketch_take(analysis->cx, value, &sketch));
    histogram->low = sketch.lowest, histogram->high = sketch.highest;
    for (size_t k = 0; value_is_real(value) && k < value->count; k += value->count / MOST_COUNTED | 1) {
        double share = (tensor_get(value, k) - sketch.lowest) / (sketch.highest - sketch.lowest);
        if (share >= 0 && share <= 1)
            histogram->counts[MIN((size_t)(share * HISTOGRAM_BINS), (size_t)HISTOGRAM_BINS - 1)]++;
    }
    histogram->counts[0] += !histogram->counts[0],
        histogram->counts[HISTOGRAM_BINS - 1] +=
        !histogram->counts[HISTOGRAM_BINS - 1] && sketch.highest > sketch.lowest;
    return OK;
}

static Status record_losses(Analysis *analysis) {
    Findings *findings = analysis->findings;
    size_t listed = 0, kept = sites_to_keep(&findings->losses);
    NEED(analysis->cx,
         findings->counterparts = CTX_NEW(analysis->cx, const char *, findings->losses.count + 1));
    NEED(analysis->cx, findings->histograms = CTX_NEW(analysis->cx, Histogram, MOST_DRAWN));
    for (size_t *count = &findings->histogram_count; *count < MIN(findings->losses.count, (size_t)MOST_DRAWN);
         ++*count)
        TRY(histogram_take(analysis, &findings->losses.items[*count], &findings->histograms[*count]));
    VEC_EACH (loss, &findings->losses) {
        int other = other_slot(analysis, loss->side, loss->site->slot);
        findings->counterparts[loss - findings->losses.items] =
            other >= 0 ? analysis->twins[1 - loss->side].plan->slots[other].name : NULL;
        bool matters = !loss->shared && (isnan(loss->harm) ? loss->local_error > 0 : loss->harm > 0);
        if (matters && listed++ < MOST_LISTED)
            TRY(record_loss(analysis, loss));
        if (matters && loss->side == CANDIDATE && loss < findings->losses.items + kept)
            TRY(keep_in_float32(analysis, loss->site));
    }
    return OK;
}

/* How far the twin has drifted from the baseline by this result, on its own values. */
static Status drift_at(Analysis *analysis, int slot, double *drift) {
    CTX_SCOPE(analysis->cx);
    const Link *link = &analysis->al.links[slot];
    Value *own;
    *drift = 0;
    if (!link->bond || link->pure)
        return OK;
    Status status = store_get(analysis->execution->exact[CANDIDATE], slot, &own);
    return status == OK                ? align_distance(&analysis->al, &link->to, own, drift)
           : status_is_refusal(status) ? OK
                                       : status;
}

/* Where no node is at fault and the twin departs all the same, float32's rounding has been amplified. This
 * finds the result at which the drift grows most. */
static Status find_amplifier(Analysis *analysis, int *worst, double *before, double *after) {
    const double least_drift = 1e-8;
    Alignment *al = &analysis->al;
    CTX_SCOPE(analysis->cx);
    double *drifts = ctx_scratch(analysis->cx, (size_t)al->plan->slot_count + 1, sizeof(double)), most = 1;
    NEED(analysis->cx, drifts);
    for (int slot = 0; slot < al->plan->slot_count; slot++) {
        const Step *step = slot_step(al->plan, slot);
        double given = 0;
        if (step) {
            EACH_INPUT (input, step)
                given = fmax(given, drifts[input]);
        }
        drifts[slot] = given;
        if (!step || !al->links[slot].bond)
            continue;
        TRY(drift_at(analysis, slot, &drifts[slot]));
        double growth = fmin(drifts[slot], 1) / fmax(given, least_drift);
        if (drifts[slot] > MATCH_DISTANCE && growth > most)
            most = growth, *worst = slot, *before = given, *after = drifts[slot];
    }
    return OK;
}

static Status record_amplifier(Analysis *analysis) {
    Ctx *cx = analysis->cx;
    Culprit culprit = {CAUSE_ROUNDING, EVIDENCE_ISOLATED, .harm = NAN, .reaches_output = true};
    double before = 0, after = 0;
    int slot = -1;
    LOCAL_TEXT(text);
    TRY(find_amplifier(analysis, &slot, &before, &after));
    if (slot < 0)
        return OK;
    const Link *link = &analysis->al.links[slot];
    TRY(blame_step(analysis, CANDIDATE, slot_step(analysis->al.plan, slot), &culprit));
    step_describe(culprit.sides[CANDIDATE].focus, &text);
    culprit.local_error = link->distance;
    if (link->bond == BOND_TRUSTED) {
        LOCAL_REGION(region);
        TRY(region_collect(&analysis->al, slot, &link->to, &region));
        TRY(blamed_fill(cx, &analysis->twins[CANDIDATE], &region.steps[CANDIDATE],
                        &culprit.sides[CANDIDATE]));
        text_add(&text, " is off by ");
        share_describe(after, &text);
        text_add(&text, " from float32's own rounding: in float64 it agrees with the baseline.");
    } else {
        text_add(&text, " amplifies float32's own rounding: its inputs are off by ");
        share_describe(before, &text);
        text_add(&text, ", and its result by ");
        share_describe(after, &text);
        text_add(&text, ".");
    }
    TRY(text_status(&text, &cx->err));
    NEED(cx, culprit.message = ctx_string(cx, text.bytes, text.length));
    return vec_push(&analysis->findings->culprits, culprit, &cx->err);
}

static bool only_float32_differs(const Analysis *analysis) {
    VEC_EACH (excused, &analysis->search.excused)
        if (excused->acquittal != ACQUITTAL_FLOAT32)
            return false;
    return !analysis->findings->culprits.count;
}

Status losses_find(Analysis *analysis) {
    const Tolerance *tolerance = &analysis->execution->comparison->tolerance;
    TwinGap gap;
    if (only_float32_differs(analysis)) {
        TRY(execution_twin_gap(analysis->execution, &gap));
        if (gap.distance > fmax(fmin(tolerance->rtol, 10 * MATCH_DISTANCE),
                                twins_site_count(analysis->al.twins) ? NOTABLE_HARM : 0))
            TRY(record_amplifier(analysis));
    }
    TRY(rank_sites(analysis, CANDIDATE));
    TRY(rank_sites(analysis, BASELINE));
    losses_sort(&analysis->findings->losses);
    return record_losses(analysis);
}
