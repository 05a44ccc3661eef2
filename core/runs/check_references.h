/* A check's reference tensors: reading them from files, and reporting what became of them. */
#pragma once

#include "references/references.h"
#include "runs/tracing.h"

/* The references for each of the samples, until the context closes. NULL if none were given. */
typedef struct Held {
    const Reference *items;
    int count;
} Held;
MUST_USE Status held_load(Run *run, int sample_count, const Held **held);

/* Traces the model against the references, and concludes them. Set the trace's role first. */
MUST_USE Status references_trace(Run *run, const Plan *plan, Value *const *inputs, References *references,
                                 Trace *trace);

/* Whether the references speak against the model. `outputs_expected` says that its outputs were all
 * found right in another way. */
bool references_fail(const References *references, bool outputs_expected);

/* Sets the report's "references", "brackets" and "matches", and appends sentences to `summary`. */
MUST_USE Status references_report(Run *run, const References *references, const Trace *trace, Text *summary);
