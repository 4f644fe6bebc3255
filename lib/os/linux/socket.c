/* Asks Linux about a socket with SO_PEERCRED, POLLRDHUP and SIOCOUTQ. */
#include "os/socket.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

static bool read_peer(int fd, struct ucred *peer) {
  return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) == 0;
}

int abx__socket_peer(int fd) {
  struct ucred peer;
  return read_peer(fd, &peer) ? peer.pid : 0;
}

bool abx__socket_peer_is_our_user(int fd) {
  struct ucred peer;
  return read_peer(fd, &peer) && peer.uid == geteuid();
}

int abx__socket_hung_up(int fd) {
  return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0);
}

int abx__socket_queued(int fd) {
  int used;
  return ioctl(fd, SIOCOUTQ, &used) < 0 ? -1 : used;
}
