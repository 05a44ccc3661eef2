/* Numbers that stand for elements of any dtype, to sort them or look them up. They are scratch. */
#pragma once

#include "tensor/value.h"

/* For each element of a real tensor, a number that sorts as it does. NaN comes last. */
uint64_t *tensor_order_keys(Ctx *cx, Tensor *x);

/* Elements of one dtype get the same hash if they are equal or both NaN. */
uint64_t *tensor_hashes(Ctx *cx, Tensor *x);
