#include "store/storage.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "store/sql.h"

extern const char *const migrations[];

enum { BUSY_MILLISECONDS = 30000 };

static int64_t migration_count(void) {
    int64_t count = 0;
    while (migrations[count])
        count++;
    return count;
}

static Status connection_open(const Storage *store, int flags, const char *settings, sqlite3 **db,
                              Error *err) {
    Path path = path_of("%s/" DATABASE_NAME, store->folder.text);
    if (sqlite3_open_v2(path.text, db, flags | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return sql_failure(*db, err);
    sqlite3_busy_timeout(*db, BUSY_MILLISECONDS);
    return sql_script(*db, settings, err);
}

static Status version_read(Txn *txn, int64_t *version) {
    TRY(SQL_INT(txn, version, "PRAGMA user_version", NO_PARAMS));
    if (*version > migration_count() || *version < 0)
        return FAIL(txn->err, ERR_UNSUPPORTED,
                    "its database was written by a newer Lockstep (schema %lld; this one knows %lld); "
                    "upgrade, or restore a backup",
                    (long long)*version, (long long)migration_count());
    return OK;
}

/* On a read-only connection, since closing any other would move the log into the database file. */
static Status version_check(Storage *store, Error *err) {
    Txn probe = {.err = err};
    int64_t version;
    Status status = connection_open(store, SQLITE_OPEN_READONLY, "", &probe.db, err);
    if (status == OK)
        status = version_read(&probe, &version);
    sqlite3_close(probe.db);
    return status;
}

static Status storage_migrate(Storage *store, Error *err) {
    WRITE_TXN(txn, store, err);
    int64_t version;
    TRY(version_read(&txn, &version));
    for (; version < migration_count(); version++) {
        char mark[48];
        snprintf(mark, sizeof mark, "PRAGMA user_version = %lld", (long long)version + 1);
        TRY(sql_script(txn.db, migrations[version], err));
        TRY(sql_script(txn.db, mark, err));
    }
    return txn_commit(&txn);
}

static Status storage_claim(Storage *store, Error *err) {
    store->claim = open(store->folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->claim < 0)
        return disk_failure("open it", err);
    if (flock(store->claim, LOCK_EX | LOCK_NB) != 0)
        return FAIL(err, ERR_INVALID,
                    "another Lockstep is serving it; stop that one, or choose another --data");
    static const char *const transient[] = {"tmp", "jobs"};
    for (size_t i = 0; i < COUNT_OF(transient); i++) {
        Path path = path_of("%s/%s", store->folder.text, transient[i]);
        disk_remove(path.text);
        TRY(folder_make(path.text, err));
    }
    return OK;
}

static Status storage_connect(Storage *store, Error *err) {
    TRY(connection_open(store, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE,
                        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
                        "PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST",
                        &store->writer, err));
    TRY(storage_migrate(store, err));
    while (store->idle_count < STORAGE_READERS)
        TRY(connection_open(store, SQLITE_OPEN_READONLY, "PRAGMA cache_size = -1000",
                            &store->idle[store->idle_count++], err));
    return OK;
}

static bool folder_has(const char *folder, const char *name) {
    return access(path_of("%s/%s", folder, name).text, F_OK) == 0;
}

static Status storage_enter(Storage *store, const char *folder, StorageMode mode, Error *err) {
    bool exists = folder_has(folder, DATABASE_NAME);
    if (!exists && mode == STORAGE_EXISTING)
        return FAIL(err, ERR_INVALID, "it has no " DATABASE_NAME " that this user can reach; check --data");
    if (access(folder, F_OK) != 0) {
        TRY(folder_make(folder, err));
        chmod(folder, 0700);
    }
    if (!realpath(folder, store->folder.text))
        return disk_failure("find it", err);
    if (exists)
        TRY(version_check(store, err));
    /* It may be someone's own folder or half a backup, and these three are about to be cleared out. */
    if (!exists && (folder_has(folder, "tmp") || folder_has(folder, "jobs") || folder_has(folder, "blobs")))
        return FAIL(err, ERR_INVALID,
                    "it has 'blobs', 'jobs' or 'tmp' but no database; choose an empty folder");
    TRY(storage_connect(store, err));
    TRY(folder_make(path_of("%s/blobs", store->folder.text).text, err));
    return mode == STORAGE_SERVE ? storage_claim(store, err) : OK;
}

Status storage_open(Storage *store, const char *folder, StorageMode mode, Error *err) {
    *store = (Storage){.claim = -1,
                       .writing = PTHREAD_MUTEX_INITIALIZER,
                       .lending = PTHREAD_MUTEX_INITIALIZER,
                       .returned = PTHREAD_COND_INITIALIZER};
    /* Counting its memory would make every allocation of SQLite take one lock. */
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    TRY_IN(err, storage_enter(store, folder, mode, err), "cannot use the data folder '%s'", folder);
    return OK;
}

void storage_close(Storage *store) {
    while (store->idle_count)
        sqlite3_close(store->idle[--store->idle_count]);
    sqlite3_close(store->writer);
    descriptor_close(&store->claim);
}

int64_t storage_free_space(const Storage *store) {
    struct statvfs disk;
    return statvfs(store->folder.text, &disk) == 0 ? (int64_t)(disk.f_bavail * disk.f_frsize) : INT64_MAX;
}
