/* Memory for tensors, under a budget. For one thread. A zeroed Heap has no limit.
 *
 * Filling fresh pages costs 30 times as much as refilling used ones, so large blocks are cut from
 * regions of huge pages that the heap keeps and reuses. */
#pragma once

#include "base/vec.h"

typedef struct Heap {
    size_t limit; /* on the bytes in use; 0 for none */
    size_t used, peak;
    VEC(struct HeapRegion) regions;
} Heap;

/* Uninitialised bytes, or NULL with the error filled. */
void *heap_alloc(Heap *heap, size_t bytes, Error *err);

/* `bytes` is the size that was asked for. */
void heap_free(Heap *heap, void *block, size_t bytes);

/* Counts memory that was allocated elsewhere against the limit, for the rest of the heap's life. */
MUST_USE Status heap_charge(Heap *heap, size_t bytes, Error *err);

void heap_close(Heap *heap);
