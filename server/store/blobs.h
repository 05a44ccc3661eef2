/* Uploaded files, stored once under their SHA-256.
 *
 * A blob's file is in place before its row is committed, and goes after its row has gone. So a
 * crash can leave a file without a row, which blobs_drop_strays removes, but never the reverse. */
#pragma once

#include <stdatomic.h>
#include <xxhash.h>

#include "store/digest.h"
#include "store/sql.h"

/* A file on its way in. */
typedef struct Upload {
    char name[25]; /* under tmp/; empty if there is no such file */
    int fd;
    struct sha256_ctx hash;
    XXH3_state_t *checksummer;
    int64_t size;
    Text piece;    /* received, but not yet written */
    Digest digest; /* once it is finished, as are the next two */
    int64_t checksum;
    bool is_stored; /* already, and undamaged */
} Upload;

/* Discard the upload in the end, whatever has happened; a zeroed one may be discarded too. */
MUST_USE Status upload_open(Upload *upload, const Storage *store, Error *err);
MUST_USE Status upload_write(Upload *upload, const void *bytes, size_t size, Error *err);
MUST_USE Status upload_finish(Upload *upload, const Storage *store, Error *err);
void upload_discard(Upload *upload, const Storage *store);

/* Makes a finished upload a blob that the project owns. It takes the place of a damaged copy. */
MUST_USE Status blob_add(Txn *txn, Upload *upload, const char *project);

Path blob_path(const char *data_folder, const char *sha256);

/* The size, or -1 if there is no such blob. With a project, only a blob that it owns counts. */
MUST_USE Status blob_size(Txn *txn, const char *sha256, const char *project, int64_t *size);

/* Whether a blob's file is there with its size, and is not known to be damaged. */
MUST_USE Status blob_seems_sound(Txn *txn, const char *sha256, bool *sound);

/* Reads the blob's file, and records what it finds. Outside any transaction.
 * It gives up with an error once `stop`, which may be NULL, is set. */
MUST_USE Status blob_inspect(Storage *store, const char *sha256, const atomic_bool *stop, bool *sound,
                             Error *err);

/* False also if the file is missing, or the disk cannot read it. */
MUST_USE Status file_has_digest(const char *path, const char *sha256, bool *has, Error *err);

/* Starts the blob's period of grace anew. */
MUST_USE Status blob_touch(Txn *txn, const char *sha256);

/* Records that a run or a baseline (the other is 0) uses the blobs that a request's fields name. */
MUST_USE Status blobs_use(Txn *txn, const char *fields, const char *project, int64_t run, int64_t baseline);

/* Makes a finished upload the blob that a run made. Like those that it was given, that stays as long as the
 * run. */
MUST_USE Status blob_add_made(Txn *txn, Upload *upload, const char *file_name, const char *project,
                              int64_t run);

/* The "sha256", "size" and "file_name" of the blob that a run made, or NULL. */
MUST_USE Status blob_read_made(Txn *txn, int64_t run, json_t **made);

/* Removes the blobs that nothing uses and that were last touched before a time. If space is `tight`,
 * later ones go too, unless a client has yet to name them in a form. */
MUST_USE Status blobs_drop_unused(Storage *store, int64_t before, bool tight, int64_t *freed, Error *err);
MUST_USE Status blob_drop_if_stray(Storage *store, const char *sha256, Error *err);
MUST_USE Status blobs_drop_strays(Storage *store, Error *err);

/* A backup holds the shared lock, and whoever removes blobs the exclusive one. Takes flock's
 * operation, and returns the descriptor that holds the lock, or -1. */
int blobs_lock(const Storage *store, int operation);
