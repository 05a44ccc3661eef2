#include "http/request.h"

#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

const char *request_header(const Request *request, const char *name) {
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

bool count_parse(const char *text, int64_t *count) {
    char *end;
    errno = 0;
    *count = strtoll(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && !errno;
}

int64_t request_length(const Request *request) {
    const char *text = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    int64_t length;
    return text && count_parse(text, &length) ? length : 0;
}

bool request_client_is_gone(void *request) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(((Request *)request)->connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info && poll(&(struct pollfd){info->connect_fd, POLLRDHUP}, 1, 0) > 0;
}

static bool name_matches(const char *given, const char *name, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (given[i] != name[i] && !(given[i] == '_' && name[i] == '-'))
            return false;
    return !given[length];
}

typedef struct Search {
    const char *names;
    const char *value;
    int count;
} Search;

static bool names_include(const char *names, const char *key) {
    for (size_t length; *names; names += length + (names[length] == ' '))
        if (name_matches(key, names, length = strcspn(names, " ")))
            return true;
    return false;
}

static enum MHD_Result value_seek(void *context, enum MHD_ValueKind kind, const char *key,
                                  const char *value) {
    Search *search = context;
    (void)kind;
    if (names_include(search->names, key)) {
        search->value = value ? value : "";
        search->count++;
    }
    return MHD_YES;
}

static Search query_search(const Request *request, const char *name) {
    Search search = {name};
    MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, value_seek, &search);
    return search;
}

const char *query_value(const Request *request, const char *name) {
    return query_search(request, name).value;
}

typedef struct Inspection {
    Request *request;
    const char *names;
    Status status;
} Inspection;

static enum MHD_Result parameter_inspect(void *context, enum MHD_ValueKind kind, const char *key,
                                         size_t key_size, const char *value, size_t value_size) {
    Inspection *inspection = context;
    Request *request = inspection->request;
    (void)kind;
    if (!key_size && !value_size)
        return MHD_YES;
    if (!names_include(inspection->names, key))
        inspection->status = REFUSE(request, 400, "unknown query parameter '%.80s'; this route takes: %s",
                                    key, *inspection->names ? inspection->names : "none");
    else if (strlen(key) != key_size || (value && strlen(value) != value_size))
        inspection->status = REFUSE(request, 400, "the query parameter '%s' holds a NUL", key);
    else if (query_search(request, key).count > 1)
        inspection->status = REFUSE(request, 400, "the query parameter '%s' is given twice", key);
    return inspection->status == OK ? MHD_YES : MHD_NO;
}

Status query_allow(Request *request, const char *names) {
    Inspection inspection = {request, names};
    MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, parameter_inspect, &inspection);
    return inspection.status;
}

Status query_integer(Request *request, const char *name, int64_t lowest, int64_t highest, int64_t *value) {
    const char *text = query_value(request, name);
    if (text && (!count_parse(text, value) || *value < lowest || *value > highest))
        return REFUSE(request, 400, "'%s' must be a whole number from %lld to %lld, not '%.80s'", name,
                      (long long)lowest, (long long)highest, text);
    return OK;
}

Status query_number(Request *request, const char *name, double highest, double *value) {
    const char *text = query_value(request, name);
    if (!text)
        return OK;
    char *end;
    *value = strtod(text, &end);
    if (end == text || *end || !(*value >= 0 && *value <= highest))
        return REFUSE(request, 400, "'%s' must be a number from 0 to %g, not '%.80s'", name, highest, text);
    return OK;
}

Status query_flag(Request *request, const char *name, bool *value) {
    const char *text = query_value(request, name);
    if (!text)
        return OK;
    *value = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (!*value && strcasecmp(text, "false") != 0 && strcmp(text, "0") != 0)
        return REFUSE(request, 400, "'%s' must be true or false, not '%.80s'", name, text);
    return OK;
}

Status query_choice(Request *request, const char *name, const char *const *choices, int *value) {
    const char *text = query_value(request, name);
    if (!text)
        return OK;
    LOCAL_TEXT(listed);
    for (*value = 0; choices[*value]; ++*value) {
        if (strcmp(text, choices[*value]) == 0)
            return OK;
        text_printf(&listed, "%s%s", *value ? ", " : "", choices[*value]);
    }
    return REFUSE(request, 400, "'%s' must be one of %s; not '%.80s'", name, text_string(&listed), text);
}
