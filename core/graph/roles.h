/* Small questions about a plan's slots and steps. */
#pragma once

#include "eval/plan.h"

/* Indices for whatever comes in pairs. */
enum { BASELINE, CANDIDATE };

/* NULL for an initializer or input. */
static inline const Step *slot_step(const Plan *plan, int slot) {
    return plan->slots[slot].producer >= 0 ? &plan->steps[plan->slots[slot].producer] : NULL;
}

/* Which of its step's outputs a result is. */
int slot_position(const Plan *plan, int slot);

/* A hash of what identifies a slot. */
static inline uint64_t slot_key(const Slot *slot) {
    return hash_text(slot->name, hash_text(slot->path, 0));
}

/* -1 for an input that the step omits or does not have. */
static inline int step_input(const Step *step, int position) {
    return position >= 0 && position < step->input_count ? step->inputs[position] : -1;
}

static inline int step_output(const Step *step, int position) {
    return position < step->output_count ? step->outputs[position] : -1;
}

static inline bool step_moves(const Step *step) {
    return step_flags(step) & OP_MOVES;
}

static inline bool step_is(const Step *step, const char *op_type) {
    return step && !step->forwards && strcmp(step->node->op_type, op_type) == 0;
}

/* Whether each output is the input at the same position, unchanged. */
static inline bool step_hands_on(const Step *step) {
    return step->forwards || step_is(step, "Identity");
}

/* Whether an operator multiplies its first input by its second, which as a rule is a weight. */
bool op_is_product(const char *op_type);

/* Whether the step's results are elements of its first input, or of all if it joins them. */
bool step_carries(const Step *step);

/* The slot that a value comes from, before any steps that only move it. */
int slot_unmoved(const Plan *plan, int slot);

/* Whether both have the same operator, whatever its version and domain. */
static inline bool step_same_operator(const Step *a, const Step *b) {
    return a->forwards == b->forwards && strcmp(a->node->op_type, b->node->op_type) == 0;
}

/* Whether both compute the same function of their inputs. Random steps do if they draw the same numbers. */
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

/* An array of `count` ints, all -1, until the context closes. */
int *indices_new(Ctx *cx, int count);

/* Sorts a list of steps or slots, and drops repeats. */
void indices_sort(IntVec *list);

/* For a sorted list. */
bool indices_hold(const IntVec *list, int index);
