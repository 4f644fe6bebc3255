/* Joins byte streams to sockets, and runs services in a child behind such a socket. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/guest.h"

typedef struct bridge {
  abx__stream *stream; /* NULL once it is closed */
  guest_watch watch;
  abx__buf queue;
  bool host_ended, write_ended, read_ended;
  abx__error error;
  /* These are for a service that runs in a child process. */
  pid_t pid;           /* 0 once it has been reaped */
  abx__error *verdict; /* shared with the child */
  int (*after)(abx__error *error);
} bridge;

static void release(bridge *self) {
  guest_watch_set(&self->watch, 0);
  /* The child must be dying before it can mistake the closed socket for the end of its input. */
  if (self->pid) kill(self->pid, SIGKILL);
  abx__close(&self->watch.fd);
  if (self->pid) return;
  if (self->verdict) munmap(self->verdict, sizeof *self->verdict);
  abx__buf_free(&self->queue);
  free(self);
}

static void write_queue(bridge *self) {
  if (self->queue.len && !self->write_ended) {
    ssize_t count = write(self->watch.fd, self->queue.data, self->queue.len);
    if (count > 0) abx__buf_consume(&self->queue, (size_t)count);
    if (count < 0 && errno != EAGAIN) self->write_ended = true;
  }
  if (self->write_ended) abx__buf_free(&self->queue);
  if (self->host_ended && !self->queue.len && !self->write_ended) {
    shutdown(self->watch.fd, SHUT_WR);
    self->write_ended = true;
  }
  abx__stream_pause(self->stream, self->queue.len > 0);
}

static void read_socket(bridge *self) {
  static uint8_t chunk[128 * 1024];
  ssize_t count = read(self->watch.fd, chunk, sizeof chunk);
  if (count > 0) {
    abx__stream_send(self->stream, ABX__PIPE_DATA, chunk, (size_t)count);
  } else if (count == 0 || errno != EAGAIN) {
    self->read_ended = true;
    /* A child's output ends with the stream itself, so that its error comes first. */
    if (self->verdict) return;
    if (count == 0)
      abx__stream_send(self->stream, ABX__PIPE_END, NULL, 0);
    else
      abx__fail_errno(&self->error, "the connection broke");
  }
}

static void update(bridge *self) {
  if (self->queue.bad) abx__fail_memory(&self->error);
  bool over =
      self->verdict ? !self->pid && self->read_ended : self->read_ended && self->write_ended;
  if (over && self->after && !self->error.code && self->after(&self->error) == 0)
    self->error.code = 0;
  if (over || self->error.code) {
    abx__stream_close(self->stream, self->error.code ? &self->error : NULL);
    self->stream = NULL;
    release(self);
    return;
  }
  bool reading = !self->read_ended && !abx__stream_congested(self->stream);
  guest_watch_set(&self->watch, (reading ? EPOLLIN : 0U) | (self->queue.len ? EPOLLOUT : 0U));
}

static void on_ready(void *user, uint32_t events) {
  bridge *self = user;
  if (self->queue.len) write_queue(self);
  if (events != EPOLLOUT && (self->watch.events & EPOLLIN)) read_socket(self);
  update(self);
}

static bool on_message(void *user, uint8_t kind, abx__cur body) {
  bridge *self = user;
  self->host_ended |= kind == ABX__PIPE_END;
  abx__buf_add(&self->queue, body.at, body.left);
  write_queue(self);
  update(self);
  return true;
}

static void on_drain(void *user) { update(user); }

static void on_closed(void *user, const abx__error *error) {
  (void)error;
  bridge *self = user;
  self->stream = NULL;
  setsockopt(self->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
  release(self);
}

static bridge *new_bridge(abx__stream *stream, int fd) {
  static const abx__stream_events events = {on_message, on_drain, on_closed};
  bridge *self = malloc(sizeof *self);
  if (!self) guest_die("out of memory");
  *self = (bridge){.stream = stream, .watch = {.fd = fd, .ready = on_ready, .user = self}};
  fcntl(fd, F_SETFL, O_NONBLOCK);
  abx__stream_listen(stream, &events, self);
  return self;
}

void guest_bridge(abx__stream *stream, int fd) { update(new_bridge(stream, fd)); }

static void on_child_exit(void *user, int status) {
  bridge *self = user;
  self->pid = 0;
  if (!self->stream) {
    release(self);
    return;
  }
  if (WIFSIGNALED(status))
    abx__fail(&self->error, ABX_EGUEST, "a helper in the guest was killed by signal %d",
              WTERMSIG(status));
  else if (status)
    abx__fail(&self->error, self->verdict->code ? self->verdict->code : ABX_EGUEST, "%s",
              self->verdict->code ? self->verdict->text : "a helper in the guest failed");
  update(self);
}

void guest_run_child(abx__stream *stream, abx__cur request,
                     int (*run)(abx__cur request, int fd, abx__error *error),
                     int (*after)(abx__error *error)) {
  enum { SOCKET_FD = 3 };
  int ends[2] = {-1, -1};
  abx__error *verdict =
      mmap(NULL, sizeof *verdict, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  bool ready =
      verdict != MAP_FAILED && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
  bridge *self = new_bridge(stream, ends[0]);
  self->verdict = verdict == MAP_FAILED ? NULL : verdict;
  self->after = after;
  pid_t pid = ready ? guest_fork(on_child_exit, self) : -1;
  if (pid == 0) {
    /* A copy of another stream's socket here would keep that one from ever ending. */
    if (ends[1] != SOCKET_FD) dup3(ends[1], SOCKET_FD, O_CLOEXEC);
    syscall(SYS_close_range, SOCKET_FD + 1, ~0U, 0);
    _exit(run(request, SOCKET_FD, verdict) < 0);
  }
  if (pid < 0)
    abx__fail_errno(&self->error, "cannot start a helper in the guest");
  else
    self->pid = pid;
  abx__close(&ends[1]);
  update(self);
}
