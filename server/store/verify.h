/* Reading all of a store, to find what the disk has damaged. It changes nothing. */
#pragma once

#include "store/storage.h"

typedef struct Findings {
    int64_t runs, blobs, faults;
} Findings;

/* Writes a line for each fault. */
MUST_USE Status store_verify(Storage *store, FILE *out, Findings *findings, Error *err);
