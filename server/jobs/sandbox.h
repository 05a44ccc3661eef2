/* What keeps a worker to its job, should a model ever take it over. */
#pragma once

#include "base/error.h"

typedef struct Sandbox {
    bool landlock, seccomp;
} Sandbox;

/* What this kernel offers. */
Sandbox sandbox_probe(void);

/* From now on the process can read only the current folder and the system's libraries, write only
 * under `writable`, and neither reach the network nor start or touch other processes. It applies
 * whatever the kernel has. Call it while there is only one thread. */
MUST_USE Status sandbox_enter(const char *writable, Error *err);
