#include "formats/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <string.h>

#include "base/checked.h"
#include "base/magic.h"
#include "formats/unpack.h"

/* Weights barely compress, so a model needs no more. */
enum { MODEL_ALLOWANCE = 512 << 20 };

Utf8Scope utf8_scope_begin(void) {
    locale_t own = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    return (Utf8Scope){own, own ? uselocale(own) : (locale_t)0};
}

void utf8_scope_end(Utf8Scope *scope) {
    if (!scope->own)
        return;
    uselocale(scope->previous);
    freelocale(scope->own);
}

static bool is_tar(Bytes bytes) {
    static const Magic marks[] = {{MAGIC(257, "ustar\0")}, {MAGIC(257, "ustar  \0")}};
    return magic_find(bytes, marks, COUNT_OF(marks)) != NULL;
}

bool archive_recognise(Bytes bytes) {
    static const Magic zips[] = {{MAGIC(0, "PK\3\4")}, {MAGIC(0, "PK\5\6")}};
    return unpacker_recognise(bytes) || is_tar(bytes) || magic_find(bytes, zips, COUNT_OF(zips));
}

static void reader_close(struct archive **reader) {
    archive_read_free(*reader);
}

static Status damage_failure(Ctx *cx, const char *why) {
    return INVALID(cx, "the archive is damaged, cut short, or neither zip nor tar (%s)",
                   why ? why : "unreadable");
}

static Status reader_failure(Ctx *cx, struct archive *reader) {
    return damage_failure(cx, archive_error_string(reader));
}

static la_ssize_t unpacker_feed(struct archive *reader, void *context, const void **block) {
    Unpacker *unpacker = context;
    ssize_t length = unpacker_next(unpacker);
    if (length < 0)
        archive_set_error(reader, EILSEQ, "%s", unpacker->failure);
    *block = unpacker->block;
    return length;
}

/* A tar ends before the stream around it does, and so before the checksum. */
static Status unpacker_finish(Ctx *cx, Unpacker *unpacker, Spool *spool) {
    for (ssize_t length; (length = unpacker_next(unpacker)) != 0;) {
        if (length < 0)
            return damage_failure(cx, unpacker->failure);
        TRY(spool_spend(cx, spool, length));
        TRY(ctx_check_time(cx));
    }
    return OK;
}

Status archive_unpack_lone(Ctx *cx, Bytes bytes, Spool *spool, Bytes *content) {
    CLEANUP(unpacker_close) Unpacker unpacker = {0};
    *content = (Bytes){0};
    TRY(unpacker_open(&unpacker, bytes, &cx->err));
    ssize_t length = unpacker_next(&unpacker);
    if (length > 0 && is_tar((Bytes){unpacker.block, (size_t)length}))
        return OK;
    for (; length > 0; length = unpacker_next(&unpacker)) {
        TRY(spool_spend(cx, spool, length));
        TRY(spool_add(cx, spool, (Bytes){unpacker.block, (size_t)length}));
    }
    if (length < 0)
        return INVALID(cx, "the compressed file is damaged or cut short (%s)", unpacker.failure);
    return spool_take(cx, spool, content);
}

static bool lies_within(Bytes whole, const void *block, size_t size) {
    uintptr_t offset = (uintptr_t)block - (uintptr_t)whole.data;
    return offset <= whole.size && size <= whole.size - offset;
}

static Status member_read(Ctx *cx, struct archive *reader, Bytes whole, size_t size, Spool *spool,
                          Bytes *bytes) {
    *bytes = (Bytes){(const uint8_t *)"", 0};
    size_t filled = 0;
    for (;;) {
        const void *block;
        size_t length;
        la_int64_t offset;
        int result = archive_read_data_block(reader, &block, &length, &offset);
        if (result == ARCHIVE_EOF)
            break;
        if (result != ARCHIVE_OK)
            return reader_failure(cx, reader);
        if (length == 0)
            continue;
        if (offset != (la_int64_t)filled || length > size - filled)
            return INVALID(cx, "it is sparse, or larger than the archive declares");
        if (length == size && lies_within(whole, block, length))
            *bytes = (Bytes){block, size};
        else
            TRY(spool_add(cx, spool, (Bytes){block, length}));
        filled += length;
    }
    if (filled != size)
        return INVALID(cx, "it is sparse, or smaller than the archive declares");
    return bytes->size == size ? OK : spool_take(cx, spool, bytes);
}

