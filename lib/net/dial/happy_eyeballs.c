#include "net/dial/happy_eyeballs.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "core/fs.h"
#include "net/descriptors.h"

enum { HEAD_START_MS = 250 };

typedef struct attempt {
  abx__happy_eyeballs *race;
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

/* A refusal says more than a missing route in the other family does. */
static void note_failure(attempt *self, int number) {
  abx__happy_eyeballs *race = self->race;
  bool no_route = number == ENETUNREACH || number == EADDRNOTAVAIL || number == EAFNOSUPPORT;
  if (!race->failure || (race->failure != ECONNREFUSED && !no_route)) race->failure = number;
  race->failed++;
  stop_attempt(self);
}

static void advance(void *user);

static void on_writable(void *user, int events) {
  (void)events;
  attempt *self = user;
  abx__happy_eyeballs *race = self->race;
  int number = 0, fd = self->fd;
  socklen_t len = sizeof number;
  if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &number, &len) < 0) number = errno;
  /* A server may accept, write and reset before we look. Its bytes are still there to be read. */
  if (number && number != ECONNRESET && number != EPIPE) {
    note_failure(self, number);
    advance(race);
    return;
  }
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
  self->fd = -1;
  stop_attempt(self);
  abx__address address = self->address;
  race->done(race->user, fd, &address, number);
}

static void advance(void *user) {
  abx__happy_eyeballs *race = user;
  while (race->started < race->count) {
    attempt *self = &race->attempts[race->started++];
    self->fd = abx__socket_to(&self->address, race->port, SOCK_STREAM, 0);
    int number = self->fd < 0 ? errno : ENOMEM;
    if (self->fd >= 0) self->watch = abx__watch_new(race->ctx, self->fd, on_writable, self);
    if (self->watch) {
      abx__watch_set(self->watch, UV_WRITABLE);
      abx__timer_start(race->timer, HEAD_START_MS);
      return;
    }
    note_failure(self, number);
  }
  if (race->failed == race->count) race->done(race->user, -1, NULL, race->failure);
}

static void take_turns(abx__happy_eyeballs *race, const abx__address *addresses) {
  bool taken[ABX__MAX_ADDRESSES] = {0}, want_v4 = abx__address_is_v4(&addresses[0]);
  for (size_t placed = 0; placed < race->count; want_v4 = !want_v4) {
    size_t i = 0;
    while (i < race->count && (taken[i] || abx__address_is_v4(&addresses[i]) != want_v4)) i++;
    if (i == race->count) continue;
    taken[i] = true;
    race->attempts[placed++] = (attempt){.race = race, .address = addresses[i], .fd = -1};
  }
}

abx__happy_eyeballs *abx__happy_eyeballs_start(abx_ctx *ctx, const abx__address *addresses,
                                               size_t count, uint16_t port,
                                               abx__happy_eyeballs_done done, void *user) {
  abx__happy_eyeballs *race = malloc(sizeof *race + count * sizeof(attempt));
  if (!race) return NULL;
  *race =
      (abx__happy_eyeballs){.ctx = ctx, .done = done, .user = user, .port = port, .count = count};
  race->timer = abx__timer_new(ctx, advance, race);
  if (!race->timer) {
    free(race);
    return NULL;
  }
  take_turns(race, addresses);
  abx__timer_start(race->timer, 0);
  return race;
}

void abx__happy_eyeballs_free(abx__happy_eyeballs *race) {
  if (!race) return;
  for (size_t i = 0; i < race->started; i++) stop_attempt(&race->attempts[i]);
  abx__timer_free(race->timer);
  free(race);
}
