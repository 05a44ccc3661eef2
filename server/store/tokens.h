/* Bearer tokens. Only a token's SHA-256 is stored: it is 192 random bits, so it needs no salt. */
#pragma once

#include "store/sql.h"

/* Each role can do all that the ones before it can. */
typedef enum Role { ROLE_NONE, ROLE_READ, ROLE_WRITE, ROLE_ADMIN } Role;

/* In the order of Role, ending with NULL. */
extern const char *const role_names[];
Role role_find(const char *name);

enum { LONGEST_NAME = 255 }; /* of a project, branch, commit or label, in bytes */

/* ERR_INVALID unless it is short, valid UTF-8 without control characters. `what` is for the message. */
MUST_USE Status name_check(const char *what, const char *name, Error *err);

typedef struct Grant {
    int64_t token; /* its id; 0 for none */
    Role role;
    char project[LONGEST_NAME + 1]; /* empty for every project */
} Grant;

typedef struct Secret {
    char text[64];
} Secret;

/* Fills in the grant's token id. */
MUST_USE Status token_create(Txn *txn, const char *name, Grant *grant, Secret *secret);
MUST_USE Status token_revoke(Txn *txn, int64_t id);

/* The role is ROLE_NONE for an unknown or revoked token. */
MUST_USE Status token_look_up(Txn *txn, const char *secret, Grant *grant);

/* True once any token has been made, even if all have been revoked since. */
MUST_USE Status tokens_required(Txn *txn, bool *required);

/* A table with tabs between its columns. */
MUST_USE Status tokens_write(Txn *txn, FILE *out);
