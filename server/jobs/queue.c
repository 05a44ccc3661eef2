#include "jobs/queue.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/links.h"
#include "jobs/attempt.h"
#include "jobs/job.h"
#include "jobs/turns.h"
#include "store/history.h"
#include "watch/log.h"

enum { MOST_DOWNLOADS_WAITING = 64, RENDERERS = 2, EINSUM_PATIENCE_SECONDS = 30 };

/* A job that has a place, or waits for one. A run's is on the heap, and a download's on its client's stack.
 */
typedef struct Job {
    Ticket ticket; /* first, so that a ticket is its job */
    Queue *queue;
    Turns *turns;
    RunRecord run; /* that it does, or makes a download of */
    Client client; /* of a download */
    atomic_bool withdrawn;
    char phase[64];
    double share;
} Job;

typedef struct Waiter {
    struct Waiter *next;
    int64_t seq;
    bool ended;
    pthread_cond_t woken;
} Waiter;

struct Queue {
    const Config *config;
    Storage *store;
    Meters *meters;
    VEC(pthread_t) runners;
    pthread_mutex_t listing; /* over the next */
    int64_t last_listed;     /* no queued run up to this one lacks a job */

    pthread_mutex_t lock; /* over all below, and over the lists' items */
    pthread_cond_t changed;
    Turns workers, renderers; /* apart, so that reading a report never waits for a run */
    Waiter *waiters;
    bool draining, stopped;
};

static void wait_briefly(Queue *queue, pthread_cond_t *condition, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += (long)(MIN(seconds, 0.999) * 1e9);
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_cond_timedwait(condition, &queue->lock, &until);
}

static bool job_is_wanted(const Job *job) {
    return !job->withdrawn && (!job->ticket.is_download || !job->client.is_gone(job->client.context));
}

/* With the lock held, as is the next. */
static void place_take(Job *job) {
    turns_seat(job->turns, &job->ticket);
    pthread_cond_broadcast(&job->queue->changed);
}

static void place_give_up(Job *job) {
    turns_leave(job->turns, &job->ticket);
    pthread_cond_broadcast(&job->queue->changed);
}

static void place_leave(Job *job, Attempt *attempt) {
    attempt_clear(attempt);
    HOLD(&job->queue->lock);
    place_give_up(job);
}

static bool job_watch(void *watcher, const char *phase, double share) {
    Job *job = watcher;
    HOLD(&job->queue->lock);
    if (phase) {
        snprintf(job->phase, sizeof job->phase, "%s", phase);
        job->share = share;
    }
    return job_is_wanted(job);
}

static Attempt attempt_at(Job *job) {
    return (Attempt){job->queue->config, job->queue->store, {job_watch, job}, &job->withdrawn};
}

static bool queue_has_stopped(Queue *queue) {
    HOLD(&queue->lock);
    return queue->stopped;
}

static Status run_give_up(Queue *queue, int64_t seq, const char *reason, bool *ended, Error *err) {
    bool stopped = queue_has_stopped(queue);
    WRITE_TXN(txn, queue->store, err);
    *ended = false;
    TRY(stopped ? run_requeue(&txn, seq) : run_abort(&txn, seq, "failed", reason, ended));
    return txn_commit(&txn);
}

/* On a full disk not even the failure can be stored, and it has to wait for room. */
static void run_fail(Job *job, const Error *cause, bool *ended) {
    char reason[sizeof cause->message + 1];
    snprintf(reason, sizeof reason, "%s.", cause->message);
    reason[0] = (char)toupper((unsigned char)reason[0]);
    Error err;
    while (run_give_up(job->queue, job->run.seq, reason, ended, &err) != OK) {
        *ended = false;
        log_failure("run_not_stored", &err);
        if (queue_has_stopped(job->queue))
            return;
        sleep(1);
    }
}

static Status summary_read(Storage *store, int64_t seq, json_t **summary, Error *err) {
    READ_TXN(txn, store, err);
    return history_read_summary(&txn, seq, summary);
}

static void run_tell_of(Queue *queue, const RunRecord *run, const char *level, double seconds) {
    json_auto_t *summary = NULL;
    (void)!summary_read(queue->store, run->seq, &summary, &(Error){0}); /* it may be deleted by now */
    bool done = strcmp(member_text(summary, "state") ?: "done", "done") == 0;
    meters_add(queue->meters, METER_RUNS_ENDED, done ? "state=\"done\"" : "state=\"failed\"", 1);
    meters_add(queue->meters, METER_RUN_SECONDS, "", seconds);
    log_event(level, "run_ended",
              json_pack("{s:s, s:s, s:f, s:O*}", "run", run->id, "state", done ? "done" : "failed", "seconds",
                        seconds, "summary", json_object_get(summary, "summary")));
    queue_tell_ended(queue, run->seq, false);
}

