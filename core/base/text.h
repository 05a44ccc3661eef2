/* A growing buffer of text or bytes. A zeroed Text is empty.
 *
 * Appending never fails on the spot: a failure is remembered, and text_status reports it once. */
#pragma once

#include <stdarg.h>

#include "base/file.h"

typedef struct Text {
    char *bytes; /* terminated; NULL while empty */
    size_t length, capacity;
    bool failed;
} Text;

void text_append(Text *text, const void *bytes, size_t length);
void text_add(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_vprintf(Text *text, const char *format, va_list args) PRINTF_LIKE(2, 0);

/* Appends the string with `replacement` for each `special`. */
void text_add_replacing(Text *text, const char *string, char special, const char *replacement);

/* Where a user's text is going. A character that could steer a terminal, or hide or reorder the text around
 * it, is written as an escape. */
typedef enum Medium {
    MEDIUM_LINE,  /* as \x1b or \u202e */
    MEDIUM_LINES, /* the same, but a line feed stays */
    MEDIUM_JSON,  /* the bytes are JSON, and keep their meaning */
    MEDIUM_DATA   /* nothing is escaped, and a NUL becomes U+FFFD */
} Medium;

/* Appends the bytes as valid UTF-8, with U+FFFD for what does not decode. */
void text_add_for(Text *text, const char *bytes, size_t length, Medium medium);
void text_vprintf_line(Text *text, const char *format, va_list args) PRINTF_LIKE(2, 0); /* for MEDIUM_LINE */
void text_add_line(Text *text, const char *string);                                     /* for MEDIUM_LINE */
void text_add_utf8(Text *text, const char *bytes, size_t length);                       /* for MEDIUM_DATA */

/* The columns that UTF-8 takes in a terminal. */
size_t text_width(const char *string);

/* Pads or cuts what was appended since `start` to `width` columns. */
void text_fit(Text *text, size_t start, size_t width);

/* Keeps the first `length` bytes at most. */
void text_cut(Text *text, size_t length);

/* Never NULL. Valid until the next append. */
const char *text_string(const Text *text);
Bytes text_bytes(const Text *text);

MUST_USE Status text_status(const Text *text, Error *err);
void text_clear(Text *text);
void text_free(Text *text);

/* Declares an empty Text that is freed at the end of its block. */
#define LOCAL_TEXT(name) CLEANUP(text_free) Text name = {0}
