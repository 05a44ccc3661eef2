#include "store/blobs.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/vec.h"

/* The page cache keeps a file in pieces as large as the writes that made it. Written as it arrives, a model
 * costs every worker that maps it five times the page faults. Small uploads are not worth the memory. */
enum { PIECE_BYTES = 2 << 20, SMALL_UPLOAD = 4 * PIECE_BYTES };

static Path upload_path(const Upload *upload, const Storage *store) {
    return path_of("%s/tmp/%s", store->folder.text, upload->name);
}

Path blob_path(const char *data_folder, const char *sha256) {
    return path_of("%s/blobs/%.2s/%s", data_folder, sha256, sha256);
}

Status upload_open(Upload *upload, const Storage *store, Error *err) {
    *upload = (Upload){.fd = -1};
    sha256_init(&upload->hash);
    TRY(random_hex(upload->name, sizeof upload->name - 1, err));
    upload->fd = open(upload_path(upload, store).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    return upload->fd >= 0 ? OK : disk_failure("store an upload", err);
}

static Status upload_flush(Upload *upload, Error *err) {
    TRY(text_status(&upload->piece, err));
    TRY(disk_write(upload->fd, upload->piece.bytes, upload->piece.length, err));
    text_clear(&upload->piece);
    return OK;
}

Status upload_write(Upload *upload, const void *bytes, size_t size, Error *err) {
    sha256_update(&upload->hash, size, bytes);
    for (size_t done = 0, part; done < size; done += part) {
        part = MIN(size - done, (size_t)(PIECE_BYTES - upload->size % PIECE_BYTES));
        text_append(&upload->piece, (const char *)bytes + done, part);
        upload->size += (int64_t)part;
        if (upload->size < SMALL_UPLOAD || upload->size % PIECE_BYTES == 0)
            TRY(upload_flush(upload, err));
    }
    return OK;
}

Status upload_finish(Upload *upload, const Storage *store, Error *err) {
    TRY(upload_flush(upload, err));
    text_free(&upload->piece);
    upload->digest = digest_finish(&upload->hash);
    /* Syncing is slow, so it is done here, outside any transaction, and only for new content. */
    bool known = access(blob_path(store->folder.text, upload->digest.hex).text, F_OK) == 0;
    Status status = known || fsync(upload->fd) == 0 ? OK : disk_failure("store an upload", err);
    descriptor_close(&upload->fd);
    return status;
}

void upload_discard(Upload *upload, const Storage *store) {
    text_free(&upload->piece);
    if (!upload->name[0])
        return;
    descriptor_close(&upload->fd);
    unlink(upload_path(upload, store).text);
    upload->name[0] = 0;
}

static Status upload_move(Upload *upload, const Storage *store, const char *target, Error *err) {
    Path source = upload_path(upload, store);
    Path shelf = path_of("%s/blobs/%.2s", store->folder.text, upload->digest.hex);
    if (mkdir(shelf.text, 0777) == 0)
        TRY(disk_sync_folder(path_of("%s/blobs", store->folder.text).text, err));
    else if (errno != EEXIST)
        return disk_failure("store an upload", err);
    /* Quick, unless the blob that upload_finish saw has been removed since. */
    CLEANUP(descriptor_close) int fd = open(source.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) != 0 || rename(source.text, target) != 0)
        return disk_failure("store an upload", err);
    upload->name[0] = 0;
    return disk_sync_folder(shelf.text, err);
}

Status blob_add(Txn *txn, Upload *upload, const char *project) {
    const char *sha256 = upload->digest.hex;
    Path target = blob_path(txn->store->folder.text, sha256);
    if (access(target.text, F_OK) != 0)
        TRY(upload_move(upload, txn->store, target.text, txn->err));
    TRY(SQL_DO(txn, "INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET used_at = excluded.used_at",
               P_TEXT(sha256), P_INT(upload->size), P_INT(clock_wall())));
    return SQL_DO(txn, "INSERT OR IGNORE INTO blob_owners VALUES (?, ?)", P_TEXT(sha256), P_TEXT(project));
}

