/* Where unpacked data goes. The first few megabytes go to the heap, and the rest to a temporary file that
 * is mapped like any other input, so that a compressed data set costs no more memory than a plain one.
 *
 *     spool_allow(&spool, packed_size, floor);
 *     TRY(spool_add(cx, &spool, block)); ...
 *     TRY(spool_take(cx, &spool, &bytes));
 */
#pragma once

#include "base/text.h"
#include "tensor/ctx.h"

/* A zeroed one allows nothing yet. What was taken lasts until the context closes, not just the spool. */
typedef struct Spool {
    size_t floor, allowance; /* bytes that may still be unpacked */
    size_t on_heap;
    Text pending; /* of the item in hand, and not yet in the file */
    bool has_file;
    int file;
    size_t start, end; /* of the item in hand, in the file */
    Bytes window;      /* the latest mapping, which reaches beyond the file's end */
    size_t window_start;
} Spool;

void spool_close(Spool *spool);

/* Sets the allowance for one file: `floor` bytes, or a hundred times its size if that is more. */
void spool_allow(Spool *spool, size_t packed_size, size_t floor);

/* Takes bytes off the allowance, or refuses the file as a bomb. */
MUST_USE Status spool_spend(Ctx *cx, Spool *spool, int64_t size);

/* Appends to the item in hand. The caller spends the allowance. */
MUST_USE Status spool_add(Ctx *cx, Spool *spool, Bytes block);

/* Ends the item in hand. */
MUST_USE Status spool_take(Ctx *cx, Spool *spool, Bytes *item);
