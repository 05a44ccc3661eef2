#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/machine.h"

/* Nodes follow each other within microseconds, and waking a sleeper takes longer than that. */
enum { MOST_THREADS = 64, SPINS_BEFORE_SLEEP = 2000 };

struct Pool {
    int threads, started;
    pthread_t helpers[MOST_THREADS];
    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_int numbered;
    atomic_bool closing;

    /* A helper may join a job while `open` is set, and the caller waits for those that did. */
    atomic_uint job;
    atomic_bool open;
    atomic_int joined;
    atomic_size_t next;
    size_t count;
    PoolTask task;
    void *context;
};

static void pool_work(Pool *pool, int thread) {
    for (size_t task; (task = pool->next++) < pool->count;)
        pool->task(pool->context, task, thread);
}

static void pool_await_job(Pool *pool, unsigned seen) {
    for (int spin = 0; spin < SPINS_BEFORE_SLEEP && pool->job == seen; spin++)
        sched_yield();
    if (pool->job != seen)
        return;
    pthread_mutex_lock(&pool->lock);
    while (pool->job == seen)
        pthread_cond_wait(&pool->wake, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

static void *pool_help(void *argument) {
    Pool *pool = argument;
    int thread = ++pool->numbered;
    for (unsigned seen = 0;;) {
        pool_await_job(pool, seen);
        seen = pool->job;
        if (pool->closing)
            return NULL;
        pool->joined++;
        if (pool->open)
            pool_work(pool, thread);
        pool->joined--;
    }
}

static void pool_announce(Pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->job++;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

/* Where the system refuses a thread, the others do its share. */
static void pool_start(Pool *pool) {
    while (pool->started + 1 < pool->threads &&
           pthread_create(&pool->helpers[pool->started], NULL, pool_help, pool) == 0)
        pool->started++;
}

Status pool_open(int threads, Pool **pool, Error *err) {
    Pool *fresh = *pool = calloc(1, sizeof **pool);
    if (!fresh)
        return FAIL_MEMORY(err);
    fresh->threads = MIN(threads > 0 ? threads : machine_cores(), MOST_THREADS);
    pthread_mutex_init(&fresh->lock, NULL);
    pthread_cond_init(&fresh->wake, NULL);
    return OK;
}

void pool_close(Pool *pool) {
    if (!pool)
        return;
    pool->closing = true;
    pool_announce(pool);
    for (int k = 0; k < pool->started; k++)
        pthread_join(pool->helpers[k], NULL);
    pthread_mutex_destroy(&pool->lock);
    pthread_cond_destroy(&pool->wake);
    free(pool);
}

int pool_threads(const Pool *pool) {
    return pool->threads;
}

void pool_run(Pool *pool, size_t count, PoolTask task, void *context) {
    if (count < 2 || pool->threads == 1) {
        for (size_t k = 0; k < count; k++)
            task(context, k, 0);
        return;
    }
    pool_start(pool);
    pool->count = count;
    pool->task = task;
    pool->context = context;
    pool->next = 0;
    pool->open = true;
    pool_announce(pool);
    pool_work(pool, 0);
    pool->open = false;
    while (pool->joined)
        sched_yield();
}
