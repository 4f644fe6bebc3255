/* Relays between a guest's mount and its helper, and watches over the helper. */
#include "mount/server.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "loop/helper.h"
#include "loop/loop.h"
#include "loop/sock.h"
#include "workspace/credentials/credentials.h"

enum {
  MAX_UNANSWERED = 256 * 1024, /* before the guest is held back */
  MAX_STATE = 768 << 20,
  MAX_IDLE_RENEWALS = 20,
  MAX_QUESTIONS = 8,
  TICKS_PER_PATIENCE = 8,
  MAX_IDLE_TICKS = 2,
  MAX_BUSY_TICKS = 80, /* the search of a large repository takes long, but uses the processor */
};

struct abx__mount_server {
  abx__mount_server_spec spec;
  abx_ctx *ctx;
  abx__stream *stream; /* NULL once it is ending */
  abx__error error;
  abx__task conclusion;
  abx__buf unanswered, state;

  abx__helper *helper;
  abx__sock *sock; /* NULL once the helper is ending */
  abx__buf steps;
  int answers;
  unsigned questions; /* that jobs are answering */
  bool needs_git, gave_way;
  abx__restarts restarts;
  unsigned idle_renewals; /* since a request was last answered */

  abx__timer *watchdog;
  bool is_watching;
  size_t partial;
  unsigned silent_ticks;
  struct timespec processor_time;
};

static void drop_helper(abx__mount_server *self, const char *why) {
  abx__sock_free(self->sock);
  self->sock = NULL;
  abx__close(&self->answers);
  if (self->helper) abx__helper_kill(self->helper, why);
}

static void release(abx__mount_server *self) {
  abx__timer_free(self->watchdog);
  abx__buf_free(&self->unanswered);
  abx__buf_free(&self->state);
  abx__buf_free(&self->steps);
  free(self);
}

static void conclude(void *user) {
  abx__mount_server *self = user;
  self->spec.ended(self->spec.user, self->error.code ? &self->error : NULL);
  release(self);
}

void abx__mount_server_stop(abx__mount_server *self) {
  if (self->stream) abx__stream_abort(self->stream);
  self->stream = NULL;
  drop_helper(self, NULL);
  if (!self->helper && !self->questions) abx__defer(self->ctx, &self->conclusion, conclude, self);
}

static void fail_for_memory(abx__mount_server *self) {
  abx__fail_memory(&self->error);
  abx__mount_server_stop(self);
}

abx__cur abx__mount_server_state(const abx__mount_server *self) {
  return abx__cur_of(self->state.data, self->state.len);
}

/* ---- Stalls ---------------------------------------------------------------------------------- */

static void watch(abx__mount_server *self) {
  if (self->is_watching || self->unanswered.len <= self->partial) return;
  self->is_watching = true;
  abx__timer_start(self->watchdog, self->spec.patience_ms / TICKS_PER_PATIENCE + 1);
}

static bool has_computed(abx__mount_server *self) {
  struct timespec before = self->processor_time, *now = &self->processor_time;
  clockid_t clock;
  return clock_getcpuclockid(abx__helper_pid(self->helper), &clock) == 0 &&
         clock_gettime(clock, now) == 0 &&
         (now->tv_sec != before.tv_sec || now->tv_nsec != before.tv_nsec);
}

/* Ticks are counted, not time, so that a host which slept blames nobody. */
static void on_tick(void *user) {
  abx__mount_server *self = user;
  self->is_watching = false;
  if (!self->sock || self->unanswered.len <= self->partial) return;
  if (self->questions || abx__stream_congested(self->stream)) self->silent_ticks = 0;
  unsigned limit = has_computed(self) ? MAX_BUSY_TICKS : MAX_IDLE_TICKS;
  if (self->silent_ticks++ < limit)
    watch(self);
  else
    drop_helper(self, "stopped answering");
}

/* ---- From the helper ------------------------------------------------------------------------- */

typedef struct question {
  abx__mount_server *server;
  int answers;
  char path[PATH_MAX];
} question;

