#include "harm/harm.h"

#include <math.h>

#include "align/agreement.h"
#include "compare/elements.h"
#include "compare/metrics.h"
#include "tensor/axes.h"
#include "twin/residual.h"

/* An error beyond this share of a tensor is not small, so its estimate follows it for more steps. */
#define LARGE_ERROR 0.3
enum { FAR_STEPS = 12 };

/* A site's rounding often moves the outputs by up to this many times its own error. */
#define MOST_AMPLIFIED 10

/* The sites' own errors are followed for this many runs of the twin between them. That takes them through
 * cheap steps such as pooling, where an error that is the same all over a channel does far more than noise
 * (MobileNetV3). */
#define FOLLOWED_RUNS 2

/* The squared error of the elements beyond a range, and of those below a size. */
typedef struct Tally {
    double beyond, flushed, within;
    double furthest; /* the largest finite size among those beyond */
    size_t beyond_count, flushed_count;
} Tally;

static Tally tally_of(const Tensor *exact, const Tensor *rounded, double low, double high, double tiny) {
    const LooseF32 *x = exact->data, *y = rounded->data;
    Tally tally = {0};
    for (size_t k = 0; k < exact->count; k++) {
        if (x[k] != y[k] && (x[k] < low || x[k] > high)) {
            tally.beyond += pow((double)x[k] - y[k], 2), tally.beyond_count++;
            tally.furthest = isinf(x[k]) ? tally.furthest : fmax(tally.furthest, fabsf(x[k]));
        } else if (x[k] != y[k] && fabsf(x[k]) < tiny) {
            tally.flushed += pow((double)x[k] - y[k], 2), tally.flushed_count++;
        }
        if (x[k] > MASK_LEVEL && x[k] <= high)
            tally.within += pow((double)x[k] - y[k], 2);
    }
    return tally;
}

/* Beyond this the site holds nothing, or below it the site's precision fades. */
static Status limits_of(const HarmSetup *setup, const Site *site, const Tensor *rounded, double *low,
                        double *high, double *tiny) {
    TRY(site_range(setup->cx, setup->twin, site, low, high));
    *tiny = site->grid == GRID_FLOAT ? 4 / dtype_info(site->dtype)->highest : 0;
    if (site->grid == GRID_FLOAT && site->stored) { /* a converter may clamp it before the type does */
        Sketch sketch;
        TRY(sketch_take(setup->cx, (Tensor *)rounded, &sketch));
        if (residual_is_clamp(site->dtype, (float)fmax(sketch.highest, -sketch.lowest), (float)*high))
            *high = fmax(sketch.highest, -sketch.lowest), *low = -*high;
    }
    return OK;
}

static Status loss_describe(const HarmSetup *setup, Tensor *exact, const Tensor *rounded, Loss *loss) {
    double low, high, tiny, squares = squared_difference(exact, rounded),
                            usual = rounding_distance(loss->site->dtype);
    Sketch sketch;
    TRY(limits_of(setup, loss->site, rounded, &low, &high, &tiny));
    TRY(sketch_take(setup->cx, exact, &sketch));
    loss->largest = fmax(sketch.highest, -sketch.lowest), loss->count = exact->count;
    loss->local_error = squares > 0 ? sqrt(squares) / sketch.norm : 0;
    if (sketch.lowest >= low && sketch.highest <= high && !sketch.masked &&
        !(tiny > 0 && loss->local_error > usual))
        return OK;
    Tally tally = tally_of(exact, rounded, low, high, tiny);
    if (sketch.masked && sketch.lowest >= low && sketch.highest <= high && sketch.norm > 0)
        loss->unmasked_error = sqrt(tally.within) / sketch.norm;
    if (tally.beyond_count && (2 * tally.beyond > squares || isinf(tally.beyond)))
        loss->cause = loss->site->grid == GRID_FLOAT ? CAUSE_OVERFLOW : CAUSE_SATURATION,
        loss->affected = tally.beyond_count, loss->largest = tally.furthest;
    else if (2 * tally.flushed > squares && loss->local_error > usual)
        loss->cause = CAUSE_UNDERFLOW, loss->affected = tally.flushed_count;
    return OK;
}

