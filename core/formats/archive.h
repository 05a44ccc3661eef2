/* Reading zip and tar archives, compressed or not. A stored member stays in the given bytes, and a
 * compressed one is inflated into a spool. */
#pragma once

#include <locale.h>

#include "formats/spool.h"
#include "tensor/value.h"

enum { ARCHIVE_MAX_MEMBERS = 1000000 };

/* A regular file. Everything lasts until the context closes. */
typedef struct Member {
    const char *name; /* its path within the archive, without a leading "./" */
    Bytes bytes;
} Member;

typedef VEC(Member) MemberVec;

typedef struct Archive {
    const Member *members; /* in the archive's order; no two have one name */
    size_t count;
    bool unordered; /* a listing of a folder, whose order nobody chose */
} Archive;

/* By the first bytes. */
bool archive_recognise(Bytes bytes);

/* Refuses bombs, links, and paths that are absolute or hold "..". `bytes` must last as long as the run. */
MUST_USE Status archive_read(Ctx *cx, Bytes bytes, Archive *archive);

/* NULL if there is none. */
const Member *archive_find(const Archive *archive, const char *name);

/* As archive_read, for names that are keys and not paths: an .npz may hold "/layer/Add_output_0.npy".
 * What is unpacked comes off the spool's allowance, so that archives within an archive share one. */
MUST_USE Status archive_read_keys(Ctx *cx, Bytes bytes, Spool *spool, Archive *archive);

/* The content of one compressed file. It is NULL if that is a tar, which is better read as it unpacks. */
MUST_USE Status archive_unpack_lone(Ctx *cx, Bytes bytes, Spool *spool, Bytes *content);

/* libarchive converts names through the thread's locale, and under "C" loses all that are not ASCII.
 * This switches the thread to UTF-8 until the end of the block. */
typedef struct Utf8Scope {
    locale_t own, previous;
} Utf8Scope;
Utf8Scope utf8_scope_begin(void);
void utf8_scope_end(Utf8Scope *scope);
#define UTF8_SCOPE() CLEANUP(utf8_scope_end) __attribute__((unused)) Utf8Scope utf8_scope = utf8_scope_begin()
