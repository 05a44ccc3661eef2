#include "jobs/turns.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/links.h"

/* A project that has tickets. */
typedef struct Party {
    struct Party *next;
    int64_t tickets, seated;
    int64_t last_turn;
    bool last_was_download;
    char project[];
} Party;

/* A new one goes to the back of the line, or projects that come and go could keep a busy one out. */
static Party *party_for(Turns *turns, const char *project) {
    for (Party *party = turns->parties; party; party = party->next)
        if (strcmp(party->project, project) == 0)
            return party;
    size_t size = strlen(project) + 1;
    Party *party = malloc(sizeof *party + size);
    if (!party)
        return NULL;
    *party = (Party){turns->parties, .last_turn = ++turns->clock};
    memcpy(party->project, project, size);
    return turns->parties = party;
}

Status turns_join(Turns *turns, Ticket *ticket, const char *project, Error *err) {
    ticket->party = party_for(turns, project);
    if (!ticket->party)
        return FAIL_MEMORY(err);
    ticket->party->tickets++;
    Ticket **end = &turns->tickets;
    while (*end)
        end = &(*end)->next;
    *end = ticket;
    return OK;
}

static bool overtakes(const Ticket *later, const Ticket *earlier) {
    const Party *own = later->party, *other = earlier->party;
    if (own == other)
        return earlier->is_download == own->last_was_download && later->is_download != earlier->is_download;
    return own->seated != other->seated ? own->seated < other->seated : own->last_turn < other->last_turn;
}

Ticket *turns_next(const Turns *turns) {
    double now = clock_seconds();
    Ticket *best = NULL;
    for (Ticket *ticket = turns->tickets; ticket && turns->taken < turns->places; ticket = ticket->next) {
        if (ticket->alone)
            return NULL;
        bool ready = !ticket->seated && (!turns->taken || now >= ticket->alone_until);
        if (ready && (!best || overtakes(ticket, best)))
            best = ticket;
    }
    return best;
}

void turns_seat(Turns *turns, Ticket *ticket) {
    ticket->seated = true;
    ticket->alone = ticket->alone_until && !turns->taken;
    turns->taken++;
    ticket->party->seated++;
    ticket->party->last_turn = ++turns->clock;
    ticket->party->last_was_download = ticket->is_download;
}

void turns_leave(Turns *turns, Ticket *ticket) {
    Party *party = ticket->party;
    UNLINK(turns->tickets, ticket);
    if (ticket->seated) {
        turns->taken--;
        party->seated--;
        party->last_turn = ++turns->clock;
    }
    if (--party->tickets)
        return;
    UNLINK(turns->parties, party);
    free(party);
}

int turns_count_downloads(const Turns *turns, const Ticket *ticket) {
    int count = 0;
    for (const Ticket *other = turns->tickets; other; other = other->next)
        count += other->party == ticket->party && other->is_download && !other->seated;
    return count;
}
