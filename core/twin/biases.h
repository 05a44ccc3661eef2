/* Bias correction. Many quantisers shift a layer's bias to cancel the mean error that its rounded weight
 * makes. That belongs to the rounding, so the twin takes the baseline's bias instead. A shift counts as a
 * correction if it is no larger than that error, and if the model's shifts together go against it far more
 * than chance would. */
#pragma once

#include "eval/store.h"
#include "twin/twins.h"

/* `exact` has the values of the baseline's twin. The candidate's twin must not have been run yet. */
MUST_USE Status twins_uncorrect_biases(Ctx *cx, Twins *twins, Store *exact);

/* What an error in its weight adds to a product, on the store's input. It belongs to the current scope. */
MUST_USE Status product_error(Ctx *cx, Store *exact, const Step *product, Tensor *weight_error,
                              Tensor **error);
