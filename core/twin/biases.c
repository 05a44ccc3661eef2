#include "twin/biases.h"

#include <math.h>

#include "graph/thresholds.h"
#include "tensor/map.h"
#include "tensor/reduce.h"
#include "twin/stored.h"

/* A bias that is not its peer, by side. Slots are roots of the twins. */
typedef struct Shifted {
    const Step *products[2];
    int biases[2];
} Shifted;

/* The product that the step adds a constant to, with that constant's slot; or NULL. */
static const Step *biased_product(const Topology *topology, const Step *step, int *bias) {
    int position = !step_is(step, "Add") ? 2 : topology_constant(topology, step->inputs[0]) ? 0 : 1;
    if (!step || !topology_constant(topology, *bias = topology_operand(topology, step, position)))
        return NULL;
    step = position == 2 ? step : slot_step(topology->plan, topology_operand(topology, step, 1 - position));
    return step && !step->forwards && op_is_product(step->node->op_type) &&
                   topology_constant(topology, step->inputs[1])
               ? step
               : NULL;
}

static bool find_shifted(const Twins *twins, const Step *step, Shifted *shifted) {
    const Pairing *pairing = &twins->pairing;
    int peer = step_output(step, 0) >= 0 ? pairing->peer[step->outputs[0]] : -1;
    const Step *steps[] = {peer >= 0 ? slot_step(pairing->sides[BASELINE].plan, peer) : NULL, step};
    const Tensor *biases[2];
    bool rounds = false;
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        const Topology *topology = &pairing->sides[side];
        const Step *product = shifted->products[side] =
            biased_product(topology, steps[side], &shifted->biases[side]);
        if (!product || (biases[side] = topology_constant(topology, shifted->biases[side]))->dtype != DT_F32)
            return false;
        rounds |= twin_site(&twins->sides[side], topology_operand(topology, product, 1)) != NULL;
    }
    int weights[] = {topology_operand(&pairing->sides[BASELINE], shifted->products[BASELINE], 1),
                     topology_operand(&pairing->sides[CANDIDATE], shifted->products[CANDIDATE], 1)};
    return rounds && pairing_proves(pairing, weights[CANDIDATE], weights[BASELINE]) &&
           topology_user_count(&pairing->sides[CANDIDATE], shifted->biases[CANDIDATE]) == 1 &&
           shape_equal(&biases[BASELINE]->shape, &biases[CANDIDATE]->shape) &&
           !value_identical(biases[BASELINE], biases[CANDIDATE]);
}

Status product_error(Ctx *cx, Store *exact, const Step *product, Tensor *weight_error, Tensor **error) {
    Value *inputs[3] = {NULL, weight_error};
    NEED(cx, weight_error);
    TRY(store_get(exact, product->inputs[0], &inputs[0]));
    return step_run(cx, product, inputs, error);
}

/* What the rounding of the weights adds to the product, on the baseline's input. */
static Status rounding_error(Ctx *cx, const Twins *twins, Store *exact, const Shifted *shifted,
                             Tensor **error) {
    Value *weights[2];
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        const Twin *twin = &twins->sides[side];
        int slot = topology_operand(&twins->pairing.sides[side], shifted->products[side], 1);
        weights[side] = twin->plan->slots[slot].constant;
        if (twin_site(twin, slot) && twin_site(twin, slot)->stored)
            TRY(site_stored(cx, twin, twin_site(twin, slot), &weights[side]));
    }
    return product_error(cx, exact, shifted->products[BASELINE],
                         calc_sub(cx, weights[CANDIDATE], weights[BASELINE]), error);
}

/* `sigmas` gets how far the shift goes against the mean errors, beyond chance. It stays NaN if the shift
 * cannot be a correction. */
static Status weigh(Ctx *cx, const Twins *twins, Store *exact, const Shifted *shifted, double *sigmas) {
    CTX_SCOPE(cx);
    const Tensor *ours = twins->sides[CANDIDATE].plan->slots[shifted->biases[CANDIDATE]].constant,
                 *theirs = twins->sides[BASELINE].plan->slots[shifted->biases[BASELINE]].constant;
    Tensor *error;
    TRY(rounding_error(cx, twins, exact, shifted, &error));
    int axis = strstr(shifted->products[BASELINE]->node->op_type, "Conv") ? 1 : error->shape.rank - 1;
    if (axis < 0 || !error->count || (size_t)error->shape.dims[axis] != ours->count)
        return OK;
    unsigned others = ((1U << error->shape.rank) - 1) & ~(1U << axis);
    Tensor *means = tensor_reduce(cx, error, REDUCE_MEAN, others, false),
           *squares = tensor_reduce(cx, calc_mul(cx, error, error), REDUCE_MEAN, others, false);
    NEED(cx, means && squares);
    double shifts = 0, errors = 0, against = 0, variance = 0, joint = 0, own = 0;
    for (size_t k = 0; k < ours->count; k++) {
        double shift = tensor_get(ours, k) - tensor_get(theirs, k), term = -shift * tensor_get(means, k);
        shifts += shift * shift, errors += tensor_get(squares, k), against += term, variance += term * term;
        joint += shift * tensor_get(theirs, k), own += pow(tensor_get(theirs, k), 2);
    }
    bool follows_bias = 2 * joint * joint > shifts * own; /* as when it is dropped, or has a wrong scale */
    if (shifts <= LARGEST_CORRECTION * LARGEST_CORRECTION * errors && !follows_bias)
        *sigmas = variance > 0 ? against / sqrt(variance) : 0;
    return OK;
}

Status twins_uncorrect_biases(Ctx *cx, Twins *twins, Store *exact) {
    Twin *twin = &twins->sides[CANDIDATE];
    CLEANUP(vec_free) VEC(Shifted) corrected = {0};
    double sum = 0;
    for (const Step *step = twin->plan->steps; step < twin->plan->steps + twin->plan->step_count; step++) {
        Shifted shifted;
        double sigmas = NAN;
        Status status = find_shifted(twins, step, &shifted) ? weigh(cx, twins, exact, &shifted, &sigmas) : OK;
        if (status == ERR_INVALID || status == ERR_UNSUPPORTED)
            return OK; /* the baseline's own run will say why */
        TRY(status);
        if (isnan(sigmas))
            continue;
        sum += sigmas;
        TRY(vec_push(&corrected, shifted, &cx->err));
    }
    if (!(sum > CORRECTION_SIGMAS * sqrt((double)corrected.count)))
        return OK;
    twin->corrected_count = (int)corrected.count;
    VEC_EACH (shifted, &corrected) {
        int slot = shifted->biases[CANDIDATE], base = shifted->biases[BASELINE];
        Site *site = (Site *)twin_site(twin, slot);
        ((Slot *)twin->plan->slots)[slot].constant = twins->sides[BASELINE].plan->slots[base].constant;
        twin->corrects[slot] =
            topology_operand(&twins->pairing.sides[CANDIDATE], shifted->products[CANDIDATE], 1);
        if (site)
            site->origin = ORIGIN_EXACT, site->original = base;
    }
    return twins_pair(cx, twins);
}
