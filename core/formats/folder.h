/* Listing a folder. It stands apart because <dirent.h> and tensor/dtype.h both define DT_UNKNOWN. */
#pragma once

#include "base/arena.h"
#include "base/vec.h"

typedef VEC(const char *) Names;

/* Appends the names that are not hidden, in no order. They live in the arena. */
MUST_USE Status folder_names(const char *path, Arena *arena, Names *names, Error *err);
