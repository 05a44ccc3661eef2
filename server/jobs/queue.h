/* The pool of workers, which runs and downloads share as turns.h says. Runs come from the database. An einsum
 * has the pool to itself if that falls idle soon enough, so that nothing disturbs its timings. */
#pragma once

#include "base/json.h"
#include "config.h"
#include "store/runs.h"
#include "store/stored.h"
#include "watch/meters.h"

typedef struct Queue Queue;

MUST_USE Status queue_open(const Config *config, Storage *store, Meters *meters, Queue **queue, Error *err);

/* Starts no more runs. True once none is running. */
bool queue_drain(Queue *queue);

/* Puts back what is still running, and wakes all who wait. */
void queue_stop(Queue *queue);
void queue_close(Queue *queue);

/* Tell the queue once the database has the change. Ending a run stops its worker and wakes its waiters.
 * Deleting one also stops its downloads. */
void queue_tell_added(Queue *queue);
void queue_tell_ended(Queue *queue, int64_t seq, bool deleted);

/* {"phase", "share"}, or NULL if it is not running. */
json_t *queue_progress(Queue *queue, int64_t seq);

/* Someone who waits, and may go away. */
typedef struct Client {
    bool (*is_gone)(void *context);
    void *context;
} Client;

/* Returns when the run has ended, the time is up, the client has gone, or the queue has stopped. */
MUST_USE Status queue_wait(Queue *queue, const char *id, double seconds, Client client, Error *err);

/* Each of these waits for its turn, has a worker make a download, and opens that. ERR_INVALID if the job
 * failed; ERR_UNSUPPORTED if too many of the project's downloads wait already, or the server is stopping. */
MUST_USE Status queue_make_product(Queue *queue, const RunRecord *run, json_t *description, Client client,
                                   int *fd, Error *err);
MUST_USE Status queue_render(Queue *queue, const RunRecord *run, StoredReport *report, const Rendering *how,
                             Client client, int *fd, Error *err);
