/* Lists whose items have a `next`, and the locks over them. */
#pragma once

#include <pthread.h>

#include "base/error.h"

#define UNLINK(head, item)                                                                                   \
    for (__typeof__(item) *link = &(head); *link; link = &(*link)->next)                                     \
        if (*link == (item)) {                                                                               \
            *link = (item)->next;                                                                            \
            break;                                                                                           \
        }

static inline void mutex_release(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}

/* Locks a mutex until the end of the block. */
#define HOLD(mutex)                                                                                          \
    CLEANUP(mutex_release) __attribute__((unused)) pthread_mutex_t *held = (pthread_mutex_lock(mutex), mutex)
