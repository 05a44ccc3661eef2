/* Cuts a multipart/form-data body (RFC 7578) into parts as it arrives. libmicrohttpd's own reader refuses or
 * misreads forms that the standard allows and that .NET and Java send. */
#pragma once

#include "base/text.h"

typedef struct PartSink {
    Status (*begin)(void *context, const char *name, const char *file_name); /* the second may be NULL */
    Status (*receive)(void *context, const char *bytes, size_t size);
    void *context;
} PartSink;

/* A zeroed one may be freed. */
typedef struct Multipart {
    PartSink sink;
    Text delimiter;
    Text pending; /* received, but not yet understood */
    enum { IN_PREAMBLE, IN_HEADERS, IN_CONTENT, IN_EPILOGUE } place;
} Multipart;

/* Each fails with ERR_INVALID on a malformed form, or with the sink's failure. */
MUST_USE Status multipart_open(Multipart *reader, const char *content_type, PartSink sink, Error *err);
MUST_USE Status multipart_receive(Multipart *reader, const char *bytes, size_t size, Error *err);
MUST_USE Status multipart_finish(const Multipart *reader, Error *err);
void multipart_free(Multipart *reader);
