/* The order in which an einsum's operands are contracted, two at a time. */
#pragma once

#include "einsum/equation.h"

/* Up to this many operands the order is the cheapest there is; beyond, it is chosen greedily. */
enum { MOST_EXACT_OPERANDS = 10 };

/* The operands are numbered first, and then each pairing's result. */
typedef struct Pairing {
    int left, right;
    LabelSet kept;
} Pairing;

/* Fills count - 1 pairings. Each label of an operand must be in the output or in another operand. */
void order_choose(const Einsum *einsum, const LabelSet *operands, int count, LabelSet output,
                  Pairing *pairings);
