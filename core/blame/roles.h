/* What a plan's slots are to the search for culprits, by topology alone. */
#pragma once

#include "eval/plan.h"

typedef struct Role {
    bool live;  /* it depends on the inputs' values, not only on their shapes */
    int weight; /* the initializer or constant of which it is a moved copy, or itself if it is one; else -1 */
} Role;

Role *roles_assign(Ctx *cx, const Plan *plan);

/* NULL for an initializer or input. */
static inline const Step *slot_step(const Plan *plan, int slot) {
    return plan->slots[slot].producer >= 0 ? &plan->steps[plan->slots[slot].producer] : NULL;
}

static inline bool step_moves(const Step *step) {
    return step_flags(step) & OP_MOVES;
}

/* A hash of what identifies a slot. */
static inline uint64_t slot_key(const Slot *slot) {
    return hash_text(slot->name, hash_text(slot->path, 0));
}

/* The slot that this one is a moved copy of, or -1. */
int slot_moved_from(const Plan *plan, int slot);

/* Follows moves back to the value that they move. */
int slot_unmoved(const Plan *plan, int slot);

/* Which of its step's outputs a result is. */
int slot_position(const Plan *plan, int slot);

/* Whether both have the same operator, whatever its version. */
bool step_same_operator(const Step *a, const Step *b);

/* Whether both compute the same function of their inputs, by the op table. Random ones do not. */
bool step_same_function(const Step *a, const Step *b);

/* Loops over the slots that are not omitted. Within them, `NAME_at` is the position of the slot `NAME`. */
#define EACH_INPUT(slot, step)                                                                               \
    for (int slot##_at = 0, slot; slot##_at < (step)->input_count; slot##_at++)                              \
        if ((slot = (step)->inputs[slot##_at]) >= 0)
#define EACH_OUTPUT(slot, step)                                                                              \
    for (int slot##_at = 0, slot; slot##_at < (step)->output_count; slot##_at++)                             \
        if ((slot = (step)->outputs[slot##_at]) >= 0)
#define EACH_READER(reader, plan, slot)                                                                      \
    for (const int *reader = (plan)->slots[slot].readers;                                                    \
         reader < (plan)->slots[slot].readers + (plan)->slots[slot].reader_count; reader++)
