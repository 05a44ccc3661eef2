/* Allocations that all end together. A zeroed Arena is empty and ready. */
#pragma once

#include "base/error.h"

typedef struct Arena {
    struct ArenaBlock *blocks;
    size_t bytes; /* taken from the system so far */
} Arena;

/* Zeroed and aligned for any type. NULL if memory runs out or the size overflows. */
void *arena_alloc(Arena *arena, size_t count, size_t size);

/* A terminated copy of `length` bytes. */
char *arena_copy(Arena *arena, const char *text, size_t length);

void arena_free(Arena *arena);
