#include "store/storage.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "store/packing.h"
#include "store/sql.h"
#include "watch/log.h"

extern const char *const migrations[];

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
    sqlite3_busy_timeout(*db, STORAGE_BUSY_MILLISECONDS);
    return packing_register(*db) ? sql_script(*db, settings, err) : FAIL_MEMORY(err);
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

/* 0 if there is no database, or nothing in it. On a read-only connection, since closing any other would
 * move the log into the database file. An empty file is not opened at all: SQLite would delete its log. */
static Status version_probe(Storage *store, int64_t *version, Error *err) {
    struct stat file;
    *version = 0;
    if (stat(path_of("%s/" DATABASE_NAME, store->folder.text).text, &file) != 0 || !file.st_size)
        return OK;
    Txn probe = {.err = err};
    Status status = connection_open(store, SQLITE_OPEN_READONLY, "", &probe.db, err);
    if (status == OK)
        status = version_read(&probe, version);
    sqlite3_close(probe.db);
    return status;
}

/* Foreign keys are off meanwhile, or a migration that makes a table anew would delete all that refers to it.
 */
static Status storage_migrate(Storage *store, Error *err) {
    WRITE_TXN(txn, store, err);
    int64_t version, orphans;
    TRY(version_read(&txn, &version));
    for (; version < migration_count(); version++) {
        char mark[48];
        snprintf(mark, sizeof mark, "PRAGMA user_version = %lld", (long long)version + 1);
        TRY(sql_script(txn.db, migrations[version], err));
        TRY(sql_script(txn.db, mark, err));
    }
    TRY(SQL_INT(&txn, &orphans, "SELECT count(*) FROM pragma_foreign_key_check", NO_PARAMS));
    if (orphans)
        return FAIL(err, ERR_IO, "its database is damaged, and was not migrated; see 'lockstep verify'");
    return txn_commit(&txn);
}

/* A database can shrink only if it was made so, or has been rewritten so. Rewriting takes room, and if that
 * is lacking it can wait for a later start. */
static Status storage_let_shrink(Storage *store, Error *err) {
    int64_t can_shrink;
    TRY(SQL_INT((&(Txn){store, store->writer, err}), &can_shrink, "PRAGMA auto_vacuum", NO_PARAMS));
    if (!can_shrink &&
        sql_script(store->writer, "PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)",
                   err) != OK)
        log_failure("database_not_compacted", err);
    return OK;
}

static Status storage_claim(Storage *store, Error *err) {
    store->claim = open(store->folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->claim < 0)
        return disk_failure("open it", err);
    if (flock(store->claim, LOCK_EX | LOCK_NB) != 0)
        return FAIL(err, ERR_INVALID,
                    "another Lockstep is serving it; stop that one, or choose another --data");
    return OK;
}

static const char *const transients[] = {"tmp", "jobs"};

static Status transients_make(Storage *store, Error *err) {
    for (size_t i = 0; i < COUNT_OF(transients); i++)
        TRY(folder_make(path_of("%s/%s", store->folder.text, transients[i]).text, err));
    store->reserve = disk_open_nameless(path_of("%s/tmp", store->folder.text).text);
    return store->reserve >= 0 ? OK : disk_failure("write to it", err);
}

static Status storage_connect(Storage *store, int64_t version, bool serves, Error *err) {
    TRY(connection_open(store, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE,
                        version ? "" : "PRAGMA auto_vacuum = INCREMENTAL", &store->writer, err));
    TRY(sql_script(
        store->writer,
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = OFF;"
        "PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST",
        err));
    bool outdated = serves && version && version < migration_count();
    if (outdated)
        log_event("info", "migrating", NULL);
    if (outdated || !version)
        TRY(storage_migrate(store, err));
    if (serves)
        TRY(storage_let_shrink(store, err));
    TRY(sql_script(store->writer, "PRAGMA foreign_keys = ON", err));
    while (store->idle_count < STORAGE_READERS)
        TRY(connection_open(store, SQLITE_OPEN_READONLY, "PRAGMA cache_size = -1000",
                            &store->idle[store->idle_count++], err));
    return OK;
}

static bool folder_has(const char *folder, const char *name) {
    return access(path_of("%s/%s", folder, name).text, F_OK) == 0;
}

static Status storage_enter(Storage *store, const char *folder, StorageMode mode, Error *err) {
    if (mode == STORAGE_EXISTING && !folder_has(folder, DATABASE_NAME))
        return FAIL(err, ERR_INVALID, "it has no " DATABASE_NAME " that this user can reach; check --data");
    if (access(folder, F_OK) != 0) {
        TRY(folder_make(folder, err));
        chmod(folder, 0700);
    }
    if (!realpath(folder, store->folder.text))
        return disk_failure("find it", err);
    if (mode == STORAGE_SERVE)
        TRY(storage_claim(store, err));
    /* These three are made after the database. To start anew beside them would open the server to requests
     * without tokens, and clear them out. */
    bool used = folder_has(folder, "tmp") || folder_has(folder, "jobs") || folder_has(folder, "blobs");
    int64_t version;
    TRY(version_probe(store, &version, err));
    if (!version && (used || mode == STORAGE_EXISTING))
        return FAIL(err, ERR_INVALID,
                    "it is not empty, but has no database or an empty one; restore " DATABASE_NAME
                    " from a backup, or choose an empty folder");
    /* Before the database is opened, since they may be what fills the disk. */
    for (size_t i = 0; mode == STORAGE_SERVE && i < COUNT_OF(transients); i++)
        disk_remove(path_of("%s/%s", folder, transients[i]).text);
    TRY(storage_connect(store, version, mode == STORAGE_SERVE, err));
    TRY(folder_make(path_of("%s/blobs", store->folder.text).text, err));
    return mode == STORAGE_SERVE ? transients_make(store, err) : OK;
}

Status storage_open(Storage *store, const char *folder, StorageMode mode, Error *err) {
    *store = (Storage){.claim = -1,
                       .reserve = -1,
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
    descriptor_close(&store->reserve);
    descriptor_close(&store->claim);
}

/* A query could be answered from memory or the log. The file is read through SQLite's own descriptor,
 * since closing another would drop its locks. */
Status storage_probe(Storage *store, Error *err) {
    static const char mark[] = "SQLite format 3";
    char start[sizeof mark];
    sqlite3_file *file = NULL;
    int moved = 0;
    READ_TXN(txn, store, err);
    sqlite3_file_control(txn.db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
    sqlite3_file_control(txn.db, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
    if (moved || !file || file->pMethods->xRead(file, start, sizeof start, 0) != SQLITE_OK ||
        memcmp(start, mark, sizeof mark) != 0)
        return FAIL(err, ERR_IO,
                    "the database's file is gone or damaged; stop the server and restore a backup");
    return OK;
}

int64_t storage_free_space(const Storage *store) {
    struct statvfs disk;
    return statvfs(store->folder.text, &disk) == 0 ? (int64_t)(disk.f_bavail * disk.f_frsize) : INT64_MAX;
}
