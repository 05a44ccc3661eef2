/* A gzip, bzip2, xz or zstd stream, a block at a time. Its checksum comes last, so what was unpacked can
 * be trusted only once the stream has been read to its end. */
#pragma once

#include <zlib.h>

#include "base/file.h"

/* A zeroed one may be closed. */
typedef struct Unpacker {
    Bytes rest; /* not yet given to zlib */
    z_stream gzip;
    bool gzip_ended;
    struct archive *other; /* NULL for gzip */
    uint8_t *block;
    const char *failure; /* why unpacker_next failed */
} Unpacker;

/* By the first bytes. */
bool unpacker_recognise(Bytes bytes);

MUST_USE Status unpacker_open(Unpacker *unpacker, Bytes bytes, Error *err);
void unpacker_close(Unpacker *unpacker);

/* Fills `block`, and gives its length: 0 at the end, and negative if the stream is damaged. */
ssize_t unpacker_next(Unpacker *unpacker);
