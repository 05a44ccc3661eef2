/* Nodes that take a value between the form that it has in a model and the one that it has in the twin. */
#pragma once

#include "fix/draft.h"
#include "twin/twins.h"

/* `slot` is the model's, and `dtype` its type there. */
const char *convert_to_twin(Draft *draft, const Twin *twin, int slot, DType dtype);
const char *convert_to_model(Draft *draft, const Twin *twin, int slot, DType dtype, const char *name);

/* Adds a step of a twin as a node, and names its results in `outputs`. The draft must admit it, unless it
 * forwards or is a quantiser's bound. */
void convert_step(Draft *draft, const Plan *plan, const Step *step, const char *const *inputs,
                  const char **outputs);
bool convert_admits(Draft *draft, const Step *step);
