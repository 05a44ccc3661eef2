/* Inputs that have an initializer. It is only their default, but they stay weights unless a value is given.
 */
#pragma once

#include "model/graph.h"
#include "setup/state.h"

/* Marks the initializers that the user's files override, in a copy of the model. `own` are the files that
 * only this model reads. */
MUST_USE Status defaults_override(Run *run, const Strings *own, const Model **model);
