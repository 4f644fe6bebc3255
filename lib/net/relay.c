/* Copies bytes both ways between two sockets. */
#include "net/relay.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "core/fs.h"

enum { CHUNK = 64 * 1024, CHUNKS_PER_WAKEUP = 4 };
/* More than an honest helper's socket holds. Another could go on writing, and so hold up the loop.
 */
enum { LAST_CHUNKS = 64 };

typedef struct side {
  abx__relay *relay;
  int fd;
  abx__watch *watch;
  abx__buf unsent; /* for this side; empty, and unallocated, unless it is slow */
  bool ended;      /* it has sent all that it will */
  bool failed;
  uint64_t count; /* of the bytes that came from it */
} side;

struct abx__relay {
  const abx__relay_events *events;
  void *user;
  side guest, server;
  bool told_broken;
};

static side *other(side *one) {
  return one == &one->relay->guest ? &one->relay->server : &one->relay->guest;
}

/* Returns how much is dealt with; after a failure that is everything. */
static size_t write_some(side *to, const uint8_t *data, size_t len) {
  ssize_t written = send(to->fd, data, len, MSG_NOSIGNAL);
  if (written >= 0) return (size_t)written;
  if (errno == EAGAIN || errno == EINTR) return 0;
  to->failed = true;
  return len;
}

static void write_unsent(side *to) {
  if (!to->unsent.len) return;
  abx__buf_consume(&to->unsent, write_some(to, to->unsent.data, to->unsent.len));
  if (!to->unsent.len) abx__buf_free(&to->unsent);
}

static bool may_read(side *from) {
  return !from->ended && !other(from)->unsent.len && !other(from)->failed;
}

/* A helper passes the guest's FIN on as a half-close. If the whole socket is closed, it has died.
 */
static bool was_abandoned(const side *one) {
  const abx__relay *relay = one->relay;
  return one == &relay->guest && !relay->server.ended && send(one->fd, "", 0, MSG_NOSIGNAL) < 0;
}

/* Returns how many bytes there were to copy. */
static size_t copy_chunk(side *from) {
  uint8_t chunk[CHUNK];
  side *to = other(from);
  ssize_t len = recv(from->fd, chunk, sizeof chunk, 0);
  if (len > 0) {
    from->count += (uint64_t)len;
    size_t written = write_some(to, chunk, (size_t)len);
    if (written < (size_t)len) abx__buf_add(&to->unsent, chunk + written, (size_t)len - written);
    if (to->unsent.bad) from->relay->guest.failed = true;
  } else if (len == 0 || (errno != EAGAIN && errno != EINTR)) {
    from->ended = true;
    if (len < 0 || was_abandoned(from)) from->failed = true;
  }
  return len > 0 ? (size_t)len : 0;
}

/* Returns whether it came to the end. */
static bool copy_some(side *from) {
  if (!may_read(from)) return false;
  for (int i = 0; i < CHUNKS_PER_WAKEUP && may_read(from); i++)
    if (copy_chunk(from) < CHUNK) break;
  return from->ended;
}

static void watch(side *one) {
  abx__watch_set(one->watch,
                 (may_read(one) ? UV_READABLE : 0) | (one->unsent.len ? UV_WRITABLE : 0));
}

static bool is_complete(const abx__relay *relay) {
  return relay->guest.ended && relay->server.ended && !relay->guest.failed && !relay->server.failed;
}

static void on_ready(void *user, int events) {
  side *one = user;
  abx__relay *relay = one->relay;
  if (events & UV_WRITABLE) write_unsent(one);
  bool just_ended = events & UV_READABLE && copy_some(one);
  bool ends_in_reset = just_ended && one == &relay->server && one->failed;
  if (relay->server.failed && (!relay->told_broken || ends_in_reset)) {
    relay->told_broken = true;
    relay->events->broken(relay->user, relay->server.ended);
  }
  if (just_ended && !ends_in_reset && !relay->guest.failed) shutdown(other(one)->fd, SHUT_WR);
  if (relay->guest.failed) relay->guest.ended = relay->server.ended = true;
  watch(&relay->guest);
  watch(&relay->server);
  if (relay->guest.failed || is_complete(relay))
    relay->events->done(relay->user, relay->guest.failed);
}

abx__relay *abx__relay_new(abx_ctx *ctx, int guest, int server, bool was_reset,
                           const abx__relay_events *events, void *user) {
  abx__relay *relay = malloc(sizeof *relay);
  if (!relay) {
    abx__close(&server);
    return NULL;
  }
  *relay = (abx__relay){events, user, {relay, guest}, {relay, server, .failed = was_reset}};
  relay->guest.watch = abx__watch_new(ctx, guest, on_ready, &relay->guest);
  relay->server.watch = abx__watch_new(ctx, server, on_ready, &relay->server);
  if (!relay->guest.watch || !relay->server.watch) {
    abx__relay_free(relay);
    return NULL;
  }
  watch(&relay->guest);
  watch(&relay->server);
  return relay;
}

void abx__relay_counts(const abx__relay *relay, uint64_t *sent, uint64_t *received) {
  *sent = relay->guest.count;
  *received = relay->server.count;
}

void abx__relay_drain(abx__relay *relay, bool reset) {
  write_unsent(&relay->server);
  for (int i = 0; i < LAST_CHUNKS && may_read(&relay->guest) && copy_chunk(&relay->guest); i++)
    continue;
  if (reset) relay->guest.failed = true;
}

static void release_side(side *one) {
  abx__watch_free(one->watch);
  abx__buf_free(&one->unsent);
}

void abx__relay_free(abx__relay *relay) {
  if (!relay) return;
  struct linger reset = {.l_onoff = 1};
  if (!relay->guest.ended || relay->guest.failed)
    setsockopt(relay->server.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  release_side(&relay->guest);
  release_side(&relay->server);
  abx__close(&relay->server.fd);
  free(relay);
}
