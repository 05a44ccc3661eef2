/* Accepts connections, a thread for each, and takes each request through a Handler. */
#pragma once

#include <stdatomic.h>

#include "config.h"
#include "http/guests.h"
#include "http/request.h"

/* A step that fails ends in a problem document, unless it has made an answer itself. */
typedef struct Handler {
    Status (*begin)(void *context, Request *request); /* on the headers */
    Status (*receive)(Request *request, const char *bytes, size_t size);
    Status (*answer)(Request *request);
    void (*end)(Request *request); /* always, even if the client vanished */
    void *context;
} Handler;

typedef struct Listener {
    const Config *config;
    Handler handler;
    const char *spool_folder;

    int socket;
    bool loopback;
    char url[128];
    struct MHD_Daemon *daemon;
    Guests guests;
    Text certificate, key;
    atomic_int requests; /* in flight */
} Listener;

/* Takes the address, but serves nobody yet. Close the listener even if this fails. */
MUST_USE Status listener_bind(Listener *listener, const Config *config, Error *err);
MUST_USE Status listener_start(Listener *listener, Handler handler, const char *spool_folder, Error *err);

/* Accepts no more connections. True once no request is in flight. */
bool listener_drain(Listener *listener);
void listener_close(Listener *listener);
