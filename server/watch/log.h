/* The log: one JSON object a line, on standard error. */
#pragma once

#include "base/json.h"

/* Adds "time", "level" and "event" before the details, whose reference it takes. They may be NULL. */
void log_event(const char *level, const char *event, json_t *details);

void log_failure(const char *event, const Error *err);
