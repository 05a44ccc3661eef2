#include "jobs/attempt.h"

#include <string.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "jobs/job.h"
#include "store/blobs.h"

/* A request's own limit counts only where it is lower, even if the server's has dropped since. */
#define LOWER(asked, most) ((asked) > 0 ? MIN(asked, most) : (most))

static Status limits_settle(const Config *config, json_t *description, Launch *launch, Error *err) {
    CLEANUP(options_free) Options asked;
    TRY(job_options(description, &asked, err));
    launch->threads = LOWER(asked.threads, config->threads);
    launch->memory_limit = LOWER(asked.memory_limit, config->memory_limit);
    launch->time_limit = LOWER(asked.time_limit, config->time_limit);
    launch->max_scratch = config->max_scratch;
    TRY(json_put(description, JOB_MAX_SCRATCH, json_integer(config->max_scratch), err));
    TRY(job_set(description, "threads", json_textf("%lld", (long long)launch->threads), err));
    TRY(job_set(description, "memory-limit", json_textf("%lld", (long long)launch->memory_limit), err));
    return job_set(description, "time-limit", json_textf("%.15g", launch->time_limit), err);
}

/* Workers trust their files, and one flipped bit in a weight would give a wrong verdict. */
static Status files_inspect(Attempt *attempt, const json_t *description, Error *err) {
    const char *name;
    json_t *file;
    json_object_foreach (json_object_get(description, "files"), name, file) {
        const char *sha256 = json_string_value(file);
        bool sound;
        TRY(blob_inspect(attempt->store, sha256, attempt->withdrawn, &sound, err));
        if (!sound)
            return FAIL(err, ERR_INVALID,
                        "the server's copy of '%s' (sha256:%s) is damaged or missing; upload that file again",
                        name, sha256);
    }
    return OK;
}

/* A name of its own for each attempt, so that a worker that outlived a crash cannot write into it. */
static Status folder_prepare(Attempt *attempt, const json_t *description, Error *err) {
    char name[17];
    TRY(random_hex(name, sizeof name - 1, err));
    attempt->folder = path_of("%s/jobs/%s", attempt->store->folder.text, name);
    TRY(files_inspect(attempt, description, err));
    return job_make_folder(description, attempt->store, attempt->folder.text, err);
}

static Status attempt_work(Attempt *attempt, json_t *description, Error *err) {
    Launch launch = {attempt->folder.text, attempt->config->worker_launcher, .watch = attempt->watch};
    TRY(limits_settle(attempt->config, description, &launch, err));
    TRY(folder_prepare(attempt, description, err));
    return process_run(&launch, err);
}

static FILE *output_open(const Attempt *attempt, const char *name) {
    int fd = job_open_output(attempt->folder.text, name);
    return fd < 0 ? NULL : fdopen(fd, "r");
}

static Status run_describe(Storage *store, const RunRecord *run, json_t **description, Error *err) {
    json_auto_t *fields = NULL;
    READ_TXN(txn, store, err);
    TRY(run_read_fields(&txn, run->seq, &fields));
    return job_describe(run->kind, fields, description, err);
}

/* The file that a fix wrote and verified, on its way into the store. */
typedef struct Written {
    const Storage *store;
    Upload upload;
    const char *file_name; /* NULL if there is none */
} Written;

static void written_discard(Written *written) {
    upload_discard(&written->upload, written->store);
}

/* It is copied, since a stored file must be out of every worker's reach. */
static Status written_take(const Attempt *attempt, Written *written, Error *err) {
    CLEANUP(stream_close) FILE *file = output_open(attempt, JOB_MODEL);
    char piece[1 << 14];
    struct stat info;
    if (!file)
        return OK;
    if (fstat(fileno(file), &info) != 0 ||
        storage_free_space(attempt->store) - info.st_size < attempt->config->min_free)
        return FAIL(err, ERR_LIMIT, "the server's disk is too full to keep the fixed model");
    TRY(upload_open(&written->upload, attempt->store, err));
    for (size_t length; (length = fread(piece, 1, sizeof piece, file));) {
        if (!written->file_name)
            written->file_name = length >= 4 && !memcmp(piece, "PK\3\4", 4) ? "fixed.zip" : "fixed.onnx";
        TRY(upload_write(&written->upload, piece, length, err));
    }
    return ferror(file) ? disk_failure("read the fixed model", err)
                        : upload_finish(&written->upload, attempt->store, err);
}

