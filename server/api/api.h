/* The HTTP API, as openapi.json describes it. */
#pragma once

#include "http/listener.h"
#include "jobs/queue.h"

/* What requests share. */
typedef struct Service {
    const Config *config;
    Storage *store;
    Queue *queue;
    Meters *meters;
    const char *openapi;
    /* These are done one at a time. The first two would take much memory if many clients asked at once. */
    pthread_mutex_t rendering, copying, sweeping;
    atomic_bool draining, over_quota;
} Service;

#define SERVICE_LOCKS PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER

/* Removes what retention allows, and more eagerly if the disk has no room for the bytes that are coming. */
void service_sweep(Service *service, int64_t coming);

Handler api_handler(Service *service);

/* openapi.json with a form field for each option of a run. Free the text. */
MUST_USE Status api_describe(const Config *config, char **text, Error *err);
