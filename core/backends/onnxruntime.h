/* onnxruntime's CPU provider, through its C API. The library is loaded at first use, so the program
 * starts as fast without it and runs where it is missing. */
#pragma once

#include "base/text.h"
#include "tensor/value.h"

typedef struct Session Session;

typedef struct SessionSetup {
    const char *path; /* of the model; NULL to read `bytes` */
    Bytes bytes;
    int level;                  /* of graph optimisation: none, basic, extended, all */
    const char *optimised_path; /* where to save the optimised graph; may be NULL */
} SessionSetup;

/* Adds the path of the library of the pip package that would be used, if there is one. */
bool onnxruntime_package(Text *path);

/* Fails with ERR_UNSUPPORTED, saying what to do, where onnxruntime is not built in or not found. */
MUST_USE Status onnxruntime_version(Ctx *cx, const char **version);

/* Close the session even if this fails. */
MUST_USE Status session_open(Ctx *cx, const SessionSetup *setup, Session **session);
void session_close(Session **session);

typedef struct SessionCall {
    const char *const *input_names, *const *output_names;
    Value *const *inputs;
    Value **outputs; /* they belong to the current scope; NULL to discard them uncopied */
    size_t input_count, output_count;
} SessionCall;

MUST_USE Status session_run(Session *session, const SessionCall *call);
