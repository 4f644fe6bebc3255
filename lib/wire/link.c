/* Runs a mux over a socket on the event loop. */
#include "wire/link.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/shortage.h"
#include "loop/loop.h"

enum { READ_SIZE = 256 * 1024 };

struct abx__link {
  abx_ctx *ctx;
  int fd;
  abx__watch *watch;
  abx__mux *mux;
  abx__link_events events;
  void *user;
  abx__task flush;
  bool failed, peer_gone, held, lent;
  size_t allowed; /* while held: what may still be sent */
  uint8_t input[READ_SIZE];
};

static void fail(abx__link *link, const abx__error *error) {
  link->failed = true;
  abx__task_cancel(&link->flush);
  abx__watch_set(link->watch, 0);
  link->events.failed(link->user, error);
}

static size_t sendable(const abx__link *link) {
  return link->held ? link->allowed : abx__mux_output(link->mux)->len;
}

/* When the peer is gone its output is dropped, and reading reports it after its last bytes. */
static void flush(void *user) {
  static const abx__error stuck = {ABX_EPROTO, "it does not read what it is sent"};
  static const abx__error starved = {ABX_ENOMEM, "out of memory"};
  abx__link *link = user;
  const abx__buf *output = abx__mux_output(link->mux);
  if (output->bad) {
    fail(link, abx__buf_lacked_memory(output, ABX__WIRE_MAX_REQUEST) ? &starved : &stuck);
    return;
  }
  if (link->lent) return;
  ssize_t count = sendable(link) ? send(link->fd, output->data, sendable(link), MSG_NOSIGNAL) : 0;
  if (count > 0 && link->held) link->allowed -= (size_t)count;
  if (count < 0 && errno != EAGAIN && errno != EINTR) link->peer_gone = true;
  if (count > 0) abx__mux_sent(link->mux, (size_t)count);
  abx__watch_set(link->watch, UV_READABLE | (sendable(link) && !link->peer_gone ? UV_WRITABLE : 0));
}

static void on_wake(void *user) {
  abx__link *link = user;
  if (!link->failed) abx__defer(link->ctx, &link->flush, flush, link);
}

static void on_ready(void *user, int events) {
  abx__link *link = user;
  if (events & UV_WRITABLE) on_wake(link);
  if (!(events & UV_READABLE)) return;
  abx__error error;
  ssize_t count = recv(link->fd, link->input, READ_SIZE, 0);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  int rc = count > 0 ? abx__mux_feed(link->mux, link->input, (size_t)count, &error)
                     : abx__fail(&error, ABX_ESTALE, "it hung up");
  if (rc < 0) fail(link, &error);
}

static void on_accept(void *user, abx__stream *stream, const char *service, abx__cur request) {
  abx__link *link = user;
  link->events.accept(link->user, stream, service, request);
}

abx__link *abx__link_new(abx_ctx *ctx, int fd, const abx__link_events *events, void *user) {
  abx__link *link = calloc(1, sizeof *link);
  if (!link) {
    close(fd);
    return NULL;
  }
  abx__mux_events mux_events = {on_wake, events->accept ? on_accept : NULL, events->distrust};
  link->ctx = ctx;
  link->fd = fd;
  link->events = *events;
  link->user = user;
  link->mux = abx__mux_new(&mux_events, link);
  link->watch = abx__watch_new(ctx, fd, on_ready, link);
  if (!link->mux || !link->watch) {
    abx__link_free(link, NULL);
    return NULL;
  }
  abx__watch_set(link->watch, UV_READABLE);
  return link;
}

abx__mux *abx__link_mux(abx__link *link) { return link->mux; }
abx_ctx *abx__link_ctx(abx__link *link) { return link->ctx; }

bool abx__link_flushed(const abx__link *link) {
  return link->peer_gone || abx__mux_output(link->mux)->len == 0;
}

void abx__link_hold(abx__link *link) {
  link->allowed = sendable(link);
  link->held = true;
}

int abx__link_lend(abx__link *link) {
  link->lent = true;
  abx__watch_set(link->watch, 0);
  return link->fd;
}

void abx__link_go_on(abx__link *link, int fd) {
  link->held = link->lent = false;
  abx__watch *watch = fd < 0 ? NULL : abx__watch_new(link->ctx, fd, on_ready, link);
  if (watch) {
    abx__watch_free(link->watch);
    close(link->fd);
    link->watch = watch;
    link->fd = fd;
  } else if (fd >= 0) {
    close(fd); /* the old socket then shows its end */
  }
  on_wake(link);
}

void abx__link_free(abx__link *link, const abx__error *error) {
  if (!link) return;
  if (link->mux) abx__mux_end(link->mux, error);
  abx__task_cancel(&link->flush);
  abx__watch_free(link->watch);
  close(link->fd);
  free(link);
}
