#include "store/backup.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "store/blobs.h"

static Status target_make(const char *target, Error *err) {
    if (folder_visit(target, NULL, NULL))
        return FAIL(err, ERR_INVALID, "'%s' is not empty; name a new folder for the backup", target);
    TRY(folder_make(target, err));
    CLEANUP(descriptor_close) int folder = open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return disk_failure("open the backup's folder", err);
    fchmod(folder, 0700);
    return OK;
}

/* A file that cannot be read must not cost the backup of all others. Verifying the copy tells of it. */
static Status blobs_copy(Txn *copy, const Storage *store, const char *target) {
    LOCAL_QUERY(query);
    TRY(query_start(&query, copy, "SELECT sha256 FROM blobs", PARAMS(NO_PARAMS)));
    while (query.has_row) {
        const char *sha256 = query_text(&query, 0);
        TRY(folder_make(path_of("%s/blobs/%.2s", target, sha256).text, copy->err));
        if (disk_copy(blob_path(store->folder.text, sha256).text, blob_path(target, sha256).text,
                      copy->err) == ERR_LIMIT)
            return ERR_LIMIT;
        TRY(query_next(&query));
    }
    return OK;
}

static Status backup_fill(Txn *copy, const Storage *store, const char *target) {
    TRY(blobs_copy(copy, store, target));
    CLEANUP(descriptor_close) int folder = open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder >= 0 && syncfs(folder) == 0 ? OK : disk_failure("sync the backup", copy->err);
}

Status backup_make(Storage *store, const char *target, Error *err) {
    TRY(target_make(target, err));
    CLEANUP(descriptor_close) int lock = blobs_lock(store, LOCK_SH);
    if (lock < 0)
        return disk_failure("lock the blobs", err);

    Path partial = path_of("%s/unfinished.db", target);
    Txn source = {.db = store->writer, .err = err}, copy = {.err = err};
    TRY(SQL_DO(&source, "VACUUM INTO ?", P_TEXT(partial.text)));
    Status status = sqlite3_open_v2(partial.text, &copy.db, SQLITE_OPEN_READONLY, NULL) == SQLITE_OK
                        ? backup_fill(&copy, store, target)
                        : sql_failure(copy.db, err);
    sqlite3_close(copy.db);
    TRY(status);
    if (rename(partial.text, path_of("%s/" DATABASE_NAME, target).text) != 0)
        return disk_failure("finish the backup", err);
    return disk_sync_folder(target, err);
}
