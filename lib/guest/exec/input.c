/* Writes to a command's pipe or terminal without ever blocking the loop. */
#include "guest/exec/input.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <termios.h>
#include <unistd.h>

#include "core/fs.h"

static bool has_backlog(const guest_input *self) {
  return !self->abandoned && (self->writing.len || self->queue.len);
}

static bool should_close(const guest_input *self) {
  return !has_backlog(self) && (self->abandoned || (self->ended && !self->tty));
}

static void take_queue(guest_input *self) {
  if (self->writing.len) return;
  abx__buf emptied = self->writing;
  self->writing = self->queue;
  self->queue = emptied;
}

/* Returns false if there was no room. What nobody will read is dropped. */
static bool write_some(guest_input *self) {
  ssize_t count = write(self->watch.fd, self->writing.data, self->writing.len);
  if (count < 0 && errno == EAGAIN) return false;
  abx__buf_consume(&self->writing, count < 0 ? self->writing.len : (size_t)count);
  return true;
}

/* The task. It stays while the command keeps reading. */
static void write_pipe(void *user) {
  guest_input *self = user;
  struct pollfd room = {.fd = self->watch.fd, .events = POLLOUT};
  for (bool moving = true; moving && has_backlog(self);) {
    take_queue(self);
    self->changed(self->user); /* the host may send more meanwhile */
    guest_unlock();
    while (moving && self->writing.len) {
      write_some(self);
      moving = !self->writing.len || poll(&room, 1, GUEST_TASK_LINGER_MS) == 1;
    }
    guest_lock();
  }
  if (!should_close(self)) return;
  self->watch.fd = -1;
  guest_unlock();
  close(room.fd);
  guest_lock();
}

static void start_task(guest_input *self) {
  guest_watch_set(&self->watch, 0);
  guest_task_start(&self->task);
}

static void write_backlog(guest_input *self, uint32_t events) {
  if (self->task.running || self->watch.fd < 0 || !has_backlog(self)) return;
  if (!self->tty) {
    start_task(self);
    return;
  }
  take_queue(self);
  if (!write_some(self) && (events & EPOLLHUP)) abx__buf_clear(&self->writing);
}

static void on_task_done(void *user) {
  const guest_input *self = user;
  self->changed(self->user);
}

static void on_writable(void *user, uint32_t events) {
  guest_input *self = user;
  write_backlog(self, events);
  self->changed(self->user);
}

void guest_input_add(guest_input *self, abx__cur bytes) {
  if (self->watch.fd < 0 || !bytes.left) return;
  abx__buf_add(&self->queue, bytes.at, bytes.left);
  if (self->queue.bad) guest_die("out of memory");
  self->used = true;
  self->mid_line = bytes.at[bytes.left - 1] != '\n';
  write_backlog(self, 0);
}

/* A terminal has no end of input, only the key for it, which first has to finish a partial line. */
void guest_input_end(guest_input *self) {
  struct termios modes;
  if (self->ended) return;
  self->ended = true;
  if (!self->tty || tcgetattr(self->watch.fd, &modes) < 0) return;
  uint8_t keys[] = {modes.c_cc[VEOF], modes.c_cc[VEOF]};
  guest_input_add(self, abx__cur_of(keys, self->mid_line ? 2 : 1));
}

void guest_input_abandon(guest_input *self) { self->abandoned = true; }

/* A reader waits for an empty pipe without its lock. */
static bool may_be_locked(const guest_input *self) {
  struct pollfd no_reader = {.fd = self->watch.fd};
  return !self->tty && self->used && poll(&no_reader, 1, 0) != 1;
}

bool guest_input_update(guest_input *self) {
  if (self->task.running) return true;
  if (self->watch.fd >= 0 && !should_close(self)) {
    guest_watch_set(&self->watch, has_backlog(self) ? EPOLLOUT : 0U);
    return true;
  }
  if (self->watch.fd >= 0 && may_be_locked(self)) {
    start_task(self);
    return true;
  }
  guest_watch_set(&self->watch, 0);
  abx__close(&self->watch.fd);
  abx__buf_free(&self->queue);
  abx__buf_free(&self->writing);
  return false;
}

void guest_input_open(guest_input *self, const guest_command *command, void (*changed)(void *user),
                      void *user) {
  *self = (guest_input){.changed = changed,
                        .user = user,
                        .tty = command->tty,
                        .watch = {command->input, on_writable, self},
                        .task = {.run = write_pipe, .done = on_task_done, .user = self}};
}
