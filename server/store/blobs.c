#include "store/blobs.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/vec.h"
#include "store/space.h"

/* The page cache keeps a file in pieces as large as the writes that made it. Written as it arrives, a model
 * costs every worker that maps it five times the page faults. Small uploads are not worth the memory. */
enum { PIECE_BYTES = 2 << 20, SMALL_UPLOAD = 4 * PIECE_BYTES };

static Path upload_path(const Upload *upload, const Storage *store) {
    return path_of("%s/tmp/%s", store->folder.text, upload->name);
}

Path blob_path(const char *data_folder, const char *sha256) {
    return path_of("%s/blobs/%.2s/%s", data_folder, sha256, sha256);
}

static XXH3_state_t *checksummer_open(void) {
    XXH3_state_t *state = XXH3_createState();
    if (state)
        XXH3_64bits_reset(state);
    return state;
}

static void checksummer_close(XXH3_state_t **state) {
    XXH3_freeState(*state);
    *state = NULL;
}

/* A pass over a file. */
typedef struct Reading {
    bool with_digest;
    const atomic_bool *stop;

    bool whole; /* false if the file is missing, or the disk cannot read it */
    ino_t inode;
    int64_t checksum;
    Digest digest;
} Reading;

static Status file_read_through(const char *path, Reading *reading, Error *err) {
    enum { BUFFER_BYTES = 128 << 10 };
    CLEANUP(descriptor_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat file;
    reading->whole = false;
    if (fd < 0 || fstat(fd, &file) != 0)
        return errno == ENOENT || errno == EIO ? OK : disk_failure("read a stored file", err);
    CLEANUP(checksummer_close) XXH3_state_t *checksummer = checksummer_open();
    LOCAL_STRING(buffer) = malloc(BUFFER_BYTES);
    if (!checksummer || !buffer)
        return FAIL_MEMORY(err);
    struct sha256_ctx hash;
    sha256_init(&hash);
    ssize_t length;
    while ((length = read(fd, buffer, BUFFER_BYTES)) > 0) {
        if (reading->stop && *reading->stop)
            return FAIL(err, ERR_INVALID, "the worker was stopped");
        XXH3_64bits_update(checksummer, buffer, (size_t)length);
        sha256_update(&hash, reading->with_digest ? (size_t)length : 0, (const uint8_t *)buffer);
    }
    reading->whole = length == 0;
    reading->inode = file.st_ino;
    reading->checksum = (int64_t)XXH3_64bits_digest(checksummer);
    reading->digest = digest_finish(&hash);
    return OK;
}

Status file_has_digest(const char *path, const char *sha256, bool *has, Error *err) {
    Reading reading = {.with_digest = true};
    TRY(file_read_through(path, &reading, err));
    *has = reading.whole && strcmp(reading.digest.hex, sha256) == 0;
    return OK;
}

Status upload_open(Upload *upload, const Storage *store, Error *err) {
    *upload = (Upload){.fd = -1, .checksummer = checksummer_open()};
    if (!upload->checksummer)
        return FAIL_MEMORY(err);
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
    XXH3_64bits_update(upload->checksummer, bytes, size);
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
    upload->checksum = (int64_t)XXH3_64bits_digest(upload->checksummer);
    checksummer_close(&upload->checksummer);
    Reading stored = {0};
    TRY(file_read_through(blob_path(store->folder.text, upload->digest.hex).text, &stored, err));
    upload->is_stored = stored.whole && stored.checksum == upload->checksum;
    /* Syncing is slow, so it is done here, outside any transaction, and only for content that will be kept.
     */
    Status status = upload->is_stored || fsync(upload->fd) == 0 ? OK : disk_failure("store an upload", err);
    descriptor_close(&upload->fd);
    return status;
}

void upload_discard(Upload *upload, const Storage *store) {
    text_free(&upload->piece);
    checksummer_close(&upload->checksummer);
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
    if (!upload->is_stored || access(target.text, F_OK) != 0)
        TRY(upload_move(upload, txn->store, target.text, txn->err));
    TRY(SQL_DO(txn,
               "INSERT INTO blobs (sha256, size, used_at, checksum) VALUES (?1, ?2, ?3, ?4) "
               "ON CONFLICT DO UPDATE SET used_at = ?3, checksum = ?4, damaged = 0, awaited = 1",
               P_TEXT(sha256), P_INT(upload->size), P_INT(clock_wall()), P_INT(upload->checksum)));
    return SQL_DO(txn, "INSERT OR IGNORE INTO blob_owners VALUES (?, ?)", P_TEXT(sha256), P_TEXT(project));
}

Status blob_size(Txn *txn, const char *sha256, const char *project, int64_t *size) {
    return SQL_INT(txn, size,
                   "SELECT ifnull((SELECT size FROM blobs WHERE sha256 = ?1 AND (?2 IS NULL OR "
                   "EXISTS (SELECT 1 FROM blob_owners WHERE sha256 = ?1 AND project = ?2))), -1)",
                   P_TEXT(sha256), P_TEXT(project));
}

Status blob_seems_sound(Txn *txn, const char *sha256, bool *sound) {
    struct stat file;
    int64_t matches = 0;
    if (stat(blob_path(txn->store->folder.text, sha256).text, &file) == 0)
        TRY(SQL_INT(txn, &matches, "SELECT size = ? AND NOT damaged FROM blobs WHERE sha256 = ?",
                    P_INT(file.st_size), P_TEXT(sha256)));
    *sound = matches;
    return OK;
}

/* 0 where only the SHA-256 can tell. */
static Status checksum_read(Storage *store, const char *sha256, int64_t *checksum, Error *err) {
    READ_TXN(txn, store, err);
    return SQL_INT(&txn, checksum, "SELECT checksum FROM blobs WHERE sha256 = ? AND NOT damaged",
                   P_TEXT(sha256));
}

/* Unless an upload has put another file in its place since. */
static Status finding_record(Storage *store, const char *sha256, const Reading *reading, bool sound,
                             Error *err) {
    struct stat file;
    WRITE_TXN(txn, store, err);
    if (!sound && stat(blob_path(store->folder.text, sha256).text, &file) == 0 &&
        file.st_ino != reading->inode)
        return OK;
    TRY(SQL_DO(&txn, "UPDATE blobs SET damaged = NOT ?1, checksum = iif(?1, ?2, checksum) WHERE sha256 = ?3",
               P_INT(sound), P_INT(reading->checksum), P_TEXT(sha256)));
    return txn_commit(&txn);
}

Status blob_inspect(Storage *store, const char *sha256, const atomic_bool *stop, bool *sound, Error *err) {
    Path path = blob_path(store->folder.text, sha256);
    Reading reading = {.stop = stop};
    int64_t checksum;
    TRY(checksum_read(store, sha256, &checksum, err));
    if (checksum)
        TRY(file_read_through(path.text, &reading, err));
    *sound = reading.whole && reading.checksum == checksum;
    if (*sound)
        return OK;
    reading.with_digest = true;
    TRY(file_read_through(path.text, &reading, err));
    *sound = reading.whole && strcmp(reading.digest.hex, sha256) == 0;
    /* The finding holds even where a full disk cannot take it down. */
    (void)!finding_record(store, sha256, &reading, *sound, &(Error){0});
    return OK;
}

Status blob_touch(Txn *txn, const char *sha256) {
    return SQL_DO(txn, "UPDATE blobs SET used_at = ?, awaited = 1 WHERE sha256 = ?", P_INT(clock_wall()),
                  P_TEXT(sha256));
}

#define NAMED_BLOBS                                                                                          \
    "(SELECT DISTINCT value ->> 'sha256' AS sha256 FROM json_each(?1) WHERE sha256 IS NOT NULL)"

Status blobs_use(Txn *txn, const char *fields, const char *project, int64_t run, int64_t baseline) {
    TRY(SQL_DO(txn,
               "INSERT INTO blob_uses (sha256, run, baseline) SELECT sha256, nullif(?2, 0), nullif(?3, 0) "
               "FROM " NAMED_BLOBS,
               P_TEXT(fields), P_INT(run), P_INT(baseline)));
    TRY(SQL_DO(txn, "UPDATE blobs SET awaited = 0 WHERE sha256 IN " NAMED_BLOBS, P_TEXT(fields)));
    return SQL_DO(txn, "INSERT OR IGNORE INTO blob_owners SELECT sha256, ?2 FROM " NAMED_BLOBS,
                  P_TEXT(fields), P_TEXT(project));
}

Status blob_add_made(Txn *txn, Upload *upload, const char *file_name, const char *project, int64_t run) {
    Param sha256 = P_TEXT(upload->digest.hex);
    int64_t awaited;
    TRY(SQL_INT(txn, &awaited, "SELECT awaited FROM blobs WHERE sha256 = ?", sha256));
    TRY(blob_add(txn, upload, project));
    TRY(SQL_DO(txn, "UPDATE blobs SET awaited = ? WHERE sha256 = ?", P_INT(awaited), sha256));
    return SQL_DO(txn, "INSERT INTO blob_uses (sha256, run, made_as) VALUES (?, ?, ?)", sha256, P_INT(run),
                  P_TEXT(file_name));
}

Status blob_read_made(Txn *txn, int64_t run, json_t **made) {
    return SQL_JSON(txn, made,
                    "SELECT json_object('sha256', sha256, 'size', size, 'file_name', made_as) "
                    "FROM blob_uses JOIN blobs USING (sha256) WHERE run = ? AND made_as NOT NULL",
                    P_INT(run));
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

#define UNUSED_BLOBS                                                                                         \
    "FROM blobs WHERE (used_at <= ?1 OR (?2 AND NOT awaited)) AND NOT EXISTS "                               \
    "(SELECT 1 FROM blob_uses WHERE sha256 = blobs.sha256)"

static Status unused_exist(Storage *store, int64_t before, bool tight, int64_t *exist, Error *err) {
    READ_TXN(txn, store, err);
    return SQL_INT(&txn, exist, "SELECT 1 " UNUSED_BLOBS, P_INT(before), P_INT(tight));
}

Status blobs_drop_unused(Storage *store, int64_t before, bool tight, int64_t *freed, Error *err) {
    CLEANUP(vec_free) VEC(Digest) dropped = {0};
    int64_t exist;
    TRY(unused_exist(store, before, tight, &exist, err));
    if (!exist)
        return OK;
    DELETING_TXN(txn, store, err);
    {
        LOCAL_QUERY(query);
        TRY(query_start(&query, &txn, "DELETE " UNUSED_BLOBS " RETURNING sha256, size",
                        PARAMS(P_INT(before), P_INT(tight))));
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
