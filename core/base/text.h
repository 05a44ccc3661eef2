/* A growing buffer of text or bytes. A zeroed Text is empty.
 *
 * Appending never fails on the spot: a failure is remembered, and text_status reports it once. */
#pragma once

#include <stdarg.h>

#include "base/error.h"

typedef struct Text {
    char *bytes; /* terminated; NULL while empty */
    size_t length, capacity;
    bool failed;
} Text;

void text_append(Text *text, const void *bytes, size_t length);
void text_add(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_vprintf(Text *text, const char *format, va_list args) PRINTF_LIKE(2, 0);

/* Appends the bytes as valid UTF-8, with U+FFFD for NULs and for what does not decode. */
void text_add_utf8(Text *text, const char *bytes, size_t length);

/* Never NULL. Valid until the next append. */
const char *text_string(const Text *text);

MUST_USE Status text_status(const Text *text, Error *err);
void text_clear(Text *text);
void text_free(Text *text);

/* Declares an empty Text that is freed at the end of its block. */
#define LOCAL_TEXT(name) CLEANUP(text_free) Text name = {0}