static void run_carry_out(Job *job, Attempt *attempt) {
    double started = clock_seconds();
    bool ended = false, disturbed = job->ticket.alone_until && !job->ticket.alone;
    Error err;
    Status status =
        attempt_run(attempt, &job->run,
                    disturbed ? "The server was busy, so other runs may have disturbed these timings." : NULL,
                    &ended, &err);
    if (status != OK) {
        attempt_clear(attempt);
        run_fail(job, &err, &ended);
    }
    if (ended)
        run_tell_of(job->queue, &job->run, status == OK ? "info" : "warning", clock_seconds() - started);
}

static Status run_mark_started(Storage *store, int64_t seq, bool *started, Error *err) {
    WRITE_TXN(txn, store, err);
    TRY(run_start(&txn, seq, started));
    return txn_commit(&txn);
}

/* False if it is no longer queued. On a full disk it has to wait for room. */
static bool run_claim(Job *job) {
    for (Error err; !job->withdrawn; sleep(1)) {
        bool started;
        if (run_mark_started(job->queue->store, job->run.seq, &started, &err) == OK)
            return started;
        log_failure("run_not_started", &err);
    }
    return false;
}

/* NULL once the queue drains. */
static Job *run_take_next(Queue *queue) {
    HOLD(&queue->lock);
    for (; !queue->draining; wait_briefly(queue, &queue->changed, 1)) {
        Job *job = (Job *)turns_next(&queue->workers);
        if (job && !job->ticket.is_download) {
            place_take(job);
            return job;
        }
    }
    return NULL;
}

static void *runner_work(void *queue) {
    for (Job *job; (job = run_take_next(queue)); free(job)) {
        Attempt attempt = attempt_at(job);
        if (run_claim(job))
            run_carry_out(job, &attempt);
        place_leave(job, &attempt);
    }
    return NULL;
}

static Status run_list(Queue *queue, const RunRecord *run, Error *err) {
    Job *job = malloc(sizeof *job);
    if (!job)
        return FAIL_MEMORY(err);
    *job = (Job){.queue = queue, .turns = &queue->workers, .run = *run, .phase = "starting"};
    if (strcmp(run->kind, "einsum") == 0)
        job->ticket.alone_until = clock_seconds() + EINSUM_PATIENCE_SECONDS;
    HOLD(&queue->lock);
    Status status = turns_join(&queue->workers, &job->ticket, run->project, err);
    if (status != OK)
        free(job);
    pthread_cond_broadcast(&queue->changed);
    return status;
}

static Status runs_list_new(Queue *queue, Error *err) {
    HOLD(&queue->listing);
    READ_TXN(txn, queue->store, err);
    for (RunRecord run;; queue->last_listed = run.seq) {
        TRY(run_find_queued_after(&txn, queue->last_listed, &run));
        if (!run.seq)
            return OK;
        TRY(run_list(queue, &run, err));
    }
}

Status queue_open(const Config *config, Storage *store, Meters *meters, Queue **opened, Error *err) {
    Queue *queue = *opened = malloc(sizeof *queue);
    if (!queue)
        return FAIL_MEMORY(err);
    *queue = (Queue){config,
                     store,
                     meters,
                     .workers.places = config->workers,
                     .renderers.places = RENDERERS,
                     .listing = PTHREAD_MUTEX_INITIALIZER,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER};
    TRY(runs_recover(store, err));
    TRY(runs_list_new(queue, err));
    TRY(vec_reserve(&queue->runners, (size_t)config->workers, err));
    for (; queue->runners.count < (size_t)config->workers; queue->runners.count++)
        if (pthread_create(&queue->runners.items[queue->runners.count], NULL, runner_work, queue) != 0)
            return FAIL(err, ERR_MEMORY, "cannot start a thread");
    return OK;
}

bool queue_drain(Queue *queue) {
    HOLD(&queue->lock);
    queue->draining = true;
    pthread_cond_broadcast(&queue->changed);
    return !queue->workers.taken;
}

static void waiters_release(Queue *queue) {
    HOLD(&queue->lock);
    queue->stopped = true;
    for (Ticket *ticket = queue->workers.tickets; ticket; ticket = ticket->next)
        ((Job *)ticket)->withdrawn = true;
    for (Waiter *waiter = queue->waiters; waiter; waiter = waiter->next)
        pthread_cond_signal(&waiter->woken);
}

void queue_stop(Queue *queue) {
    queue_drain(queue);
    waiters_release(queue);
    while (queue->runners.count)
        pthread_join(queue->runners.items[--queue->runners.count], NULL);
}

