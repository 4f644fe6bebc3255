/* Runs the staggered connection attempts of Happy Eyeballs (RFC 8305). */
#include "net/dial/happy_eyeballs.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "core/fs.h"
#include "net/descriptors.h"

enum { HEAD_START_MS = 250 };

typedef struct attempt {
  abx__happy_eyeballs *eyeballs;
  abx__address address;
  int fd;
  abx__watch *watch;
} attempt;

struct abx__happy_eyeballs {
  abx_ctx *ctx;
  abx__happy_eyeballs_done done;
  void *user;
  abx__timer *timer;
  uint16_t port;
  int failure;
  size_t count, started, failed;
  attempt attempts[];
};

int abx__socket_to(const abx__address *address, uint16_t port, int type, int protocol) {
  struct sockaddr_storage target;
  socklen_t len = abx__address_to_socket(address, port, &target);
  int fd = socket(target.ss_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);
  if (fd < 0) return -1;
  if (!abx__descriptors_to_spare(fd, 1))
    errno = EMFILE;
  else if (connect(fd, (struct sockaddr *)&target, len) == 0 || errno == EINPROGRESS)
    return fd;
  abx__close(&fd);
  return -1;
}

static void stop_attempt(attempt *self) {
  abx__watch_free(self->watch);
  self->watch = NULL;
  abx__close(&self->fd);
}

/* A refused connection is a more useful error than a missing route in the other address family. */
static void note_failure(attempt *self, int number) {
  abx__happy_eyeballs *eyeballs = self->eyeballs;
  bool no_route = number == ENETUNREACH || number == EADDRNOTAVAIL || number == EAFNOSUPPORT;
  if (!eyeballs->failure || (eyeballs->failure != ECONNREFUSED && !no_route))
    eyeballs->failure = number;
  eyeballs->failed++;
  stop_attempt(self);
}

static void advance(void *user);

static void on_writable(void *user, int events) {
  (void)events;
  attempt *self = user;
  abx__happy_eyeballs *eyeballs = self->eyeballs;
  int number = 0, fd = self->fd;
  socklen_t len = sizeof number;
  if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &number, &len) < 0) number = errno;
  /* A server may accept, write and reset before we look. Its bytes are still there to be read. */
  if (number && number != ECONNRESET && number != EPIPE) {
    note_failure(self, number);
    advance(eyeballs);
    return;
  }
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
  self->fd = -1;
  stop_attempt(self);
  abx__address address = self->address;
  eyeballs->done(eyeballs->user, fd, &address, number);
}

static void advance(void *user) {
  abx__happy_eyeballs *eyeballs = user;
  while (eyeballs->started < eyeballs->count) {
    attempt *self = &eyeballs->attempts[eyeballs->started++];
    self->fd = abx__socket_to(&self->address, eyeballs->port, SOCK_STREAM, 0);
    int number = self->fd < 0 ? errno : ENOMEM;
    if (self->fd >= 0) self->watch = abx__watch_new(eyeballs->ctx, self->fd, on_writable, self);
    if (self->watch) {
      abx__watch_set(self->watch, UV_WRITABLE);
      abx__timer_start(eyeballs->timer, HEAD_START_MS);
      return;
    }
    note_failure(self, number);
  }
  if (eyeballs->failed == eyeballs->count)
    eyeballs->done(eyeballs->user, -1, NULL, eyeballs->failure);
}

static void interleave_families(abx__happy_eyeballs *eyeballs, const abx__address *addresses) {
  bool taken[ABX__MAX_ADDRESSES] = {0}, want_v4 = abx__address_is_v4(&addresses[0]);
  for (size_t placed = 0; placed < eyeballs->count; want_v4 = !want_v4) {
    size_t i = 0;
    while (i < eyeballs->count && (taken[i] || abx__address_is_v4(&addresses[i]) != want_v4)) i++;
    if (i == eyeballs->count) continue;
    taken[i] = true;
    eyeballs->attempts[placed++] =
        (attempt){.eyeballs = eyeballs, .address = addresses[i], .fd = -1};
  }
}

abx__happy_eyeballs *abx__happy_eyeballs_start(abx_ctx *ctx, const abx__address *addresses,
                                               size_t count, uint16_t port,
                                               abx__happy_eyeballs_done done, void *user) {
  abx__happy_eyeballs *eyeballs = malloc(sizeof *eyeballs + count * sizeof(attempt));
  if (!eyeballs) return NULL;
  *eyeballs =
      (abx__happy_eyeballs){.ctx = ctx, .done = done, .user = user, .port = port, .count = count};
  eyeballs->timer = abx__timer_new(ctx, advance, eyeballs);
  if (!eyeballs->timer) {
    free(eyeballs);
    return NULL;
  }
  interleave_families(eyeballs, addresses);
  abx__timer_start(eyeballs->timer, 0);
  return eyeballs;
}

void abx__happy_eyeballs_free(abx__happy_eyeballs *eyeballs) {
  if (!eyeballs) return;
  for (size_t i = 0; i < eyeballs->started; i++) stop_attempt(&eyeballs->attempts[i]);
  abx__timer_free(eyeballs->timer);
  free(eyeballs);
}
