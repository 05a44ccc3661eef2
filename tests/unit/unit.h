/* What the unit tests share: cmocka, and a context for each test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/checked.h"
#include "base/rng.h"
#include "tensor/value.h"

#define assert_ok(call) assert_int_equal(call, OK)

static inline int context_open(void **state) {
    Ctx *cx = *state = malloc(sizeof *cx);
    return cx && ctx_open(cx, 2, 0) == OK ? 0 : -1;
}

static inline int context_close(void **state) {
    ctx_close(*state);
    free(*state);
    return 0;
}

/* A test whose state is a fresh Ctx with two threads. */
#define CONTEXT_TEST(function) cmocka_unit_test_setup_teardown(function, context_open, context_close)

static inline size_t random_below(Rng *rng, size_t bound) {
    return (size_t)(rng_next(rng) % bound);
}
