/* Threads for splitting one computation.
 *
 * Callers cut work into tasks by its size alone, never by the number of threads, so that results are
 * the same bits however many there are. */
#pragma once

#include "base/error.h"

typedef struct Pool Pool;

/* `thread` is below pool_threads, and picks scratch that the caller allocated beforehand.
 * A task must not allocate tensors or call pool_run. */
typedef void (*PoolTask)(void *context, size_t task, int thread);

/* `threads` counts the caller; 0 means one for each usable core. They start at first need. */
MUST_USE Status pool_open(int threads, Pool **pool, Error *err);
void pool_close(Pool *pool);
int pool_threads(const Pool *pool);

/* Runs tasks 0 to count - 1 and returns when all have ended. */
void pool_run(Pool *pool, size_t count, PoolTask task, void *context);
