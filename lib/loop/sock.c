/* Reads and writes a stream socket on the event loop. */
#include "loop/sock.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/buf.h"
#include "loop/loop.h"

enum { READ_SIZE = 128 * 1024 };

/* After a failed write the error waits until what the peer had sent has been read: its last bytes
 * often say why it left. */
struct abx__sock {
  abx_ctx *ctx;
  int fd;
  abx__watch *watch;
  const abx__sock_events *events;
  void *user;
  abx__buf queue;
  abx__task task;
  int write_error;
  bool paused, ended, shutdown_wanted, dead, in_callback, freed;
};

static void serve(void *user, int events);

static void serve_later(void *user) { serve(user, UV_READABLE); }

static void update_watch(abx__sock *sock) {
  bool reading = !sock->dead && !sock->paused && !sock->ended;
  bool writing = !sock->dead && sock->queue.len;
  abx__watch_set(sock->watch, (reading ? UV_READABLE : 0) | (writing ? UV_WRITABLE : 0));
  if (sock->write_error && !sock->dead && (reading || sock->ended))
    abx__defer(sock->ctx, &sock->task, serve_later, sock);
}

static void fail(abx__sock *sock, int number) {
  sock->dead = true;
  sock->events->error(sock->user, number);
}

static size_t send_some(abx__sock *sock, const void *data, size_t len) {
  ssize_t count = send(sock->fd, data, len, MSG_NOSIGNAL);
  if (count < 0 && errno != EAGAIN && errno != EINTR) sock->write_error = errno;
  return count < 0 ? 0 : (size_t)count;
}

static void flush(abx__sock *sock) {
  abx__buf_consume(&sock->queue, send_some(sock, sock->queue.data, sock->queue.len));
  if (sock->queue.len && !sock->write_error) return;
  abx__buf_free(&sock->queue);
  if (sock->write_error) return;
  if (sock->shutdown_wanted) shutdown(sock->fd, SHUT_WR);
  if (sock->events->drain) sock->events->drain(sock->user);
}

static void receive(abx__sock *sock) {
  ssize_t count = recv(sock->fd, sock->ctx->read_buffer, READ_SIZE, 0);
  if (count > 0) {
    sock->events->data(sock->user, sock->ctx->read_buffer, (size_t)count);
  } else if (sock->write_error) {
    fail(sock, sock->write_error);
  } else if (count == 0) {
    sock->ended = true;
    sock->events->end(sock->user);
  } else if (errno != EAGAIN && errno != EINTR) {
    fail(sock, errno);
  }
}

static void serve(void *user, int events) {
  abx__sock *sock = user;
  sock->in_callback = true;
  if ((events & UV_WRITABLE) && sock->queue.len && !sock->dead) flush(sock);
  if ((events & UV_READABLE) && !sock->dead && !sock->paused && !sock->ended) receive(sock);
  if (sock->write_error && sock->ended && !sock->dead) fail(sock, sock->write_error);
  sock->in_callback = false;
  if (sock->freed)
    free(sock);
  else
    update_watch(sock);
}

abx__sock *abx__sock_new(abx_ctx *ctx, int fd, const abx__sock_events *events, void *user) {
  if (!ctx->read_buffer) ctx->read_buffer = malloc(READ_SIZE);
  abx__sock *sock = ctx->read_buffer ? malloc(sizeof *sock) : NULL;
  abx__watch *watch = sock ? abx__watch_new(ctx, fd, serve, sock) : NULL;
  if (!watch) {
    free(sock);
    close(fd);
    return NULL;
  }
  *sock = (abx__sock){.ctx = ctx, .fd = fd, .watch = watch, .events = events, .user = user};
  update_watch(sock);
  return sock;
}

int abx__sock_fd(const abx__sock *sock) { return sock->fd; }
size_t abx__sock_backlog(const abx__sock *sock) { return sock->queue.len; }

void abx__sock_write(abx__sock *sock, const void *data, size_t len) {
  if (!len || sock->dead || sock->write_error || sock->shutdown_wanted) return;
  size_t sent = sock->queue.len ? 0 : send_some(sock, data, len);
  if (sent == len) return;
  if (!sock->write_error) abx__buf_add(&sock->queue, (const uint8_t *)data + sent, len - sent);
  if (sock->queue.bad) {
    sock->write_error = ENOMEM;
    abx__buf_free(&sock->queue);
  }
  update_watch(sock);
}

void abx__sock_pause(abx__sock *sock, bool paused) {
  sock->paused = paused;
  update_watch(sock);
}

void abx__sock_shutdown(abx__sock *sock) {
  /* After a failed write, the peer must not take what it got for the whole. */
  if (!sock->queue.len && !sock->shutdown_wanted && !sock->write_error) shutdown(sock->fd, SHUT_WR);
  sock->shutdown_wanted = true;
}

void abx__sock_free(abx__sock *sock) {
  if (!sock) return;
  abx__task_cancel(&sock->task);
  abx__watch_free(sock->watch);
  close(sock->fd);
  abx__buf_free(&sock->queue);
  sock->dead = sock->freed = true;
  if (!sock->in_callback) free(sock);
}
