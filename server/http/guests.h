/* Closes connections that hold a place without having shown a right to it. An idle timeout cannot, since
 * each byte starts it anew. For any thread. */
#pragma once

#include <pthread.h>

#include "base/error.h"

typedef struct Guest {
    struct Guest *next;
    int socket;
    double arrived;
    double deadline; /* infinite while a request is being served */
    bool known;      /* one of its requests has had the right to more than public pages */
} Guest;

typedef struct Guests {
    pthread_mutex_t lock;
    Guest *all;
    int64_t count, most;
    bool closing, watched;
    pthread_t watcher;
} Guests;

/* A zeroed one may be closed. */
MUST_USE Status guests_open(Guests *guests, int64_t most, Error *err);
void guests_close(Guests *guests);

/* NULL if memory runs out, which the two below pass over. Remove it before its socket is closed. */
Guest *guest_add(Guests *guests, int socket, double seconds);
void guest_remove(Guests *guests, Guest *guest);

/* Gives it this long from now. */
void guest_allow(Guests *guests, Guest *guest, double seconds, bool known);
