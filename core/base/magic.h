/* Telling a file's kind from bytes at a fixed place in it. */
#pragma once

#include <string.h>

#include "base/file.h"

typedef struct Magic {
    size_t offset, length;
    const char *bytes;
    const char *meaning;
} Magic;

/* The first three fields, from a string literal, which may hold NULs. */
#define MAGIC(offset, literal) offset, sizeof(literal) - 1, literal

/* The first of `count` marks that the file has, or NULL. */
static inline const Magic *magic_find(Bytes file, const Magic *marks, size_t count) {
    for (const Magic *mark = marks; mark < marks + count; mark++)
        if (file.size >= mark->offset + mark->length &&
            memcmp(file.data + mark->offset, mark->bytes, mark->length) == 0)
            return mark;
    return NULL;
}