Status attempt_run(Attempt *attempt, const RunRecord *run, const char *warning, bool *ended, Error *err) {
    json_auto_t *description = NULL;
    TRY(run_describe(attempt->store, run, &description, err));
    TRY(json_put(description, JOB_WARNING, json_text(warning), err));
    TRY(attempt_work(attempt, description, err));
    CLEANUP(stream_close) FILE *head = output_open(attempt, JOB_HEAD), *rows = output_open(attempt, JOB_ROWS);
    if (!head || !rows)
        return FAIL(err, ERR_INVALID, "the worker left no report");
    CLEANUP(written_discard) Written written = {attempt->store};
    if (strcmp(run->kind, "fix") == 0)
        TRY(written_take(attempt, &written, err));
    WRITE_TXN(txn, attempt->store, err);
    TRY(run_end(&txn, run->seq, head, rows, ended));
    if (*ended && written.file_name)
        TRY(blob_add_made(&txn, &written.upload, written.file_name, run->project, run->seq));
    return txn_commit(&txn);
}

static Status product_open(const Attempt *attempt, const char *product, int *fd, Error *err) {
    CLEANUP(stream_close) FILE *refusal = output_open(attempt, JOB_REFUSAL);
    char reason[sizeof err->message] = "";
    if (refusal)
        return FAIL(err, ERR_INVALID, "%.*s", (int)fread(reason, 1, sizeof reason, refusal), reason);
    *fd = job_open_output(attempt->folder.text, product);
    return *fd >= 0 ? OK : FAIL(err, ERR_INVALID, "the run ended without making it");
}

Status attempt_product(Attempt *attempt, json_t *description, int *fd, Error *err) {
    TRY(attempt_work(attempt, description, err));
    return product_open(attempt, member_text(description, JOB_PRODUCT), fd, err);
}

static Status report_hand_over(const Attempt *attempt, StoredReport *report, Error *err) {
    CLEANUP(stream_close) FILE *head = fopen(path_of("%s/" JOB_STORED_HEAD, attempt->folder.text).text, "we");
    CLEANUP(stream_close) FILE *rows = fopen(path_of("%s/" JOB_STORED_ROWS, attempt->folder.text).text, "we");
    if (!head || !rows)
        return disk_failure("write a job", err);
    TRY(stored_write_json(report, false, head, err));
    TRY(stored_write_rows(report, rows, err));
    return fflush(rows) == 0 ? OK : disk_failure("write a job", err);
}

/* Never through the launcher, whose queue could keep a reader waiting for hours. */
Status attempt_rendering(Attempt *attempt, StoredReport *report, const Rendering *how, int *fd, Error *err) {
    const Config *config = attempt->config;
    enum { LEAST_SECONDS = 120 };
    Launch launch = {attempt->folder.text,
                     NULL,
                     1,
                     config->memory_limit,
                     config->max_scratch,
                     MAX(config->time_limit, LEAST_SECONDS),
                     attempt->watch};
    json_auto_t *description =
        json_pack("{s:[i, i, b], s:I}", JOB_RENDERING, (int)how->format, how->column_width, how->verbose,
                  JOB_MAX_SCRATCH, (json_int_t)config->max_scratch);
    TRY(folder_prepare(attempt, description, err));
    TRY(report_hand_over(attempt, report, err));
    TRY(process_run(&launch, err));
    return product_open(attempt, JOB_RENDERED, fd, err);
}

void attempt_clear(Attempt *attempt) {
    if (attempt->folder.text[0])
        disk_remove(attempt->folder.text);
    attempt->folder.text[0] = 0;
}
