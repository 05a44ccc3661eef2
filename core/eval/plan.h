/* A plan is a model made ready to run: a flat list of steps in topological order, bound to their
 * rows in the op table, over numbered slots. Model-local functions are inlined. It is immutable and
 * lives until the context closes. */
#pragma once

#include "ops/table.h"

typedef struct Plan Plan;

typedef enum SlotKind { SLOT_INITIALIZER, SLOT_SPARSE_INITIALIZER, SLOT_INPUT, SLOT_RESULT } SlotKind;

/* A place for one value. Name and path together identify it. */
typedef struct Slot {
    SlotKind kind;
    const char *name;
    const char *path;   /* "" at the top, else as "loop_1/body[3]/norm" */
    Value *constant;    /* an initializer's */
    const Type *type;   /* as declared; NULL if it is not */
    int producer;       /* a result's step, else -1 */
    const int *readers; /* steps, ascending, each once */
    int reader_count;
    bool is_output;
} Slot;

typedef struct Step {
    const Node *node; /* attribute references resolved */
    const OpDef *def; /* NULL if the step forwards, or under PLAN_ALLOW_UNKNOWN */
    int opset;
    const char *path;

    /* -1 for an omitted one. After the node's own inputs come the outer values that its subgraphs read. */
    const int *inputs, *outputs;
    int input_count, output_count;

    /* A plan for each graph attribute, in the node's order. A body's inputs are the graph's own and
     * then all of the step's outer values. */
    const Plan *const *bodies;
    int body_count;

    /* The step only hands on the results of an inlined function, branch or iteration: output k is
     * input k. `node` is the calling node, so that its results keep their names and op type. */
    bool forwards;

    /* The node as it stands in the file. Every inlined or unrolled copy of it has the same. */
    const Node *origin;

    /* A random step draws the numbers that this one would, unless it is NULL. */
    const struct Step *draws_like;
} Step;

typedef struct PlanOutput {
    const ValueInfo *info;
    int slot;
} PlanOutput;

struct Plan {
    const Model *model;
    const Slot *slots; /* initializers, then inputs, then the rest in the order that steps make them */
    const Step *steps;
    const int *inputs; /* slots; one that has an initializer is among them only if that is overridden */
    const PlanOutput *outputs;
    int slot_count, step_count, input_count, output_count;
    const char *const *warnings; /* sentences */
    int warning_count;
};

enum { PLAN_ALLOW_UNKNOWN = 1 }; /* keep nodes that cannot run, for comparing structure */

/* Fails with all the missing operators named at once. */
MUST_USE Status plan_build(Ctx *cx, const Model *model, unsigned flags, const Plan **plan);

/* The plan as it runs on these inputs, with control flow laid flat: the branch that an If takes and
 * the iterations of a Loop or Scan become ordinary steps with a path. Of a very long loop, the rest
 * stays one step. Gives `plan` itself, at no cost, if it has no control flow. */
typedef struct Unrolled {
    const Plan *plan;
    const Plan *const *bodies_run; /* the subgraphs of the original plan that ran at least once */
    int bodies_run_count;
} Unrolled;
MUST_USE Status plan_unroll(Ctx *cx, const Plan *plan, Value *const *inputs, Unrolled *unrolled);

/* The same for two models. Where they decide differently, an If stays one step in both and a loop is
 * cut in both before they part, so that what made the decision is among that step's inputs. */
MUST_USE Status plan_unroll_pair(Ctx *cx, const Plan *const plans[2], Value *const *const inputs[2],
                                 Unrolled unrolled[2]);

/* Every operator row that a plan can bind, control flow included. */
MUST_USE Status plan_list_ops(OpList *list, Error *err);

/* Uninitialised room for a list of values, in the current scope. */
static inline Value **values_new(Ctx *cx, int count) {
    return ctx_scratch(cx, (size_t)count, sizeof(Value *));
}

/* Runs one step on any values. The outputs belong to the current scope, and an omitted one may be
 * NULL. An error names the node, its operator and its inputs' shapes. */
MUST_USE Status step_run(Ctx *cx, const Step *step, Value *const *inputs, Value **outputs);

/* What decides a random step's numbers, with the run's seed. */
uint64_t step_draw(const Step *step);

/* The row's OpFlags. A step that forwards moves. */
static inline unsigned step_flags(const Step *step) {
    return step->forwards ? OP_MOVES : step->def ? step->def->flags : 0;
}

/* Whether the steps' subgraphs compute the same from the same inputs, by being alike step for step. */
bool step_same_bodies(const Step *a, const Step *b);

/* The node's name, or else its first result's. */
const char *step_label(const Step *step);

/* "outer/inner", or whichever is not empty. Passes NULL on. */
const char *path_join(Ctx *cx, const char *outer, const char *inner);

/* For users: "MatMul 'name'", by its first result if it has no name, with " in PATH" if nested. */
void step_describe(const Step *step, Text *text);

/* Shape inference: an abstract or small known value for each slot, until the context closes. */
MUST_USE Status plan_infer(Ctx *cx, const Plan *plan, Value ***values);
