/* Telling a file's format from its content. */
#include "formats/readers.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/magic.h"
#include "base/path.h"
#include "model/codec.h"

void dataset_free(Dataset *dataset) {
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

const char *path_stem(Ctx *cx, const char *path) {
    const char *name = path_file(path), *dot = strrchr(name, '.');
    return ctx_string(cx, name, dot ? (size_t)(dot - name) : strlen(name));
}

Tensor *tensor_of_bytes(Ctx *cx, DType dtype, const Shape *shape, Bytes bytes) {
    Tensor *tensor = tensor_borrow(cx, dtype, shape, bytes);
    if (!tensor || dtype != DT_BOOL)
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

Status entry_value(Ctx *cx, const Entry *entry, const Type *type, Value **value) {
    CTX_SCOPE(cx);
    const char *name;
    *value = entry->value;
    if (entry->value)
        return OK;
    if (entry->json)
        TRY(json_tensors_value(cx, entry->json, type, value));
    else
        TRY(value_decode(cx, entry->proto, type, &name, value));
    NEED(cx, ctx_keep(cx, *value));
    return OK;
}

/* Files that users mistake for tensors, and what to do about each. */
static const char *known_mistake(Bytes bytes) {
    static const Magic mistakes[] = {
        {MAGIC(0, "version https://git-lfs"), "it is a Git LFS pointer, not the data; run 'git lfs pull'"},
        {MAGIC(0, "\x80\x02"), "it is a Python pickle: " PICKLE_ADVICE},
        {MAGIC(0, "\x80\x03"), "it is a Python pickle: " PICKLE_ADVICE},
        {MAGIC(0, "\x80\x04"), "it is a Python pickle: " PICKLE_ADVICE},
        {MAGIC(0, "\x80\x05"), "it is a Python pickle: " PICKLE_ADVICE},
        {MAGIC(0, "\x89HDF"), "it is an HDF5 file; convert it with numpy.savez"},
        {MAGIC(0, "\x89PNG"),
         "it is an image; preprocess it as the model expects, and save that with numpy.save"},
        {MAGIC(0, "\xff\xd8\xff"),
         "it is an image; preprocess it as the model expects, and save that with numpy.save"},
        {MAGIC(0, "\xff\xfe"), "it is UTF-16 text; save JSON as UTF-8"},
        {MAGIC(0, "\xfe\xff"), "it is UTF-16 text; save JSON as UTF-8"},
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

static Status lone_read(Reading *reading, const char *label, Bytes bytes) {
    Ctx *cx = reading->cx;
    Group *group = group_add(reading, label, 1);
    NEED(cx, group);
    group->lone = true;
    NEED(cx, group->entries->hint = path_stem(cx, label));
    Status status = entry_read(cx, bytes, group->entries);
    if (status == ERR_INVALID && is_text(bytes))
        return INVALID(cx, "it is text, but not JSON, which starts with { or [ and has no comments; "
                           "write {\"NAME\": [[1, 2]]}, or use numpy.save");
    if (status == ERR_INVALID && !npy_recognise(bytes))
        return INVALID(cx, "it is not .npy, .npz, safetensors, JSON, zip or tar, nor an ONNX .pb value (%s)",
                       cx->err.message);
    return status;
}

Status content_read(Reading *reading, const char *label, Bytes bytes) {
    Ctx *cx = reading->cx;
    if (npy_recognise(bytes))
        return lone_read(reading, label, bytes);
    if (safetensors_recognise(bytes))
        return safetensors_read(reading, label, bytes);
    if (archive_recognise(bytes)) {
        Archive files;
        TRY(archive_read_keys(cx, bytes, &reading->allowance, &files));
        return bundle_read(reading, label, &files);
    }
    const char *mistake = known_mistake(bytes);
    if (mistake)
        return INVALID(cx, "%s", mistake);
    if (json_tensors_recognise(bytes))
        return json_tensors_read(reading, label, bytes);
    return lone_read(reading, label, bytes);
}

Status dataset_decode(Ctx *cx, const char *label, Bytes bytes, DataRole role, Dataset *dataset) {
    Reading reading = {cx, dataset, role, archive_allowance(bytes)};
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
    Bytes all = {0};
    for (size_t i = 0; i < files.count; i++)
        all.size += files.members[i].bytes.size;
    Reading reading = {cx, dataset, role, archive_allowance(all)};
    TRY_IN(&cx->err, bundle_read(&reading, label, &files), "'%s'", label);
    return OK;
}
