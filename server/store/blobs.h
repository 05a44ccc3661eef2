/* Uploaded files, stored once under their SHA-256.
 *
 * A blob's file is in place before its row is committed, and goes after its row has gone. So a
 * crash can leave a file without a row, which blobs_drop_strays removes, but never the reverse. */
#pragma once

#include "store/digest.h"
#include "store/sql.h"

/* A file on its way in. */
typedef struct Upload {
    char name[25]; /* under tmp/; empty if there is no such file */
    int fd;
    struct sha256_ctx hash;
    int64_t size;
    Text piece;    /* received, but not yet written */
    Digest digest; /* once it is finished */
} Upload;

/* Discard the upload in the end, whatever has happened; a zeroed one may be discarded too. */
MUST_USE Status upload_open(Upload *upload, const Storage *store, Error *err);
MUST_USE Status upload_write(Upload *upload, const void *bytes, size_t size, Error *err);
MUST_USE Status upload_finish(Upload *upload, const Storage *store, Error *err);
void upload_discard(Upload *upload, const Storage *store);

/* Makes a finished upload a blob that the project owns. */
MUST_USE Status blob_add(Txn *txn, Upload *upload, const char *project);

Path blob_path(const char *data_folder, const char *sha256);

/* The size, or -1 if there is no such blob. With a project, only a blob that it owns counts. */
MUST_USE Status blob_size(Txn *txn, const char *sha256, const char *project, int64_t *size);

/* Starts the blob's period of grace anew. */
MUST_USE Status blob_touch(Txn *txn, const char *sha256);

/* Records that a run or a baseline (the other is 0) uses the blobs that a request's fields name. */
MUST_USE Status blobs_use(Txn *txn, const char *fields, const char *project, int64_t run, int64_t baseline);

/* Removes the blobs that nothing uses and that were last touched before a time. */
MUST_USE Status blobs_drop_unused(Storage *store, int64_t before, int64_t *freed, Error *err);
MUST_USE Status blob_drop_if_stray(Storage *store, const char *sha256, Error *err);
MUST_USE Status blobs_drop_strays(Storage *store, Error *err);

/* A backup holds the shared lock, and whoever removes blobs the exclusive one. Takes flock's
 * operation, and returns the descriptor that holds the lock, or -1. */
int blobs_lock(const Storage *store, int operation);
