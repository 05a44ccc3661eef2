/* Running a plan's model in onnxruntime. */
#pragma once

#include "backends/onnxruntime.h"
#include "eval/plan.h"

/* A session of the user's own file, unless that is an archive. */
MUST_USE Status session_of_file(Ctx *cx, const char *path, const Plan *plan, int level, Session **session);

/* Runs a session on the plan's inputs. The values belong to the current scope. */
MUST_USE Status session_fetch(Ctx *cx, Session *session, const Plan *plan, Value *const *inputs,
                              const ValueInfo *wanted, int count, Value **values);

/* Every result of the main graph, without optimisations, by slot; NULL where onnxruntime has none to give.
 * They belong to the current scope. */
MUST_USE Status session_results(Ctx *cx, const Plan *plan, Value *const *inputs, Value ***results);
