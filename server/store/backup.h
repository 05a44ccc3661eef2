/* A consistent copy of a data folder, made while a daemon may be serving it. */
#pragma once

#include "store/storage.h"

/* `target` must not exist, or be empty. The copy is itself a data folder. Its database gets its name
 * last, so an interrupted backup cannot be taken for a whole one. Verify the copy afterwards. */
MUST_USE Status backup_make(Storage *store, const char *target, Error *err);
