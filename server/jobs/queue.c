#include "jobs/queue.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/file.h"
#include "jobs/attempt.h"
#include "jobs/job.h"
#include "watch/log.h"

enum { MOST_PRODUCTS_WAITING = 64 };

/* A job that holds one of the pool's places. */
typedef struct Job {
    struct Job *next;
    Queue *queue;
    int64_t seq;   /* 0 for a product */
    Client client; /* of a product */
    bool alone, withdrawn;
    Attempt attempt;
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
    pthread_mutex_t turn; /* held by the runner that takes the next run, so that none overtakes it */

    pthread_mutex_t lock; /* over all below, and over the lists' items */
    pthread_cond_t changed;
    Job *jobs, *next_run; /* the second waits for a place */
    Waiter *waiters;
    int products_waiting;
    bool added, draining, stopped;
};

static void mutex_release(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}

#define HOLD(mutex)                                                                                          \
    CLEANUP(mutex_release) __attribute__((unused)) pthread_mutex_t *held = (pthread_mutex_lock(mutex), mutex)

#define UNLINK(head, item)                                                                                   \
    for (__typeof__(item) *link = &(head); *link; link = &(*link)->next)                                     \
        if (*link == (item)) {                                                                               \
            *link = (item)->next;                                                                            \
            break;                                                                                           \
        }

static void wait_briefly(Queue *queue, pthread_cond_t *condition, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += (long)(MIN(seconds, 0.999) * 1e9);
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_cond_timedwait(condition, &queue->lock, &until);
}

static bool job_is_wanted(const Job *job) {
    return !job->withdrawn && !job->queue->stopped && (job->seq || !job->client.is_gone(job->client.context));
}

static bool place_is_free(const Queue *queue, const Job *job) {
    int64_t busy = 0;
    for (const Job *other = queue->jobs; other; other = other->next, busy++)
        if (other->alone || job->alone)
            return false;
    return busy < queue->config->workers && (!job->seq || !queue->products_waiting);
}

/* With the lock held. False if the job should not start after all. */
static bool place_take(Queue *queue, Job *job) {
    while (!queue->draining && job_is_wanted(job)) {
        if (place_is_free(queue, job)) {
            job->next = queue->jobs;
            queue->jobs = job;
            return true;
        }
        wait_briefly(queue, &queue->changed, 1);
    }
    return false;
}

