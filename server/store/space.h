/* Giving the database's space back to the disk, even when that is full.
 *
 * Deleting needs room for the database's log, so a file is kept in reserve to be given up for that. */
#pragma once

#include "store/sql.h"

/* A transaction that deletes. It is declared as WRITE_TXN is. */
#define DELETING_TXN(name, store, err)                                                                       \
    space_lend(store);                                                                                       \
    WRITE_TXN(name, store, err)

/* If the disk is all but full, gives up the reserve and empties the log. */
void space_lend(Storage *store);

/* Removes the rows, heads and culprits of the runs that have been deleted. */
MUST_USE Status space_purge(Storage *store, Error *err);

/* Purges, shrinks the database, and takes the reserve again if there is room. */
MUST_USE Status space_reclaim(Storage *store, Error *err);
