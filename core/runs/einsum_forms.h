/* The two forms of an einsum in any runtime, and their timing. */
#pragma once

#include "backends/onnxruntime.h"
#include "einsum/decompose.h"
#include "eval/plan.h"
#include "setup/options.h"

typedef struct Form {
    /* Set by the caller. */
    Ctx *cx;
    const Options *options;
    const char *equation;
    const Decomposition *decomposition;
    Tensor *const *inputs;
    bool decomposed;

    const Plan *plan;
    Session *session;
    const char **input_names;
} Form;

/* Close the form even if this fails. */
MUST_USE Status form_open(Form *form);
void form_close(Form *form);

/* The result belongs to the current scope. Pass NULL to discard it. */
MUST_USE Status form_call(const Form *form, Tensor **result);

/* In seconds for one call, but for `total`. */
typedef struct Timing {
    double average, deviation, least, most, total;
    int64_t repeat, number;
} Timing;

/* After a warm-up, as the options say. */
MUST_USE Status form_time(const Form *form, Timing *timing);