/* The share of an output's channels that vary in `exact`, and are one value in `got`. */
static double wiped_share(const Tensor *exact, const Tensor *got, int axis) {
    enum { FEWEST = 2 };
    AxisView view = axis_view(&got->shape, axis);
    size_t wiped = 0, each = view.outer * view.inner;
    for (size_t channel = 0; channel < view.length && each >= FEWEST; channel++) {
        bool flat = true, varies = false;
        size_t first = channel * view.inner;
        for (size_t k = 1; flat && k < each; k++) {
            size_t at = first + k / view.inner * view.length * view.inner + k % view.inner;
            flat = tensor_get(got, at) == tensor_get(got, first);
            varies |= fabs(tensor_get(exact, at) - tensor_get(exact, first)) >
                      0.1 * fabs(tensor_get(exact, first)) + 1e-3;
        }
        wiped += flat && varies && (each >= 8 || tensor_get(got, first) == 0);
    }
    return view.length ? (double)wiped / (double)view.length : 0;
}

static Status output_error(const HarmSetup *setup, Value *exact, Value *got, double *error) {
    Tensor *patched = NULL;
    Metrics metrics;
    *error = INFINITY;
    if (setup->mask)
        TRY(agreement_skip_padding(setup->cx, setup->mask, exact, got, &patched));
    if (!metrics_possible(exact, got = patched ? patched : got))
        return OK;
    TRY(metrics_measure(setup->cx, exact, got, &metrics));
    *error = metrics.dnan || isnan(metrics.l2) ? INFINITY : metrics.l2;
    for (int axis = 1; value_is_float(got) && axis < got->shape.rank;
         axis = MAX(axis + 1, got->shape.rank - 1))
        *error = fmax(*error, sqrt(wiped_share(exact, got, axis)));
    return OK;
}

Status harm_of(const HarmSetup *setup, Experiment *experiment, double *harm) {
    const Plan *plan = setup->twin->plan;
    *harm = 0;
    for (int k = 0; k < plan->output_count; k++) {
        CTX_SCOPE(setup->cx);
        Value *exact, *got;
        double error = 0;
        if (!setup->counted[k])
            continue;
        TRY(store_get(setup->exact, plan->outputs[k].slot, &exact));
        TRY(experiment_value(experiment, plan->outputs[k].slot, &got));
        if (got != exact)
            TRY(output_error(setup, exact, got, &error));
        *harm = fmax(*harm, error);
    }
    return OK;
}

/* Switches on the loss's site alone. With `describe`, it also measures its own error. */
static Status switch_on(const HarmSetup *setup, Experiment *experiment, Loss *loss, bool describe) {
    CTX_SCOPE(setup->cx);
    Value *exact, *rounded;
    experiment_reset(experiment);
    TRY(store_get(setup->exact, loss->site->slot, &exact));
    TRY(site_round(setup->cx, setup->twin, loss->site, exact, &rounded));
    if (rounded == exact || exact->dtype != DT_F32 || rounded->count != exact->count ||
        value_identical(rounded, exact))
        return OK;
    if (describe)
        TRY(loss_describe(setup, exact, rounded, loss));
    return experiment_set(experiment, loss->site->slot, rounded);
}

/* A model that stops under a site's rounding is ruined by it. */
static Status run_on(Experiment *experiment, int least, double work, bool *stopped) {
    Status status = experiment_run(experiment, least, work);
    *stopped = status == ERR_INVALID || status == ERR_UNSUPPORTED;
    return *stopped ? OK : status;
}

