/* Carries each call between a stream of the guest's and an ssh on the host; see wire/git_ssh.h.
 * Nothing of a push reaches ssh until all of its ref updates have been read and allowed. */
#include "git_ssh/relay.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "core/fs.h"
#include "git_ssh/command.h"
#include "git_ssh/grant.h"
#include "loop/loop.h"
#include "loop/sock.h"
#include "policy/body/push.h"
#include "policy/verdict.h"
#include "wire/git_ssh.h"

enum { SSH_FAILED = 255, MAX_LAST_ERRORS = 16 * 1024 };

struct abx__ssh_relay {
  abx__ssh_relay_spec spec;
  abx_ctx *ctx;
  abx__policy_watcher watcher;
  abx__list calls;
  abx__task task;
  bool is_waiting; /* a stream is there for the next call, or the guest will take no more */
};

/* It is freed once both its stream and its ssh are gone. */
typedef struct call {
  abx__node node;
  abx__ssh_relay *relay; /* NULL once that has been freed */
  abx__stream *stream;
  enum { WAITING, READING_REQUEST, READING_UPDATES, PASSING, REJECTED, OVER } stage;
  abx__buf input;
  abx__ssh_request request;
  const abx__ssh_remote *remote;
  json_t *limits;
  abx__push push;

  abx__child *ssh;
  abx__sock *data, *errors; /* each is NULL once it has ended */
  int status;
} call;

static void wait_for_call(abx__ssh_relay *relay);

/* ---- Towards the guest ---- */

static void pace(call *self) {
  bool is_congested = abx__stream_congested(self->stream);
  if (self->data) abx__sock_pause(self->data, is_congested);
  if (self->errors) abx__sock_pause(self->errors, is_congested);
  abx__stream_pause(self->stream, self->data && abx__sock_backlog(self->data) > 0);
}

static void send_frame(call *self, abx__git_ssh_frame kind, const void *data, size_t len) {
  const uint8_t head[] = {(uint8_t)kind, (uint8_t)(len >> 24), (uint8_t)(len >> 16),
                          (uint8_t)(len >> 8), (uint8_t)len};
  abx__stream_send(self->stream, ABX__PIPE_DATA, head, sizeof head);
  if (len) abx__stream_send(self->stream, ABX__PIPE_DATA, data, len);
  pace(self);
}

static void drop_ssh(call *self) {
  if (self->ssh) abx__child_kill(self->ssh);
  abx__sock_free(self->data);
  abx__sock_free(self->errors);
  self->data = self->errors = NULL;
}

/* The guest closes the stream, once it has passed everything on. */
static void end_with(call *self, abx__git_ssh_frame kind, const void *data, size_t len) {
  drop_ssh(self);
  send_frame(self, kind, data, len);
  abx__stream_send(self->stream, ABX__PIPE_END, NULL, 0);
  self->stage = OVER;
}

static void exit_with(call *self, int status) {
  end_with(self, ABX__GIT_SSH_EXIT, &(uint8_t){(uint8_t)status}, 1);
}

static void fail(call *self, const char *reason) {
  const char *const parts[] = {"agentbox: ", reason, "\n"};
  for (size_t i = 0; i < ABX__COUNT(parts); i++)
    send_frame(self, ABX__GIT_SSH_ERRORS, parts[i], strlen(parts[i]));
  exit_with(self, SSH_FAILED);
}

static void report(const call *self, const abx__verdict *verdict, json_t *updates, bool is_quiet) {
  const abx__ssh_request *request = &self->request;
  char url[ABX__SSH_URL_SIZE];
  abx__git_access access = {.pushes = request->service == ABX__SSH_PUSH,
                            .verdict = verdict,
                            .ref_updates = updates,
                            .is_quiet = is_quiet};
  if (*request->path)
    access.remote = self->remote ? self->remote->url : abx__ssh_request_url(request, url);
  self->relay->spec.judged(self->relay->spec.user, &access);
}

/* ---- From ssh ---- */

static void release(call *self) {
  abx__ssh_relay *relay = self->relay;
  if (self->stream || self->ssh) return;
  abx__list_remove(&self->node);
  abx__buf_free(&self->input);
  abx__push_free(&self->push);
  json_decref(self->limits);
  free(self);
  if (relay) wait_for_call(relay);
}

/* A program that ssh started may hold its stderr open, so the end of that is not awaited. */
static void finish_if_done(call *self) {
  if (self->ssh || self->data || (self->stage != READING_UPDATES && self->stage != PASSING)) return;
  char last[MAX_LAST_ERRORS];
  ssize_t count = self->errors ? recv(abx__sock_fd(self->errors), last, sizeof last, 0) : 0;
  if (count > 0) send_frame(self, ABX__GIT_SSH_ERRORS, last, (size_t)count);
  exit_with(self, self->status < 0 ? SSH_FAILED : self->status);
}

