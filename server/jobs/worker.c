#include "jobs/worker.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "backends/onnxruntime.h"
#include "base/platform.h"
#include "jobs/job.h"
#include "jobs/recheck.h"
#include "jobs/sandbox.h"
#include "report/render.h"
#include "runs/run.h"
#include "tensor/gemm.h"

enum { BEAT_MICROSECONDS = 100000 };

/* Outlives worker_work, as the thread that reads it does. */
static struct {
    pthread_mutex_t lock;
    char phase[64];
    double share;
} progress = {PTHREAD_MUTEX_INITIALIZER, "starting"};

static void progress_tell(void *listener, const char *phase, double share) {
    (void)listener;
    pthread_mutex_lock(&progress.lock);
    snprintf(progress.phase, sizeof progress.phase, "%s", phase);
    progress.share = share;
    pthread_mutex_unlock(&progress.lock);
}

/* Reports progress, and ends the process once nobody listens or the job is withdrawn. That works
 * through any launcher and across machines, where a parent's death signal would not. */
static void *heart_beat(void *unused) {
    for (;;) {
        char line[128];
        pthread_mutex_lock(&progress.lock);
        int length = snprintf(line, sizeof line, JOB_PROGRESS "%.3g %s\n", progress.share, progress.phase);
        pthread_mutex_unlock(&progress.lock);
        if (write(STDOUT_FILENO, line, (size_t)length) < 0 || access(JOB_FILE, F_OK) != 0)
            _exit(2);
        usleep(BEAT_MICROSECONDS);
    }
    return unused;
}

/* The run keeps its tensors within the limit by itself, and says so clearly. This is the backstop for
 * all else, with room for the report and for each thread's stack and OpenBLAS buffer. */
static void memory_restrict(const Options *options) {
    rlim_t tensors = (rlim_t)options->memory_limit;
    rlim_t most = tensors + tensors / 4 + ((256 + 160 * (rlim_t)options->threads) << 20);
    if (tensors && options->threads && !SANITIZED)
        setrlimit(RLIMIT_DATA, &(struct rlimit){most, most});
}

/* The daemon weighs all the files only now and then. One byte too many is let through for it to find. */
static void files_restrict(int64_t max_scratch) {
    rlim_t most = (rlim_t)max_scratch + 1;
    if (max_scratch > 0)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){most, most});
}

/* When the machine is short of memory or time, the daemon should be the last to suffer. */
static void priority_lower(void) {
    CLEANUP(stream_close) FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (score)
        fputs("800", score);
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 5);
}

/* Does what the limits and the sandbox would forbid later. */
static Status libraries_prepare(const Options *options, Error *err) {
    CLEANUP(ctx_close) Ctx cx;
    const char *version;
    if (ctx_open(&cx, (int)options->threads, 0) != OK)
        return FAIL(err, cx.err.status, "%s", cx.err.message);
    gemm_warm_up(&cx);
    LOCAL_TEXT(library);
    if (onnxruntime_package(&library))
        setenv("LOCKSTEP_ONNXRUNTIME", text_string(&library), 0);
    /* If it is missing, the run will find that again and report it. */
    if (options->against == AGAINST_ONNXRUNTIME || options->runtime == RUNTIME_ONNXRUNTIME)
        (void)!onnxruntime_version(&cx, &version);
    return OK;
}

/* `options` is NULL for a job that does no run. */
static Status process_confine(const Options *options, Error *err) {
    prctl(PR_SET_NAME, "lockstep-worker");
    setenv("TMPDIR", JOB_OUT, 1);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    priority_lower();
    if (options) {
        TRY(libraries_prepare(options, err));
        memory_restrict(options);
    }
    TRY(sandbox_enter(JOB_OUT, err));

    pthread_t heart;
    if (pthread_create(&heart, NULL, heart_beat, NULL) != 0)
        return FAIL(err, ERR_MEMORY, "cannot start a thread");
    pthread_detach(heart);
    return OK;
}

/* Writes JSON values, one a line: first `head` unless it is NULL, then any rows. */
static Status lines_write(const char *path, const json_t *head, RowSource *rows, Error *err) {
    CLEANUP(stream_close) FILE *file = fopen(path, "we");
    bool written = file && (!head || json_dumpf(head, file, JSON_COMPACT) == 0);
    while (written && rows) {
        json_auto_t *row = NULL;
        TRY(rows->next(rows, &row, err));
        if (!row)
            break;
        written = json_dumpf(row, file, JSON_COMPACT) == 0 && fputc('\n', file) != EOF;
    }
    return written && fflush(file) == 0 ? OK : disk_failure("write the report", err);
}

static Status product_judge(const json_t *description, const Run *run, Error *err) {
    const char *reason = member_text(run->report.head, "error");
    Error mismatch;
    if (!reason && recheck_product(description, run->options->culprit, run->report.head, &mismatch) != OK)
        reason = mismatch.message;
    return reason ? file_write(JOB_REFUSAL, reason, strlen(reason), err) : OK;
}

static Status run_and_report(const json_t *description, const Options *options, Error *err) {
    CLEANUP(run_close) Run run;
    if (run_execute(&run, options, (Progress){progress_tell}) != OK) {
        *err = run.context.err;
        return err->status;
    }
    if (member_text(description, JOB_PRODUCT))
        return product_judge(description, &run, err);
    if (member_text(description, JOB_WARNING))
        TRY(report_warn(&run.report, err, "%s", member_text(description, JOB_WARNING)));
    progress_tell(NULL, "reporting", 0);
    RowSource rows = report_rows(run.cx, &run.report);
    TRY(lines_write(JOB_ROWS, NULL, &rows, err));
    return lines_write(JOB_HEAD, run.report.head, NULL, err);
}

static Status line_next(void *rest, Bytes *line, Error *err) {
    (void)err;
    *line = line_take(rest);
    return OK;
}

static Status stored_report_render(const json_t *rendering, Error *err) {
    int format, width, verbose;
    if (json_unpack((json_t *)rendering, "[iib]", &format, &width, &verbose) != 0 || format < 0 ||
        format > FORMAT_HTML)
        return FAIL(err, ERR_INVALID, "the job has a malformed rendering");
    TRY(process_confine(NULL, err));
    CLEANUP(file_unmap) Bytes head = {0}, rows = {0};
    TRY(file_map(JOB_STORED_HEAD, &head, err));
    TRY(file_map(JOB_STORED_ROWS, &rows, err));
    CLEANUP(stream_close) FILE *out = fopen(JOB_RENDERED, "we");
    Bytes rest = rows;
    return out ? report_render_stored(head, &(TextSource){line_next, &rest},
                                      &(Rendering){format, width, verbose}, out, err)
               : disk_failure("write the report", err);
}

Status worker_work(const char *folder, Error *err) {
    if (chdir(folder) != 0)
        return FAIL(err, ERR_IO, "cannot enter the job folder '%s': %s", folder, strerror(errno));
    json_error_t fault;
    json_auto_t *description = json_load_file(JOB_FILE, 0, &fault);
    if (!description)
        return FAIL(err, ERR_INVALID, "'%s' is not a job folder: %s", folder, fault.text);
    files_restrict(json_integer_value(json_object_get(description, JOB_MAX_SCRATCH)));
    if (json_object_get(description, JOB_RENDERING))
        return stored_report_render(json_object_get(description, JOB_RENDERING), err);
    CLEANUP(options_free) Options options;
    TRY(job_options(description, &options, err));
    TRY(process_confine(&options, err));
    return run_and_report(description, &options, err);
}
