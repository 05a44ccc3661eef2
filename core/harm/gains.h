/* How much an error in each operand matters to the outputs, for all operands at once. One small error is
 * carried forward through the twin, which measures what each step does to its size. Those gains are then
 * multiplied backwards. It takes errors as small and independent, so it gives estimates. */
#pragma once

#include "harm/experiment.h"
#include "twin/residual.h"

typedef struct Gains {
    int *first;      /* by step: where its operands' start in `weights` */
    double *weights; /* the outputs' relative squared error, for a squared error of 1 in that operand */
    double *direct;  /* the same by slot, for one that is an output itself */
    double work;     /* of one run of the twin, as step_work counts it */
} Gains;

/* `counted` is by output of the twin. The gains live until the context closes. */
MUST_USE Status gains_measure(Ctx *cx, const Twin *twin, const Topology *topology, Store *exact,
                              const bool *counted, Gains *gains);

/* The relative error that an experiment's pending changes would make of the outputs. */
MUST_USE Status gains_estimate(const Gains *gains, Experiment *experiment, double *harm);
