/* A model's main graph while it is being edited. New nodes may define a name again, and the last definition
 * holds. Finishing sorts the nodes, and drops what the edits left unread.
 *
 * A function that gives a name gives NULL once anything has failed, and passes NULL on, so calls nest. */
#pragma once

#include "graph/synthesis.h"

typedef struct Draft {
    Ctx *cx;
    const Model *model;
    VEC(Node) nodes; /* the model's own come first, in their order */
    VEC(Initializer) initializers;
    VEC(Opset) opsets;
    VEC(const char *) aliases; /* pairs of a name and the one that stands for it */
    Function *functions;
    struct Draft *outer; /* of the main graph, if this is of a subgraph or a function's body */
    Table names;
    bool reshapes; /* an edit may change a result's shape, so declared shapes no longer hold */
    Status status;
} Draft;

/* Close it even if this fails. */
MUST_USE Status draft_open(Draft *draft, Ctx *cx, const Model *model);
void draft_close(Draft *draft);
#define LOCAL_DRAFT(name) CLEANUP(draft_close) Draft name = {0}

/* Notes a failure. Tells whether all has gone well so far. */
bool draft_ok(Draft *draft, Status status);

/* A name that nothing has yet, made from `like`. */
const char *draft_name(Draft *draft, const char *like);

const char *draft_constant(Draft *draft, const char *like, Tensor *value);

/* Gives an initializer another value. False if the graph has none of that name and form. */
bool draft_replace_constant(Draft *draft, const char *name, Tensor *value);

/* Adds a copy of `node` with these inputs and outputs. */
void draft_add(Draft *draft, Node node, const char *const *inputs, int input_count,
               const char *const *outputs, int output_count);

/* Adds a standard operator with at most one attribute, and gives the name of its result. */
const char *draft_apply(Draft *draft, const char *op_type, Attr attr, const char *const *inputs, int count);
#define NAMES(...) (const char *const[]){__VA_ARGS__}, (int)COUNT_OF(((const char *const[]){__VA_ARGS__}))
#define NO_ATTR ((Attr){0})

/* From now on `name` has the value of `other`. */
void draft_define(Draft *draft, const char *name, const char *other);

/* The draft's copy of a step's node, or NULL if that is not in its graph. It moves when a node is added.
 */
Node *draft_node_of(Draft *draft, const Step *step);

/* An input of "" omits it. */
void draft_set_input(Draft *draft, const Step *step, int position, const char *name);
void draft_set_attr(Draft *draft, const Step *step, Attr attr);

/* Whether a step's operator means the same in this model, whose domain it then imports. */
bool draft_admits(Draft *draft, const Step *step);

/* The model lives until the context closes. */
MUST_USE Status draft_finish(Draft *draft, const Model **model);

/* Of its tensors, as a file has them. */
double model_weight_bytes(const Model *model);