static int answer_question(abx__job *job, void *user, abx__error *error) {
  (void)job, (void)error;
  const question *self = user;
  bool may_ask = abx__mount_setup_covers(self->server->spec.setup, self->path);
  const char *name = may_ask ? abx__tracked_name(self->path) : NULL;
  uint16_t offset = name ? (uint16_t)(name - self->path) : 0;
  abx__write_all(self->answers, &offset, sizeof offset);
  return 0;
}

static void on_answered(void *user, const abx__error *error) {
  (void)error;
  question *asked = user;
  abx__mount_server *self = asked->server;
  close(asked->answers);
  free(asked);
  self->questions--;
  if (!self->stream) abx__mount_server_stop(self);
}

static void take_question(abx__mount_server *self, abx__cur body) {
  question *asked = self->questions < MAX_QUESTIONS ? malloc(sizeof *asked) : NULL;
  if (asked) *asked = (question){self, fcntl(self->answers, F_DUPFD_CLOEXEC, 0)};
  abx__job_spec job = {.work = answer_question, .done = on_answered, .user = asked};
  if (asked && asked->answers >= 0 &&
      abx__path(asked->path, NULL, "%s", abx__cur_string(&body)) == 0 &&
      abx__job_start(self->ctx, &job, NULL, NULL) == 0) {
    self->questions++;
    return;
  }
  if (asked) abx__close(&asked->answers);
  free(asked);
  drop_helper(self, "asked what could not be answered");
}

static void take_answer(abx__mount_server *self, const abx__mount_step *step) {
  if (step->kind == ABX__MOUNT_REPLACES_STATE) abx__buf_clear(&self->state);
  abx__buf_add(&self->state, step->state.at, step->state.left);
  if (self->state.bad) {
    fail_for_memory(self);
    return;
  }
  abx__buf_consume(&self->unanswered, step->used);
  self->partial = step->partial;
  self->silent_ticks = 0;
  if (step->used) self->idle_renewals = 0;
  if (step->reply.left)
    abx__stream_send(self->stream, ABX__PIPE_DATA, step->reply.at, step->reply.left);
  abx__sock_pause(self->sock, abx__stream_congested(self->stream));
  abx__stream_pause(self->stream, self->unanswered.len > MAX_UNANSWERED);
}

static void take_step(abx__mount_server *self, const abx__mount_step *step) {
  char reason[320];
  if (step->kind > ABX__MOUNT_FAILED ||
      (uint64_t)step->used + step->partial + abx__sock_backlog(self->sock) > self->unanswered.len) {
    drop_helper(self, "gave an answer that makes no sense");
  } else if (step->kind == ABX__MOUNT_FAILED) {
    abx__fail(&self->error, ABX_EGUEST, "%s",
              abx__escape_into(reason, sizeof reason, step->reply.at, step->reply.left));
    abx__mount_server_stop(self);
  } else if (step->kind == ABX__MOUNT_ASKS) {
    take_question(self, step->reply);
  } else if (step->kind >= ABX__MOUNT_RENEW) {
    self->needs_git |= step->kind == ABX__MOUNT_NEEDS_GIT;
    self->gave_way = ++self->idle_renewals <= MAX_IDLE_RENEWALS;
    drop_helper(self, "could not keep up with the changes to its files");
  } else {
    take_answer(self, step);
  }
}

static void on_helper_data(void *user, const uint8_t *data, size_t len) {
  abx__mount_server *self = user;
  abx__buf_add(&self->steps, data, len);
  if (self->steps.bad) drop_helper(self, "sent more than there was memory for");
  while (self->sock) {
    abx__cur rest = abx__cur_of(self->steps.data, self->steps.len);
    abx__mount_step step = {.kind = abx__cur_u8(&rest)};
    step.used = abx__cur_u32(&rest);
    step.partial = abx__cur_u32(&rest);
    step.reply = abx__cur_blob(&rest);
    step.state = abx__cur_blob(&rest);
    if (rest.bad) return;
    take_step(self, &step);
    abx__buf_consume(&self->steps, self->steps.len - rest.left);
  }
}

static void on_helper_end(void *user) { drop_helper(user, NULL); }

static void on_helper_error(void *user, int number) {
  (void)number;
  drop_helper(user, NULL);
}

static void on_helper_gone(void *user, const abx__error *how);

