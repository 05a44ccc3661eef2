#include "store/tokens.h"

#include <string.h>

#include "store/digest.h"

const char *const role_names[] = {"none", "read", "write", "admin", NULL};

Role role_find(const char *name) {
    for (Role role = ROLE_READ; role_names[role]; role++)
        if (strcmp(name, role_names[role]) == 0)
            return role;
    return ROLE_NONE;
}

Status name_check(const char *what, const char *name, Error *err) {
    if (strlen(name) > LONGEST_NAME)
        return FAIL(err, ERR_INVALID, "%s is longer than %d bytes", what, LONGEST_NAME);
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7F)
            return FAIL(err, ERR_INVALID, "%s has a control character", what);
    json_auto_t *valid = json_string(name);
    return valid ? OK : FAIL(err, ERR_INVALID, "%s is not UTF-8", what);
}

Status token_create(Txn *txn, const char *name, Grant *grant, Secret *secret) {
    /* The prefix lets secret scanners recognise a token that has leaked. */
    *secret = (Secret){"lockstep_"};
    TRY(random_hex(secret->text + strlen(secret->text), 48, txn->err));
    Digest digest = digest_text(secret->text);
    TRY(SQL_DO(
        txn,
        "INSERT INTO tokens (sha256, name, role, project, created_at) VALUES (?, ?, ?, nullif(?, ''), ?)",
        P_TEXT(digest.hex), P_TEXT(name), P_TEXT(role_names[grant->role]), P_TEXT(grant->project),
        P_INT(clock_wall())));
    grant->token = sqlite3_last_insert_rowid(txn->db);
    return OK;
}

Status token_revoke(Txn *txn, int64_t id) {
    TRY(SQL_DO(txn, "UPDATE tokens SET revoked_at = ifnull(revoked_at, ?) WHERE id = ?", P_INT(clock_wall()),
               P_INT(id)));
    if (!sqlite3_changes(txn->db))
        return FAIL(txn->err, ERR_INVALID, "there is no token %lld; see 'lockstep token list'",
                    (long long)id);
    return OK;
}

Status token_look_up(Txn *txn, const char *secret, Grant *grant) {
    LOCAL_QUERY(query);
    Digest digest = digest_text(secret);
    *grant = (Grant){0};
    TRY(query_start(&query, txn,
                    "SELECT id, role, project FROM tokens WHERE sha256 = ? AND revoked_at IS NULL",
                    PARAMS(P_TEXT(digest.hex))));
    if (query.has_row) {
        grant->token = query_int(&query, 0);
        grant->role = role_find(query_text(&query, 1));
        snprintf(grant->project, sizeof grant->project, "%s", query_text(&query, 2));
    }
    return OK;
}

Status tokens_required(Txn *txn, bool *required) {
    int64_t any;
    TRY(SQL_INT(txn, &any, "SELECT EXISTS (SELECT 1 FROM tokens)", NO_PARAMS));
    *required = any;
    return OK;
}

Status tokens_write(Txn *txn, FILE *out) {
    LOCAL_QUERY(query);
    TRY(query_start(&query, txn,
                    "SELECT id, role, ifnull(project, '*'), iif(revoked_at, 'revoked', 'active'), " SQL_TIME(
                        "created_at") ", name FROM tokens ORDER BY id",
                    PARAMS(NO_PARAMS)));
    fputs("id\trole\tproject\tstate\tcreated\tname\n", out);
    while (query.has_row) {
        for (int column = 0; column < 6; column++)
            fprintf(out, "%s%c", query_text(&query, column), column < 5 ? '\t' : '\n');
        TRY(query_next(&query));
    }
    return OK;
}
