#include "http/guests.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/links.h"

/* While every place is taken, a stranger keeps one only this long. */
enum { CROWDED_SECONDS = 2, ROUND_MICROSECONDS = 50000 };

static bool round_make(Guests *guests) {
    double now = clock_seconds();
    HOLD(&guests->lock);
    bool crowded = guests->count >= guests->most;
    for (const Guest *guest = guests->all; guest; guest = guest->next)
        if (now > guest->deadline || (crowded && !guest->known && now > guest->arrived + CROWDED_SECONDS))
            shutdown(guest->socket, SHUT_RDWR);
    return !guests->closing;
}

static void *guests_watch(void *guests) {
    while (round_make(guests))
        usleep(ROUND_MICROSECONDS);
    return NULL;
}

Status guests_open(Guests *guests, int64_t most, Error *err) {
    *guests = (Guests){PTHREAD_MUTEX_INITIALIZER, .most = most};
    guests->watched = pthread_create(&guests->watcher, NULL, guests_watch, guests) == 0;
    return guests->watched ? OK : FAIL(err, ERR_MEMORY, "cannot start a thread");
}

void guests_close(Guests *guests) {
    if (!guests->watched)
        return;
    pthread_mutex_lock(&guests->lock);
    guests->closing = true;
    pthread_mutex_unlock(&guests->lock);
    pthread_join(guests->watcher, NULL);
}

Guest *guest_add(Guests *guests, int socket, double seconds) {
    Guest *guest = malloc(sizeof *guest);
    if (!guest)
        return NULL;
    double now = clock_seconds();
    HOLD(&guests->lock);
    *guest = (Guest){guests->all, socket, now, now + seconds};
    guests->count++;
    return guests->all = guest;
}

void guest_remove(Guests *guests, Guest *guest) {
    HOLD(&guests->lock);
    UNLINK(guests->all, guest);
    guests->count -= guest != NULL;
    free(guest);
}

void guest_allow(Guests *guests, Guest *guest, double seconds, bool known) {
    if (!guest)
        return;
    HOLD(&guests->lock);
    guest->deadline = clock_seconds() + seconds;
    guest->known |= known;
}
