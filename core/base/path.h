/* Names of files, as text. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <strings.h>

/* What follows the last slash. */
static inline const char *path_file(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* In either case, since Windows does not keep to one. */
static inline bool path_ends_with(const char *path, const char *ending) {
    size_t length = strlen(path), wanted = strlen(ending);
    return length >= wanted && strcasecmp(path + length - wanted, ending) == 0;
}
