/* The daemon: puts the store, the pool and the API together, and serves until it is told to stop. */
#pragma once

#include "config.h"

/* Returns after SIGTERM or SIGINT, once it has drained. */
MUST_USE Status daemon_serve(const Config *config, Error *err);
