/* Drives libslirp from the event loop. libslirp says which descriptors it wants polled by walking
 * all of them. We mirror that into a poll set of our own, which the loop watches as one
 * descriptor. */
#include "helper/net/tcp/stack.h"

#include <libslirp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "core/fs.h"
#include "os/poll_set.h"
#include "os/socket.h"

/* 4.9 deprecates the calls that take an int descriptor; they are the only ones that 4.7 has. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum {
  TCP_IP_HEADERS = 40,
  /* Longer than any timer of libslirp's that matters. After this much silence they are stopped. */
  QUIET_MS = 80 * 1000,
  /* The difference is room for what libslirp buffers; see abx__stack_flush(). Linux doubles both,
   * and by default caps the result at 416 KiB. */
  SEND_BUFFER = 112 * 1024,
  LAST_SEND_BUFFER = 512 * 1024,
};

struct abx__stack {
  abx_ctx *ctx;
  const abx__stack_events *events;
  void *user;
  Slirp *slirp;
  int poll_set;
  abx__watch *watch;
  abx__timer *timer;
  abx__task task;
  abx__buf frame;
  abx__list sockets;
  abx__stack_socket **by_fd;
  size_t fd_count;
  int connected; /* the descriptor that the current input made libslirp open, or -1 */
  uint64_t last_traffic;
  bool paused;
};

static int next_socket = -1;

int abx__stack_take_socket(void) {
  int fd = next_socket;
  next_socket = -1;
  return fd;
}

static abx__stack_socket *socket_of(const abx__stack *stack, int fd) {
  return fd >= 0 && (size_t)fd < stack->fd_count ? stack->by_fd[fd] : NULL;
}

static void apply_interest(abx__stack *stack, abx__stack_socket *socket) {
  if (socket->wanted == socket->watched) return;
  if (abx__poll_set_change(stack->poll_set, socket->fd, socket->watched, socket->wanted) == 0)
    socket->watched = socket->wanted;
}

void abx__stack_forget(abx__stack *stack, abx__stack_socket *socket) {
  if (!socket->node.list) return;
  socket->wanted = 0;
  apply_interest(stack, socket);
  stack->by_fd[socket->fd] = NULL;
  abx__list_remove(&socket->node);
}

static ssize_t on_frame(const void *frame, size_t len, void *user) {
  abx__stack *stack = user;
  abx__packet packet;
  stack->last_traffic = uv_now(stack->ctx->loop);
  if (!abx__packet_parse(frame, len, &packet) && packet.kind == ABX__PACKET_TCP)
    stack->events->segment(stack->user, &packet);
  return (ssize_t)len;
}

static void on_register(int fd, void *user) { ((abx__stack *)user)->connected = fd; }

static void on_unregister(int fd, void *user) {
  abx__stack *stack = user;
  abx__stack_socket *socket = socket_of(stack, fd);
  if (stack->connected == fd) stack->connected = -1;
  if (!socket) return;
  abx__stack_forget(stack, socket);
  stack->events->closed(stack->user, socket);
}

static int64_t on_clock(void *user) {
  (void)user;
  return (int64_t)uv_hrtime();
}

static void on_guest_error(const char *message, void *user) { (void)message, (void)user; }
static void on_notify(void *user) { (void)user; }

/* Timers are for IPv6 only, which is off. */
static const SlirpCb callbacks = {.send_packet = on_frame,
                                  .guest_error = on_guest_error,
                                  .clock_get_ns = on_clock,
                                  .register_poll_fd = on_register,
                                  .unregister_poll_fd = on_unregister,
                                  .notify = on_notify};

static int on_interest(int fd, int events, void *user) {
  abx__stack_socket *socket = socket_of(user, fd);
  if (!socket) return -1;
  socket->wanted =
      (events & SLIRP_POLL_IN ? POLLIN : 0u) | (events & SLIRP_POLL_OUT ? POLLOUT : 0u);
  return fd;
}

static int on_readiness(int fd, void *user) {
  abx__stack *stack = user;
  abx__stack_socket *socket = socket_of(stack, fd);
  if (!socket) return 0;
  uint32_t ready = socket->ready & socket->wanted;
  return (ready & POLLIN && !stack->paused ? SLIRP_POLL_IN : 0) |
         (ready & POLLOUT ? SLIRP_POLL_OUT : 0);
}

