/* The context of one run: its memory, threads and error. For one thread.
 *
 * The context owns everything, so error paths need no clean-up:
 * - ctx_alloc, ctx_map and ctx_keep give things that last until ctx_close (models, plans, names);
 * - every new Value, and ctx_scratch, lasts until the innermost CTX_SCOPE ends. The executor opens a
 *   scope around each node. To keep a value beyond its scope, value_retain it.
 *
 * A function that returns a pointer returns NULL on failure, with `cx->err` filled. */
#pragma once

#include "base/arena.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/heap.h"
#include "base/pool.h"
#include "base/table.h"

typedef struct Value Value;

typedef struct Ctx {
    Error err;
    Heap heap;
    Pool *pool;
    Arena arena;
    uint64_t seed;   /* of random operators */
    double deadline; /* by clock_seconds; 0 for none */
    uint64_t elements,
        most_elements; /* that steps have computed, and at which they refuse to go on; 0 for no limit */
    VEC(Value *) held, kept;
    VEC(Bytes) mappings;
    VEC(const char *) symbols;
    Table symbol_table;
    VEC(const struct OpDef *) opaque_rows; /* see eval/opaque.h */
    Table *bodies_run;                     /* if set, control flow notes there each subgraph that it runs */
} Ctx;

/* 0 means every core, and no limit. Close the context even if this fails. */
MUST_USE Status ctx_open(Ctx *cx, int threads, size_t memory_limit);
void ctx_close(Ctx *cx);

#define INVALID(cx, ...) FAIL(&(cx)->err, ERR_INVALID, __VA_ARGS__)
#define UNSUPPORTED(cx, ...) FAIL(&(cx)->err, ERR_UNSUPPORTED, __VA_ARGS__)

/* The status of the failure that made a function return NULL. */
static inline Status ctx_failure(const Ctx *cx) {
    return cx->err.status != OK ? cx->err.status : ERR_INVALID;
}

/* Returns that status from the calling function if the pointer is NULL. */
#define NEED(cx, pointer)                                                                                    \
    do {                                                                                                     \
        if (!(pointer))                                                                                      \
            return ctx_failure(cx);                                                                          \
    } while (0)

/* ERR_LIMIT once the deadline has passed. For loops whose length a model chooses. */
MUST_USE Status ctx_check_time(Ctx *cx);

/* Zeroed, until ctx_close. */
void *ctx_alloc(Ctx *cx, size_t count, size_t size);
#define CTX_NEW(cx, type, count) ((type *)ctx_alloc(cx, count, sizeof(type)))
void *ctx_copy(Ctx *cx, const void *items, size_t count, size_t size);
#define CTX_COPY(cx, vec) ctx_copy(cx, (vec)->items, (vec)->count, sizeof(__typeof__(*(vec)->items)))
char *ctx_string(Ctx *cx, const char *bytes, size_t length);
char *ctx_printf(Ctx *cx, const char *format, ...) PRINTF_LIKE(2, 3);
MUST_USE Status ctx_map(Ctx *cx, const char *path, Bytes *bytes);
Value *ctx_keep(Ctx *cx, Value *value);

/* Uninitialised, until the scope ends. */
void *ctx_scratch(Ctx *cx, size_t count, size_t size);

/* Hands one reference to the current scope, and returns the value. Passes NULL on. */
Value *ctx_hold(Ctx *cx, Value *value);

/* Symbolic dimensions. Both models of a run share them, so equal names give equal numbers. */
MUST_USE Status ctx_symbol(Ctx *cx, const char *name, int64_t *dim);
const char *ctx_symbol_name(const Ctx *cx, int64_t dim); /* NULL for a number or unknown */

typedef struct CtxScope {
    Ctx *cx;
    size_t mark;
} CtxScope;
void ctx_scope_end(CtxScope *scope);

/* Values made from here to the end of the block are released there. */
#define CTX_SCOPE(cx)                                                                                        \
    CLEANUP(ctx_scope_end) __attribute__((unused)) CtxScope ctx_scope = {(cx), (cx)->held.count}