static void place_leave(Queue *queue, Job *job) {
    attempt_clear(&job->attempt);
    HOLD(&queue->lock);
    UNLINK(queue->jobs, job)
    pthread_cond_broadcast(&queue->changed);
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

static void job_init(Job *job, Queue *queue) {
    *job = (Job){
        .queue = queue, .attempt = {queue->config, queue->store, {job_watch, job}}, .phase = "starting"};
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
    attempt_clear(&job->attempt);
    Error err;
    while (run_give_up(job->queue, job->seq, reason, ended, &err) != OK) {
        *ended = false;
        log_failure("run_not_stored", &err);
        if (queue_has_stopped(job->queue))
            return;
        sleep(1);
    }
}

static void run_carry_out(Job *job, const RunRecord *run) {
    Queue *queue = job->queue;
    double started = clock_seconds();
    json_auto_t *head = NULL;
    bool ended = false;
    Error err;
    Status status = attempt_run(&job->attempt, run, &head, &ended, &err);
    if (status != OK)
        run_fail(job, &err, &ended);
    if (!ended)
        return;
    const char *state = status == OK ? member_text(head, "state") : "failed";
    double seconds = clock_seconds() - started;
    meters_add(queue->meters, METER_RUNS_ENDED, strcmp(state, "done") ? "state=\"failed\"" : "state=\"done\"",
               1);
    meters_add(queue->meters, METER_RUN_SECONDS, "", seconds);
    log_event(status == OK ? "info" : "warning", "run_ended",
              json_pack("{s:s, s:s, s:f, s:o}", "run", run->id, "state", state, "seconds", seconds, "summary",
                        json_text(status == OK ? member_text(head, "summary") : err.message)));
    queue_tell_ended(queue, run->seq);
}

static Status run_peek(Storage *store, RunRecord *run, Error *err) {
    READ_TXN(txn, store, err);
    return run_find_next_queued(&txn, run);
}

static Status run_claim(Storage *store, int64_t seq, bool *started, Error *err) {
    WRITE_TXN(txn, store, err);
    TRY(run_start(&txn, seq, started));
    return txn_commit(&txn);
}

/* Takes a place for the run if there is one, and otherwise waits for news. */
static bool place_take_for_run(Queue *queue, Job *job, const RunRecord *run) {
    HOLD(&queue->lock);
    job_init(job, queue);
    job->seq = run->seq;
    job->alone = strcmp(run->kind, "einsum") == 0;
    if (run->seq) {
        queue->next_run = job;
        bool taken = place_take(queue, job);
        queue->next_run = NULL;
        return taken;
    }
    while (!queue->added && !queue->draining)
        pthread_cond_wait(&queue->changed, &queue->lock);
    queue->added = false;
    return false;
}

static bool queue_is_draining(Queue *queue) {
    HOLD(&queue->lock);
    return queue->draining;
}

/* The job is listed before the run is marked as running, so a cancellation cannot miss it. */
static bool run_take_next(Queue *queue, Job *job, RunRecord *run) {
    HOLD(&queue->turn);
    while (!queue_is_draining(queue)) {
        Error err;
        bool started = false;
        Status status = run_peek(queue->store, run, &err);
        if (status == OK && place_take_for_run(queue, job, run)) {
            status = run_claim(queue->store, run->seq, &started, &err);
            if (status == OK && started)
                return true;
            place_leave(queue, job);
        }
        if (status != OK) {
            log_failure("run_not_started", &err);
            sleep(1);
        }
    }
    return false;
}

static void *runner_work(void *queue) {
    Job job;
    RunRecord run;
    while (run_take_next(queue, &job, &run)) {
        run_carry_out(&job, &run);
        place_leave(queue, &job);
    }
    return NULL;
}

Status queue_open(const Config *config, Storage *store, Meters *meters, Queue **opened, Error *err) {
    Queue *queue = *opened = malloc(sizeof *queue);
    if (!queue)
        return FAIL_MEMORY(err);
    *queue = (Queue){config,
                     store,
                     meters,
                     .turn = PTHREAD_MUTEX_INITIALIZER,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER};
    TRY(runs_recover(store, err));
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
    return !queue->jobs;
}

static void waiters_release(Queue *queue) {
    HOLD(&queue->lock);
    queue->stopped = true;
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
    vec_free(&queue->runners);
    free(queue);
}

void queue_tell_added(Queue *queue) {
    HOLD(&queue->lock);
    queue->added = true;
    pthread_cond_broadcast(&queue->changed);
}

void queue_tell_ended(Queue *queue, int64_t seq) {
    HOLD(&queue->lock);
    for (Job *job = queue->jobs; job; job = job->next)
        job->withdrawn |= job->seq == seq;
    if (queue->next_run && queue->next_run->seq == seq) {
        queue->next_run->withdrawn = true;
        pthread_cond_broadcast(&queue->changed);
    }
    for (Waiter *waiter = queue->waiters; waiter; waiter = waiter->next)
        if (waiter->seq == seq) {
            waiter->ended = true;
            pthread_cond_signal(&waiter->woken);
        }
}

json_t *queue_progress(Queue *queue, int64_t seq) {
    HOLD(&queue->lock);
    for (const Job *job = queue->jobs; job; job = job->next)
        if (job->seq == seq)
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
    UNLINK(queue->waiters, &waiter)
    pthread_cond_destroy(&waiter.woken);
    return status;
}

static Status place_take_for_product(Queue *queue, Job *job, Error *err) {
    HOLD(&queue->lock);
    if (queue->products_waiting >= MOST_PRODUCTS_WAITING)
        return FAIL(err, ERR_UNSUPPORTED, "%d downloads are waiting for a worker already; try again shortly",
                    MOST_PRODUCTS_WAITING);
    queue->products_waiting++;
    bool taken = place_take(queue, job);
    queue->products_waiting--;
    pthread_cond_broadcast(&queue->changed);
    return taken ? OK : FAIL(err, ERR_UNSUPPORTED, "the server is stopping; try again shortly");
}

Status queue_make_product(Queue *queue, json_t *description, const char *product, Client client, int *fd,
                          Error *err) {
    Job job;
    job_init(&job, queue);
    job.client = client;
    TRY(place_take_for_product(queue, &job, err));
    Status status = attempt_product(&job.attempt, description, product, fd, err);
    place_leave(queue, &job);
    return status;
}
