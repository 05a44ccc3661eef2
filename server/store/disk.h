/* Files and folders. Throughout the store, a full disk is ERR_LIMIT. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "base/error.h"

typedef struct Path {
    char text[PATH_MAX];
} Path;

/* A path that is too long comes out empty, and so fails at its first use. */
Path path_of(const char *format, ...) PRINTF_LIKE(1, 2);

/* Fills the error from errno. `action` is as "write an upload". */
Status disk_failure(const char *action, Error *err);

MUST_USE Status disk_write(int fd, const void *bytes, size_t size, Error *err);
MUST_USE Status disk_sync_folder(const char *path, Error *err);

/* A new file in that folder, which goes when it is closed. -1 and errno if there can be none. */
int disk_open_nameless(const char *folder);

/* The copy is read-only, and on disk when this returns. */
MUST_USE Status disk_copy(const char *from, const char *to, Error *err);

/* Removes a file or a whole folder, as far as it can, following no links. */
void disk_remove(const char *path);

/* The bytes of all that is within a folder. Each entry counts as a block at least. */
int64_t disk_usage(const char *path);

/* Visits each entry but "." and "..", and gives their count; 0 if there is no such folder. `visit`
 * may be NULL. */
size_t folder_visit(const char *path, void (*visit)(void *context, const char *name), void *context);

/* For CLEANUP. Each passes over what was never opened. */
void descriptor_close(int *fd);
void stream_close(FILE **stream);

/* Milliseconds since 1970. */
int64_t clock_wall(void);
