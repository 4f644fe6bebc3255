/* Carries messages and descriptors over a Unix socket on the event loop. */
#include "net/link.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/fs.h"
#include "os/socket.h"

enum { READ_SIZE = 64 * 1024, HIGH_WATER = 1 << 20, FDS_AT_ONCE = 64, CATCH_UP_READS = 16 };

/* Descriptors in flight count against all of the user's processes, and those that wait are the
 * owner's. An honest helper takes a connection's socket before it uses that id again. */
enum { MAX_FDS_IN_FLIGHT = 128, MAX_FDS_WAITING = ABX__MAX_FLOWS + 16, RETRY_MS = 2 };

struct abx__net_link {
  abx_ctx *ctx;
  int fd;
  const abx__net_link_events *events;
  void *user;
  abx__watch *watch;
  abx__task flush;
  abx__buf input, output;
  size_t unfinished; /* where the body of the last message starts, until its length is written */
  abx__buf fds;      /* of ints: to be sent by the owner, or received by the helper */
  size_t in_flight;  /* descriptors that were sent since the socket was last found empty */
  abx__timer *retry;
  bool ended;
};

typedef union fd_room {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(FDS_AT_ONCE * sizeof(int))];
} fd_room;

static void end(abx__net_link *link, const char *fault) {
  link->ended = true;
  abx__task_cancel(&link->flush);
  abx__timer_stop(link->retry);
  abx__watch_set(link->watch, 0);
  link->events->ended(link->user, fault);
}

static void finish_message(abx__net_link *link) {
  if (link->unfinished) abx__message_end(&link->output, link->unfinished);
  link->unfinished = 0;
}

int abx__net_link_take(abx__net_link *link) {
  int fd = -1;
  if (link->fds.len == 0) return -1;
  memcpy(&fd, link->fds.data, sizeof fd);
  abx__buf_consume(&link->fds, sizeof fd);
  return fd;
}

/* While more descriptors wait than one call takes, only a byte goes with them. */
static ssize_t send_with_fds(abx__net_link *link) {
  size_t waiting = link->fds.len / sizeof(int), count = ABX__MIN(waiting, (size_t)FDS_AT_ONCE);
  fd_room room = {.bytes = {0}};
  room.header = (struct cmsghdr){
      .cmsg_len = CMSG_LEN(count * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(room.bytes + CMSG_LEN(0), link->fds.data, count * sizeof(int));
  struct iovec bytes = {link->output.data, count < waiting ? 1 : link->output.len};
  struct msghdr message = {.msg_iov = &bytes,
                           .msg_iovlen = 1,
                           .msg_control = &room,
                           .msg_controllen = CMSG_SPACE(count * sizeof(int))};
  ssize_t sent = sendmsg(link->fd, &message, MSG_NOSIGNAL);
  if (sent > 0) link->in_flight += count;
  while (sent > 0 && count--) close(abx__net_link_take(link));
  return sent;
}

/* Only the kernel's word shows that the helper has taken what was sent. */
static bool may_send_fds(abx__net_link *link) {
  if (link->in_flight + FDS_AT_ONCE <= MAX_FDS_IN_FLIGHT) return true;
  if (abx__socket_queued(link->fd) > 0) return false;
  link->in_flight = 0;
  return true;
}

static void flush(void *user) {
  abx__net_link *link = user;
  abx__buf *output = &link->output;
  finish_message(link);
  if (output->bad || link->fds.bad) {
    end(link, "could not be written to, for lack of memory");
    return;
  }
  bool has_fds = link->fds.len && !link->events->is_helper;
  if (has_fds && link->fds.len > MAX_FDS_WAITING * sizeof(int)) {
    end(link, "does not take the sockets that it asks for");
    return;
  }
  bool waits = has_fds && !may_send_fds(link);
  if (waits) abx__timer_start(link->retry, RETRY_MS);
  ssize_t sent = output->len == 0 || waits ? 0
                 : has_fds                 ? send_with_fds(link)
                           : send(link->fd, output->data, output->len, MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) {
    end(link, errno == EPIPE || errno == ECONNRESET ? NULL : "could not be written to");
    return;
  }
  if (sent > 0) abx__buf_consume(output, (size_t)sent);
  bool reads = link->events->is_helper || !abx__net_link_congested(link);
  abx__watch_set(link->watch,
                 (reads ? UV_READABLE : 0) | (output->len && !waits ? UV_WRITABLE : 0));
  if (output->len == 0 && link->events->drain) link->events->drain(link->user);
}

/* With no room for descriptors, the kernel closes any that a helper sends. */
static ssize_t receive(abx__net_link *link) {
  fd_room room = {.bytes = {0}};
  struct iovec bytes = {abx__buf_reserve(&link->input, READ_SIZE), READ_SIZE};
  struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1};
  if (!bytes.iov_base) return 0;
  if (link->events->is_helper) {
    message.msg_control = &room;
    message.msg_controllen = sizeof room;
  }
  ssize_t count = recvmsg(link->fd, &message, MSG_CMSG_CLOEXEC);
  if (count <= 0) return count;
  if (message.msg_flags & MSG_CTRUNC) return 0;
  if (message.msg_controllen > 0)
    abx__buf_add(&link->fds, room.bytes + CMSG_LEN(0), room.header.cmsg_len - CMSG_LEN(0));
  abx__buf_commit(&link->input, (size_t)count);
  return count;
}

static bool deliver(abx__net_link *link) {
  abx__cur in = abx__cur_of(link->input.data, link->input.len);
  abx__message message;
  int rc;
  while ((rc = abx__message_take(&in, ABX__MAX_NET_MESSAGE, &message)) > 0)
    if (!link->events->message(link->user, message)) return false;
  abx__buf_consume(&link->input, link->input.len - in.left);
  return rc == 0;
}

static void on_ready(void *user, int events) {
  abx__net_link *link = user;
  if (events & UV_WRITABLE) abx__defer(link->ctx, &link->flush, flush, link);
  if (!(events & UV_READABLE)) return;
  ssize_t count = receive(link);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count <= 0)
    end(link, NULL);
  else if (!deliver(link))
    end(link, "sent a message that makes no sense");
}

