/* One request: reading its headers and query, and making its answer. */
#pragma once

#include <microhttpd.h>
#include <stdio.h>

#include "base/json.h"
#include "base/text.h"

/* An answer's body, in memory while it is small and then in a file. So a large report costs no
 * memory, and a slow client holds no database connection. */
typedef struct Spool {
    FILE *stream;
    Text memory;
    int file; /* 0 while in memory */
    int64_t size;
    const char *folder;
    Error err;
} Spool;

typedef struct Request {
    struct MHD_Connection *connection;
    const char *method, *path;
    double started;
    int64_t received; /* bytes of its body so far */

    Error err;
    unsigned status; /* of the answer or the refusal; 0 until there is one */
    struct MHD_Response *response;
    Spool spool;
    bool refused, answered;
    bool entitled; /* its client has shown a right to more than public pages */
    void *state;   /* the handler's */
} Request;

/* Fails with this HTTP status. A failure without one gets the status that suits its Status. */
#define REFUSE(request, code, ...)                                                                           \
    ((request)->status = (code), FAIL(&(request)->err, ERR_INVALID, __VA_ARGS__))

/* NULL if absent. */
const char *request_header(const Request *request, const char *name);

/* What Content-Length promises; 0 without it. */
int64_t request_length(const Request *request);
int request_socket(const Request *request);
bool request_client_is_gone(void *request);

/* Refuses a query parameter that is not among these, which spaces separate. So a typo in `gate`
 * cannot let a bad build pass. */
MUST_USE Status query_allow(Request *request, const char *names);

/* NULL if absent. A name may have _ for -. */
const char *query_value(const Request *request, const char *name);

/* Each leaves the value as it is if the parameter is absent. `choices` ends with NULL. */
MUST_USE Status query_integer(Request *request, const char *name, int64_t lowest, int64_t highest,
                              int64_t *value);
MUST_USE Status query_number(Request *request, const char *name, double highest, double *value);
MUST_USE Status query_flag(Request *request, const char *name, bool *value);
MUST_USE Status query_choice(Request *request, const char *name, const char *const *choices, int *value);

/* Write to the stream, then call reply_spool. */
MUST_USE Status reply_open(Request *request, FILE **out);
MUST_USE Status reply_spool(Request *request, unsigned status, const char *media_type);

/* Indented, for people with curl. */
MUST_USE Status reply_json(Request *request, unsigned status, const char *media_type, const json_t *value);

/* The bytes must last as long as the program. `media_type` is NULL where there are none. */
MUST_USE Status reply_static(Request *request, unsigned status, const char *media_type, const void *bytes,
                             size_t size);

/* It takes the descriptor. */
MUST_USE Status reply_file(Request *request, unsigned status, const char *media_type, int fd);

/* An RFC 9457 document for the request's error, with the members of `more`, which may be NULL. */
MUST_USE Status reply_problem(Request *request, json_t *more);

/* After one of the above. */
MUST_USE Status reply_header(Request *request, const char *name, const char *value);

/* Drops an answer that has been made, for a refusal to take its place. */
void reply_withdraw(Request *request);

void request_free(Request *request);
