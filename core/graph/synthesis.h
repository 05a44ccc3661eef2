/* Making steps that are in no file. They live until the context closes. */
#pragma once

#include "graph/roles.h"

/* The newest row of an operator at this opset, or NULL. */
const OpDef *op_find(const char *domain, const char *op_type, int opset);

/* Turns `step` into one of `def`. It keeps its name, its slots, and those attributes that the row accepts. */
MUST_USE Status step_recast(Ctx *cx, Step *step, const OpDef *def);

/* Gives the step an attribute, in place of any of that name. One of the kind ATTR_ABSENT removes it. */
MUST_USE Status step_set_attr(Ctx *cx, Step *step, Attr attr);

/* Gives the step copies of these lists of slots, and its node as many inputs and outputs. */
MUST_USE Status step_set_inputs(Ctx *cx, Step *step, const int *inputs, int count);
MUST_USE Status step_set_outputs(Ctx *cx, Step *step, const int *outputs, int count);

static inline Attr attr_of_int(const char *name, int64_t value) {
    return (Attr){name, ATTR_INT, .i = value};
}

/* The integers are copied. The attribute is absent if that fails. */
Attr attr_of_ints(Ctx *cx, const char *name, const int64_t *values, size_t count);