static void on_exited(void *user, int status) {
  call *self = user;
  self->ssh = NULL;
  self->status = status;
  if (self->stream) finish_if_done(self);
  release(self);
}

static void on_output(void *user, const uint8_t *data, size_t len) {
  send_frame(user, ABX__GIT_SSH_OUTPUT, data, len);
}

static void on_errors(void *user, const uint8_t *data, size_t len) {
  send_frame(user, ABX__GIT_SSH_ERRORS, data, len);
}

static void on_output_end(void *user) {
  call *self = user;
  abx__sock_free(self->data);
  self->data = NULL;
  pace(self);
  finish_if_done(self);
}

static void on_errors_end(void *user) {
  call *self = user;
  abx__sock_free(self->errors);
  self->errors = NULL;
}

static void on_output_broken(void *user, int number) { (void)number, on_output_end(user); }
static void on_errors_broken(void *user, int number) { (void)number, on_errors_end(user); }
static void on_drain(void *user) { pace(user); }

/* Gives our end, and leaves the other in `*theirs`. */
static abx__sock *open_pipe(call *self, const abx__sock_events *events, int *theirs) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return NULL;
  *theirs = ends[1];
  return abx__sock_new(self->relay->ctx, ends[0], events, self);
}

static int start_ssh(call *self, abx__error *error) {
  static const abx__sock_events data = {on_output, on_output_end, on_drain, on_output_broken};
  static const abx__sock_events errors = {on_errors, on_errors_end, NULL, on_errors_broken};
  abx__ssh_command command = {self->remote, self->request.service == ABX__SSH_PUSH,
                              self->request.wants_version_2, -1, -1};
  int rc = (self->data = open_pipe(self, &data, &command.data)) &&
                   (self->errors = open_pipe(self, &errors, &command.errors))
               ? abx__ssh_start(self->relay->ctx, &command, on_exited, self, &self->ssh, error)
               : abx__fail_errno(error, "cannot make a pipe for ssh");
  abx__close(&command.data);
  abx__close(&command.errors);
  return rc;
}

/* ---- From the guest ---- */

static void pass_input_on(call *self) {
  if (self->data) abx__sock_write(self->data, self->input.data, self->input.len);
  abx__buf_clear(&self->input);
}

/* Git sends its whole pack before it reads the report, so the call lasts until git ends it. */
static void reject_push(call *self, const char *reason) {
  abx__buf answer = {0};
  if (abx__push_reject(&self->push, reason, &answer)) {
    drop_ssh(self);
    send_frame(self, ABX__GIT_SSH_OUTPUT, answer.data, answer.len);
    self->stage = REJECTED;
  } else {
    fail(self, reason);
  }
  abx__buf_free(&answer);
}

static void read_updates(call *self, bool has_ended) {
  abx__error error;
  int rc = abx__push_read(&self->push, abx__cur_of(self->input.data, self->input.len), &error);
  if (rc == ABX_EAGAIN && (!has_ended || !self->input.len)) return;
  if (rc == ABX_EAGAIN) rc = abx__fail(&error, ABX_EPROTO, ABX__PUSH_CUT_SHORT);
  if (rc == 0) rc = abx__push_judge(&self->push, self->limits, &error);
  abx__verdict verdict = {.allowed = true, .rule = self->remote->url};
  if (rc < 0) abx__verdict_deny(&verdict, self->remote->url, "%s", error.text);
  if (rc < 0 || self->push.updates) report(self, &verdict, self->push.updates, false);
  if (rc < 0) {
    reject_push(self, verdict.reason);
    return;
  }
  self->stage = PASSING;
  if (self->push.updates) return;
  /* With no update there is no pack, so the server gets nothing more. */
  self->input.len = self->push.len;
  pass_input_on(self);
  if (self->data) abx__sock_shutdown(self->data);
}

static void refuse(call *self, const abx__verdict *verdict) {
  const abx__ssh_request *request = &self->request;
  bool is_open = *request->path && abx__ssh_is_open(self->relay->spec.policy, request);
  char frame[1 + sizeof verdict->reason] = {(char)is_open};
  char *end = stpcpy(frame + 1, verdict->reason);
  /* Git LFS tries this first, and goes on without it. */
  if (request->service != ABX__SSH_LFS_TRANSFER) report(self, verdict, NULL, is_open);
  end_with(self, ABX__GIT_SSH_REFUSED, frame, (size_t)(end - frame));
}

static void serve(call *self, const abx__verdict *verdict) {
  static const char no_credential[] = "{}\n";
  abx__error error;
  if (self->request.service == ABX__SSH_LFS_AUTHENTICATE) {
    /* The server's answer would be a token. With this one, Git LFS uses HTTPS and its rules. */
    send_frame(self, ABX__GIT_SSH_OUTPUT, no_credential, strlen(no_credential));
    exit_with(self, 0);
  } else if (self->request.service == ABX__SSH_LFS_TRANSFER) {
    fail(self, "Git LFS can use only HTTPS");
  } else if (start_ssh(self, &error) < 0) {
    fail(self, error.text);
  } else {
    report(self, verdict, NULL, false);
    send_frame(self, ABX__GIT_SSH_ACCEPTED, NULL, 0);
    self->stage = self->request.service == ABX__SSH_PUSH ? READING_UPDATES : PASSING;
  }
}