static Status estimate(const HarmSetup *setup, const Gains *gains, Experiment *experiment, Loss *loss) {
    bool stopped, known = loss->site->stored && loss->site->grid != GRID_FLOAT;
    loss->local_error = loss->site->local_error;
    if (gains || !known)
        TRY(switch_on(setup, experiment, loss, !known));
    if (!gains)
        return OK;
    /* A constant has no gain of its own, so its error is first taken to a result that has. */
    bool far = loss->local_error > LARGE_ERROR || loss->cause != CAUSE_ROUNDING ||
               !setup->topology->live[loss->site->slot];
    TRY(run_on(experiment,
               loss->site->kind == SITE_WEIGHT && loss->cause == CAUSE_ROUNDING ? 1
               : far                                                            ? FAR_STEPS
                                                                                : 1,
               FOLLOWED_RUNS * gains->work / setup->twin->site_count, &stopped));
    loss->measured = stopped || !experiment->pending.count;
    if (stopped)
        loss->harm = INFINITY;
    return stopped          ? OK
           : loss->measured ? harm_of(setup, experiment, &loss->harm)
                            : gains_estimate(gains, experiment, &loss->harm);
}

static Status run_to_outputs(const HarmSetup *setup, Experiment *experiment, double *harm) {
    bool stopped;
    TRY(run_on(experiment, 0, INFINITY, &stopped));
    *harm = INFINITY;
    return stopped ? OK : harm_of(setup, experiment, harm);
}

static Status measure(const HarmSetup *setup, Experiment *experiment, Loss *loss) {
    TRY(switch_on(setup, experiment, loss, false));
    TRY(run_to_outputs(setup, experiment, &loss->harm));
    loss->measured = true;
    return OK;
}

/* The harm of rounding only the elements of a site that are its mask. */
static Status mask_harm(const HarmSetup *setup, Experiment *experiment, const Site *site, double *harm) {
    CTX_SCOPE(setup->cx);
    Value *exact, *rounded, *mixed;
    experiment_reset(experiment);
    TRY(store_get(setup->exact, site->slot, &exact));
    TRY(site_round(setup->cx, setup->twin, site, exact, &rounded));
    NEED(setup->cx, mixed = tensor_new(setup->cx, DT_F32, &exact->shape));
    for (size_t k = 0; k < exact->count; k++)
        tensor_set(mixed, k, tensor_get(tensor_get(exact, k) > MASK_LEVEL ? exact : rounded, k));
    TRY(experiment_set(experiment, site->slot, mixed));
    return run_to_outputs(setup, experiment, harm);
}

/* A mask that is cut short, or turns infinite, usually masks just as well. The harm is then the rest's. */
static Status acquit_mask(const HarmSetup *setup, Experiment *experiment, Loss *loss) {
    if (!(loss->unmasked_error > 0))
        return OK;
    bool harmless = loss->harm <= MOST_AMPLIFIED * loss->unmasked_error;
    if (!harmless && loss->measured && isfinite(loss->harm)) {
        double own;
        TRY(mask_harm(setup, experiment, loss->site, &own));
        harmless = own < loss->harm / 2;
    }
    if (harmless)
        loss->cause = CAUSE_ROUNDING, loss->local_error = loss->unmasked_error;
    return OK;
}

/* Estimates err alike at like depths, so each measurement corrects those of its neighbours. */
typedef struct Correction {
    double estimate, position, sum, weight;
} Correction;

static void corrections_learn(Correction *corrections, Loss *losses, size_t count, size_t measured,
                              double spread) {
    const double prior = 0.05; /* the weight of leaving an estimate as it is */
    const Correction *own = &corrections[measured];
    double ratio = log(losses[measured].harm / own->estimate);
    for (size_t k = 0; k < count && isfinite(ratio); k++) {
        double gap = (corrections[k].position - own->position) / spread, weight = 1 / (1 + gap * gap);
        corrections[k].sum += weight * ratio, corrections[k].weight += weight;
        if (!losses[k].measured)
            losses[k].harm =
                corrections[k].estimate * exp(corrections[k].sum / (corrections[k].weight + prior));
    }
}

/* Whether measuring the leader could add little to the harm of the worst ten, given how far off the estimates
 * have been. `error` is the root mean square of the logarithm of that. */