void abx__net_link_catch_up(abx__net_link *link) {
  for (int i = 0; i < CATCH_UP_READS && !link->ended && receive(link) > 0; i++)
    if (!deliver(link)) return;
}

abx__net_link *abx__net_link_new(abx_ctx *ctx, int fd, const abx__net_link_events *events,
                                 void *user) {
  abx__net_link *link = malloc(sizeof *link);
  abx__timer *retry = link ? abx__timer_new(ctx, flush, link) : NULL;
  abx__watch *watch = retry ? abx__watch_new(ctx, fd, on_ready, link) : NULL;
  if (!watch) {
    abx__timer_free(retry);
    free(link);
    close(fd);
    return NULL;
  }
  *link = (abx__net_link){
      .ctx = ctx, .fd = fd, .events = events, .user = user, .watch = watch, .retry = retry};
  abx__watch_set(watch, UV_READABLE);
  return link;
}

void abx__net_link_free(abx__net_link *link) {
  if (!link) return;
  while (link->fds.len) close(abx__net_link_take(link));
  abx__task_cancel(&link->flush);
  abx__timer_free(link->retry);
  abx__watch_free(link->watch);
  close(link->fd);
  abx__buf_free(&link->input);
  abx__buf_free(&link->output);
  abx__buf_free(&link->fds);
  free(link);
}

int abx__net_link_fd(const abx__net_link *link) { return link->fd; }

abx__buf *abx__net_link_send(abx__net_link *link, uint8_t kind, uint32_t id) {
  finish_message(link);
  link->unfinished = abx__message_begin(&link->output, kind, id);
  if (!link->ended) abx__defer(link->ctx, &link->flush, flush, link);
  return &link->output;
}

void abx__net_link_pass(abx__net_link *link, int fd) {
  abx__buf_add(&link->fds, &fd, sizeof fd);
  if (link->fds.bad) close(fd);
}

bool abx__net_link_congested(const abx__net_link *link) { return link->output.len > HIGH_WATER; }
