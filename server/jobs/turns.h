/* Who gets the next of a few places. Projects take turns, and one that holds fewer places goes first.
 * Within a project, runs and downloads alternate, each oldest first. It has no lock of its own. */
#pragma once

#include "base/error.h"

typedef struct Ticket {
    bool is_download;
    /* Until this time it waits for all places to be free, and lets others pass. 0 for never. */
    double alone_until;

    bool seated, alone;
    struct Party *party;
    struct Ticket *next;
} Ticket;

typedef struct Turns {
    int64_t places, taken;
    Ticket *tickets; /* in the order of their arrival, seated or not */
    struct Party *parties;
    int64_t clock; /* counts turns */
} Turns;

MUST_USE Status turns_join(Turns *turns, Ticket *ticket, const char *project, Error *err);

/* The ticket that may sit down now, or NULL. */
Ticket *turns_next(const Turns *turns);
void turns_seat(Turns *turns, Ticket *ticket);
void turns_leave(Turns *turns, Ticket *ticket);

/* How many downloads of the ticket's project wait. */
int turns_count_downloads(const Turns *turns, const Ticket *ticket);
