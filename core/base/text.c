#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/checked.h"
#include "base/vec.h"

static bool text_make_room(Text *text, size_t more) {
    Error ignored;
    size_t wanted;
    if (text->failed || !size_add(text->length + 1, more, &wanted) ||
        vec_grow(&text->bytes, &text->capacity, wanted, 1, &ignored) != OK)
        text->failed = true;
    return !text->failed;
}

void text_append(Text *text, const void *bytes, size_t length) {
    if (!length || !text_make_room(text, length))
        return;
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = 0;
}

void text_add(Text *text, const char *string) {
    text_append(text, string, strlen(string));
}

void text_vprintf(Text *text, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (length <= 0 || !text_make_room(text, (size_t)length))
        return;
    vsnprintf(text->bytes + text->length, (size_t)length + 1, format, args);
    text->length += (size_t)length;
}

void text_printf(Text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    text_vprintf(text, format, args);
    va_end(args);
}

void text_add_replacing(Text *text, const char *string, char special, const char *replacement) {
    for (const char *found; (found = strchr(string, special)); string = found + 1) {
        text_append(text, string, (size_t)(found - string));
        text_add(text, replacement);
    }
    text_add(text, string);
}

enum { UNDECODED = -1 };

/* Reads one character, and gives its length. */
static size_t character_read(const char *bytes, size_t length, int32_t *character) {
    utf8proc_ssize_t taken = utf8proc_iterate((const uint8_t *)bytes, (utf8proc_ssize_t)length, character);
    if (taken > 0)
        return (size_t)taken;
    *character = UNDECODED;
    return 1;
}

static bool character_stays(int32_t character, Medium medium) {
    if (character == UNDECODED || character == 0)
        return false;
    if (medium == MEDIUM_DATA || (medium == MEDIUM_LINES && character == '\n') ||
        (medium == MEDIUM_JSON && character < ' '))
        return true;
    utf8proc_category_t category = utf8proc_category(character);
    return category != UTF8PROC_CATEGORY_CC && category != UTF8PROC_CATEGORY_CF &&
           category != UTF8PROC_CATEGORY_ZL && category != UTF8PROC_CATEGORY_ZP;
}

static void character_replace(Text *text, int32_t character, Medium medium) {
    if (character == UNDECODED || medium == MEDIUM_DATA)
        text_add(text, "\xEF\xBF\xBD");
    else if (character <= 0xFF && medium != MEDIUM_JSON)
        text_printf(text, "\\x%02x", character);
    else if (character <= 0xFFFF)
        text_printf(text, "\\u%04x", character);
    else
        text_printf(text, "\\u%04x\\u%04x", 0xD7C0 + (character >> 10), 0xDC00 + (character & 0x3FF));
}

void text_add_for(Text *text, const char *bytes, size_t length, Medium medium) {
    size_t start = 0;
    for (size_t at = 0, taken; at < length; at += taken) {
        int32_t character = (unsigned char)bytes[at];
        taken = 1;
        if (character >= ' ' && character <= '~')
            continue;
        taken = character_read(bytes + at, length - at, &character);
        if (character_stays(character, medium))
            continue;
        text_append(text, bytes + start, at - start);
        character_replace(text, character, medium);
        start = at + taken;
    }
    if (start < length)
        text_append(text, bytes + start, length - start);
}

void text_add_line(Text *text, const char *string) {
    text_add_for(text, string, strlen(string), MEDIUM_LINE);
}

void text_vprintf_line(Text *text, const char *format, va_list args) {
    LOCAL_TEXT(raw);
    text_vprintf(&raw, format, args);
    text_add_line(text, text_string(&raw));
    text->failed |= raw.failed;
}

void text_add_utf8(Text *text, const char *bytes, size_t length) {
    text_add_for(text, bytes, length, MEDIUM_DATA);
}

/* The length of the longest start that fits in `most` columns, and the columns that it takes. */
static size_t columns_fill(const char *string, size_t most, size_t *columns) {
    size_t length = strlen(string), at = 0;
    for (*columns = 0; at < length;) {
        int32_t character;
        size_t taken = character_read(string + at, length - at, &character);
        size_t width = character == UNDECODED ? 1 : (size_t)utf8proc_charwidth(character);
        if (width > most - *columns)
            break;
        *columns += width;
        at += taken;
    }
    return at;
}

size_t text_width(const char *string) {
    size_t columns;
    columns_fill(string, SIZE_MAX, &columns);
    return columns;
}

void text_fit(Text *text, size_t start, size_t width) {
    size_t columns;
    text_cut(text, start + columns_fill(text_string(text) + start, width, &columns));
    text_printf(text, "%*s", (int)(width - columns), "");
}

void text_cut(Text *text, size_t length) {
    if (length < text->length)
        text->bytes[text->length = length] = 0;
}

const char *text_string(const Text *text) {
    return text->length ? text->bytes : "";
}

Bytes text_bytes(const Text *text) {
    return (Bytes){(const uint8_t *)text_string(text), text->length};
}

Status text_status(const Text *text, Error *err) {
    return text->failed ? FAIL_MEMORY(err) : OK;
}

void text_clear(Text *text) {
    text->length = 0;
}

void text_free(Text *text) {
    free(text->bytes);
    *text = (Text){0};
}
