/* Generated inputs that are valid for the model and searching. docs/inputs.md has the rules. */
#pragma once

#include "inputs/samples.h"
#include "inputs/sizes.h"

typedef struct Generator {
    Run *run;
    const Inlets *inlets;
    Usage *usages;          /* by inlet */
    Value **defaults;       /* likewise; NULL for none */
    struct Choice *choices; /* of sizes, by sample */
    Refusals *refusals;     /* filled with the first sample */
} Generator;

/* Studies how the models use their inputs. Close the generator even if this fails; a zeroed one too. */
MUST_USE Status generator_open(Generator *generator, Run *run, const Inlets *inlets, Refusals *refusals);
void generator_close(Generator *generator);

/* Fills each NULL among `values` (by inlet), in keeping with the sizes of the others. The same options
 * and index give the same values, which belong to the current scope. Adds "dims" and "variation" to
 * `record`, and how each value was made to `details[inlet]`. */
MUST_USE Status generator_fill(const Generator *generator, int index, Value **values, json_t *record,
                               json_t *details, const char **label);
