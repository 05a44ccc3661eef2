/* Telling a file's format from its content. */
#include "formats/readers.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/magic.h"
#include "base/path.h"
#include "formats/unpack.h"
#include "model/codec.h"

void dataset_free(Dataset *dataset) {
    VEC_EACH (series, &dataset->series)
        if ((*series)->close)
            (*series)->close(*series);
    vec_free(&dataset->series);
    spool_close(&dataset->spool);
    VEC_EACH (document, &dataset->documents)
        json_decref(*document);
    vec_free(&dataset->documents);
    vec_free(&dataset->notes);
    vec_free(&dataset->groups);
}

Group *group_add(Reading *reading, const char *label, size_t count) {
    Ctx *cx = reading->cx;
    if (count == 0) {
        error_format(&cx->err, ERR_INVALID, "it holds no tensors");
        return NULL;
    }
    Group group = {.label = label, .entries = CTX_NEW(cx, Entry, count), .count = count};
    if (!label || !group.entries || vec_push(&reading->dataset->groups, group, &cx->err) != OK)
        return NULL;
    for (size_t i = 0; i < count; i++)
        group.entries[i] = (Entry){.name = "", .hint = "", .position = -1};
    return &reading->dataset->groups.items[reading->dataset->groups.count - 1];
}

Status note_add(Reading *reading, const char *sentence) {
    NEED(reading->cx, sentence);
    return vec_push(&reading->dataset->notes, sentence, &reading->cx->err);
}

Status series_grow(Ctx *cx, Series *series) {
    enum { MOST_RECORDS = 20000000, BETWEEN_CHECKS = 4096 };
    if (++series->count > MOST_RECORDS)
        return FAIL(&cx->err, ERR_LIMIT, "it has over %d lines, which is the limit for one file",
                    MOST_RECORDS);
    return series->count % BETWEEN_CHECKS ? OK : ctx_check_time(cx);
}

const char *path_stem(Ctx *cx, const char *path) {
    const char *name = path_file(path);
    const char *dot = memrchr(name, '.', strlen(name) - (path_ends_with(name, ".gz") ? 3 : 0));
    return ctx_string(cx, name, dot ? (size_t)(dot - name) : strlen(name));
}

Tensor *tensor_of_bytes(Ctx *cx, DType dtype, const Shape *shape, Bytes bytes) {
    Tensor *tensor = tensor_borrow(cx, dtype, shape, bytes);
    uint8_t bits = 0;
    for (size_t i = 0; tensor && dtype == DT_BOOL && i < bytes.size; i++)
        bits |= bytes.data[i];
    if (bits <= 1)
        return ctx_keep(cx, tensor);
    /* Operators count on a boolean being 0 or 1. */
    Tensor *mended = tensor_new(cx, DT_BOOL, shape);
    for (size_t i = 0; mended && i < bytes.size; i++)
        ((uint8_t *)mended->data)[i] = bytes.data[i] != 0;
    return ctx_keep(cx, mended);
}

Status entry_read(Ctx *cx, Bytes bytes, Entry *entry) {
    CTX_SCOPE(cx);
    if (npy_recognise(bytes))
        return npy_decode(cx, bytes, &entry->value);
    entry->proto = bytes;
    const char *name;
    Value *guess;
    TRY(value_decode(cx, bytes, NULL, &name, &guess));
    entry->name = name;
    return OK;
}

Status entry_value(Ctx *cx, const Entry *entry, size_t record, const Type *type, Value **value) {
    const char *name;
    *value = entry->value;
    if (entry->value)
        return OK;
    if (entry->series)
        return entry->series->read(cx, entry, record, type, value);
    if (entry->json)
        return json_tensors_value(cx, entry->json, type, value);
    return value_decode(cx, entry->proto, type, &name, value);
}

/* Files that users mistake for tensors, and what to do about each. */
static const char *known_mistake(Bytes bytes) {
    static const Magic mistakes[] = {
        {MAGIC(0, "version https://git-lfs"), "it is a Git LFS pointer, not the data; run 'git lfs pull'"},
        {MAGIC(0, "\x80\x02"), "it is a Python pickle: " PICKLE_ADVICE},
        {MAGIC(0, "\x80\x03"), "it is a Python pickle: " PICKLE_ADVICE},
        {MAGIC(0, "\x80\x04"), "it is a Python pickle: " PICKLE_ADVICE},
        {MAGIC(0, "\x80\x05"), "it is a Python pickle: " PICKLE_ADVICE},
        {MAGIC(0, "PAR1"), "it is a Parquet file; save it as CSV, or its columns with numpy.savez"},
        {MAGIC(0, "```"), "it starts with a Markdown code fence; take the first and last lines out"},
        {MAGIC(0, "//"), "it starts with a comment, and JSON has no comments"},
        {MAGIC(0, "\x89HDF"), "it is an HDF5 file; convert it with numpy.savez"},
        {MAGIC(0, "\x89PNG"),
         "it is an image; preprocess it as the model expects, and save that with numpy.save"},
        {MAGIC(0, "\xff\xd8\xff"),
         "it is an image; preprocess it as the model expects, and save that with numpy.save"},
        {MAGIC(0, "\xff\xfe"), "it is UTF-16 text; save it as UTF-8"},
        {MAGIC(0, "\xfe\xff"), "it is UTF-16 text; save it as UTF-8"},
    };
    const Magic *mistake = magic_find(bytes, mistakes, COUNT_OF(mistakes));
    return mistake ? mistake->meaning : bytes.size ? NULL : "the file is empty";
}

