/* Implements the "exec" service, which runs commands. A command is over when its first process is:
 * what that had written is delivered, and whatever it left in the background runs on with its
 * output discarded. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/launch.h"
#include "guest/oom.h"
#include "wire/process.h"

/* This is more than a pipe holds, so only a background writer is cut short. */
enum { CHUNK = 64 * 1024, MAX_LAST_OUTPUT = 2 * 1024 * 1024 };

typedef struct execution execution;

typedef struct output {
  guest_watch watch;
  execution *owner;
  uint8_t kind;
} output;

struct execution {
  abx__node orphan; /* in `orphans`, from a change of host until it is rejoined or exits */
  abx__node alive;  /* in `running`, until its first process exits */
  uint64_t token;
  abx__stream *stream; /* NULL once it is closed */
  guest_command command;
  guest_watch input;
  output outputs[2];
  abx__buf queue;
  bool input_ended, mid_line;
};

static abx__list orphans, running;

static void close_watch(guest_watch *watch) {
  guest_watch_set(watch, 0);
  abx__close(&watch->fd);
}

static void update(execution *self) {
  bool reading = !self->stream || !abx__stream_congested(self->stream);
  bool finished = !self->stream && !self->command.pid;
  for (size_t i = 0; i < ABX__COUNT(self->outputs); i++) {
    guest_watch *watch = &self->outputs[i].watch;
    if (watch->fd < 0) continue;
    guest_watch_set(watch, reading ? EPOLLIN : 0U);
    finished = false;
  }
  if (!self->stream && !self->orphan.list) close_watch(&self->input);
  if (self->input.fd < 0) abx__buf_free(&self->queue);
  if (self->input.fd >= 0) guest_watch_set(&self->input, self->queue.len ? EPOLLOUT : 0U);
  if (self->stream) abx__stream_pause(self->stream, self->queue.len > 0);
  if (!finished) return;
  guest_forget_tree(&self->command);
  abx__close(&self->command.failure);
  free(self);
}

/* Returns how much it read. A terminal stays open while its command runs, as closing it would
 * send SIGHUP: `input` is a second descriptor for it. */
static size_t read_output(output *source) {
  static uint8_t chunk[CHUNK];
  if (source->watch.fd < 0) return 0;
  ssize_t count = read(source->watch.fd, chunk, sizeof chunk);
  if (count > 0 && source->owner->stream)
    abx__stream_send(source->owner->stream, source->kind, chunk, (size_t)count);
  if (count == 0 || (count < 0 && errno != EAGAIN)) close_watch(&source->watch);
  return count > 0 ? (size_t)count : 0;
}

static void on_output(void *user, uint32_t events) {
  (void)events;
  read_output(user);
  update(((output *)user)->owner);
}

static void on_writable(void *user, uint32_t events) {
  execution *self = user;
  if (self->queue.len && self->input.fd >= 0) {
    ssize_t count = write(self->input.fd, self->queue.data, self->queue.len);
    if (count > 0)
      abx__buf_consume(&self->queue, (size_t)count);
    else if (errno != EAGAIN || (events & EPOLLHUP))
      abx__buf_free(&self->queue);
  }
  if (self->input_ended && !self->queue.len && !self->command.tty) close_watch(&self->input);
  update(self);
}

/* A terminal has no end of input, only the key for it, which first has to finish a partial line. */
static void end_input(execution *self) {
  struct termios modes;
  if (self->input_ended) return;
  self->input_ended = true;
  if (!self->command.tty || tcgetattr(self->input.fd, &modes) < 0) return;
  if (self->mid_line) abx__buf_u8(&self->queue, modes.c_cc[VEOF]);
  abx__buf_u8(&self->queue, modes.c_cc[VEOF]);
}

static void send_signal(const execution *self, int number) {
  pid_t pid = self->command.pid;
  if (pid && kill(-pid, number) < 0) kill(pid, number);
}

static bool on_message(void *user, uint8_t kind, abx__cur body) {
  execution *self = user;
  struct winsize size = {0};
  switch (kind) {
    case ABX__PIPE_DATA:
      abx__buf_add(&self->queue, body.at, body.left);
      if (body.left) self->mid_line = body.at[body.left - 1] != '\n';
      break;
    case ABX__PIPE_END:
      end_input(self);
      break;
    case ABX__EXEC_SIGNAL:
      send_signal(self, abx__cur_u8(&body));
      break;
    case ABX__EXEC_RESIZE:
      size.ws_row = abx__cur_u16(&body);
      size.ws_col = abx__cur_u16(&body);
      if (self->command.tty) ioctl(self->input.fd, TIOCSWINSZ, &size);
      break;
    case ABX__EXEC_KILL:
      guest_kill_tree(&self->command);
      break;
    default:
      return false;
  }
  if (self->queue.bad) guest_die("out of memory");
  on_writable(self, 0);
  return true;
}

