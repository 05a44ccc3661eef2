/* Two models and their twins on one sample, with every value at hand. What the two have in common runs once.
 */
#pragma once

#include "align/oracle.h"
#include "compare/judge.h"
#include "compare/row.h"
#include "twin/twins.h"

/* Two models, and how to analyse them. Zero the rest. */
typedef struct Comparison {
    Ctx *cx;
    const Plan *models[2];
    const int *input_pairs;  /* for each candidate input, the baseline's; negative for none */
    const int *output_pairs; /* for each baseline output, the candidate's; negative for none */
    Tolerance tolerance;     /* decides the rows' marks */
    bool ranks;              /* the rounding sites */
    bool rowless;
    int harm_trials;
    bool reproduce; /* give each culprit its reproducer */
    bool grafts;    /* and its graft */
    const char *skipped_rules;
    bool traces;
    void (*tell)(const void *listener, const char *phase, double share);
    const void *listener;

    const Twins *twins; /* the last that were built; samples share them where they can */
} Comparison;

typedef enum Purpose {
    PURPOSE_OUTPUTS,  /* no other value will be asked for */
    PURPOSE_VALUES,   /* any may be */
    PURPOSE_ANALYSIS, /* the same, and it has an oracle */
} Purpose;

typedef struct Execution {
    Ctx *cx;
    Comparison *comparison;
    const Twins *twins;      /* their models have control flow laid flat, as it runs on this sample */
    Value **inputs[2];       /* of the models */
    Value **exact_inputs[2]; /* of the twins */
    Store *exact[2];         /* the twins' values */
    Store *real[2];          /* the models'; NULL for one that is its own twin */
    int *same;               /* as in Pairing, with what also turned out the same on this sample */
    Tensor *mask;            /* of padded positions, or NULL */
    int steps_run[2];        /* of each model */
    Purpose purpose;
    bool streams;  /* the baseline's results are freed once it has read them */
    Oracle oracle; /* of the baseline's twin */
    Row *rows;     /* by candidate slot, if they were measured as it ran; else NULL */
} Execution;

/* It retains the inputs. Close it even if this fails. */
MUST_USE Status execution_open(Execution *execution, Comparison *comparison, Value *const *const inputs[2],
                               Purpose purpose);
void execution_close(Execution *execution);
#define LOCAL_EXECUTION(name) CLEANUP(execution_close) Execution name = {0}

/* Runs one model to its end. The outputs, unless NULL, belong to the current scope. */
MUST_USE Status execution_run(Execution *execution, int side, Value **outputs);

/* Runs one model's next step. */
MUST_USE Status execution_step(Execution *execution, int side);

/* Frees a model's results that this step was the last to read. Touching new memory for each would cost
 * more than computing it. They are computed again if they are asked for. */
void execution_forget(Execution *execution, int side, const Step *step);

/* Whether the twins' outputs are the same functions of the same values, so that there is no fault to find. */
bool execution_is_proven(const Execution *execution);

/* The value of a model's slot, in the current scope. */
MUST_USE Status execution_value(const Execution *execution, int side, int slot, Value **value);

/* How the twins' outputs compare. */
typedef struct TwinGap {
    bool identical;
    double distance;       /* in the worst slice of the worst output */
    double squares, whole; /* of the differences, and of the expected values */
} TwinGap;
MUST_USE Status execution_twin_gap(Execution *execution, TwinGap *gap);

/* Whether an output is a decoder's KV cache. */
bool output_is_cache(const char *name);

bool plan_has_control_flow(const Plan *plan);
bool plan_draws(const Plan *plan);
