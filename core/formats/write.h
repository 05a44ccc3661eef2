/* Writing tensors as numpy does. A dtype that numpy lacks is widened to one that holds it exactly. */
#pragma once

#include "base/text.h"
#include "tensor/value.h"

MUST_USE Status npy_encode(Ctx *cx, Tensor *tensor, Text *out);
DType npy_stored_dtype(DType dtype);

/* A zip, written member by member. An .npz is a zip of NAME.npy members. */
typedef struct ZipWriter ZipWriter;

/* To a file, or with a NULL path to `memory`. */
MUST_USE Status zip_open(const char *path, Text *memory, ZipWriter **zip, Error *err);
MUST_USE Status zip_add(ZipWriter *zip, const char *name, const void *bytes, size_t size, Error *err);
MUST_USE Status npz_add(Ctx *cx, ZipWriter *zip, const char *name, Tensor *tensor);
MUST_USE Status zip_finish(ZipWriter *zip, Error *err);

/* Finished or not. Usable as `CLEANUP(zip_close)`. */
void zip_close(ZipWriter **zip);
