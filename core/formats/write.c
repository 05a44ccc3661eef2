#include "formats/write.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <string.h>

#include "formats/archive.h"

struct ZipWriter {
    struct archive *archive;
};

static Status zip_failure(const ZipWriter *zip, Error *err) {
    const char *why = archive_error_string(zip->archive);
    int number = archive_errno(zip->archive);
    return FAIL(err, ERR_IO, "cannot write the zip: %s%s%s", why ? why : "out of memory",
                number > 0 ? ": " : "", number > 0 ? strerror(number) : "");
}

static la_ssize_t memory_write(struct archive *archive, void *memory, const void *bytes, size_t size) {
    Text *text = memory;
    text_append(text, bytes, size);
    if (!text->failed)
        return (la_ssize_t)size;
    archive_set_error(archive, ENOMEM, "out of memory");
    return -1;
}

Status zip_open(const char *path, Text *memory, ZipWriter **zip, Error *err) {
    UTF8_SCOPE();
    *zip = calloc(1, sizeof **zip);
    if (!*zip)
        return FAIL_MEMORY(err);
    struct archive *archive = (*zip)->archive = archive_write_new();
    if (!archive)
        return FAIL_MEMORY(err);
    /* Floats barely compress, and a stored member can be read in place. */
    if (archive_write_set_format_zip(archive) != ARCHIVE_OK ||
        archive_write_zip_set_compression_store(archive) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(archive, 1) != ARCHIVE_OK)
        return zip_failure(*zip, err);
    int result = path ? archive_write_open_filename(archive, path)
                      : archive_write_open(archive, memory, NULL, memory_write, NULL);
    return result == ARCHIVE_OK ? OK : zip_failure(*zip, err);
}

Status zip_add(ZipWriter *zip, const char *name, const void *bytes, size_t size, Error *err) {
    UTF8_SCOPE();
    struct archive_entry *entry = archive_entry_new();
    if (!entry)
        return FAIL_MEMORY(err);
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)size);
    int result = archive_write_header(zip->archive, entry);
    archive_entry_free(entry);
    if (result < ARCHIVE_WARN)
        return zip_failure(zip, err);
    for (size_t done = 0; done < size;) {
        la_ssize_t written = archive_write_data(zip->archive, (const char *)bytes + done, size - done);
        if (written <= 0)
            return zip_failure(zip, err);
        done += (size_t)written;
    }
    return OK;
}

Status npz_add(Ctx *cx, ZipWriter *zip, const char *name, Tensor *tensor) {
    LOCAL_TEXT(member);
    LOCAL_TEXT(encoded);
    text_printf(&member, "%s.npy", name);
    TRY(text_status(&member, &cx->err));
    TRY(npy_encode(cx, tensor, &encoded));
    return zip_add(zip, text_string(&member), encoded.bytes, encoded.length, &cx->err);
}

Status zip_finish(ZipWriter *zip, Error *err) {
    return archive_write_close(zip->archive) == ARCHIVE_OK ? OK : zip_failure(zip, err);
}

void zip_close(ZipWriter **zip) {
    if (*zip)
        archive_write_free((*zip)->archive);
    free(*zip);
    *zip = NULL;
}
