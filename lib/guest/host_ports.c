/* Listens on the guest's loopback for the host's ports. Each connection leaves by eth0 as any other
 * does, so the host judges it. */
#include "guest/host_ports.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/guest.h"
#include "wire/loopback.h"

typedef struct host_port {
  uint16_t port; /* 0: unused */
  guest_watch v4, v6;
} host_port;

static host_port ports[ABX__MAX_HOST_PORTS];

/* One direction of a connection. */
typedef struct flow {
  int from, to;
  size_t sent, len;
  bool ended;
  uint8_t data[64 * 1024];
} flow;

static bool advance(flow *self) {
  if (self->sent == self->len && !self->ended) {
    ssize_t count = recv(self->from, self->data, sizeof self->data, MSG_DONTWAIT);
    if (count < 0) return errno == EAGAIN;
    self->sent = 0;
    self->len = (size_t)count;
    self->ended = count == 0;
    if (self->ended) shutdown(self->to, SHUT_WR);
  }
  if (self->sent == self->len) return true;
  ssize_t count =
      send(self->to, self->data + self->sent, self->len - self->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count > 0) self->sent += (size_t)count;
  return count >= 0 || errno == EAGAIN;
}

static struct pollfd awaited(const flow *self) {
  if (self->sent < self->len) return (struct pollfd){self->to, POLLOUT};
  return (struct pollfd){self->ended ? -1 : self->from, POLLIN};
}

static bool relay(int client, int server) {
  static flow up, down;
  up.from = down.to = client;
  up.to = down.from = server;
  while (advance(&up) && advance(&down)) {
    if (up.ended && down.ended) return true;
    poll((struct pollfd[]){awaited(&up), awaited(&down)}, 2, -1);
  }
  return false;
}

static _Noreturn void serve(int accepted, uint16_t port) {
  enum { CLIENT_FD = 3 };
  dup2(accepted, CLIENT_FD);
  syscall(SYS_close_range, CLIENT_FD + 1, ~0U, 0);
  struct sockaddr_in host = {AF_INET, htons(port), {htonl(ABX__LOCALHOST_ADDRESS)}};
  int ends[] = {CLIENT_FD, socket(AF_INET, SOCK_STREAM, 0)};
  for (size_t i = 0; i < ABX__COUNT(ends); i++)
    setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  if (connect(ends[1], (struct sockaddr *)&host, sizeof host) == 0 && relay(ends[0], ends[1]))
    _exit(0);
  for (size_t i = 0; i < ABX__COUNT(ends); i++)
    setsockopt(ends[i], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
  _exit(1);
}

static void on_connection(void *user, uint32_t events) {
  (void)events;
  const host_port *self = user;
  int fd = accept4(self->v4.fd, NULL, NULL, SOCK_CLOEXEC);
  if (fd < 0) fd = accept4(self->v6.fd, NULL, NULL, SOCK_CLOEXEC);
  if (fd >= 0 && guest_fork(NULL, NULL) == 0) serve(fd, self->port);
  abx__close(&fd);
}

static void listen_on(host_port *self, guest_watch *watch, const void *address, socklen_t len) {
  int fd = socket(((const struct sockaddr *)address)->sa_family,
                  SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  if (bind(fd, address, len) < 0 || listen(fd, SOMAXCONN) < 0) abx__close(&fd);
  *watch = (guest_watch){.fd = fd, .ready = on_connection, .user = self};
  if (fd >= 0) guest_watch_set(watch, EPOLLIN);
}

static void withdraw(host_port *self) {
  guest_watch_set(&self->v4, 0);
  guest_watch_set(&self->v6, 0);
  abx__close(&self->v4.fd);
  abx__close(&self->v6.fd);
  self->port = 0;
}

static host_port *find(uint16_t port) {
  for (size_t i = 0; i < ABX__COUNT(ports); i++)
    if (ports[i].port == port) return &ports[i];
  return NULL;
}

bool guest_is_host_port(uint16_t port) { return port && find(port); }

static bool offer(uint16_t port) {
  struct sockaddr_in v4 = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  struct sockaddr_in6 v6 = {AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
  host_port *self = find(0);
  if (!self) return false;
  self->port = port;
  listen_on(self, &self->v4, &v4, sizeof v4);
  listen_on(self, &self->v6, &v6, sizeof v6);
  if (self->v4.fd < 0) withdraw(self);
  return self->port != 0;
}

static bool lists(abx__cur list, uint16_t port) {
  while (list.left >= sizeof port)
    if (abx__cur_u16(&list) == port) return true;
  return false;
}

static void open_host_ports(abx__stream *stream, abx__cur request) {
  abx__error error = {0};
  for (size_t i = 0; i < ABX__COUNT(ports); i++)
    if (ports[i].port && !lists(request, ports[i].port)) withdraw(&ports[i]);
  while (request.left >= sizeof(uint16_t)) {
    uint16_t port = abx__cur_u16(&request);
    if (!find(port) && !offer(port))
      abx__fail(&error, ABX_EBUSY, "port %u is in use in the box, so it does not lead to the host",
                port);
  }
  abx__stream_close(stream, error.code ? &error : NULL);
}

GUEST_SERVICE(host_ports, .name = "host_ports", .open = open_host_ports);
