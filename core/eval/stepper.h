/* Runs a plan one step at a time. The caller sees each result and may replace it. A value is
 * released after its last reader has run, unless it is an output.
 *
 *     LOCAL_STEPPER(stepper);
 *     TRY(stepper_open(&stepper, cx, plan, inputs));
 *     while (!stepper_done(&stepper)) {
 *         TRY(stepper_step(&stepper));
 *         ... stepper_value(&stepper, slot) for the outputs of step stepper.next - 1 ...
 *     }
 */
#pragma once

#include "eval/plan.h"

typedef struct Stepper {
    Ctx *cx;
    const Plan *plan;
    int next;       /* the step that runs next */
    Value **values; /* by slot */
} Stepper;

/* `inputs` has a value for each of the plan's inputs. Close the stepper even if this fails. */
MUST_USE Status stepper_open(Stepper *stepper, Ctx *cx, const Plan *plan, Value *const *inputs);
void stepper_close(Stepper *stepper);

#define LOCAL_STEPPER(name) CLEANUP(stepper_close) Stepper name = {0}

static inline bool stepper_done(const Stepper *stepper) {
    return stepper->next == stepper->plan->step_count;
}

MUST_USE Status stepper_step(Stepper *stepper);

/* Passes the next step without running it. The caller supplies the results that are read later. */
void stepper_skip(Stepper *stepper);

/* Borrowed until the next step. The last step's inputs and results are all still there. */
static inline Value *stepper_value(const Stepper *stepper, int slot) {
    return stepper->values[slot];
}

void stepper_replace(Stepper *stepper, int slot, Value *value);

/* Runs a whole plan. The outputs belong to the current scope. */
MUST_USE Status plan_run(Ctx *cx, const Plan *plan, Value *const *inputs, Value **outputs);
