/* The nodes that a runtime computes differently. It is the oracle, and the model is aligned with it. Every
 * result has its counterpart by name, so no trial is needed. */
#pragma once

#include "analysis/analysis.h"

/* Fills the rows and the culprits, with our evaluator as the baseline. `results` are onnxruntime's, by slot,
 * and `failing` is by output. */
MUST_USE Status analyse_runtime(Ctx *cx, const Plan *plan, Value *const *inputs, Value *const *results,
                                const bool *failing, Findings *findings);

/* Fills the sides and the metrics of a row that pairs our value with onnxruntime's. */
MUST_USE Status runtime_row(Ctx *cx, const Plan *plan, int slot, Value *ours, Value *theirs, Row *row);