static void read_request(call *self, bool has_ended) {
  abx__cur input = abx__cur_of(self->input.data, self->input.len), words = abx__cur_blob(&input);
  if (input.bad && !has_ended && self->input.len <= ABX__GIT_SSH_MAX_REQUEST) return;
  abx__error error;
  abx__verdict verdict = {0};
  int rc = input.bad || words.left > ABX__GIT_SSH_MAX_REQUEST
               ? abx__fail(&error, ABX_ELIMIT, "ssh's arguments are too long, or cut short")
               : abx__ssh_request_parse(words, &self->request, &error);
  if (rc < 0) {
    self->request = (abx__ssh_request){0};
    abx__verdict_deny(&verdict, "ssh", "%s", error.text);
  } else {
    abx__buf_consume(&self->input, self->input.len - input.left);
    self->limits = json_array();
    self->remote = abx__ssh_grant(self->relay->spec.policy, &self->request, self->limits, &verdict);
  }
  (self->remote ? serve : refuse)(self, &verdict);
}

static bool on_message(void *user, uint8_t kind, abx__cur body) {
  call *self = user;
  bool has_ended = kind == ABX__PIPE_END;
  if (self->stage == WAITING) {
    if (kind != ABX__GIT_SSH_CALLED) return false;
    self->stage = READING_REQUEST;
    self->relay->is_waiting = false;
    wait_for_call(self->relay);
    return true;
  }
  if (kind != ABX__PIPE_DATA && !has_ended) return false;
  if (self->stage < REJECTED) abx__buf_add(&self->input, body.at, body.left);
  if (self->stage < REJECTED && self->input.bad) fail(self, "out of memory");
  if (self->stage == READING_REQUEST) read_request(self, has_ended);
  if (self->stage == READING_UPDATES) read_updates(self, has_ended);
  if (self->stage == PASSING) pass_input_on(self);
  if (has_ended && self->stage == REJECTED) exit_with(self, 0);
  if (has_ended && self->data) abx__sock_shutdown(self->data);
  pace(self);
  return true;
}

static void on_closed(void *user, const abx__error *error) {
  call *self = user;
  (void)error;
  self->stream = NULL;
  drop_ssh(self);
  release(self);
}

/* ---- The relay ---- */

static void open_stream(void *user) {
  static const abx__stream_events events = {on_message, on_drain, on_closed};
  abx__ssh_relay *relay = user;
  abx__link *link = *relay->spec.link;
  if (!link || relay->is_waiting || relay->calls.count >= ABX__MAX_SSH_CALLS) return;
  call *self = calloc(1, sizeof *self);
  if (!self || abx__stream_open(abx__link_mux(link), "git_ssh", NULL, &events, self, &self->stream,
                                NULL) < 0) {
    free(self);
    return;
  }
  self->relay = relay;
  relay->is_waiting = true;
  abx__list_append(&relay->calls, &self->node);
}

/* Not at once, since the stream that has closed may be the first of a link that is ending. */
static void wait_for_call(abx__ssh_relay *relay) {
  abx__defer(relay->ctx, &relay->task, open_stream, relay);
}

static void on_rules_changed(abx__policy_watcher *watcher) {
  abx__ssh_relay *relay = ABX__OWNER(watcher, abx__ssh_relay, watcher);
  for (abx__node *node = relay->calls.first; node; node = node->next) {
    call *self = ABX__OWNER(node, call, node);
    abx__verdict refusal;
    if (!self->data || !abx__ssh_is_denied(relay->spec.policy, &self->request, &refusal)) continue;
    report(self, &refusal, NULL, false);
    fail(self, refusal.reason);
  }
}

abx__ssh_relay *abx__ssh_relay_new(abx_ctx *ctx, const abx__ssh_relay_spec *spec) {
  abx__ssh_relay *relay = malloc(sizeof *relay);
  if (!relay) return NULL;
  *relay = (abx__ssh_relay){*spec, ctx, .watcher.changed = on_rules_changed};
  abx__policy_watch(spec->policy, &relay->watcher);
  open_stream(relay);
  return relay;
}

void abx__ssh_relay_free(abx__ssh_relay *relay) {
  if (!relay) return;
  for (abx__node *node; (node = abx__list_pop(&relay->calls));) {
    call *self = ABX__OWNER(node, call, node);
    self->relay = NULL;
    if (self->stream) abx__stream_abort(self->stream);
    on_closed(self, NULL);
  }
  abx__task_cancel(&relay->task);
  abx__list_remove(&relay->watcher.node);
  free(relay);
}
