/* Pairing two lists of rows by their order alone. It is the cheapest edit path within a band, at the costs
 * that onnx-array-api uses. */
#pragma once

#include "compare/row.h"

/* Appends the least-cost alignment of two lists: '=' for pairs of cost zero, and no metrics. */
MUST_USE Status align_sequences(Ctx *cx, const Side *const *baseline, size_t baseline_count,
                                const Side *const *candidate, size_t candidate_count, RowVec *rows);
