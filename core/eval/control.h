/* If, Loop, Scan and SequenceMap: what running, inferring and unrolling them have in common. */
#pragma once

#include "eval/plan.h"

enum { MOST_ITERATIONS = 1000000 }; /* of one run of one loop */

/* On a copy of a Loop or Scan node, the iteration that it resumes at. */
#define FIRST_ITERATION "__first_iteration"

typedef enum Control {
    CONTROL_NONE,
    CONTROL_IF,
    CONTROL_LOOP,
    CONTROL_SCAN,
    CONTROL_BATCHED_SCAN, /* opset 8's */
    CONTROL_SEQUENCE_MAP
} Control;

extern const OpFamily control_ops;

Control step_control(const Step *step);

/* The plan of a graph attribute, or NULL; and the attribute that body number `index` came from. */
const Plan *step_body(const Step *step, const char *attribute);
const char *step_body_name(const Step *step, int index);

static inline int step_outer_count(const Step *step) {
    return step->input_count - step->node->input_count;
}

/* Checks that a body goes with its node. */
MUST_USE Status body_check(Ctx *cx, const Step *step, const Plan *body, int inputs, int outputs);

/* Room for a body's inputs, with the step's outer values already in the last places. */
Value **body_inputs(Ctx *cx, const Step *step, const Plan *body, Value *const *step_inputs);

/* A set of subgraphs. Noting does nothing if `bodies_run` is NULL. */
MUST_USE Status body_note_run(Table *bodies_run, const Plan *body, Error *err);
bool body_has_run(const Table *bodies_run, const Plan *body);

MUST_USE Status condition_read(Ctx *cx, const Value *condition, bool *holds);

/* How the values of a Loop or Scan line up.
 *
 *     the node's inputs    [skipped] states  scanned     Loop skips its count and condition,
 *     the body's inputs    [skipped] states  slices      and its body starts with the iteration
 *     the body's outputs   [condition] states  parts     and the condition.
 *     the node's outputs   states  stacks
 */
typedef struct LoopForm {
    const Step *step;
    const Plan *body;
    bool conditional; /* a Loop */
    int first_input, first_body_input, first_body_output;
    int states, scanned, stacks;
} LoopForm;

MUST_USE Status loop_form(Ctx *cx, const Step *step, LoopForm *form);

/* The axis that a scanned input is cut along or a stack is built along, and in which order. */
typedef struct Direction {
    int64_t axis; /* as written: unchecked, and perhaps negative */
    bool backward;
} Direction;

Direction loop_input_direction(const LoopForm *form, int scanned);
Direction loop_output_direction(const LoopForm *form, int stack);

/* A Loop or Scan under way. */
typedef struct LoopState {
    Ctx *cx;
    LoopForm form;
    Value *const *inputs; /* the step's */
    int64_t iteration, count;
    bool continues;
    Value **states; /* retained */
} LoopState;

/* Close the state even if this fails, and before the current scope ends. */
MUST_USE Status loop_start(Ctx *cx, const Step *step, Value *const *inputs, LoopState *loop);
void loop_close(LoopState *loop);

static inline bool loop_done(const LoopState *loop) {
    return !loop->continues || loop->iteration >= loop->count;
}

/* The body's inputs for the next iteration. They belong to the current scope. */
MUST_USE Status loop_feed(const LoopState *loop, Value ***body_in);
MUST_USE Status loop_advance(LoopState *loop, Value *const *body_out);

/* The stacks of a loop as inference sees them, with `count` (perhaps unknown) iterations. */
MUST_USE Status loop_infer_stacks(Ctx *cx, const LoopForm *form, Value *const *inputs, int64_t count,
                                  Value **stacks);

/* The shape with an axis put in, or taken out. */
MUST_USE Status shape_with_axis(Shape *shape, int64_t axis, int64_t size, Error *err);
MUST_USE Status shape_without_axis(Shape *shape, int64_t axis, int64_t *size, Error *err);
