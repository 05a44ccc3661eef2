/* lockstep token and lockstep backup. Both work beside a running daemon. */
#include <string.h>

#include "cli.h"
#include "http/request.h"
#include "settings.h"
#include "store/backup.h"
#include "store/tokens.h"

typedef struct Arguments {
    const char *data, *role, *project, *name;
} Arguments;

static Status token_make(const Arguments *given, Error *err) {
    Grant grant = {.role = role_find(given->role)};
    const char *project = given->project ? given->project : "", *name = given->name ? given->name : "";
    if (grant.role == ROLE_NONE)
        return FAIL(err, ERR_INVALID, "--role must be read, write or admin, not '%s'", given->role);
    TRY(name_check("--project", project, err));
    TRY(name_check("--name", name, err));
    snprintf(grant.project, sizeof grant.project, "%s", project);

    CLEANUP(storage_close) Storage store;
    Secret secret;
    TRY(storage_open(&store, given->data, STORAGE_CREATE, err));
    WRITE_TXN(txn, &store, err);
    TRY(token_create(&txn, name, &grant, &secret));
    TRY(txn_commit(&txn));
    fprintf(stderr, "Token %lld, for the server of %s. It is shown only now.\n", (long long)grant.token,
            store.folder.text);
    puts(secret.text);
    return OK;
}

static Status token_list(const Arguments *given, Error *err) {
    CLEANUP(storage_close) Storage store;
    TRY(storage_open(&store, given->data, STORAGE_EXISTING, err));
    READ_TXN(txn, &store, err);
    return tokens_write(&txn, stdout);
}

static Status token_withdraw(const Arguments *given, const char *which, Error *err) {
    int64_t id;
    if (!count_parse(which, &id))
        return FAIL(err, ERR_INVALID, "name the token by its id; see 'lockstep token list'");
    CLEANUP(storage_close) Storage store;
    TRY(storage_open(&store, given->data, STORAGE_EXISTING, err));
    WRITE_TXN(txn, &store, err);
    TRY(token_revoke(&txn, id));
    return txn_commit(&txn);
}

static Status token(int argc, char **argv, Error *err) {
    static const Setting settings[] = {DATA_SETTING(Arguments),
                                       {"role", SETTING_TEXT, offsetof(Arguments, role), "ROLE", "write",
                                        "read, write or admin", .not_inherited = true},
                                       {"project", SETTING_TEXT, offsetof(Arguments, project), "NAME", NULL,
                                        "confine the token to this project", .not_inherited = true},
                                       {"name", SETTING_TEXT, offsetof(Arguments, name), "TEXT", NULL,
                                        "a note of whose it is", .not_inherited = true},
                                       {0}};
    static const Usage usage = {"Usage: lockstep token create|list|revoke ID [OPTIONS]\n\n"
                                "Manages bearer tokens. From the first one on, the server requires them.",
                                settings};
    Arguments given = {0};
    Words words;
    TRY(settings_parse(&usage, argc, argv, &given, 2, &words, err));
    if (words.helped)
        return OK;
    if (words.count == 1 && strcmp(words.items[0], "create") == 0)
        return token_make(&given, err);
    if (words.count == 1 && strcmp(words.items[0], "list") == 0)
        return token_list(&given, err);
    if (words.count == 2 && strcmp(words.items[0], "revoke") == 0)
        return token_withdraw(&given, words.items[1], err);
    return FAIL(err, ERR_INVALID, "say create, list or revoke ID; see 'lockstep token --help'");
}

int command_token(int argc, char **argv) {
    Error err;
    return settings_exit(token(argc, argv, &err), &err);
}

static Status backup(int argc, char **argv, Error *err) {
    static const Setting settings[] = {DATA_SETTING(Arguments), {0}};
    static const Usage usage = {"Usage: lockstep backup FOLDER [OPTIONS]\n\n"
                                "Copies the data folder into a new FOLDER, while the daemon serves or not.\n"
                                "To restore, serve that folder or a copy of it.",
                                settings};
    Arguments given = {0};
    Words words;
    TRY(settings_parse(&usage, argc, argv, &given, 1, &words, err));
    if (words.helped)
        return OK;
    if (!words.count)
        return FAIL(err, ERR_INVALID, "name a new folder for the backup; see 'lockstep backup --help'");
    CLEANUP(storage_close) Storage store;
    int64_t runs, blobs;
    TRY(storage_open(&store, given.data, STORAGE_EXISTING, err));
    TRY(backup_make(&store, words.items[0], &runs, &blobs, err));
    printf("Copied %lld runs and %lld blobs to %s\n", (long long)runs, (long long)blobs, words.items[0]);
    return OK;
}

int command_backup(int argc, char **argv) {
    Error err;
    return settings_exit(backup(argc, argv, &err), &err);
}