/* Returns how soon libslirp wants to run again. */
static uint32_t collect_interest(abx__stack *stack) {
  uint32_t timeout = UINT32_MAX;
  for (abx__node *node = stack->sockets.first; node; node = node->next)
    ABX__OWNER(node, abx__stack_socket, node)->wanted = 0;
  slirp_pollfds_fill(stack->slirp, &timeout, on_interest, stack);
  return timeout;
}

static void run_slirp(abx__stack *stack) {
  collect_interest(stack);
  slirp_pollfds_poll(stack->slirp, 0, on_readiness, stack);
  uint32_t timeout = collect_interest(stack);

  for (abx__node *node = stack->sockets.first; node; node = node->next) {
    abx__stack_socket *socket = ABX__OWNER(node, abx__stack_socket, node);
    socket->ready = 0;
    apply_interest(stack, socket);
  }
  /* libslirp asks for a whole second only when it has no connection. */
  if (timeout >= 1000 || uv_now(stack->ctx->loop) - stack->last_traffic > QUIET_MS)
    abx__timer_stop(stack->timer);
  else
    abx__timer_start(stack->timer, timeout);
}

static void poll_slirp(void *user) {
  abx__stack *stack = user;
  abx__task_cancel(&stack->task);
  if (stack->paused) return;
  abx__readiness events[ABX__MAX_READY];
  int count = abx__poll_set_ready(stack->poll_set, events);
  for (int i = 0; i < count; i++) {
    abx__stack_socket *socket = socket_of(stack, events[i].fd);
    if (!socket) continue;
    socket->ready = events[i].events;
    if (socket->ready & (POLLERR | POLLHUP)) socket->ready = POLLIN | POLLOUT;
  }
  run_slirp(stack);
  for (int i = 0; i < count; i++) {
    abx__stack_socket *socket = socket_of(stack, events[i].fd);
    if (socket && events[i].events & POLLOUT) stack->events->wrote(stack->user, socket);
  }
  stack->events->settle(stack->user);
}

static void on_ready(void *user, int events) {
  (void)events;
  poll_slirp(user);
}

static void feed(abx__stack *stack, const abx__packet *packet) {
  abx__buf_clear(&stack->frame);
  abx__packet_build(&stack->frame, packet);
  if (stack->frame.bad) return;
  slirp_input(stack->slirp, stack->frame.data, (int)stack->frame.len);
}

void abx__stack_input(abx__stack *stack, const abx__packet *segment) {
  stack->last_traffic = uv_now(stack->ctx->loop);
  feed(stack, segment);
  abx__defer(stack->ctx, &stack->task, poll_slirp, stack);
}

static bool track(abx__stack *stack, abx__stack_socket *socket, int fd) {
  if ((size_t)fd >= stack->fd_count) {
    size_t count = (size_t)fd * 2 + 1;
    abx__stack_socket **by_fd = reallocarray(stack->by_fd, count, sizeof(void *));
    if (!by_fd) return false;
    for (size_t i = stack->fd_count; i < count; i++) by_fd[i] = NULL;
    stack->by_fd = by_fd;
    stack->fd_count = count;
  }
  *socket = (abx__stack_socket){.fd = fd};
  stack->by_fd[fd] = socket;
  abx__list_append(&stack->sockets, &socket->node);
  setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER}, sizeof(int));
  return true;
}

bool abx__stack_connect(abx__stack *stack, const abx__packet *segment, int *fd,
                        abx__stack_socket *socket) {
  stack->connected = -1;
  next_socket = *fd;
  abx__stack_input(stack, segment);
  *fd = abx__stack_take_socket();
  return stack->connected >= 0 && track(stack, socket, stack->connected);
}

bool abx__stack_is_established(const abx__stack_socket *socket) {
  return socket->node.list && abx__socket_hung_up(socket->fd) == 0;
}

size_t abx__stack_room(const abx__stack_socket *socket) {
  int used = socket->node.list ? abx__socket_queued(socket->fd) : -1;
  if (used < 0) return 0;
  return used < 2 * SEND_BUFFER ? (size_t)(2 * SEND_BUFFER - used) : 0;
}

