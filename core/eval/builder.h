/* Assembles a plan from slots and steps that are added in order. */
#pragma once

#include "eval/plan.h"

typedef struct PlanBuilder {
    Ctx *cx;
    VEC(Slot) slots;
    VEC(Step) steps;
    IntVec inputs;
    VEC(PlanOutput) outputs;
} PlanBuilder;

void builder_close(PlanBuilder *builder);

#define LOCAL_BUILDER(name, context) CLEANUP(builder_close) PlanBuilder name = {context}

/* The slot's producer, readers and is_output are filled in by builder_finish. */
MUST_USE Status builder_add_slot(PlanBuilder *builder, Slot slot, int *index);

/* Renumbers slots that were added in any order: initializers, then inputs, then results. It rewrites the
 * lists that the steps point to, so no two may share one. */
MUST_USE Status builder_sort_slots(PlanBuilder *builder);

MUST_USE Status builder_finish(PlanBuilder *builder, const Model *model, Plan **plan);