static Status member_add(Ctx *cx, struct archive *reader, struct archive_entry *entry, Bytes whole,
                         Spool *spool, MemberVec *members) {
    const char *name = archive_entry_pathname(entry);
    if (!name)
        return INVALID(cx, "a name in the archive is not valid UTF-8");
    la_int64_t size = archive_entry_size(entry);
    TRY(spool_spend(cx, spool, size));
    if (archive_entry_filetype(entry) == AE_IFDIR)
        return OK;
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry))
        return INVALID(cx, "'%s' in the archive is a link or a device; pack the file itself (tar -h)", name);
    while (strncmp(name, "./", 2) == 0)
        name += 2;
    Member member = {ctx_string(cx, name, strlen(name))};
    NEED(cx, member.name);
    TRY_IN(&cx->err, member_read(cx, reader, whole, (size_t)size, spool, &member.bytes), "'%s'", member.name);
    return vec_push(members, member, &cx->err);
}

static Status members_keep(Ctx *cx, const MemberVec *members, Archive *archive) {
    LOCAL_TABLE(seen);
    const Member *kept = CTX_COPY(cx, members);
    NEED(cx, kept);
    for (size_t i = 0; i < members->count; i++) {
        if (table_get_name(&seen, kept[i].name) >= 0)
            return INVALID(cx, "the archive holds '%s' twice", kept[i].name);
        TRY(table_set_name(&seen, kept[i].name, (int)i, &cx->err));
    }
    *archive = (Archive){kept, members->count};
    return OK;
}

Status archive_read_keys(Ctx *cx, Bytes bytes, Spool *spool, Archive *archive) {
    UTF8_SCOPE();
    CLEANUP(unpacker_close) Unpacker unpacker = {0};
    CLEANUP(reader_close) struct archive *reader = archive_read_new();
    /* Only the seekable zip reader goes by the directory at the end, which a file cut short lacks. */
    if (!reader || archive_read_support_format_zip_seekable(reader) != ARCHIVE_OK ||
        archive_read_support_format_tar(reader) != ARCHIVE_OK)
        return FAIL_MEMORY(&cx->err);
    bool packed = unpacker_recognise(bytes);
    if (packed)
        TRY(unpacker_open(&unpacker, bytes, &cx->err));
    if ((packed ? archive_read_open(reader, &unpacker, NULL, unpacker_feed, NULL)
                : archive_read_open_memory(reader, bytes.data, bytes.size)) != ARCHIVE_OK)
        return reader_failure(cx, reader);

    CLEANUP(vec_free) MemberVec members = {0};
    for (int seen = 0;; seen++) {
        struct archive_entry *entry;
        int result = archive_read_next_header(reader, &entry);
        if (result == ARCHIVE_EOF)
            break;
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN)
            return reader_failure(cx, reader);
        if (seen == ARCHIVE_MAX_MEMBERS)
            return FAIL(&cx->err, ERR_LIMIT, "the archive has over %d members", ARCHIVE_MAX_MEMBERS);
        TRY(ctx_check_time(cx));
        TRY(member_add(cx, reader, entry, bytes, spool, &members));
    }
    if (packed)
        TRY(unpacker_finish(cx, &unpacker, spool));
    return members_keep(cx, &members, archive);
}

static bool path_escapes(const char *path) {
    if (path[0] == '/' || path[0] == '\\')
        return true;
    while (*path) {
        size_t length = strcspn(path, "/\\");
        if (length == 2 && strncmp(path, "..", 2) == 0)
            return true;
        path += length + (path[length] != 0);
    }
    return false;
}

Status archive_read(Ctx *cx, Bytes bytes, Archive *archive) {
    CLEANUP(spool_close) Spool spool = {0};
    spool_allow(&spool, bytes.size, MODEL_ALLOWANCE);
    TRY(archive_read_keys(cx, bytes, &spool, archive));
    for (size_t i = 0; i < archive->count; i++)
        if (path_escapes(archive->members[i].name))
            return INVALID(cx, "the path '%s' leads outside the archive", archive->members[i].name);
    return OK;
}

const Member *archive_find(const Archive *archive, const char *name) {
    while (strncmp(name, "./", 2) == 0)
        name += 2;
    for (size_t i = 0; i < archive->count; i++)
        if (strcmp(archive->members[i].name, name) == 0)
            return &archive->members[i];
    return NULL;
}