static void on_drain(void *user) { update(user); }

static void on_closed(void *user, const abx__error *error) {
  execution *self = user;
  self->stream = NULL;
  if (error == &guest_new_host)
    abx__list_append(&orphans, &self->orphan);
  else
    guest_kill_tree(&self->command);
  update(self);
}

static void report_exit(execution *self, int status) {
  char why[512] = "";
  bool never_ran = read(self->command.failure, why, sizeof why - 1) > 0;
  abx__buf message = {0};
  abx__buf_u8(&message, WIFSIGNALED(status) ? ABX__SIGNALLED
                        : never_ran         ? ABX__NOT_STARTED
                                            : ABX__EXITED);
  abx__buf_u8(&message, (uint8_t)(WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status)));
  abx__buf_string(&message, why);
  abx__stream_send(self->stream, ABX__EXEC_EXIT, message.data, message.len);
  abx__buf_free(&message);
}

static void deliver_output(execution *self) {
  for (size_t i = 0; i < ABX__COUNT(self->outputs); i++) {
    for (size_t total = 0, count = 1; count && total < MAX_LAST_OUTPUT; total += count)
      count = read_output(&self->outputs[i]);
  }
}

static void on_process_stop(void *user) {
  execution *self = user;
  if (!self->stream) return;
  deliver_output(self);
  abx__stream_send(self->stream, ABX__EXEC_STOPPED, NULL, 0);
  update(self);
}

/* The memory is the whole box's, so every command hears of it. */
static void on_oom_kill(const char *name) {
  abx__buf message = {0};
  abx__buf_string(&message, name);
  for (abx__node *node = running.first; node && !message.bad; node = node->next) {
    abx__stream *stream = ABX__OWNER(node, execution, alive)->stream;
    if (stream) abx__stream_send(stream, ABX__EXEC_OOM_KILL, message.data, message.len);
  }
  abx__buf_free(&message);
}

static void on_process_exit(void *user, int status) {
  execution *self = user;
  self->command.pid = 0;
  abx__list_remove(&self->orphan);
  if (self->stream) deliver_output(self);
  guest_oom_catch_up();
  abx__list_remove(&self->alive);
  if (self->stream) {
    report_exit(self, status);
    abx__stream_close(self->stream, NULL);
    self->stream = NULL;
    guest_send_now(); /* the host need not wait for the cgroup's removal */
  }
  update(self);
}

static const abx__stream_events stream_events = {on_message, on_drain, on_closed};

static void open_exec(abx__stream *stream, abx__cur request) {
  abx__error error;
  execution *self = calloc(1, sizeof *self);
  if (!self) guest_die("out of memory");
  self->token = abx__cur_u64(&request);
  int rc = guest_launch(request, on_process_exit, self, &self->command, &error);
  self->input = (guest_watch){self->command.input, on_writable, self};
  self->outputs[0] =
      (output){{self->command.output, on_output, &self->outputs[0]}, self, ABX__EXEC_STDOUT};
  self->outputs[1] =
      (output){{self->command.errors, on_output, &self->outputs[1]}, self, ABX__EXEC_STDERR};
  if (rc < 0) {
    abx__stream_close(stream, &error);
  } else {
    self->stream = stream;
    abx__stream_listen(stream, &stream_events, self);
    abx__list_append(&running, &self->alive);
    guest_oom_listen(on_oom_kill);
    if (self->command.job_control) guest_watch_stops(self->command.pid, on_process_stop);
  }
  update(self);
}

static void open_rejoin(abx__stream *stream, abx__cur request) {
  uint64_t token = abx__cur_u64(&request);
  for (abx__node *node = orphans.first; node; node = node->next) {
    execution *self = ABX__OWNER(node, execution, orphan);
    if (self->token != token) continue;
    abx__list_remove(node);
    abx__stream_listen(self->stream = stream, &stream_events, self);
    update(self);
    return;
  }
  abx__stream_close(stream, &(abx__error){ABX_ENOENT, "no such command runs"});
}

GUEST_SERVICE(exec, .name = "exec", .open = open_exec);
GUEST_SERVICE(rejoin, .name = "rejoin", .open = open_rejoin);
