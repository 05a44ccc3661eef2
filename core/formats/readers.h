/* The readers behind dataset.h, for this folder alone. Each appends groups to the reading's dataset. */
#pragma once

#include "formats/archive.h"
#include "formats/dataset.h"

#define PICKLE_ADVICE                                                                                        \
    "a pickle can run code, so it is not read; convert it in Python with "                                   \
    "numpy.savez('tensors.npz', **{name: t.numpy() for name, t in torch.load(FILE).items()})"

typedef struct Reading {
    Ctx *cx;
    Dataset *dataset;
    DataRole role;
    bool unpacked; /* within a compressed file */
    bool nested;   /* within a file of samples in an archive or folder */
} Reading;

/* Any format. Errors do not name the file. */
MUST_USE Status content_read(Reading *reading, const char *label, Bytes bytes);

/* Appends a group of `count` blank entries. The pointer holds until the next one is appended. */
Group *group_add(Reading *reading, const char *label, size_t count);

/* Appends a sentence to the dataset's notes. Passes NULL on. */
MUST_USE Status note_add(Reading *reading, const char *sentence);

/* Counts one more record, up to the limit. */
MUST_USE Status series_grow(Ctx *cx, Series *series);

/* Fills an entry from a file of one value: .npy or protobuf. */
MUST_USE Status entry_read(Ctx *cx, Bytes bytes, Entry *entry);

/* A path's last part without its extension. */
const char *path_stem(Ctx *cx, const char *path);

/* Shares `bytes` unless they need mending. The tensor lasts until the context closes. */
Tensor *tensor_of_bytes(Ctx *cx, DType dtype, const Shape *shape, Bytes bytes);

/* Whether the first bytes have no control character. */
bool is_text(Bytes bytes);

Bytes without_bom(Bytes bytes);

/* Cuts the first line off `rest`, with its end: LF, CR LF or CR. */
Bytes line_next(Bytes *rest);

bool npy_recognise(Bytes bytes);
MUST_USE Status npy_decode(Ctx *cx, Bytes bytes, Tensor **tensor);

bool safetensors_recognise(Bytes bytes);
MUST_USE Status safetensors_read(Reading *reading, const char *label, Bytes bytes);

bool json_tensors_recognise(Bytes bytes);
MUST_USE Status json_tensors_read(Reading *reading, const char *label, Bytes bytes);

/* JSON as Python writes it. `first_line` numbers the lines in an error. The caller owns the document. */
MUST_USE Status json_tensors_parse(Ctx *cx, Bytes bytes, size_t first_line, json_t **document);

/* Whether a whole JSON value fills the first line, and more follows. */
bool json_lines_recognise(Ctx *cx, Bytes bytes);
MUST_USE Status json_lines_read(Reading *reading, const char *label, Bytes bytes);

MUST_USE Status csv_table_read(Reading *reading, const char *label, Bytes bytes);

/* Nested lists as a value of the type, in the current scope. */
MUST_USE Status json_tensors_value(Ctx *cx, const json_t *json, const Type *type, Value **value);

/* The files of an archive or a folder. */
MUST_USE Status bundle_read(Reading *reading, const char *label, const Archive *files);
MUST_USE Status folder_list(Ctx *cx, const char *path, Archive *files);
