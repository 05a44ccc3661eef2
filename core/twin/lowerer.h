/* What the parts that build a twin share.
 *
 * Every step of the model is copied, so each of its slots has a literal counterpart. A step that reads codes
 * as real values asks for those instead, and what is then left unread is dropped at the end.
 *
 * A function that gives a slot gives FAILED once anything has failed, so calls nest with one check. */
#pragma once

#include "eval/builder.h"
#include "graph/synthesis.h"
#include "twin/twin.h"

enum { FAILED = -2 };

/* Of a slot that holds the codes of an activation. */
typedef struct Encoded {
    int real; /* the twin's slot; -1 if the slot is not such a one */
    Encoding encoding;
} Encoded;

typedef struct Lowerer {
    Ctx *cx;
    const Plan *model;
    Twin *twin;
    Value **types; /* by slot of the model; NULL if it has no narrow floats */
    PlanBuilder builder;
    VEC(Site) sites;
    IntVec named, lowered;
    int *literal;     /* by slot of the model */
    Encoded *encoded; /* by slot of the model */
    Table decoded;    /* by slot and encoding */
    const Step *step; /* the model's that is being lowered */
    Status status;
} Lowerer;

/* Notes a failure. Tells whether all has gone well so far. */
bool lowerer_ok(Lowerer *lowerer, Status status);

static inline int lowerer_literal(const Lowerer *lowerer, int slot) {
    return slot >= 0 ? lowerer->literal[slot] : -1;
}

/* The literal counterpart of an input of the step that is being lowered. */
static inline int lowerer_input(const Lowerer *lowerer, int position) {
    return lowerer_literal(lowerer, step_input(lowerer->step, position));
}

/* `name` is the model's slot that the new one is named after. */
int emit_slot(Lowerer *lowerer, SlotKind kind, int name, Value *constant);

/* Adds a site at a slot of the twin, and returns that slot. */
int emit_site(Lowerer *lowerer, int slot, Site site);

/* Adds `step` with these inputs and a new slot for each of its outputs. Gives the first of those. */
int emit_step(Lowerer *lowerer, Step step, const Step *source, const int *inputs, int count);

/* The step that is being lowered as another operator with one result. It keeps the attributes that fit. */
Step step_as(Lowerer *lowerer, const char *domain, const char *op_type);
void step_put(Lowerer *lowerer, Step *step, Attr attr);

#define INPUTS(...) (const int[]){__VA_ARGS__}, (int)COUNT_OF(((const int[]){__VA_ARGS__}))
#define EMIT(lowerer, op_type, ...)                                                                          \
    emit_step(lowerer, step_as(lowerer, "", op_type), (lowerer)->step, INPUTS(__VA_ARGS__))

/* A step that only hands `slot` on, so that a site can follow it. */
int emit_forward(Lowerer *lowerer, int slot);

/* Makes `slot` the counterpart of the step's first result. */
void lowerer_yield(Lowerer *lowerer, int slot);

/* The twin of a subgraph that was not laid flat. Its sites cannot be switched on, and its weights stay as
 * stored. */
MUST_USE Status twin_of_body(Ctx *cx, const Plan *body, const Plan **plan);

/* codes.c */

/* The real values of the model's slot of codes. */
int codes_decode(Lowerer *lowerer, int codes, Encoding encoding);

/* The step's first result is the twin's slot `real`, quantised. */
void codes_encode(Lowerer *lowerer, int real, Grid grid, Encoding encoding);

bool lowerer_is_constant(Lowerer *lowerer, int slot);

/* narrow.c */
bool model_has_narrow(const Plan *model);
int narrow_source(Lowerer *lowerer, int slot, Value *constant);
void narrow_copy(Lowerer *lowerer);
void narrow_mark_results(Lowerer *lowerer);

/* lowerings.c: gives the step its real-valued form, if it has one. It has been copied already. */
void lowering_apply(Lowerer *lowerer);
