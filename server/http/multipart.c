#include "http/multipart.h"

#include <microhttpd.h>
#include <string.h>

#include "base/checked.h"

#define BLANKS " \t"

enum { LONGEST_BOUNDARY = 200, LONGEST_HEADERS = 16 << 10 };

/* Returns where the token or quoted string ends. Browsers leave a Windows path's backslashes as they are. */
static const char *value_read(const char *at, Text *value) {
    text_clear(value);
    if (*at != '"') {
        size_t length = strcspn(at, ";\r");
        while (length && strchr(BLANKS, at[length - 1]))
            length--;
        text_append(value, at, length);
        return at + length;
    }
    for (at++; *at && *at != '"' && *at != '\r'; at++) {
        at += *at == '\\' && (at[1] == '"' || at[1] == '\\');
        text_append(value, at, 1);
    }
    return at;
}

/* Looks in a header's value, which ends with its line, for `; NAME=VALUE`. */
static bool parameter_find(const char *header, const char *name, Text *value) {
    for (const char *at = header; *(at += strcspn(at, ";\r")) == ';';) {
        const char *key = at + 1 + strspn(at + 1, BLANKS);
        size_t length = strcspn(key, "=;\r" BLANKS);
        at = key + length + strspn(key + length, BLANKS);
        if (*at != '=')
            continue;
        at = value_read(at + 1 + strspn(at + 1, BLANKS), value);
        if (length == strlen(name) && strncasecmp(key, name, length) == 0)
            return true;
    }
    return false;
}

/* `start` is as "\r\nName:". Empty if there is no such header. */
static const char *header_find(const char *headers, const char *start) {
    const char *found = strcasestr(headers, start);
    return found ? found + strlen(start) + strspn(found + strlen(start), BLANKS) : "";
}

/* RFC 8187's filename*=utf-8'LANGUAGE'NAME comes first, since the plain one beside it is only a stand-in. */
static const char *file_name_find(const char *disposition, Text *value) {
    bool extended =
        parameter_find(disposition, "filename*", value) && strncasecmp(text_string(value), "utf-8'", 6) == 0;
    char *quote = extended ? strchr(value->bytes + 6, '\'') : NULL;
    if (!quote)
        return parameter_find(disposition, "filename", value) ? text_string(value) : NULL;
    MHD_http_unescape(quote + 1);
    return quote + 1;
}

static Status part_announce(Multipart *reader, const char *bytes, size_t size, Error *err) {
    LOCAL_TEXT(headers);
    LOCAL_TEXT(name);
    LOCAL_TEXT(file);
    text_append(&headers, bytes, size);
    TRY(text_status(&headers, err));
    const char *disposition = header_find(text_string(&headers), "\r\nContent-Disposition:");
    const char *encoding = header_find(text_string(&headers), "\r\nContent-Transfer-Encoding:");
    if (strspn(text_string(&headers), BLANKS) != strcspn(text_string(&headers), "\r"))
        return FAIL(err, ERR_INVALID, "the form is malformed: its boundary also stands within a part");
    if (!parameter_find(disposition, "name", &name))
        return FAIL(err, ERR_INVALID, "a part of the form has no name");
    if (strncasecmp(encoding, "base64", 6) == 0 || strncasecmp(encoding, "quoted", 6) == 0)
        return FAIL(err, ERR_INVALID,
                    "the part '%.80s' has a Content-Transfer-Encoding; send its bytes as they are",
                    text_string(&name));
    const char *file_name = file_name_find(disposition, &file);
    TRY(text_status(&name, err));
    TRY(text_status(&file, err));
    return reader->sink.begin(reader->sink.context, text_string(&name), file_name);
}

/* This and the next give how many bytes they have used. They start just after a delimiter, and anywhere. */
static Status headers_take(Multipart *reader, const char *bytes, size_t size, size_t *used, Error *err) {
    if (size >= 2 && memcmp(bytes, "--", 2) == 0) {
        reader->place = IN_EPILOGUE;
        *used = size;
        return OK;
    }
    const char *end = memmem(bytes, MIN(size, (size_t)LONGEST_HEADERS), "\r\n\r\n", 4);
    if (!end && size >= LONGEST_HEADERS)
        return FAIL(err, ERR_INVALID,
                    "a part's headers are longer than %d KiB, or their lines do not end with CRLF",
                    LONGEST_HEADERS >> 10);
    if (!end)
        return OK;
    reader->place = IN_CONTENT;
    *used = (size_t)(end - bytes) + 4;
    return part_announce(reader, bytes, *used, err);
}

static Status content_take(Multipart *reader, const char *bytes, size_t size, size_t *used) {
    const Text *delimiter = &reader->delimiter;
    const char *end = memmem(bytes, size, delimiter->bytes, delimiter->length);
    size_t content = end ? (size_t)(end - bytes) : size - MIN(size, delimiter->length - 1);
    if (reader->place == IN_CONTENT)
        TRY(reader->sink.receive(reader->sink.context, bytes, content));
    *used = content + (end ? delimiter->length : 0);
    reader->place = end ? IN_HEADERS : reader->place;
    return OK;
}

Status multipart_open(Multipart *reader, const char *content_type, PartSink sink, Error *err) {
    *reader = (Multipart){sink};
    LOCAL_TEXT(boundary);
    if (!parameter_find(content_type, "boundary", &boundary) || !boundary.length ||
        boundary.length > LONGEST_BOUNDARY)
        return FAIL(err, ERR_INVALID,
                    "the form's Content-Type has no boundary; let the client set that header itself");
    text_printf(&reader->delimiter, "\r\n--%s", text_string(&boundary));
    text_add(&reader->pending, "\r\n"); /* the first delimiter need not follow a line */
    return text_status(&reader->delimiter, err);
}

Status multipart_receive(Multipart *reader, const char *bytes, size_t size, Error *err) {
    Text *pending = &reader->pending;
    if (reader->place == IN_EPILOGUE)
        return OK;
    text_append(pending, bytes, size);
    TRY(text_status(pending, err));
    size_t at = 0;
    for (size_t used = 1; used && reader->place != IN_EPILOGUE; at += used) {
        used = 0;
        TRY(reader->place == IN_HEADERS
                ? headers_take(reader, pending->bytes + at, pending->length - at, &used, err)
                : content_take(reader, pending->bytes + at, pending->length - at, &used));
    }
    memmove(pending->bytes, pending->bytes + at, pending->length - at);
    text_cut(pending, pending->length - at);
    return OK;
}

Status multipart_finish(const Multipart *reader, Error *err) {
    if (reader->place == IN_PREAMBLE)
        return FAIL(err, ERR_INVALID,
                    "the form is cut short, or lacks the boundary that its Content-Type gives");
    return reader->place == IN_EPILOGUE
               ? OK
               : FAIL(err, ERR_INVALID, "the form is cut short: it has no closing boundary");
}

void multipart_free(Multipart *reader) {
    text_free(&reader->delimiter);
    text_free(&reader->pending);
}
