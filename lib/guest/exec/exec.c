/* Implements the "exec" service, which runs commands. A command is over when its first process is:
 * what that had written is delivered, and whatever it left in the background runs on with its
 * output discarded. */
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/exec/input.h"
#include "guest/exec/output.h"
#include "guest/oom.h"
#include "wire/process.h"

typedef struct execution {
  abx__node orphan; /* in `orphans`, from a change of host until it is rejoined or is over */
  abx__node alive;  /* in `running`, until it is over */
  uint64_t token;
  abx__stream *stream; /* NULL once it is closed */
  guest_command command;
  guest_input input;
  guest_output output;
  bool stopped, exited; /* each is reported once the output before it has been sent */
  int status;
} execution;

static abx__list orphans, running;

static void update(execution *self) {
  if (!self->stream && !self->orphan.list) guest_input_abandon(&self->input);
  bool has_input = guest_input_update(&self->input);
  bool has_output = guest_output_update(&self->output);
  if (self->stream) abx__stream_pause(self->stream, self->input.queue.len > 0);
  if (self->alive.list || has_input || has_output) return;
  guest_forget_tree(&self->command);
  abx__close(&self->command.failure);
  free(self);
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
      guest_input_add(&self->input, body);
      break;
    case ABX__PIPE_END:
      guest_input_end(&self->input);
      break;
    case ABX__EXEC_SIGNAL:
      send_signal(self, abx__cur_u8(&body));
      break;
    case ABX__EXEC_RESIZE:
      size.ws_row = abx__cur_u16(&body);
      size.ws_col = abx__cur_u16(&body);
      if (self->command.tty) ioctl(self->input.watch.fd, TIOCSWINSZ, &size);
      break;
    case ABX__EXEC_KILL:
      guest_kill_tree(&self->command);
      break;
    default:
      return false;
  }
  update(self);
  return true;
}

static void on_change(void *user) { update(user); }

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

static void finish(execution *self) {
  self->exited = false;
  abx__list_remove(&self->orphan);
  guest_oom_catch_up();
  abx__list_remove(&self->alive);
  if (!self->stream) return;
  report_exit(self, self->status);
  abx__stream_close(self->stream, NULL);
  self->stream = NULL;
  guest_send_now(); /* the host need not wait for the cgroup's removal */
}

static void on_output_change(void *user) {
  execution *self = user;
  guest_output_update(&self->output);
  if (self->stopped && !self->output.owed) {
    self->stopped = false;
    if (self->stream) abx__stream_send(self->stream, ABX__EXEC_STOPPED, NULL, 0);
  }
  if (self->exited && !self->output.owed) finish(self);
  update(self);
}

static void on_process_stop(void *user) {
  execution *self = user;
  if (!self->stream) return;
  self->stopped = true;
  guest_output_flush(&self->output);
  on_output_change(self);
}

static void on_process_exit(void *user, int status) {
  execution *self = user;
  self->command.pid = 0;
  self->exited = true;
  self->status = status;
  if (self->stream) guest_output_flush(&self->output);
  on_output_change(self);
}

static const abx__stream_events stream_events = {on_message, on_change, on_closed};

static void open_exec(abx__stream *stream, abx__cur request) {
  abx__error error;
  execution *self = calloc(1, sizeof *self);
  if (!self) guest_die("out of memory");
  self->token = abx__cur_u64(&request);
  int rc = guest_launch(request, on_process_exit, self, &self->command, &error);
  guest_input_open(&self->input, &self->command, on_change, self);
  guest_output_open(&self->output, &self->command, &self->stream, on_output_change, self);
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
