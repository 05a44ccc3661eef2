/* The data folder: a SQLite database, the blobs, and room for uploads and jobs. For any thread. */
#pragma once

#include <pthread.h>
#include <sqlite3.h>

#include "store/disk.h"

#define DATABASE_NAME "lockstep.db"

enum { STORAGE_READERS = 16, STORAGE_BUSY_MILLISECONDS = 30000 };

typedef struct Storage {
    Path folder; /* absolute */
    int claim;   /* the descriptor whose lock keeps other daemons out */
    int reserve; /* a nameless file; see space.h */

    sqlite3 *writer;
    pthread_mutex_t writing;

    sqlite3 *idle[STORAGE_READERS];
    int idle_count;
    pthread_mutex_t lending;
    pthread_cond_t returned;
} Storage;

typedef enum StorageMode {
    STORAGE_EXISTING, /* beside a daemon that may be running */
    STORAGE_CREATE,   /* the same, but makes the folder if need be */
    STORAGE_SERVE     /* as the one daemon: also migrates, and clears away half-made uploads and jobs */
} StorageMode;

/* Only a daemon migrates, so other commands may find any earlier schema. A database that is of a newer
 * version, or has been lost, is refused before anything is changed. Close the store even if this fails. */
MUST_USE Status storage_open(Storage *store, const char *folder, StorageMode mode, Error *err);
void storage_close(Storage *store);

/* Fails unless the database's file is still there, and still a database. */
MUST_USE Status storage_probe(Storage *store, Error *err);

/* Bytes that the disk can still take. */
int64_t storage_free_space(const Storage *store);
