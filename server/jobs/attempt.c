#include "jobs/attempt.h"

#include <string.h>

#include "base/checked.h"
#include "jobs/job.h"
#include "store/digest.h"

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

static Status attempt_work(Attempt *attempt, json_t *description, json_t **head, Error *err) {
    Launch launch = {attempt->folder.text, attempt->config->worker_launcher, .watch = attempt->watch};
    /* A name of its own for each attempt, so that a worker that outlived a crash cannot write into it. */
    char name[17];
    TRY(random_hex(name, sizeof name - 1, err));
    attempt->folder = path_of("%s/jobs/%s", attempt->store->folder.text, name);
    TRY(limits_settle(attempt->config, description, &launch, err));
    TRY(job_make_folder(description, attempt->store, attempt->folder.text, err));
    TRY(process_run(&launch, err));
    return job_read_head(attempt->folder.text, head, err);
}

static Status run_describe(Storage *store, const RunRecord *run, json_t **description, Error *err) {
    json_auto_t *fields = NULL;
    READ_TXN(txn, store, err);
    TRY(run_read_fields(&txn, run->seq, &fields));
    return job_describe(run->kind, fields, description, err);
}

Status attempt_run(Attempt *attempt, const RunRecord *run, json_t **head, bool *ended, Error *err) {
    json_auto_t *description = NULL;
    TRY(run_describe(attempt->store, run, &description, err));
    TRY(attempt_work(attempt, description, head, err));
    int fd = job_open_output(attempt->folder.text, JOB_ROWS);
    CLEANUP(stream_close) FILE *rows = fd < 0 ? NULL : fdopen(fd, "r");
    if (!rows)
        return FAIL(err, ERR_INVALID, "the worker left no rows");
    WRITE_TXN(txn, attempt->store, err);
    TRY(run_end(&txn, run->seq, *head, rows, ended));
    return txn_commit(&txn);
}

Status attempt_product(Attempt *attempt, json_t *description, const char *product, int *fd, Error *err) {
    json_auto_t *head = NULL;
    TRY(attempt_work(attempt, description, &head, err));
    if (strcmp(member_text(head, "state"), "done") != 0)
        return FAIL(err, ERR_INVALID, "%s", member_text(head, "summary") ?: "the worker failed");
    *fd = job_open_output(attempt->folder.text, product);
    return *fd >= 0 ? OK : FAIL(err, ERR_INVALID, "the run ended without making it");
}

void attempt_clear(Attempt *attempt) {
    if (attempt->folder.text[0])
        disk_remove(attempt->folder.text);
    attempt->folder.text[0] = 0;
}
