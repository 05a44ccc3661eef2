#include "http/request.h"

#include <poll.h>
#include <string.h>

#include "base/parse.h"

const char *request_header(const Request *request, const char *name) {
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

int64_t request_length(const Request *request) {
    const char *text = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    int64_t length;
    return text && integer_parse(text, 0, INT64_MAX, &length, &(Error){0}) == OK ? length : 0;
}

int request_socket(const Request *request) {
    return MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

bool request_client_is_gone(void *request) {
    return poll(&(struct pollfd){request_socket(request), POLLRDHUP}, 1, 0) > 0;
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

static Status parameter_blame(Request *request, const char *name, Status status) {
    TRY_IN(&request->err, status, "the query parameter '%s'", name);
    return OK;
}

Status query_integer(Request *request, const char *name, int64_t lowest, int64_t highest, int64_t *value) {
    const char *text = query_value(request, name);
    return text ? parameter_blame(request, name, integer_parse(text, lowest, highest, value, &request->err))
                : OK;
}

Status query_number(Request *request, const char *name, double highest, double *value) {
    const char *text = query_value(request, name);
    return text ? parameter_blame(request, name, number_parse(text, 0, highest, value, &request->err)) : OK;
}

Status query_flag(Request *request, const char *name, bool *value) {
    const char *text = query_value(request, name);
    return text ? parameter_blame(request, name, flag_parse(text, value, &request->err)) : OK;
}

Status query_choice(Request *request, const char *name, const char *const *choices, int *value) {
    const char *text = query_value(request, name);
    return text ? parameter_blame(request, name, choice_parse(text, choices, value, &request->err)) : OK;
}
