/* Tensor data in other files. A model chooses these paths, so none may leave its folder. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "model/decode.h"

static bool location_climbs(const char *location) {
    int depth = 0;
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && part[0] == '.' && part[1] == '.')
            depth--;
        else if (length != 1 || part[0] != '.')
            depth++;
        if (depth < 0)
            return true;
        part += length;
    }
    return location[0] == '/';
}

static bool folder_contains(const char *folder, const char *real_path) {
    char real_folder[PATH_MAX];
    if (!folder || !realpath(folder, real_folder))
        return false;
    size_t length = strlen(real_folder);
    return length == 1 || (strncmp(real_path, real_folder, length) == 0 && real_path[length] == '/');
}

static Status location_refuse(Ctx *cx, const char *location) {
    return INVALID(cx, "its external data '%s' is outside the model's folder, which is not allowed",
                   location);
}

/* Leaves the data NULL if there is no such file. */
static Status folder_open(Ctx *cx, const ModelFiles *files, const char *location, Bytes *bytes) {
    char path[PATH_MAX], real_path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", files->folder, location) >= (int)sizeof path)
        return INVALID(cx, "the name of its external data file is too long");
    if (!realpath(path, real_path)) {
        if (errno == ENOENT || errno == ENOTDIR)
            return OK;
        return FAIL(&cx->err, ERR_IO, "cannot open its external data '%s': %s", location, strerror(errno));
    }
    if (!folder_contains(files->folder, real_path) && !folder_contains(files->linked_folder, real_path))
        return location_refuse(cx, location);
    struct stat info;
    if (stat(real_path, &info) == 0 && !S_ISREG(info.st_mode))
        return INVALID(cx, "its external data '%s' is not a regular file", location);
    return ctx_map(cx, real_path, bytes);
}

static Status location_open(Decoder *decoder, const char *location, Bytes *bytes) {
    Ctx *cx = decoder->cx;
    const ModelFiles *files = decoder->files;
    int known = table_get_name(&decoder->locations, location);
    if (known >= 0) {
        *bytes = decoder->external.items[known];
        return OK;
    }
    if (!files || (!files->folder && !files->open))
        return INVALID(cx, "its data is in the external file '%s', which cannot be used here", location);
    if (location_climbs(location))
        return location_refuse(cx, location);
    *bytes = (Bytes){0};
    TRY(files->open ? files->open(files->source, location, bytes) : folder_open(cx, files, location, bytes));
    if (!bytes->data && !files->optional)
        return INVALID(cx,
                       "its external data file '%s' is missing: put it beside the model, or send it "
                       "along as a further part or in one zip or tar",
                       location);
    if (!bytes->data && !decoder->missing_file)
        TRY(name_decode(cx, location, &decoder->missing_file));
    TRY(vec_push(&decoder->external, *bytes, &cx->err));
    return table_set_name(&decoder->locations, location, (int)decoder->external.count - 1, &cx->err);
}

static const char *entry_find(const Pb__TensorProto *proto, const char *key) {
    for (size_t k = 0; k < proto->n_external_data; k++)
        if (strcmp(or_empty(proto->external_data[k]->key), key) == 0)
            return or_empty(proto->external_data[k]->value);
    return NULL;
}

/* Leaves the number as it is if there is no such entry. */
static Status entry_number(Ctx *cx, const Pb__TensorProto *proto, const char *key, size_t *number) {
    const char *text = entry_find(proto, key);
    if (!text)
        return OK;
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 18 || text[digits])
        return INVALID(cx, "the %s of its external data, '%.40s', is not a number of bytes", key, text);
    *number = strtoull(text, NULL, 10);
    return OK;
}

Status external_bytes(Decoder *decoder, const Pb__TensorProto *proto, size_t size, Bytes *bytes) {
    Ctx *cx = decoder->cx;
    const char *location = entry_find(proto, "location");
    if (!location || !location[0])
        return INVALID(cx, "its data is external, but it does not say where");
    size_t offset = 0, length = 0;
    TRY(entry_number(cx, proto, "offset", &offset));
    TRY(entry_number(cx, proto, "length", &length));
    length = length ? length : size;
    TRY(location_open(decoder, location, bytes));
    if (!bytes->data)
        return OK;
    if (offset > bytes->size || length > bytes->size - offset)
        return INVALID(cx,
                       "its external data file '%s' is too short: it has %zu bytes, and the tensor takes "
                       "%zu from offset %zu",
                       location, bytes->size, length, offset);
    *bytes = (Bytes){bytes->data + offset, length};
    return OK;
}

void decoder_free(Decoder *decoder) {
    table_free(&decoder->locations);
    vec_free(&decoder->external);
}
