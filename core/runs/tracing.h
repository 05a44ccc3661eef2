/* Running one model from start to end, listing what it computed, and warning of its outputs. */
#pragma once

#include "runs/run.h"

typedef struct Trace {
    /* Set by the caller. */
    const char *role; /* starts error messages and names the phase */
    bool nested;      /* list results inside functions and control flow too */
    Status (*observe)(void *observer, const Side *side, Value *value); /* told of each side; may be NULL */
    void *observer;

    /* Initializers, inputs, results and outputs, in order; after a failure, those so far. */
    SideVec sides;
    Value **outputs;  /* belong to the current scope */
    const Plan *plan; /* whose slots the sides name: unrolled, if nested */
} Trace;

void trace_close(Trace *trace);

MUST_USE Status trace_model(Run *run, const Plan *plan, Value *const *inputs, Trace *trace);

/* Appends the sides to the report as rows of the candidate. */
MUST_USE Status trace_report_rows(Run *run, const Trace *trace);

/* Holds each output against its declared type and shape, and warns where it departs. */
MUST_USE Status outputs_warn_if_undeclared(Run *run, const char *role, const Plan *plan,
                                           Value *const *outputs);

/* Warns if these outputs prove little: all NaN, or constant. */
MUST_USE Status outputs_warn_if_weak(Run *run, const Plan *plan, Value *const *outputs);
