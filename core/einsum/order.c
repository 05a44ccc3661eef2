#include "einsum/order.h"

#include <math.h>

/* Keeps results of too high a rank as the last resort. */
#define RANK_PENALTY 1e200

/* Products, plus the elements written, so that the smaller intermediate wins a tie. */
static double pairing_cost(const Einsum *einsum, LabelSet both, LabelSet kept) {
    double cost = einsum_size(einsum, both) + einsum_size(einsum, kept);
    return __builtin_popcountll(kept) > MAX_RANK ? cost + RANK_PENALTY : cost;
}

/* By subset of the operands, as bits. */
typedef struct Subsets {
    LabelSet kept[1 << MOST_EXACT_OPERANDS];
    double cost[1 << MOST_EXACT_OPERANDS];
    uint16_t left[1 << MOST_EXACT_OPERANDS];
    int operands, paired;
    Pairing *pairings;
} Subsets;

static int subsets_emit(Subsets *subsets, unsigned set) {
    if (!(set & (set - 1)))
        return __builtin_ctz(set);
    int left = subsets_emit(subsets, subsets->left[set]);
    int right = subsets_emit(subsets, set ^ subsets->left[set]);
    subsets->pairings[subsets->paired] = (Pairing){left, right, subsets->kept[set]};
    return subsets->operands + subsets->paired++;
}

static void subsets_split(Subsets *subsets, const Einsum *einsum, unsigned set) {
    unsigned first = set & -set;
    subsets->cost[set] = set == first ? 0 : INFINITY;
    subsets->left[set] = (uint16_t)first;
    for (unsigned left = (set - 1) & set; left; left = (left - 1) & set) {
        unsigned right = set ^ left;
        if (!(left & first))
            continue;
        double cost = subsets->cost[left] + subsets->cost[right] +
                      pairing_cost(einsum, subsets->kept[left] | subsets->kept[right], subsets->kept[set]);
        if (cost < subsets->cost[set]) {
            subsets->cost[set] = cost;
            subsets->left[set] = (uint16_t)left;
        }
    }
}

static void order_exactly(const Einsum *einsum, const LabelSet *operands, int count, LabelSet output,
                          Pairing *pairings) {
    Subsets subsets = {.operands = count, .pairings = pairings};
    unsigned all = (1U << count) - 1;
    for (unsigned set = 1; set <= all; set++) {
        LabelSet inside = 0, outside = output;
        for (int k = 0; k < count; k++)
            *(set >> k & 1 ? &inside : &outside) |= operands[k];
        subsets.kept[set] = inside & outside;
        subsets_split(&subsets, einsum, set);
    }
    subsets_emit(&subsets, all);
}

typedef struct Pending {
    LabelSet labels[MOST_OPERANDS];
    int numbers[MOST_OPERANDS], count;
} Pending;

/* The pair that shrinks the data most, by its places among the pending ones. */
static Pairing greedy_pairing(const Einsum *einsum, const Pending *pending, LabelSet output) {
    LabelSet once = 0, twice = 0, thrice = 0;
    for (int k = 0; k < pending->count; k++) {
        thrice |= twice & pending->labels[k];
        twice |= once & pending->labels[k];
        once |= pending->labels[k];
    }
    Pairing best = {0};
    double least = INFINITY;
    for (int left = 0; left < pending->count; left++) {
        for (int right = left + 1; right < pending->count; right++) {
            LabelSet a = pending->labels[left], b = pending->labels[right];
            LabelSet kept = (a ^ b) | (a & b & (thrice | output));
            double growth = einsum_size(einsum, kept) - einsum_size(einsum, a) - einsum_size(einsum, b);
            if (__builtin_popcountll(kept) > MAX_RANK)
                growth += RANK_PENALTY;
            if (growth < least || !best.right) {
                least = growth;
                best = (Pairing){left, right, kept};
            }
        }
    }
    return best;
}

static void order_greedily(const Einsum *einsum, const LabelSet *operands, int count, LabelSet output,
                           Pairing *pairings) {
    Pending pending = {.count = count};
    for (int k = 0; k < count; k++) {
        pending.labels[k] = operands[k];
        pending.numbers[k] = k;
    }
    for (int k = 0; k + 1 < count; k++) {
        Pairing at = greedy_pairing(einsum, &pending, output);
        pairings[k] = (Pairing){pending.numbers[at.left], pending.numbers[at.right], at.kept};
        pending.labels[at.left] = at.kept;
        pending.numbers[at.left] = count + k;
        pending.count--;
        pending.labels[at.right] = pending.labels[pending.count];
        pending.numbers[at.right] = pending.numbers[pending.count];
    }
}

void order_choose(const Einsum *einsum, const LabelSet *operands, int count, LabelSet output,
                  Pairing *pairings) {
    (count <= MOST_EXACT_OPERANDS ? order_exactly : order_greedily)(einsum, operands, count, output,
                                                                    pairings);
}