void queue_close(Queue *queue) {
    if (!queue)
        return;
    queue_stop(queue);
    for (Job *job; (job = (Job *)queue->workers.tickets); free(job))
        turns_leave(&queue->workers, &job->ticket);
    vec_free(&queue->runners);
    free(queue);
}

void queue_tell_added(Queue *queue) {
    Error err;
    if (runs_list_new(queue, &err) != OK)
        log_failure("run_not_queued", &err);
}

void queue_tell_ended(Queue *queue, int64_t seq, bool deleted) {
    HOLD(&queue->lock);
    for (Ticket *ticket = queue->workers.tickets, *next; ticket; ticket = next) {
        Job *job = (Job *)ticket;
        next = ticket->next;
        if (job->run.seq != seq || (ticket->is_download && !deleted))
            continue;
        job->withdrawn = true;
        if (!ticket->seated && !ticket->is_download) {
            place_give_up(job);
            free(job);
        }
    }
    pthread_cond_broadcast(&queue->changed);
    for (Waiter *waiter = queue->waiters; waiter; waiter = waiter->next)
        if (waiter->seq == seq) {
            waiter->ended = true;
            pthread_cond_signal(&waiter->woken);
        }
}

json_t *queue_progress(Queue *queue, int64_t seq) {
    HOLD(&queue->lock);
    for (const Job *job = (Job *)queue->workers.tickets; job; job = (Job *)job->ticket.next)
        if (job->run.seq == seq && job->ticket.seated)
            return json_pack("{s:o, s:f}", "phase", json_text(job->phase), "share", job->share);
    return NULL;
}

static Status run_look_up(Storage *store, const char *id, RunRecord *run, Error *err) {
    READ_TXN(txn, store, err);
    return run_find(&txn, id, NULL, run);
}

Status queue_wait(Queue *queue, const char *id, double seconds, Client client, Error *err) {
    double deadline = clock_seconds() + seconds;
    RunRecord run;
    TRY(run_look_up(queue->store, id, &run, err));
    if (!run.seq || run.ended)
        return OK;
    pthread_mutex_lock(&queue->lock);
    Waiter waiter = {queue->waiters, run.seq, .woken = PTHREAD_COND_INITIALIZER};
    queue->waiters = &waiter;
    pthread_mutex_unlock(&queue->lock);

    /* It may have ended just before the waiter was listed. */
    Status status = run_look_up(queue->store, id, &run, err);
    HOLD(&queue->lock);
    waiter.ended |= status != OK || !run.seq || run.ended;
    for (double left; !waiter.ended && !queue->stopped && (left = deadline - clock_seconds()) > 0 &&
                      !client.is_gone(client.context);)
        wait_briefly(queue, &waiter.woken, left);
    UNLINK(queue->waiters, &waiter);
    pthread_cond_destroy(&waiter.woken);
    return status;
}

/* With the lock held. */
static Status download_await_turn(Job *job, Error *err) {
    Queue *queue = job->queue;
    if (turns_count_downloads(job->turns, &job->ticket) > MOST_DOWNLOADS_WAITING)
        return FAIL(err, ERR_UNSUPPORTED, "%d downloads are waiting for a worker already; try again shortly",
                    MOST_DOWNLOADS_WAITING);
    for (; job_is_wanted(job); wait_briefly(queue, &queue->changed, 1)) {
        if (queue->draining && job->turns == &queue->workers)
            return FAIL(err, ERR_UNSUPPORTED, "the server is stopping; try again shortly");
        if (turns_next(job->turns) == &job->ticket)
            return OK;
    }
    return FAIL(err, ERR_INVALID, "it is no longer wanted");
}

static Status download_seat(Job *job, Error *err) {
    HOLD(&job->queue->lock);
    TRY(turns_join(job->turns, &job->ticket, job->run.project, err));
    Status status = download_await_turn(job, err);
    (status == OK ? place_take : place_give_up)(job);
    return status;
}

Status queue_make_product(Queue *queue, const RunRecord *run, json_t *description, Client client, int *fd,
                          Error *err) {
    Job job = {{.is_download = true}, queue, &queue->workers, *run, client};
    TRY(download_seat(&job, err));
    Attempt attempt = attempt_at(&job);
    Status status = attempt_product(&attempt, description, fd, err);
    place_leave(&job, &attempt);
    return status;
}

Status queue_render(Queue *queue, const RunRecord *run, StoredReport *report, const Rendering *how,
                    Client client, int *fd, Error *err) {
    Job job = {{.is_download = true}, queue, &queue->renderers, *run, client};
    TRY(download_seat(&job, err));
    Attempt attempt = attempt_at(&job);
    Status status = attempt_rendering(&attempt, report, how, fd, err);
    place_leave(&job, &attempt);
    return status;
}
