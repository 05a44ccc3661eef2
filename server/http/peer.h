/* Who is at the other end of a TCP connection within this machine. */
#pragma once

#include <stdbool.h>

/* False also if the other end is on another machine, has been closed, or cannot be looked up. */
bool peer_is_own_user(int socket);
