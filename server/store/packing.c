#include "store/packing.h"

#include <stdlib.h>
#include <zstd.h>

#include "base/text.h"

static void packer_free(void *packer) {
    ZSTD_freeCCtx(packer);
}

static void unpacker_free(void *unpacker) {
    ZSTD_freeDCtx(unpacker);
}

static void pack(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count;
    ZSTD_CCtx *packer = sqlite3_user_data(call);
    const void *bytes = sqlite3_value_blob(arguments[0]);
    size_t length = (size_t)sqlite3_value_bytes(arguments[0]), room = ZSTD_compressBound(length);
    void *frame = malloc(room);
    ZSTD_CCtx_setParameter(packer, ZSTD_c_checksumFlag, 1);
    size_t size = frame ? ZSTD_compress2(packer, frame, room, bytes, length) : 0;
    if (frame && !ZSTD_isError(size)) {
        sqlite3_result_blob64(call, frame, size, free);
        return;
    }
    free(frame);
    sqlite3_result_error_nomem(call);
}

static void unpack(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count;
    const void *frame = sqlite3_value_blob(arguments[0]);
    size_t size = (size_t)sqlite3_value_bytes(arguments[0]);
    unsigned long long length = ZSTD_getFrameContentSize(frame, size);
    bool plausible = length <= INT32_MAX; /* zstd's errors are larger */
    char *bytes = plausible ? malloc(length + 1) : NULL;
    if (bytes && ZSTD_decompressDCtx(sqlite3_user_data(call), bytes, length, frame, size) == length) {
        sqlite3_result_text64(call, bytes, length, free, SQLITE_UTF8);
        return;
    }
    if (plausible && !bytes)
        sqlite3_result_error_nomem(call);
    else
        sqlite3_result_error(call, "a stored report is damaged; 'lockstep verify' lists what is", -1);
    free(bytes);
}

static void visible(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count;
    LOCAL_TEXT(text);
    const char *json = sqlite3_value_blob(arguments[0]);
    text_add_for(&text, json, (size_t)sqlite3_value_bytes(arguments[0]), MEDIUM_JSON);
    if (text.failed)
        sqlite3_result_error_nomem(call);
    else
        sqlite3_result_text64(call, text_string(&text), text.length, SQLITE_TRANSIENT, SQLITE_UTF8);
}

static bool function_add(sqlite3 *db, const char *name,
                         void (*function)(sqlite3_context *, int, sqlite3_value **), void *state,
                         void (*state_free)(void *)) {
    int flags = SQLITE_UTF8 | SQLITE_DETERMINISTIC | SQLITE_INNOCUOUS;
    return (state || !state_free) && sqlite3_create_function_v2(db, name, 1, flags, state, function, NULL,
                                                                NULL, state_free) == SQLITE_OK;
}

bool packing_register(sqlite3 *db) {
    return function_add(db, "pack", pack, ZSTD_createCCtx(), packer_free) &&
           function_add(db, "unpack", unpack, ZSTD_createDCtx(), unpacker_free) &&
           function_add(db, "visible", visible, NULL, NULL);
}
