#include "api/fields.h"

#include <string.h>

#include "base/path.h"
#include "jobs/job.h"

enum { MOST_LABELS = 64, LONGEST_FILE_NAME = 1024 };

/* What a field's name says: OPTION, OPTION.TENSOR, or OPTION-data. */
typedef struct FieldName {
    const OptionSpec *spec;
    const char *tensor;
    bool external_data;
} FieldName;

static FieldName field_name_parse(const char *name) {
    const char *dot = strchr(name, '.');
    bool data =
        !dot && !option_find(name) && (path_ends_with(name, "-data") || path_ends_with(name, "_data"));
    size_t length = dot ? (size_t)(dot - name) : strlen(name) - (data ? strlen("-data") : 0);
    char option[64];
    snprintf(option, sizeof option, "%.*s", (int)length, name);
    const OptionSpec *spec = option_find(option);
    if (!spec || (dot && (spec->type != OPTION_FILES || !dot[1])) || (data && spec->type != OPTION_FILE))
        return (FieldName){0};
    return (FieldName){spec, dot ? dot + 1 : NULL, data};
}

bool field_takes_files(const char *name) {
    const OptionSpec *spec = field_name_parse(name).spec;
    return spec && !spec->local && (spec->type == OPTION_FILE || spec->type == OPTION_FILES);
}

const json_t *fields_find(const json_t *fields, const char *option) {
    for (size_t i = 0; i < json_array_size(fields); i++)
        if (strcmp(member_text(json_array_get(fields, i), "name"), option) == 0)
            return json_array_get(fields, i);
    return NULL;
}

static bool path_stays_inside(const char *path) {
    for (size_t length;; path += length + 1) {
        length = strcspn(path, "/");
        if (length > NAME_MAX || (length <= 2 && strspn(path, ".") == length))
            return false;
        if (!path[length])
            return true;
    }
}

/* External data must lie exactly where the model says. Any other name is only a label, and is mended. */
static Status file_name_settle(const FieldName *field, const char *given, Text *name, Error *err) {
    if (field->external_data) {
        while (strncmp(given, "./", 2) == 0)
            given += 2;
        if (!path_stays_inside(given) || strlen(given) > LONGEST_FILE_NAME)
            return FAIL(err, ERR_INVALID,
                        "external data of '%s' needs the file name that the model gives, relative and within "
                        "its folder; not '%.200s'",
                        field->spec->name, given);
        text_add_utf8(name, given, strlen(given));
        return text_status(name, err);
    }
    for (const char *at = given; *at; at++)
        if (*at == '/' || *at == '\\')
            given = at + 1;
    text_add_utf8(name, given, strlen(given));
    if (!path_stays_inside(text_string(name))) {
        text_clear(name);
        text_add(name, field->spec->name);
    }
    for (size_t i = 0; i < name->length; i++)
        if (name->bytes[i] == '=' || (unsigned char)name->bytes[i] < ' ')
            name->bytes[i] = '_';
    return text_status(name, err);
}

static Status reference_parse(const Part *part, Digest *digest, const char **file_name, Error *err) {
    const char *text = text_string(&part->text);
    size_t end = strlen("sha256:") + DIGEST_LENGTH;
    if (strncmp(text, "sha256:", 7) != 0 || !digest_parse(text + 7, digest) ||
        (text[end] && text[end] != '/'))
        return FAIL(
            err, ERR_INVALID,
            "the field '%.80s' must be an uploaded file (with curl, -F %.80s=@FILE), or sha256:HEX for "
            "a stored one",
            part->name, part->name);
    *file_name = text[end] ? text + end + 1 : "";
    return OK;
}

static bool fields_have_model(const json_t *fields, const char *option) {
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i);
        if (strcmp(member_text(field, "name"), option) == 0 && !json_object_get(field, "external_data"))
            return true;
    }
    return false;
}

static Status file_read(json_t *fields, FieldName field, const Part *part, Error *err) {
    Digest digest = part->upload.digest;
    const char *given = part->file_name;
    if (!part->is_upload)
        TRY(reference_parse(part, &digest, &given, err));
    else if (!*given && !part->upload.size)
        return OK; /* a browser's file input that was left empty */
    if (field.spec->type == OPTION_FILE && !field.external_data &&
        fields_have_model(fields, field.spec->name)) {
        if (!*given || path_ends_with(given, ".onnx"))
            return FAIL(err, ERR_INVALID,
                        "the form has two models as '%s'; further parts are its external data",
                        field.spec->name);
        field.external_data = true;
    }
    LOCAL_TEXT(name);
    TRY(file_name_settle(&field, given, &name, err));
    json_t *entry = json_pack("{s:s, s:s, s:s}", "name", field.spec->name, "sha256", digest.hex, "file_name",
                              text_string(&name));
    TRY(json_push(fields, entry, err));
    if (field.tensor)
        TRY(json_put(entry, "tensor", json_text(field.tensor), err));
    if (field.external_data)
        TRY(json_put(entry, "external_data", json_true(), err));
    return part->is_upload ? json_put(entry, "size", json_integer(part->upload.size), err) : OK;
}