static int start_helper(abx__mount_server *self, abx__error *error) {
  static const abx__sock_events events = {on_helper_data, on_helper_end, NULL, on_helper_error};
  int ends[2], answers[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, answers) < 0)
    return abx__fail_errno(error, "cannot make a socket");
  self->answers = answers[0];
  fcntl(self->answers, F_SETFL, O_NONBLOCK); /* the helper need not read them */
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
    abx__close(&answers[1]);
    return abx__fail_errno(error, "cannot make a socket");
  }
  self->sock = abx__sock_new(self->ctx, ends[0], &events, self);
  abx__helper_spec spec = {self->needs_git ? "mount_git" : "mount", "the mount server",
                           (int[]){ends[1], self->spec.setup->fd, answers[1]}, 3};
  int rc = self->sock
               ? abx__helper_start(self->ctx, &spec, on_helper_gone, self, &self->helper, error)
               : abx__fail_memory(error);
  close(ends[1]);
  close(answers[1]);
  if (rc < 0) return rc;
  uint8_t len[4];
  for (size_t i = 0; i < sizeof len; i++) len[i] = (uint8_t)(self->state.len >> (24 - 8 * i));
  abx__sock_write(self->sock, len, sizeof len);
  abx__sock_write(self->sock, self->state.data, self->state.len);
  abx__sock_write(self->sock, self->unanswered.data, self->unanswered.len);
  abx__buf_clear(&self->steps);
  self->gave_way = false;
  self->partial = self->silent_ticks = 0;
  watch(self);
  return 0;
}

static void on_helper_gone(void *user, const abx__error *how) {
  abx__mount_server *self = user;
  self->helper = NULL;
  drop_helper(self, NULL);
  bool was_planned = self->gave_way;
  if (self->stream && !was_planned && !abx__helper_may_restart(&self->restarts))
    abx__fail(&self->error, how->code, "%s, once too often", how->text);
  if (!self->stream || self->error.code || start_helper(self, &self->error) < 0)
    abx__mount_server_stop(self);
  else if (!was_planned)
    self->spec.restarted(self->spec.user, how);
}

/* ---- From the guest -------------------------------------------------------------------------- */

static bool on_message(void *user, uint8_t kind, abx__cur body) {
  abx__mount_server *self = user;
  if (kind == ABX__PIPE_END) abx__mount_server_stop(self);
  if (kind != ABX__PIPE_DATA) return kind == ABX__PIPE_END;
  abx__buf_add(&self->unanswered, body.at, body.left);
  if (self->unanswered.bad) {
    fail_for_memory(self);
    return true;
  }
  if (self->sock) abx__sock_write(self->sock, body.at, body.left);
  abx__stream_pause(self->stream, self->unanswered.len > MAX_UNANSWERED);
  watch(self);
  return true;
}

static void on_drain(void *user) {
  abx__mount_server *self = user;
  if (self->sock) abx__sock_pause(self->sock, false);
}

static void on_closed(void *user, const abx__error *error) {
  abx__mount_server *self = user;
  self->stream = NULL;
  if (error) self->error = *error;
  abx__mount_server_stop(self);
}

int abx__mount_server_start(abx__link *link, const abx__mount_server_spec *spec,
                            abx__mount_server **out, abx__error *error) {
  static const abx__stream_events events = {on_message, on_drain, on_closed};
  abx__mount_server *self = malloc(sizeof *self);
  if (!self) return abx__fail_memory(error);
  *self = (abx__mount_server){.spec = *spec,
                              .answers = -1,
                              .ctx = abx__link_ctx(link),
                              .state.max = MAX_STATE,
                              .steps.max = MAX_STATE};
  abx__buf request = {0};
  abx__buf_string(&request, spec->folder);
  abx__buf_add(&self->state, spec->state.at, spec->state.left);
  self->watchdog = abx__timer_new(self->ctx, on_tick, self);
  int rc = self->watchdog && !self->state.bad
               ? abx__stream_open(abx__link_mux(link), "fuse", &request, &events, self,
                                  &self->stream, error)
               : abx__fail_memory(error);
  abx__buf_free(&request);
  if (rc == 0) rc = start_helper(self, error);
  if (rc == 0) {
    *out = self;
    return 0;
  }
  if (self->stream) abx__stream_abort(self->stream);
  drop_helper(self, NULL);
  release(self);
  return rc;
}
