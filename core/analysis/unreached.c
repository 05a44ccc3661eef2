/* Weights that were changed in a part which leaves no trace on this sample: a channel that a Relu cuts off,
 * or a row that is read only at padded positions. No value shows that, so the weights are compared. */
#include "align/region.h"
#include "analysis/parts.h"

enum { FARTHEST = 4 /* steps from a weight to a result that agrees */, PROBES = 64 };

/* The first result after a slot that is linked by its value, or -1. */
static int next_agreeing(const Alignment *al, int slot) {
    for (int steps = 0; steps < FARTHEST && slot >= 0; steps++) {
        const Step *next = NULL;
        EACH_USER (user, al->ours, slot)
            if (!next && !(step_flags(&al->plan->steps[*user]) & OP_SHAPE_ONLY))
                next = &al->plan->steps[*user];
        slot = next ? step_output(next, 0) : -1;
        if (slot >= 0 && al->links[slot].bond)
            return al->links[slot].bond == BOND_VALUE ? slot : -1;
    }
    return -1;
}

/* A converter that folds, rescales or permutes leaves few elements as they were. Zeros say nothing. */
static bool is_mostly_same(const Tensor *ours, const Tensor *theirs) {
    size_t probes = MIN(ours->count, (size_t)PROBES), same = 0;
    if (!theirs || !value_is_float(theirs) || !shape_equal(&ours->shape, &theirs->shape))
        return false;
    for (size_t probe = 0; probe < probes; probe++) {
        size_t k = ours->count > PROBES ? hash_mix(probe, 0) % ours->count : probe;
        same += tensor_get(ours, k) != 0 && tensor_get(ours, k) == tensor_get(theirs, k);
    }
    return 2 * same > probes;
}

/* Another weight of the candidate's own may make up for the difference. */
static bool is_alone(const Region *region, int weight) {
    const Alignment *al = region->al;
    EACH_STEP (step, region, CANDIDATE)
        EACH_INPUT (input, step)
            if (al->ours->root[input] != weight && align_is_own_weight(al, input))
                return false;
    return true;
}

Status weight_unreached(Alignment *al, int weight, int *base) {
    const Value *ours = al->plan->slots[weight].constant;
    int end = align_is_own_weight(al, weight) ? next_agreeing(al, weight) : -1;
    LOCAL_REGION(region);
    *base = -1;
    if (end < 0 || twin_site(&al->twins->sides[CANDIDATE], weight))
        return OK;
    TRY(region_collect(al, end, &al->links[end].to, &region));
    if (!is_alone(&region, weight))
        return OK;
    EACH_STEP (step, &region, BASELINE)
        EACH_INPUT (input, step)
            if (is_mostly_same(ours, topology_constant(al->theirs, input)))
                *base = al->theirs->root[input];
    return OK;
}
