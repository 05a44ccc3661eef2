/* Whole files, read by mapping. */
#pragma once

#include "base/error.h"

typedef struct Bytes {
    const uint8_t *data;
    size_t size;
} Bytes;

/* Takes a line off the front, and gives it without its line feed. */
Bytes line_take(Bytes *rest);

/* Maps a regular file read-only. An empty file gives a size of 0 and a valid pointer. */
MUST_USE Status file_map(const char *path, Bytes *bytes, Error *err);
void file_unmap(Bytes *bytes);

/* Creates or replaces a file. */
MUST_USE Status file_write(const char *path, const void *data, size_t size, Error *err);

/* Creates a folder and its parents, unless they exist. */
MUST_USE Status folder_make(const char *path, Error *err);
