/* SHA-256 and random names, in lower-case hex. */
#pragma once

#include <nettle/sha2.h>

#include "base/error.h"

enum { DIGEST_LENGTH = 2 * SHA256_DIGEST_SIZE };

typedef struct Digest {
    char hex[DIGEST_LENGTH + 1];
} Digest;

Digest digest_finish(struct sha256_ctx *hash);
Digest digest_text(const char *text);

/* Reads the first DIGEST_LENGTH characters, in either case. False unless all are hex digits. */
bool digest_parse(const char *text, Digest *digest);

/* Writes `length` unguessable digits, an even number up to DIGEST_LENGTH, and a terminator. */
MUST_USE Status random_hex(char *hex, size_t length, Error *err);