Status blob_size(Txn *txn, const char *sha256, const char *project, int64_t *size) {
    return SQL_INT(txn, size,
                   "SELECT ifnull((SELECT size FROM blobs WHERE sha256 = ?1 AND (?2 IS NULL OR "
                   "EXISTS (SELECT 1 FROM blob_owners WHERE sha256 = ?1 AND project = ?2))), -1)",
                   P_TEXT(sha256), P_TEXT(project));
}

Status blob_touch(Txn *txn, const char *sha256) {
    return SQL_DO(txn, "UPDATE blobs SET used_at = ? WHERE sha256 = ?", P_INT(clock_wall()), P_TEXT(sha256));
}

#define NAMED_BLOBS                                                                                          \
    "(SELECT DISTINCT value ->> 'sha256' AS sha256 FROM json_each(?1) WHERE sha256 IS NOT NULL)"

Status blobs_use(Txn *txn, const char *fields, const char *project, int64_t run, int64_t baseline) {
    TRY(SQL_DO(txn, "INSERT INTO blob_uses SELECT sha256, nullif(?2, 0), nullif(?3, 0) FROM " NAMED_BLOBS,
               P_TEXT(fields), P_INT(run), P_INT(baseline)));
    return SQL_DO(txn, "INSERT OR IGNORE INTO blob_owners SELECT sha256, ?2 FROM " NAMED_BLOBS,
                  P_TEXT(fields), P_TEXT(project));
}

/* The transaction keeps an upload of the same content from arriving between the look and the unlink. */
Status blob_drop_if_stray(Storage *store, const char *sha256, Error *err) {
    WRITE_TXN(txn, store, err);
    int64_t size;
    TRY(blob_size(&txn, sha256, NULL, &size));
    if (size < 0)
        unlink(blob_path(store->folder.text, sha256).text);
    return OK;
}

Status blobs_drop_unused(Storage *store, int64_t before, int64_t *freed, Error *err) {
    CLEANUP(vec_free) VEC(Digest) dropped = {0};
    WRITE_TXN(txn, store, err);
    {
        LOCAL_QUERY(query);
        TRY(query_start(&query, &txn,
                        "DELETE FROM blobs WHERE used_at <= ? AND NOT EXISTS "
                        "(SELECT 1 FROM blob_uses WHERE sha256 = blobs.sha256) RETURNING sha256, size",
                        PARAMS(P_INT(before))));
        while (query.has_row) {
            Digest digest;
            if (digest_parse(query_text(&query, 0), &digest))
                TRY(vec_push(&dropped, digest, err));
            *freed += query_int(&query, 1);
            TRY(query_next(&query));
        }
    }
    TRY(txn_commit(&txn));
    VEC_EACH (digest, &dropped)
        TRY(blob_drop_if_stray(store, digest->hex, err));
    return OK;
}

typedef struct Inspection {
    Storage *store;
    Status status;
    Error *err;
} Inspection;

static void entry_inspect(void *context, const char *name) {
    Inspection *inspection = context;
    Digest digest;
    if (inspection->status == OK && digest_parse(name, &digest))
        inspection->status = blob_drop_if_stray(inspection->store, digest.hex, inspection->err);
}

Status blobs_drop_strays(Storage *store, Error *err) {
    Inspection inspection = {store, OK, err};
    for (int shelf = 0; shelf < 256; shelf++)
        folder_visit(path_of("%s/blobs/%02x", store->folder.text, shelf).text, entry_inspect, &inspection);
    return inspection.status;
}

int blobs_lock(const Storage *store, int operation) {
    int fd = open(path_of("%s/blobs", store->folder.text).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && flock(fd, operation) != 0)
        descriptor_close(&fd);
    return fd;
}
