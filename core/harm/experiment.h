/* Running a twin with some of its sites switched on. Only what they change is computed; the rest comes from
 * the twin's exact values. */
#pragma once

#include "eval/store.h"
#include "twin/twin.h"

typedef struct Experiment {
    Ctx *cx;
    const Twin *twin;
    Store *exact;   /* borrowed */
    Value **values; /* by slot; NULL where it is the exact one */
    IntVec changed; /* slots that have had a value */
    IntVec pending; /* a queue of steps */
    const bool *on; /* by site, or NULL */
} Experiment;

/* Close it even if this fails. */
MUST_USE Status experiment_open(Experiment *experiment, Ctx *cx, const Twin *twin, Store *exact);
void experiment_close(Experiment *experiment);
#define LOCAL_EXPERIMENT(name) CLEANUP(experiment_close) Experiment name = {0}

/* Back to no site on. */
void experiment_reset(Experiment *experiment);

/* Gives a slot another value. The steps that read it become pending. */
MUST_USE Status experiment_set(Experiment *experiment, int slot, Value *value);

/* Switches on the sites for which `on` is set. It must outlive the run. */
MUST_USE Status experiment_switch(Experiment *experiment, const bool *on);

/* Runs pending steps, until `least` of them have done arithmetic and they have done `work` between them. */
MUST_USE Status experiment_run(Experiment *experiment, int least, double work);

/* What a step costs, in about the time that an elementwise step takes for one element. */
double step_work(const Plan *plan, const Step *step, const Value *result);

/* In the current scope. Once the run has passed all its readers, only an output's value is still there. */
MUST_USE Status experiment_value(Experiment *experiment, int slot, Value **value);
