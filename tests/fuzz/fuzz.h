/* The fuzz targets. Each takes any bytes, and aborts only if the product breaks a promise.
 * docs/testing.md says how to run them. */
#pragma once

#include <stdio.h>

#include "base/rng.h"
#include "eval/plan.h"

typedef struct FuzzTarget {
    const char *name;
    void (*run)(Bytes input);

    /* Writes a changed input that keeps its structure, or nothing. NULL if changing bytes will do. */
    void (*mutate)(Bytes input, uint64_t seed, Text *output);
} FuzzTarget;

/* Ends the program, listing the names, if there is no such target. */
const FuzzTarget *fuzz_target(const char *name);

void fuzz_model(Bytes input);
void fuzz_pair(Bytes input);
void fuzz_fix(Bytes input);
void fuzz_check(Bytes input);
void mutate_model(Bytes input, uint64_t seed, Text *output);
void mutate_pair(Bytes input, uint64_t seed, Text *output);

/* Small, so that inputs which ask for much are refused quickly. */
enum { FUZZ_MEMORY = 4 << 20 };
#define FUZZ_SECONDS 0.5

void fuzz_open(Ctx *cx);
#define FUZZ_CONTEXT(cx)                                                                                     \
    CLEANUP(ctx_close) Ctx fuzz_context;                                                                     \
    Ctx *cx = &fuzz_context;                                                                                 \
    fuzz_open(cx)

#define EXPECT(condition, ...)                                                                               \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fprintf(stderr, "BROKEN PROMISE: " __VA_ARGS__);                                                 \
            fputc('\n', stderr);                                                                             \
            abort();                                                                                         \
        }                                                                                                    \
    } while (0)

/* Whether the call succeeded. If not, it must have left a message for users. */
bool succeeded(const Error *err, Status status);

/* Reads all of a value, so that a sanitizer sees any part that is not there. */
void value_inspect(const Value *value);

static inline size_t pick(Rng *rng, size_t choices) {
    return choices ? (size_t)(rng_next(rng) % choices) : 0;
}
#define PICK(rng, array) ((array)[pick(rng, COUNT_OF(array))])
