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

void text_add_utf8(Text *text, const char *bytes, size_t length) {
    size_t start = 0;
    for (size_t at = 0; at < length;) {
        utf8proc_int32_t point = (unsigned char)bytes[at];
        utf8proc_ssize_t width = 1;
        if (point >= 0x80)
            width = utf8proc_iterate((const uint8_t *)bytes + at, (utf8proc_ssize_t)(length - at), &point);
        if (width > 0 && point != 0) {
            at += (size_t)width;
            continue;
        }
        text_append(text, bytes + start, at - start);
        text_add(text, "\xEF\xBF\xBD");
        start = ++at;
    }
    if (start < length)
        text_append(text, bytes + start, length - start);
}

const char *text_string(const Text *text) {
    return text->length ? text->bytes : "";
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
