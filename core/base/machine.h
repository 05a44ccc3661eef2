/* How much of the machine this process may use, within the limits of its container or service. */
#pragma once

#include <stdint.h>

/* The cores that it may run on, or its CPU quota rounded up if that is less. */
int machine_cores(void);

/* In bytes. */
int64_t machine_memory(void);
