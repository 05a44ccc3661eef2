/* Reads a multipart or URL-encoded body as it arrives, streaming files to disk. */
#pragma once

#include "base/arena.h"
#include "base/vec.h"
#include "http/multipart.h"
#include "http/request.h"
#include "store/blobs.h"

enum { FORM_MOST_PARTS = 10000, FORM_MOST_TEXT = 4 << 20 };

typedef struct Part {
    const char *name, *file_name; /* as the client sent them; the second may be NULL */
    bool is_upload;
    Text text;
    Upload upload;
} Part;

/* A zeroed Form may be freed. */
typedef struct Form {
    Request *request;
    const Storage *store;
    bool (*takes_files)(const char *name);
    Multipart multipart;
    struct MHD_PostProcessor *reader; /* of a URL-encoded body; otherwise NULL */
    Status status;
    Arena arena;
    size_t text_size;
    VEC(Part) parts;
} Form;

/* A part is an upload if it has a file name and its field takes files. */
MUST_USE Status form_begin(Form *form, Request *request, const Storage *store,
                           bool (*takes_files)(const char *));
MUST_USE Status form_receive(Form *form, const char *bytes, size_t size);
MUST_USE Status form_finish(Form *form);

/* Removes the uploads that did not become blobs. */
void form_free(Form *form);