bool is_text(Bytes bytes) {
    for (size_t i = 0; i < MIN(bytes.size, (size_t)256); i++)
        if (bytes.data[i] < ' ' && !isspace(bytes.data[i]))
            return false;
    return true;
}

Bytes without_bom(Bytes bytes) {
    bool marked = bytes.size >= 3 && memcmp(bytes.data, "\xef\xbb\xbf", 3) == 0;
    return marked ? (Bytes){bytes.data + 3, bytes.size - 3} : bytes;
}

Bytes line_next(Bytes *rest) {
    Bytes line = {rest->data, 0};
    while (line.size < rest->size && line.data[line.size] != '\n' && line.data[line.size] != '\r')
        line.size++;
    line.size += line.size < rest->size && line.data[line.size] == '\r';
    line.size += line.size < rest->size && line.data[line.size] == '\n';
    *rest = (Bytes){rest->data + line.size, rest->size - line.size};
    return line;
}

static Status lone_read(Reading *reading, const char *label, Bytes bytes) {
    Ctx *cx = reading->cx;
    Group *group = group_add(reading, label, 1);
    NEED(cx, group);
    group->lone = true;
    NEED(cx, group->entries->hint = path_stem(cx, label));
    Status status = entry_read(cx, bytes, group->entries);
    if (status == ERR_INVALID && !npy_recognise(bytes))
        return INVALID(cx,
                       "it is not .npy, .npz, safetensors, JSON, CSV, zip or tar, nor an ONNX .pb value (%s)",
                       cx->err.message);
    return status;
}

static Status packed_read(Reading *reading, const char *label, Bytes bytes) {
    Ctx *cx = reading->cx;
    Spool *spool = &reading->dataset->spool;
    Bytes content = {0};
    if (unpacker_recognise(bytes) && reading->unpacked)
        return INVALID(cx, "it is compressed twice");
    if (unpacker_recognise(bytes))
        TRY(archive_unpack_lone(cx, bytes, spool, &content));
    if (content.data)
        return content_read(&(Reading){cx, reading->dataset, reading->role, true, reading->nested}, label,
                            content);
    Archive files;
    TRY(archive_read_keys(cx, bytes, spool, &files));
    return bundle_read(reading, label, &files);
}

Status content_read(Reading *reading, const char *label, Bytes bytes) {
    Ctx *cx = reading->cx;
    if (npy_recognise(bytes))
        return lone_read(reading, label, bytes);
    if (safetensors_recognise(bytes))
        return safetensors_read(reading, label, bytes);
    if (archive_recognise(bytes))
        return packed_read(reading, label, bytes);
    const char *mistake = known_mistake(bytes);
    if (mistake)
        return INVALID(cx, "%s", mistake);
    if (json_tensors_recognise(bytes))
        return (json_lines_recognise(cx, bytes) ? json_lines_read : json_tensors_read)(reading, label, bytes);
    if (is_text(bytes) && (path_ends_with(label, ".json") || path_ends_with(label, ".jsonl")))
        return INVALID(cx, "it is text, but not JSON, which starts with { or [ and has no comments; "
                           "write {\"NAME\": [[1, 2]]}, or use numpy.save");
    if (is_text(bytes) || path_ends_with(label, ".csv"))
        return csv_table_read(reading, label, bytes);
    return lone_read(reading, label, bytes);
}

/* Masks and padding shrink as far as deflate can go, which is a little over a thousandfold. */
static void unpacking_allow(Dataset *dataset, size_t size) {
    const size_t least = (size_t)512 << 20, most = (size_t)8 << 30, ratio = 1100;
    spool_allow(&dataset->spool, size, MAX(least, MIN(size, most / ratio + 1) * ratio));
}

Status dataset_decode(Ctx *cx, const char *label, Bytes bytes, DataRole role, Dataset *dataset) {
    Reading reading = {cx, dataset, role};
    unpacking_allow(dataset, bytes.size);
    TRY_IN(&cx->err, content_read(&reading, label, bytes), "'%s'", label);
    return OK;
}

/* Reports name a file without its folders, which on a server are none of the client's business. */
static const char *path_label(Ctx *cx, const char *path) {
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', end), *name = slash ? slash + 1 : path;
    return ctx_string(cx, name, (size_t)(path + end - name));
}

Status dataset_load(Ctx *cx, const char *path, DataRole role, Dataset *dataset) {
    const char *label = path_label(cx, path);
    NEED(cx, label);
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode)) {
        Bytes bytes;
        TRY(ctx_map(cx, path, &bytes));
        return dataset_decode(cx, label, bytes, role, dataset);
    }
    Archive files;
    TRY(folder_list(cx, path, &files));
    size_t size = 0;
    for (size_t i = 0; i < files.count; i++)
        size += files.members[i].bytes.size;
    Reading reading = {cx, dataset, role};
    unpacking_allow(dataset, size);
    TRY_IN(&cx->err, bundle_read(&reading, label, &files), "'%s'", label);
    return OK;
}
