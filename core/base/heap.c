#include "base/heap.h"

#include <string.h>
#include <sys/mman.h>

#include "base/checked.h"
#include "base/platform.h"

enum { GRAIN = 4096 + 64, SMALL_BYTES = 16 << 10, HUGE_PAGE = 2 << 20, REGION_BYTES = 32 << 20 };

typedef struct Gap {
    size_t offset, size;
} Gap;

typedef struct HeapRegion {
    char *mapping, *start; /* start is the first huge-page boundary in the mapping */
    size_t size, blocks;
    VEC(Gap) gaps; /* by offset; room is kept for blocks + 1, so that freeing cannot fail */
} HeapRegion;

static bool uses_malloc(size_t bytes) {
    return SANITIZED || bytes < SMALL_BYTES;
}

/* The grain is no power of two, so that blocks read together fall in different cache sets. */
static size_t rounded(size_t bytes, size_t grain) {
    return (bytes + grain - 1) / grain * grain;
}

static void region_close(HeapRegion *region) {
    munmap(region->mapping, region->size + HUGE_PAGE);
    vec_free(&region->gaps);
}

static void heap_drop_empty_regions(Heap *heap) {
    size_t kept = 0;
    VEC_EACH (region, &heap->regions) {
        if (region->blocks)
            heap->regions.items[kept++] = *region;
        else
            region_close(region);
    }
    heap->regions.count = kept;
}

static Status heap_add_region(Heap *heap, size_t bytes, Error *err) {
    heap_drop_empty_regions(heap);
    TRY(vec_reserve(&heap->regions, heap->regions.count + 1, err));
    size_t usual = heap->limit ? MIN(REGION_BYTES, heap->limit / 8) : REGION_BYTES;
    HeapRegion region = {.size = rounded(MAX(bytes, usual), HUGE_PAGE)};
    region.mapping =
        mmap(NULL, region.size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region.mapping == MAP_FAILED)
        return FAIL(err, ERR_MEMORY, "out of memory: the system refused %zu MiB more", region.size >> 20);
    region.start = region.mapping + (HUGE_PAGE - (uintptr_t)region.mapping % HUGE_PAGE) % HUGE_PAGE;
    madvise(region.start, region.size, MADV_HUGEPAGE);
    if (vec_push(&region.gaps, ((Gap){0, region.size}), err) != OK) {
        region_close(&region);
        return ERR_MEMORY;
    }
    heap->regions.items[heap->regions.count++] = region;
    return OK;
}

static void gap_remove(HeapRegion *region, Gap *gap) {
    region->gaps.count--;
    memmove(gap, gap + 1, (size_t)(region->gaps.items + region->gaps.count - gap) * sizeof *gap);
}

/* First fit keeps to the lowest addresses, whose pages are already there. NULL if nothing fits. */
static Status heap_cut(Heap *heap, size_t bytes, void **block, Error *err) {
    VEC_EACH (region, &heap->regions) {
        TRY(vec_reserve(&region->gaps, region->blocks + 2, err));
        VEC_EACH (gap, &region->gaps) {
            if (gap->size < bytes)
                continue;
            *block = region->start + gap->offset;
            *gap = (Gap){gap->offset + bytes, gap->size - bytes};
            if (!gap->size)
                gap_remove(region, gap);
            region->blocks++;
            return OK;
        }
    }
    return OK;
}

static void region_give_back(HeapRegion *region, Gap freed) {
    Gap *first = region->gaps.items, *end = first + region->gaps.count, *gap = first;
    while (gap < end && gap->offset < freed.offset)
        gap++;
    memmove(gap + 1, gap, (size_t)(end - gap) * sizeof *gap);
    *gap = freed;
    region->gaps.count++;
    region->blocks--;
    if (gap < end && gap->offset + gap->size == gap[1].offset) {
        gap->size += gap[1].size;
        gap_remove(region, gap + 1);
    }
    if (gap > first && gap[-1].offset + gap[-1].size == gap->offset) {
        gap[-1].size += gap->size;
        gap_remove(region, gap);
    }
}

Status heap_charge(Heap *heap, size_t bytes, Error *err) {
    size_t limit = heap->limit ? heap->limit : PTRDIFF_MAX / 2;
    if (bytes > limit - MIN(limit, heap->used))
        return FAIL(err, ERR_LIMIT,
                    "the memory limit of %zu MiB is met: %zu MiB are in use and %zu MiB more are needed; "
                    "raise memory-limit or use smaller inputs",
                    limit >> 20, heap->used >> 20, (bytes >> 20) + 1);
    heap->used += bytes;
    heap->peak = MAX(heap->peak, heap->used);
    return OK;
}

static Status heap_take(Heap *heap, size_t bytes, void **block, Error *err) {
    if (uses_malloc(bytes))
        return (*block = malloc(MAX(bytes, 1))) ? OK : FAIL_MEMORY(err);
    bytes = rounded(bytes, GRAIN);
    TRY(heap_cut(heap, bytes, block, err));
    if (*block)
        return OK;
    TRY(heap_add_region(heap, bytes, err));
    return heap_cut(heap, bytes, block, err);
}

void *heap_alloc(Heap *heap, size_t bytes, Error *err) {
    void *block = NULL;
    if (heap_charge(heap, bytes, err) == OK && heap_take(heap, bytes, &block, err) != OK)
        heap->used -= bytes;
    return block;
}

void heap_free(Heap *heap, void *block, size_t bytes) {
    heap->used -= bytes;
    if (uses_malloc(bytes)) {
        free(block);
        return;
    }
    VEC_EACH (region, &heap->regions) {
        size_t offset = (uintptr_t)block - (uintptr_t)region->start;
        if (offset < region->size)
            region_give_back(region, (Gap){offset, rounded(bytes, GRAIN)});
    }
}

void heap_close(Heap *heap) {
    VEC_EACH (region, &heap->regions)
        region_close(region);
    vec_free(&heap->regions);
}
