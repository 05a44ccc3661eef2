/* Finding the nodes that onnxruntime computes differently: each is run again in our evaluator on
 * onnxruntime's own inputs to it. Unlike references/, this has every result, and by name, so it needs no
 * search. */
#pragma once

#include "backends/onnxruntime.h"
#include "blame/blame.h"

/* Runs a session on the plan's inputs. The values belong to the current scope. */
MUST_USE Status session_fetch(Ctx *cx, Session *session, const Plan *plan, Value *const *inputs,
                              const ValueInfo *wanted, int count, Value **values);

/* Fills the rows and the culprits, with our evaluator as the baseline. `failing` is by output. */
MUST_USE Status replay_plan(Ctx *cx, const Plan *plan, Value *const *inputs, const bool *failing,
                            Findings *findings);

/* Fills the sides and the metrics of a row that pairs our value with onnxruntime's. */
MUST_USE Status replay_row(Ctx *cx, const Plan *plan, int slot, Value *ours, Value *theirs, Row *row);