void abx__stack_push(abx__stack *stack, abx__stack_socket *socket) {
  socket->ready = POLLOUT;
  run_slirp(stack);
}

bool abx__stack_flush(abx__stack *stack, abx__stack_socket *socket) {
  if (!socket->node.list) return false;
  setsockopt(socket->fd, SOL_SOCKET, SO_SNDBUF, &(int){LAST_SEND_BUFFER}, sizeof(int));
  abx__stack_push(stack, socket);
  return !(socket->wanted & POLLOUT);
}

void abx__stack_pause(abx__stack *stack, bool paused) {
  if (stack->paused == paused) return;
  stack->paused = paused;
  abx__watch_set(stack->watch, paused ? 0 : UV_READABLE);
  if (!paused) abx__defer(stack->ctx, &stack->task, poll_slirp, stack);
}

static int start_slirp(abx__stack *stack, abx__error *error) {
  const uint32_t network = ABX__STACK_CLIENT & 0xffffff00u;
  SlirpConfig config = {.version = 4,
                        .restricted = 1,
                        .in_enabled = true,
                        .vnetwork = {htonl(network)},
                        .vnetmask = {htonl(0xffffff00u)},
                        .vhost = {htonl(network + 2)},
                        .vnameserver = {htonl(network + 3)},
                        .vdhcp_start = {htonl(ABX__STACK_CLIENT)},
                        .if_mtu = ABX__STACK_MSS + TCP_IP_HEADERS,
                        .if_mru = ABX__STACK_MSS + TCP_IP_HEADERS,
                        .disable_host_loopback = true,
                        .disable_dns = true,
                        .disable_dhcp = true};
  struct in_addr server = {htonl(ABX__STACK_SERVER)};
  stack->slirp = slirp_new(&config, &callbacks, stack);
  bool started =
      stack->slirp && slirp_add_unix(stack->slirp, ABX__STACK_PATH, &server, ABX__STACK_PORT) == 0;
  if (!started)
    return abx__fail(error, ABX_ENOTSUP, "libslirp %s refused its set-up; 4.7 or later is needed",
                     slirp_version_string());
  /* This ARP announcement spares libslirp from asking for the client's address. */
  feed(stack, &(abx__packet){.kind = ABX__PACKET_ARP,
                             .type = ABX__ARP_REQUEST,
                             .source = ABX__STACK_CLIENT,
                             .destination = ABX__STACK_CLIENT});
  return 0;
}

static int start(abx__stack *stack, abx__error *error) {
  stack->poll_set = abx__poll_set_new();
  if (stack->poll_set < 0) return abx__fail_errno(error, "cannot start the network");
  stack->watch = abx__watch_new(stack->ctx, stack->poll_set, on_ready, stack);
  stack->timer = abx__timer_new(stack->ctx, poll_slirp, stack);
  /* Reserved now, so that no segment is lost to a failed allocation. */
  if (!stack->watch || !stack->timer || !abx__buf_reserve(&stack->frame, ABX__MAX_FRAME))
    return abx__fail_memory(error);
  abx__watch_set(stack->watch, UV_READABLE);
  return start_slirp(stack, error);
}

int abx__stack_new(abx_ctx *ctx, const abx__stack_events *events, void *user, abx__stack **out,
                   abx__error *error) {
  abx__stack *stack = malloc(sizeof *stack);
  if (!stack) return abx__fail_memory(error);
  *stack = (abx__stack){.ctx = ctx, .events = events, .user = user, .poll_set = -1};
  int rc = start(stack, error);
  if (rc < 0)
    abx__stack_free(stack);
  else
    *out = stack;
  return rc;
}

void abx__stack_free(abx__stack *stack) {
  if (!stack) return;
  if (stack->slirp) slirp_cleanup(stack->slirp);
  abx__task_cancel(&stack->task);
  abx__timer_free(stack->timer);
  abx__watch_free(stack->watch);
  abx__close(&stack->poll_set);
  abx__buf_free(&stack->frame);
  free(stack->by_fd);
  free(stack);
}
