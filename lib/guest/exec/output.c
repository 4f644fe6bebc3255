/* Reads a command's pipes or terminal without ever blocking the loop. */
#include "guest/exec/output.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "core/fs.h"
#include "wire/process.h"

/* This is more than two pipes hold, so only a background writer is cut short. */
enum { CHUNK = 64 * 1024, MAX_FLUSH = 4 * 1024 * 1024 };

static bool is_open(const guest_output *self) { return self->fds[0] >= 0 || self->fds[1] >= 0; }

static bool is_wanted(const guest_output *self) {
  return is_open(self) && (self->owed || !*self->stream || !abx__stream_congested(*self->stream));
}

/* A pipe that has ended has no writer to hold its lock. A terminal stays open while its command
 * runs, as closing it would send SIGHUP: the input has a second descriptor for it. */
static void end(guest_output *self, uint32_t which) {
  if (self->tty)
    guest_watch_set(&self->watch, 0);
  else
    epoll_ctl(self->watch.fd, EPOLL_CTL_DEL, self->fds[which], NULL);
  abx__close(&self->fds[which]);
}

/* `count` is what read() returned, or the negative errno. */
static void forward(guest_output *self, uint32_t which, const uint8_t *chunk, ssize_t count) {
  if (count <= 0) {
    if (count != -EAGAIN) end(self, which);
    return;
  }
  self->owed -= ABX__MIN(self->owed, (size_t)count);
  if (*self->stream)
    abx__stream_send(*self->stream, which ? ABX__EXEC_STDERR : ABX__EXEC_STDOUT, chunk,
                     (size_t)count);
}

static ssize_t read_chunk(int fd, uint8_t chunk[CHUNK]) {
  ssize_t count = read(fd, chunk, CHUNK);
  return count < 0 ? -errno : count;
}

/* The task. It stays while output keeps coming, and until the end of a flush. */
static void read_pipes(void *user) {
  guest_output *self = user;
  uint8_t chunk[CHUNK];
  for (bool flushed = false; !flushed && is_wanted(self);) {
    struct epoll_event ready;
    int patience = self->owed ? 0 : GUEST_TASK_LINGER_MS;
    guest_unlock();
    bool any = epoll_wait(self->watch.fd, &ready, 1, patience) == 1;
    ssize_t count = any ? read_chunk(self->fds[ready.data.u32], chunk) : 0;
    guest_lock();
    if (!any) return;
    bool flushing = self->owed > 0;
    forward(self, ready.data.u32, chunk, count);
    flushed = flushing && !self->owed;
  }
}

static bool read_here(guest_output *self, uint32_t which) {
  static uint8_t chunk[CHUNK];
  ssize_t count = read_chunk(self->fds[which], chunk);
  forward(self, which, chunk, count);
  return count > 0;
}

/* Reads once, or starts the task. Returns false if there was nothing. */
static bool read_ready(guest_output *self) {
  struct epoll_event ready[2];
  if (!is_open(self)) return false;
  if (self->tty) return read_here(self, 0);
  int count = epoll_wait(self->watch.fd, ready, ABX__COUNT(ready), 0);
  for (int i = 0; i < count; i++) {
    if (ready[i].events & EPOLLHUP) continue;
    guest_task_start(&self->task);
    return true;
  }
  for (int i = 0; i < count; i++) read_here(self, ready[i].data.u32);
  return count > 0;
}

static void on_task_done(void *user) {
  const guest_output *self = user;
  self->changed(self->user);
}

static void on_ready(void *user, uint32_t events) {
  (void)events;
  guest_output *self = user;
  read_ready(self);
  self->changed(self->user);
}

void guest_output_flush(guest_output *self) { self->owed = MAX_FLUSH; }

bool guest_output_update(guest_output *self) {
  while (self->owed && !self->task.running)
    if (!read_ready(self)) self->owed = 0;
  guest_watch_set(&self->watch, !self->task.running && is_wanted(self) ? EPOLLIN : 0U);
  if (self->task.running || is_open(self)) return true;
  if (!self->tty) abx__close(&self->watch.fd);
  return false;
}

void guest_output_open(guest_output *self, const guest_command *command, abx__stream *const *stream,
                       void (*changed)(void *user), void *user) {
  *self = (guest_output){.stream = stream,
                         .changed = changed,
                         .user = user,
                         .fds = {command->output, command->errors},
                         .tty = command->tty,
                         .watch = {command->output, on_ready, self},
                         .task = {.run = read_pipes, .done = on_task_done, .user = self}};
  if (self->tty) return;
  self->watch.fd = epoll_create1(EPOLL_CLOEXEC);
  for (uint32_t i = 0; i < ABX__COUNT(self->fds); i++) {
    struct epoll_event wanted = {.events = EPOLLIN, .data.u32 = i};
    if (self->fds[i] >= 0 && epoll_ctl(self->watch.fd, EPOLL_CTL_ADD, self->fds[i], &wanted) < 0)
      guest_die("cannot watch a command's output: %s", strerror(errno));
  }
}
