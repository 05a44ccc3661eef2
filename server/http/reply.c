#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "http/request.h"
#include "store/sql.h"

enum { SPOOL_MEMORY = 256 << 10 };

static Status spool_append(Spool *spool, const char *bytes, size_t size) {
    if (!spool->file && spool->memory.length + size > SPOOL_MEMORY) {
        int fd = disk_open_nameless(spool->folder);
        if (fd < 0)
            return disk_failure("prepare the answer", &spool->err);
        spool->file = fd;
        TRY(disk_write(fd, spool->memory.bytes, spool->memory.length, &spool->err));
        text_free(&spool->memory);
    }
    spool->size += (int64_t)size;
    if (spool->file)
        return disk_write(spool->file, bytes, size, &spool->err);
    text_append(&spool->memory, bytes, size);
    return text_status(&spool->memory, &spool->err);
}

static ssize_t spool_write(void *cookie, const char *bytes, size_t size) {
    Spool *spool = cookie;
    return spool->err.status == OK && spool_append(spool, bytes, size) == OK ? (ssize_t)size : 0;
}

static void spool_free(Spool *spool) {
    stream_close(&spool->stream);
    text_free(&spool->memory);
    if (spool->file)
        close(spool->file);
    *spool = (Spool){.folder = spool->folder};
}

Status reply_open(Request *request, FILE **out) {
    spool_free(&request->spool);
    *out = request->spool.stream =
        fopencookie(&request->spool, "w", (cookie_io_functions_t){.write = spool_write});
    return *out ? OK : FAIL_MEMORY(&request->err);
}

Status reply_header(Request *request, const char *name, const char *value) {
    return MHD_add_response_header(request->response, name, value) == MHD_YES ? OK
                                                                              : FAIL_MEMORY(&request->err);
}

static Status reply_set(Request *request, unsigned status, const char *media_type,
                        struct MHD_Response *response) {
    if (request->response)
        MHD_destroy_response(request->response);
    request->response = response;
    if (!response)
        return FAIL_MEMORY(&request->err);
    request->status = status;
    if (media_type)
        TRY(reply_header(request, MHD_HTTP_HEADER_CONTENT_TYPE, media_type));
    TRY(reply_header(request, "X-Content-Type-Options", "nosniff"));
    TRY(reply_header(request, "Cross-Origin-Resource-Policy", "same-origin"));
    return reply_header(request, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
}

static Status reply_descriptor(Request *request, unsigned status, const char *media_type, int fd,
                               int64_t size) {
    struct MHD_Response *response = MHD_create_response_from_fd64((uint64_t)size, fd);
    if (!response)
        close(fd);
    return reply_set(request, status, media_type, response);
}

Status reply_spool(Request *request, unsigned status, const char *media_type) {
    Spool *spool = &request->spool;
    fflush(spool->stream);
    if (spool->err.status != OK) {
        request->err = spool->err;
        return request->err.status;
    }
    int fd = spool->file;
    spool->file = 0;
    if (fd)
        return reply_descriptor(request, status, media_type, fd, spool->size);
    return reply_static(request, status, media_type, text_string(&spool->memory), spool->memory.length);
}

Status reply_json(Request *request, unsigned status, const char *media_type, const json_t *value) {
    FILE *out;
    TRY(reply_open(request, &out));
    LOCAL_STRING(json) = value ? json_dumps(value, JSON_INDENT(2)) : NULL;
    if (!json)
        return FAIL_MEMORY(&request->err);
    LOCAL_TEXT(visible);
    text_add_for(&visible, json, strlen(json), MEDIUM_JSON);
    TRY(text_status(&visible, &request->err));
    fprintf(out, "%s\n", text_string(&visible));
    return reply_spool(request, status, media_type);
}

Status reply_static(Request *request, unsigned status, const char *media_type, const void *bytes,
                    size_t size) {
    return reply_set(request, status, media_type,
                     MHD_create_response_from_buffer(size, (void *)bytes, MHD_RESPMEM_PERSISTENT));
}

Status reply_file(Request *request, unsigned status, const char *media_type, int fd) {
    struct stat info;
    if (fstat(fd, &info) != 0 || fcntl(fd, F_SETFL, 0) != 0) {
        close(fd);
        return disk_failure("read the download", &request->err);
    }
    return reply_descriptor(request, status, media_type, fd, info.st_size);
}

static unsigned status_of_failure(Status status) {
    switch (status) {
    case ERR_INVALID:
    case ERR_UNSUPPORTED:
        return 400;
    case ERR_LIMIT:
        return 507;
    case ERR_MEMORY:
        return 503;
    default:
        return 500;
    }
}

Status reply_problem(Request *request, json_t *more) {
    unsigned status = request->status >= 400 ? request->status : status_of_failure(request->err.status);
    json_auto_t *problem =
        json_pack("{s:s, s:s, s:i, s:o}", "type", "about:blank", "title", MHD_get_reason_phrase_for(status),
                  "status", (int)status, "detail", json_text(request->err.message));
    json_object_update(problem, more);
    TRY(reply_json(request, status, "application/problem+json", problem));
    if (status == 401)
        return reply_header(request, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer realm=\"lockstep\"");
    return status == 429 || status == 503 ? reply_header(request, MHD_HTTP_HEADER_RETRY_AFTER, "5") : OK;
}

void reply_withdraw(Request *request) {
    if (request->response)
        MHD_destroy_response(request->response);
    request->response = NULL;
    request->status = 0;
    spool_free(&request->spool);
}

void request_free(Request *request) {
    reply_withdraw(request);
    free(request);
}
