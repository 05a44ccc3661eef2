#include "formats/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/checked.h"

enum { ALLOWANCE_RATIO = 100, HEAP_BYTES = 2 << 20, WINDOW_BYTES = 256 << 20, ITEM_ALIGNMENT = 64 };

void spool_close(Spool *spool) {
    if (spool->has_file)
        close(spool->file);
    text_free(&spool->pending);
    *spool = (Spool){0};
}

void spool_allow(Spool *spool, size_t packed_size, size_t floor) {
    size_t scaled;
    spool->floor = floor;
    spool->allowance = size_mul(packed_size, ALLOWANCE_RATIO, &scaled) ? MAX(scaled, floor) : SIZE_MAX;
}

Status spool_spend(Ctx *cx, Spool *spool, int64_t size) {
    if (size < 0 || (uint64_t)size > spool->allowance)
        return FAIL(
            &cx->err, ERR_LIMIT,
            "it unpacks to over %zu MiB and over %d times its size, as a bomb does; send it uncompressed",
            spool->floor >> 20, ALLOWANCE_RATIO);
    spool->allowance -= (size_t)size;
    return OK;
}

static Status file_failure(Ctx *cx) {
    return FAIL(&cx->err, ERR_IO, "cannot unpack it to a temporary file: %s; TMPDIR chooses the folder",
                strerror(errno));
}

static Status file_open(Ctx *cx, Spool *spool) {
    const char *folder = getenv("TMPDIR");
    char *path = ctx_printf(cx, "%s/lockstep-XXXXXX", folder && folder[0] ? folder : "/tmp");
    NEED(cx, path);
    spool->file = mkostemp(path, O_CLOEXEC);
    spool->has_file = spool->file >= 0;
    return spool->has_file && unlink(path) == 0 ? OK : file_failure(cx);
}

/* A block of zeros is left as a hole, which takes no disk. */
static Status file_append(Ctx *cx, Spool *spool, Bytes block) {
    bool zeros = !block.size || (!block.data[0] && memcmp(block.data, block.data + 1, block.size - 1) == 0);
    for (size_t done = 0; !zeros && done < block.size;) {
        ssize_t written =
            pwrite(spool->file, block.data + done, block.size - done, (off_t)(spool->end + done));
        if (written <= 0)
            return file_failure(cx);
        done += (size_t)written;
    }
    spool->end += block.size;
    return OK;
}

Status spool_add(Ctx *cx, Spool *spool, Bytes block) {
    Text *pending = &spool->pending;
    TRY(ctx_check_time(cx));
    if (!spool->has_file && spool->on_heap + pending->length + block.size <= HEAP_BYTES) {
        text_append(pending, block.data, block.size);
        return text_status(pending, &cx->err);
    }
    if (!spool->has_file) {
        TRY(file_open(cx, spool));
        TRY(file_append(cx, spool, (Bytes){(const uint8_t *)pending->bytes, pending->length}));
        text_clear(pending);
    }
    return file_append(cx, spool, block);
}

/* Many small items share a window, since the kernel limits the number of a process's mappings. */
static Status window_move(Ctx *cx, Spool *spool) {
    spool->window_start = spool->start - spool->start % (size_t)sysconf(_SC_PAGESIZE);
    size_t size = MAX(spool->end - spool->window_start, (size_t)WINDOW_BYTES);
    TRY(vec_reserve(&cx->mappings, cx->mappings.count + 1, &cx->err));
    const void *data = mmap(NULL, size, PROT_READ, MAP_SHARED, spool->file, (off_t)spool->window_start);
    if (data == MAP_FAILED)
        return file_failure(cx);
    spool->window = (Bytes){data, size};
    return vec_push(&cx->mappings, spool->window, &cx->err);
}

Status spool_take(Ctx *cx, Spool *spool, Bytes *item) {
    if (!spool->has_file) {
        Text *pending = &spool->pending;
        *item = (Bytes){(const uint8_t *)ctx_string(cx, pending->bytes, pending->length), pending->length};
        spool->on_heap += pending->length;
        text_clear(pending);
        NEED(cx, item->data);
        return OK;
    }
    if (ftruncate(spool->file, (off_t)spool->end) != 0)
        return file_failure(cx);
    if (spool->end - spool->window_start > spool->window.size)
        TRY(window_move(cx, spool));
    *item = (Bytes){spool->window.data + (spool->start - spool->window_start), spool->end - spool->start};
    spool->start = spool->end = (spool->end + ITEM_ALIGNMENT - 1) / ITEM_ALIGNMENT * ITEM_ALIGNMENT;
    return OK;
}
