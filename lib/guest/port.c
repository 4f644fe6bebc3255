/* Connects a published port to whichever local address in the guest has the server. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "core/fs.h"
#include "guest/guest.h"
#include "guest/host_ports.h"
#include "wire/network.h"

enum { LOOPBACK_V4, LOOPBACK_V6, ETHERNET, PLACE_COUNT };

/* The kernel nearly always answers inside connect(). Silence means a server with a full backlog. */
enum { PATIENCE_MS = 100 };

/* For each port, one more than the place where its server was last found. */
static uint8_t last_found[UINT16_MAX + 1];

static int connect_to(int place, uint16_t port, int wait_ms) {
  struct sockaddr_in v4 = {
      AF_INET, htons(port), {htonl(place == ETHERNET ? ABX__GUEST_ADDRESS : INADDR_LOOPBACK)}};
  struct sockaddr_in6 v6 = {AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
  bool is_v6 = place == LOOPBACK_V6;
  int fd = socket(is_v6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return -1;
  int rc = is_v6 ? connect(fd, (struct sockaddr *)&v6, sizeof v6)
                 : connect(fd, (struct sockaddr *)&v4, sizeof v4);
  struct pollfd outcome = {.fd = fd, .events = POLLOUT};
  if ((rc < 0 && errno != EINPROGRESS) ||
      (poll(&outcome, 1, wait_ms) > 0 && outcome.revents & POLLERR))
    abx__close(&fd);
  return fd;
}

static void open_port(abx__stream *stream, abx__cur request) {
  uint16_t port = abx__cur_u16(&request);
  bool loops = guest_is_host_port(port); /* it could lead back to the published port */
  int fd = last_found[port] && !loops ? connect_to(last_found[port] - 1, port, 0) : -1;
  for (int place = 0; fd < 0 && !loops && place < PLACE_COUNT; place++) {
    fd = connect_to(place, port, PATIENCE_MS);
    last_found[port] = (uint8_t)(fd < 0 ? 0 : place + 1);
  }
  if (fd >= 0) {
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    guest_bridge(stream, fd);
    return;
  }
  abx__error error;
  abx__fail(&error, ABX_ENOENT, "nothing in the box listens on port %u", port);
  abx__stream_close(stream, &error);
}

GUEST_SERVICE(port, .name = "port", .open = open_port);
