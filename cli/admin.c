/* lockstep token, backup and verify. All work beside a running daemon. */
#include <string.h>

#include "base/parse.h"
#include "cli.h"
#include "settings.h"
#include "store/backup.h"
#include "store/tokens.h"
#include "store/verify.h"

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
    if (integer_parse(which, 0, INT64_MAX, &id, err) != OK)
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

static Status folder_verify(const char *folder, Findings *findings, Error *err) {
    CLEANUP(storage_close) Storage store;
    TRY(storage_open(&store, folder, STORAGE_EXISTING, err));
    return store_verify(&store, stdout, findings, err);
}

static int findings_exit(Status status, const Findings *findings, const Error *err) {
    return status == OK ? findings->faults > 0 : settings_exit(status, err);
}

static Status backup(int argc, char **argv, Findings *findings, Error *err) {
    static const Setting settings[] = {DATA_SETTING(Arguments), {0}};
    static const Usage usage = {"Usage: lockstep backup FOLDER [OPTIONS]\n\n"
                                "Copies the data folder into a new FOLDER, while the daemon serves or not.\n"
                                "It verifies the copy, and exits with 1 if that shows damage.\n"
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
    TRY(storage_open(&store, given.data, STORAGE_EXISTING, err));
    TRY(backup_make(&store, words.items[0], err));
    TRY(folder_verify(words.items[0], findings, err));
    printf("Copied %lld runs and %lld blobs to %s\n", (long long)findings->runs, (long long)findings->blobs,
           words.items[0]);
    if (findings->faults)
        complain("the backup was made, but has the damage that is listed; keep the earlier ones");
    return OK;
}

int command_backup(int argc, char **argv) {
    Findings findings = {0};
    Error err;
    return findings_exit(backup(argc, argv, &findings, &err), &findings, &err);
}

static Status verify(int argc, char **argv, Findings *findings, Error *err) {
    static const Setting settings[] = {DATA_SETTING(Arguments), {0}};
    static const Usage usage = {
        "Usage: lockstep verify [OPTIONS]\n\n"
        "Reads the database, every report and every blob, while the daemon serves or not.\n"
        "It lists what is damaged or missing, and then exits with 1.",
        settings};
    Arguments given = {0};
    Words words;
    TRY(settings_parse(&usage, argc, argv, &given, 0, &words, err));
    if (words.helped)
        return OK;
    TRY(folder_verify(given.data, findings, err));
    if (!findings->faults)
        printf("Found no damage in %lld runs and %lld blobs.\n", (long long)findings->runs,
               (long long)findings->blobs);
    return OK;
}

int command_verify(int argc, char **argv) {
    Findings findings = {0};
    Error err;
    return findings_exit(verify(argc, argv, &findings, &err), &findings, &err);
}
