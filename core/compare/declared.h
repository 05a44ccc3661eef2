/* Holding a value against its declared type. */
#pragma once

#include "compare/judge.h"

/* Fails a judgement that has passed so far if the value lacks its declared type or shape. */
MUST_USE Status judge_declared(Ctx *cx, const Type *declared, const Value *value, Judgement *judgement);

/* Whether the type says nothing at all. It may be NULL. */
bool type_is_undeclared(const Type *type);

/* False only where what is known of the two contradicts. */
bool shapes_may_agree(const Shape *a, const Shape *b);

/* For users: "float32[2,3]", "a sequence". */
void value_describe_type(const Value *value, Text *text);
