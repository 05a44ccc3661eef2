/* Generated inputs that are valid for the model and searching. docs/inputs.md has the rules. */
#pragma once

#include "runs/inlets.h"

typedef struct Generator Generator;

/* Studies how the models use their inputs, and checks the options. It lasts until the context closes. */
MUST_USE Status generator_open(Run *run, const Inlets *inlets, Generator **generator);

/* Fills each NULL among `values` (by inlet), in keeping with the sizes of the others. The same options
 * and index give the same values, which last until the context closes. Adds "dims" and "variation" to
 * `record`, and how each value was made to `details[inlet]`. */
MUST_USE Status generator_fill(const Generator *generator, int index, Value **values, json_t *record,
                               json_t *details, const char **label);
