/* How failures travel: a fallible function returns a Status and fills the caller's Error. One that
 * returns a pointer gives NULL instead. Tensor functions pass NULL on, so nested calls need one check. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))
#define CLEANUP(function) __attribute__((cleanup(function)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef enum Status {
    OK = 0,
    ERR_INVALID,     /* the input is wrong */
    ERR_UNSUPPORTED, /* the input may be right, but we do not implement it */
    ERR_LIMIT,       /* a stated limit on size, memory or time was met */
    ERR_MEMORY,      /* the system refused an allocation */
    ERR_IO,
    ERR_NOT_KNOWN, /* shape inference stops here; never shown to users */
} Status;

/* The message is for users: it names the cause and, where it can, the fix. No final full stop. */
typedef struct Error {
    Status status;
    char message[1024];
} Error;

void error_format(Error *err, Status status, const char *format, ...) PRINTF_LIKE(3, 4);

/* Puts "context: " before the message. */
void error_prefix(Error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Fills the error and evaluates to the status: `return FAIL(err, ERR_INVALID, "...")`. */
#define FAIL(err, status, ...) (error_format(err, status, __VA_ARGS__), (Status)(status))
#define FAIL_MEMORY(err) FAIL(err, ERR_MEMORY, "out of memory")

#define TRY(call)                                                                                            \
    do {                                                                                                     \
        Status try_status = (call);                                                                          \
        if (try_status != OK)                                                                                \
            return try_status;                                                                               \
    } while (0)

/* TRY, which also says where a failure arose: `TRY_IN(err, read(file), "'%s'", name)`. */
#define TRY_IN(err, call, ...)                                                                               \
    do {                                                                                                     \
        Status try_status = (call);                                                                          \
        if (try_status != OK) {                                                                              \
            error_prefix(err, __VA_ARGS__);                                                                  \
            return try_status;                                                                               \
        }                                                                                                    \
    } while (0)