static Status label_read(json_t *labels, const char *text, Error *err) {
    const char *equals = strchr(text, '=');
    TRY(name_check("a label", text, err));
    if (equals == text || !*text)
        return FAIL(err, ERR_INVALID, "a label must be KEY=VALUE or KEY, not '%s'", text);
    if (json_object_setn_new(labels, text, strcspn(text, "="), json_string(equals ? equals + 1 : "")) != 0)
        return FAIL_MEMORY(err);
    if (json_object_size(labels) > MOST_LABELS)
        return FAIL(err, ERR_INVALID, "a run can have %d labels at most", MOST_LABELS);
    return OK;
}

/* The fields that are the service's own rather than options of the run. */
static const char **own_field(Submission *submission, const char *name) {
    const struct {
        const char *name, **place;
    } own[] = {{"kind", &submission->kind},
               {"project", &submission->project},
               {"branch", &submission->branch},
               {"commit", &submission->commit},
               {"baseline-name", &submission->baseline_name},
               {"baseline_name", &submission->baseline_name}};
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (strcmp(name, own[i].name) == 0)
            return own[i].place;
    return NULL;
}

static Status part_read(Call *call, Submission *submission, const Part *part) {
    Error *err = call->err;
    const char *value = text_string(&part->text), **own = own_field(submission, part->name);
    FieldName field = field_name_parse(part->name);
    if (field_takes_files(part->name))
        return file_read(submission->fields, field, part, err);
    if (!own && !field.spec && strcmp(part->name, "label") != 0)
        return FAIL(err, ERR_INVALID, "unknown form field '%.80s'; %s/openapi.json lists the fields",
                    part->name, call_base(call));
    if (strlen(value) != part->text.length)
        return FAIL(err, ERR_INVALID, "the field '%s' holds a NUL; it takes text", part->name);
    if (own) {
        /* CI systems pass variables that may be empty. */
        *own = *value ? value : NULL;
        return name_check(part->name, value, err);
    }
    if (!field.spec)
        return label_read(submission->labels, value, err);
    if (field.spec->local)
        return FAIL(err, ERR_INVALID, "the option '%s' is only for the command line", field.spec->name);
    return json_push(submission->fields,
                     json_pack("{s:s, s:o}", "name", field.spec->name, "value", json_text(value)), err);
}

Status submission_read(Call *call, Submission *submission) {
    *submission = (Submission){.labels = json_object(), .fields = json_array()};
    if (!submission->labels || !submission->fields)
        return FAIL_MEMORY(call->err);
    VEC_EACH (part, &call->form.parts)
        TRY(part_read(call, submission, part));
    return OK;
}

void submission_free(Submission *submission) {
    json_decref(submission->labels);
    json_decref(submission->fields);
}

Status fields_resolve(Call *call, Txn *txn, json_t *fields) {
    for (size_t i = 0; i < json_array_size(fields); i++) {
        json_t *field = json_array_get(fields, i);
        const char *sha256 = member_text(field, "sha256");
        if (!sha256 || json_object_get(field, "size"))
            continue;
        int64_t size;
        TRY(blob_size(txn, sha256, access_scope(call), &size));
        if (size < 0)
            return REFUSE(call->request, 422,
                          "'%s' names sha256:%s, which is not stored; PUT it to %s/v1/blobs/ first",
                          member_text(field, "name"), sha256, call_base(call));
        TRY(json_put(field, "size", json_integer(size), call->err));
    }
    return OK;
}

Status fields_inherit(json_t *fields, const json_t *saved, Error *err) {
    json_auto_t *merged = json_array(), *given = json_object();
    for (size_t i = 0; i < json_array_size(fields); i++)
        TRY(json_put(given, member_text(json_array_get(fields, i), "name"), json_true(), err));
    for (size_t i = 0; i < json_array_size(saved); i++) {
        json_t *field = json_array_get(saved, i);
        if (!json_object_get(given, member_text(field, "name")))
            TRY(json_push(merged, json_incref(field), err));
    }
    if (json_array_extend(merged, fields) || json_array_clear(fields) || json_array_extend(fields, merged))
        return FAIL_MEMORY(err);
    return OK;
}

Status fields_check(Call *call, const char *kind, const json_t *fields, Rendering *rendering) {
    const Config *config = call->service->config;
    json_auto_t *description = NULL;
    CLEANUP(options_free) Options options = {0};
    if (!job_kind_find(kind, &options.kind))
        return REFUSE(call->request, 400, "'kind' must be compare, fix, check, trace or einsum, not '%s'",
                      kind);
    TRY(job_describe(kind, fields, &description, call->err));
    if (job_options(description, &options, call->err) != OK)
        return REFUSE(call->request, call->err->status == ERR_MEMORY ? 503 : 400, "%s", call->err->message);
    if (options.memory_limit > config->memory_limit)
        return REFUSE(call->request, 400,
                      "memory-limit may lower this server's limit of %lld MiB, but not raise it",
                      (long long)(config->memory_limit >> 20));
    if (options.time_limit > config->time_limit)
        return REFUSE(call->request, 400,
                      "time-limit may lower this server's limit of %g s, but not raise it",
                      config->time_limit);
    *rendering = (Rendering){options.format, (int)options.column_size, options.verbose};
    return OK;
}

Status form_store_uploads(Form *form, Txn *txn, const char *project) {
    VEC_EACH (part, &form->parts)
        if (part->is_upload)
            TRY(blob_add(txn, &part->upload, project));
    return OK;
}
