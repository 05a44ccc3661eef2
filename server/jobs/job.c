#include "jobs/job.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "store/blobs.h"

const char *member_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

bool job_kind_find(const char *name, RunKind *kind) {
    for (*kind = 0; name && run_kind_names[*kind]; ++*kind)
        if (strcmp(name, run_kind_names[*kind]) == 0)
            return true;
    return false;
}

Status job_set(json_t *description, const char *option, json_t *value, Error *err) {
    return json_push(json_object_get(description, "options"), json_pack("[s, o]", option, value), err);
}

/* Files keep the names that the user knows, since reports show them. A model and its external data
 * share a folder; other files of one name go to "inputs", "inputs-2" and so on. `copies` counts them. */
static Status file_describe(json_t *description, const json_t *field, json_t *copies, Error *err) {
    json_t *files = json_object_get(description, "files");
    const char *option = member_text(field, "name"), *name = member_text(field, "file_name");
    const char *tensor = member_text(field, "tensor");
    const OptionSpec *spec = option_find(option);
    Path path = path_of("%s/%s", option, name);
    json_int_t copy = json_integer_value(json_object_get(copies, path.text)) + 1;
    TRY(json_put(copies, path.text, json_integer(copy), err));
    if (copy > 1) {
        if (!spec || spec->type != OPTION_FILES)
            return FAIL(err, ERR_INVALID, "two parts of '%s' have the file name '%s'", option, name);
        path = path_of("%s-%lld/%s", option, copy, name);
    }
    TRY(json_put(files, path.text, json_incref(json_object_get(field, "sha256")), err));
    if (json_is_true(json_object_get(field, "external_data")))
        return OK;
    return job_set(description, option,
                   json_textf("%s%s%s", tensor ? tensor : "", tensor ? "=" : "", path.text), err);
}

Status job_describe(const char *kind, const json_t *fields, json_t **description, Error *err) {
    *description = json_pack("{s:s, s:[], s:{}}", "kind", kind, "options", "files");
    json_auto_t *copies = json_object();
    if (!*description || !copies)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i);
        if (json_object_get(field, "sha256"))
            TRY(file_describe(*description, field, copies, err));
        else
            TRY(job_set(*description, member_text(field, "name"),
                        json_incref(json_object_get(field, "value")), err));
    }
    if (strcmp(kind, "fix") != 0)
        return OK;
    TRY(job_set(*description, "output", json_string(JOB_MODEL), err));
    return job_set(*description, "one-file", json_string("true"), err);
}

Status job_options(const json_t *description, Options *options, Error *err) {
    RunKind kind;
    *options = (Options){0};
    if (!job_kind_find(member_text(description, "kind"), &kind))
        return FAIL(err, ERR_INVALID, "the job is of no known kind");
    TRY(options_init(options, kind, err));
    const json_t *pairs = json_object_get(description, "options");
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const char *name, *value;
        if (json_unpack(json_array_get(pairs, i), "[ss]", &name, &value) != 0)
            return FAIL(err, ERR_INVALID, "the job has a malformed option");
        TRY(options_set(options, name, value, err));
    }
    return options_check(options, err);
}

static Status file_place(const char *blob, const char *folder, const char *name, Error *err) {
    Path path = path_of("%s/%s", folder, name);
    for (char *slash = path.text + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        if (mkdir(path.text, 0777) != 0 && errno != EEXIST)
            return disk_failure("make a job's folder", err);
        *slash = '/';
    }
    /* Some shared file systems have no hard links. */
    return link(blob, path.text) == 0 ? OK : disk_copy(blob, path.text, err);
}

Status job_make_folder(const json_t *description, const Storage *store, const char *folder, Error *err) {
    if (mkdir(folder, 0777) != 0 || mkdir(path_of("%s/" JOB_OUT, folder).text, 0777) != 0)
        return disk_failure("make a job's folder", err);
    const char *name;
    json_t *sha256;
    json_object_foreach (json_object_get(description, "files"), name, sha256) {
        TRY_IN(err,
               file_place(blob_path(store->folder.text, json_string_value(sha256)).text, folder, name, err),
               "'%s'", name);
    }
    LOCAL_STRING(text) = json_compact(description);
    if (!text)
        return FAIL_MEMORY(err);
    CLEANUP(descriptor_close)
    int fd = open(path_of("%s/" JOB_FILE, folder).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    return fd >= 0 ? disk_write(fd, text, strlen(text), err) : disk_failure("write a job", err);
}

int job_open_output(const char *folder, const char *name) {
    int fd = open(path_of("%s/%s", folder, name).text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct stat info;
    if (fd >= 0 && (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode)))
        descriptor_close(&fd);
    return fd;
}
