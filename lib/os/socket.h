/* Asks the kernel about a connected socket: who its peer is, and what it has yet to take. */
#pragma once

#include <stdbool.h>

/* The process at the other end of a Unix socket, or 0. */
int abx__socket_peer(int fd);
/* Whether that process ran as our user when it connected. */
bool abx__socket_peer_is_our_user(int fd);
/* Returns 1 if the peer has stopped sending, even with data still to be read, 0 if it has not, or
 * -1 with errno. */
int abx__socket_hung_up(int fd);
/* How much of the send buffer is in use, in bytes, or -1 with errno. */
int abx__socket_queued(int fd);
