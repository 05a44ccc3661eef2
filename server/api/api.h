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
    atomic_bool draining, over_quota;
} Service;

Handler api_handler(Service *service);

/* openapi.json with a form field for each option of a run. Free the text. */
MUST_USE Status api_describe(char **text, Error *err);
