#include "formats/unpack.h"

#include <archive.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/magic.h"

enum { BLOCK_BYTES = 1 << 16, GZIP_WINDOW = 16 + MAX_WBITS };

static bool is_gzip(Bytes bytes) {
    return magic_find(bytes, &(Magic){MAGIC(0, "\x1f\x8b\x08")}, 1) != NULL;
}

bool unpacker_recognise(Bytes bytes) {
    static const Magic marks[] = {
        {MAGIC(0, "BZh")}, {MAGIC(0, "\3757zXZ\0")}, {MAGIC(0, "\x28\xb5\x2f\xfd")}};
    return is_gzip(bytes) || magic_find(bytes, marks, COUNT_OF(marks));
}

/* libarchive does not check gzip's CRC, and zlib does. */
Status unpacker_open(Unpacker *unpacker, Bytes bytes, Error *err) {
    *unpacker = (Unpacker){.rest = bytes, .block = malloc(BLOCK_BYTES)};
    if (!unpacker->block)
        return FAIL_MEMORY(err);
    if (is_gzip(bytes))
        return inflateInit2(&unpacker->gzip, GZIP_WINDOW) == Z_OK ? OK : FAIL_MEMORY(err);
    struct archive *reader = unpacker->other = archive_read_new();
    if (!reader || archive_read_support_format_raw(reader) != ARCHIVE_OK)
        return FAIL_MEMORY(err);
    archive_read_support_filter_bzip2(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    if (archive_read_open_memory(reader, bytes.data, bytes.size) != ARCHIVE_OK ||
        archive_read_next_header(reader, &(struct archive_entry *){NULL}) != ARCHIVE_OK)
        unpacker->failure = archive_error_string(reader) ?: "unreadable";
    return OK;
}

void unpacker_close(Unpacker *unpacker) {
    inflateEnd(&unpacker->gzip);
    archive_read_free(unpacker->other);
    free(unpacker->block);
}

static ssize_t gzip_next(Unpacker *unpacker) {
    z_stream *stream = &unpacker->gzip;
    Bytes *rest = &unpacker->rest;
    stream->next_out = unpacker->block;
    stream->avail_out = BLOCK_BYTES;
    while (stream->avail_out && !unpacker->gzip_ended) {
        stream->next_in = (Bytef *)rest->data;
        stream->avail_in = (uInt)MIN(rest->size, (size_t)BLOCK_BYTES);
        int result = inflate(stream, Z_NO_FLUSH);
        *rest = (Bytes){stream->next_in, rest->size - (size_t)(stream->next_in - rest->data)};
        if (result == Z_STREAM_END) {
            /* A file may be several streams, joined, and tar may have padded it. */
            while (rest->size && !*rest->data)
                *rest = (Bytes){rest->data + 1, rest->size - 1};
            unpacker->gzip_ended = !rest->size;
            inflateReset(stream);
        } else if (result != Z_OK) {
            unpacker->failure = result == Z_BUF_ERROR ? "it ends early" : stream->msg ?: zError(result);
            return -1;
        }
    }
    return BLOCK_BYTES - (ssize_t)stream->avail_out;
}

ssize_t unpacker_next(Unpacker *unpacker) {
    if (unpacker->failure)
        return -1;
    if (!unpacker->other)
        return gzip_next(unpacker);
    ssize_t length = archive_read_data(unpacker->other, unpacker->block, BLOCK_BYTES);
    if (length < 0)
        unpacker->failure = archive_error_string(unpacker->other) ?: "unreadable";
    return length;
}
