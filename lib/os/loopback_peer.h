/* Tells who is at the other end of a TCP connection within this host. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Asks the kernel about that one socket, so the cost does not grow with the host's connections.
 * False if it cannot say, as when the peer has closed its socket. */
bool abx__peer_user(int fd, uid_t *user);
