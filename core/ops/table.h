/* The op table, and the executor that holds a node to its row. */
#pragma once

#include "ops/op.h"

/* The families of this folder, as its meson.build lists them, ending with NULL. */
extern const OpFamily *const op_families[];

/* Every row of a NULL-ended list of families, then the next, and so on. */
typedef VEC(const OpDef *) OpList;
MUST_USE Status op_list_add(OpList *list, const OpFamily *const *families, Error *err);

/* The first row with this name in the default domain or com.microsoft, for an operator that builds on it. */
const OpDef *op_row_named(const char *name);

static inline const char *op_domain(const OpDef *def) {
    return def->domain ? def->domain : "";
}

/* NULL if the row does not accept the attribute. */
const AttrSpec *op_attr_spec(const OpDef *def, const char *name);

/* Checks what needs no values: the numbers of inputs and outputs, and the attributes. */
MUST_USE Status op_check_node(const OpDef *def, const Node *node, Error *err);

/* A checked node may list omitted operands beyond the signature. This leaves them out of the counts. */
void op_trim_counts(const OpDef *def, int *inputs, int *outputs);

/* Checks the types of those inputs that are given. */
MUST_USE Status op_check_inputs(const Op *op);

/* Checks the inputs' types and runs or infers the op. The outputs belong to the current scope.
 * In inference every output is set, if only to an abstract tensor of which nothing is known. */
MUST_USE Status op_execute(Op *op);

/* The attribute as it takes effect: the node's or the default. NULL if there is neither, or if the
 * node's says no more than its absence would. `def` may be NULL for an unknown operator. */
const Attr *op_effective_attr(const OpDef *def, const Node *node, const char *name);

/* The name of the next attribute whose effective values differ, or NULL. Start `*cursor` at 0.
 * Subgraphs are left to step_same_bodies. */
const char *op_next_differing_attr(const OpDef *def_a, const Node *a, const OpDef *def_b, const Node *b,
                                   int *cursor);