static bool worst_are_sure(const Loss *losses, size_t count, size_t leader, double error) {
    enum { WORST = 10 };
    const double most_missed = 0.03;
    double worst[WORST + 1] = {0}, sum = 0;
    for (size_t k = 0; k < count; k++) {
        int place = WORST;
        for (; losses[k].measured && !losses[k].shared && place && losses[k].harm > worst[place - 1]; place--)
            worst[place] = worst[place - 1];
        worst[place] = losses[k].harm;
    }
    for (int place = 0; place < WORST; place++)
        sum += isfinite(worst[place]) ? worst[place] : 0;
    return losses[leader].harm * exp(2 * error) - worst[WORST - 1] <= most_missed * sum;
}

static Status measure_leaders(const HarmSetup *setup, Experiment *experiment, Loss *losses, size_t count) {
    CTX_SCOPE(setup->cx);
    const Plan *plan = setup->twin->plan;
    Correction *corrections = ctx_scratch(setup->cx, count, sizeof *corrections);
    NEED(setup->cx, corrections);
    for (size_t k = 0; k < count; k++) {
        const Slot *slot = &plan->slots[losses[k].site->slot];
        int user = topology_user_count(setup->topology, losses[k].site->slot)
                       ? *topology_users(setup->topology, losses[k].site->slot)
                       : 0;
        corrections[k] = (Correction){losses[k].harm, slot->producer >= 0 ? slot->producer : user};
    }
    double squares = 0; /* of the estimates' errors: a running mean, since the corrections make them better */
    for (int trial = 0; trial < setup->trials; trial++) {
        size_t leader = count;
        for (size_t k = 0; k < count; k++)
            if (!losses[k].measured && !losses[k].shared &&
                (leader == count || losses[k].harm > losses[leader].harm ||
                 (losses[k].harm == losses[leader].harm &&
                  losses[k].local_error > losses[leader].local_error)))
                leader = k;
        if (leader == count ||
            (trial >= setup->least_trials && worst_are_sure(losses, count, leader, sqrt(squares))))
            break;
        double estimate = losses[leader].harm;
        setup->tell(setup->listener, "harm", (double)trial / setup->trials);
        TRY(measure(setup, experiment, &losses[leader]));
        double error =
            estimate == losses[leader].harm ? 0 : fmin(fabs(log(losses[leader].harm / estimate)), 3);
        squares += (error * error - squares) / MIN(trial + 1, 4);
        corrections_learn(corrections, losses, count, leader, 1 + plan->step_count / 32.0);
    }
    return OK;
}

Status harm_rank(const HarmSetup *setup, Losses *losses) {
    const Twin *twin = setup->twin;
    LOCAL_EXPERIMENT(experiment);
    Gains gains;
    size_t first = losses->count;
    if (!twin->site_count)
        return OK;
    TRY(experiment_open(&experiment, setup->cx, twin, setup->exact));
    if (setup->trials)
        TRY(gains_measure(setup->cx, twin, setup->topology, setup->exact, setup->counted, &gains));
    for (const Site *site = twin->sites; site < twin->sites + twin->site_count; site++) {
        Loss loss = {setup->side, site, CAUSE_ROUNDING, .harm = NAN,
                     .shared = setup->shared && setup->shared[site - twin->sites]};
        TRY(ctx_check_time(setup->cx));
        TRY(estimate(setup, setup->trials ? &gains : NULL, &experiment, &loss));
        TRY(vec_push(losses, loss, &setup->cx->err));
    }
    TRY(measure_leaders(setup, &experiment, losses->items + first, losses->count - first));
    for (Loss *loss = losses->items + first; loss < losses->items + losses->count; loss++)
        TRY(acquit_mask(setup, &experiment, loss));
    return OK;
}

static int loss_order(const void *first, const void *second) {
    const Loss *a = first, *b = second;
    if (a->harm > b->harm || a->harm < b->harm)
        return a->harm > b->harm ? -1 : 1;
    if (a->measured != b->measured)
        return a->measured ? -1 : 1;
    if (a->local_error != b->local_error && !isinf(a->harm))
        return a->local_error > b->local_error ? -1 : 1;
    return a->side != b->side ? b->side - a->side : a->site->slot - b->site->slot;
}

void losses_sort(Losses *losses) {
    if (losses->count)
        qsort(losses->items, losses->count, sizeof(Loss), loss_order);
}
