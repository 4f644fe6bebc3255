/* Implements the methods that run commands in the guest, and read and write its files. */
#include "wire/process.h"

#include <stdlib.h>

#include "box/exec/main_command.h"
#include "box/exec/process.h"
#include "box/exec/prompts.h"
#include "box/parts/parts.h"
#include "core/fs.h"
#include "core/text.h"

enum { DEADLINE_STATUS = 124, DEFAULT_ROWS = 24, DEFAULT_COLUMNS = 80, MAX_OOM_NOTICES = 3 };

typedef struct transfer {
  abx__stream *stream; /* NULL while a command is away */
  bool takes_input, sent_end;
  /* Of a command: */
  json_t *argv; /* as the log has it */
  json_t *result;
  abx__timer *timer;
  bool killed, timed_out;
  bool suspended; /* the caller has been told so, and has sent no signal since */
  unsigned oom_kills;
  /* A restore takes its VM away, and it is rejoined if it runs in the next. */
  uint64_t token;
  abx__node away;
  abx_op *op;
} transfer;

static const abx__error not_in_snapshot = {
    ABX_ESTALE, "the box was restored to a snapshot in which this command does not run"};

static void free_transfer(transfer *self) {
  abx__list_remove(&self->away);
  abx__timer_free(self->timer);
  json_decref(self->argv);
  json_decref(self->result);
  free(self);
}

static void send_input(abx_op *op) {
  transfer *self = op->state;
  if (!self->stream || abx__stream_congested(self->stream)) return;
  if (self->takes_input && op->input.len)
    abx__stream_send(self->stream, ABX__PIPE_DATA, op->input.data, op->input.len);
  abx__op_consume(op, op->input.len);
  if (!self->takes_input || !op->input_ended || self->sent_end) return;
  abx__stream_send(self->stream, ABX__PIPE_END, NULL, 0);
  self->sent_end = true;
}

static void on_stream_drain(void *op) { send_input(op); }

static void resume_output(abx_op *op) {
  transfer *self = op->state;
  if (self->stream) abx__stream_pause(self->stream, false);
}

/* Once a command has been killed its exit must get through, even past a caller that has paused. */
static void pass_output(abx_op *op, uint32_t kind, abx__cur body) {
  transfer *self = op->state;
  if (!self->killed || !abx__op_congested(op)) abx__op_output(op, kind, body.at, body.left);
  abx__stream_pause(self->stream, !self->killed && abx__op_congested(op));
}

static void add_identity(abx__buf *request, const abx_op *op) {
  const abx__plan *plan = &op->box->plan;
  const char *user = abx__json_string(op->options, "user");
  const char *cwd = abx__json_string(op->options, "cwd"), *base = plan->cwd ? plan->cwd : "/";
  char *joined = cwd && cwd[0] != '/' ? abx__format("%s/%s", base, cwd) : strdup(cwd ? cwd : base);
  abx__buf_string(request, user ? user : plan->user ? plan->user : "root");
  abx__buf_string(request, joined ? joined : "");
  request->bad |= !joined;
  free(joined);
}

/* Frees `request`. Gives NULL after failing the operation. */
static transfer *open_transfer(abx_op *op, const char *service, abx__buf *request,
                               const abx__stream_events *events, const abx__op_handler *handler) {
  abx__error error;
  transfer *self = calloc(1, sizeof *self);
  int rc = self ? abx__stream_open(abx__link_mux(op->box->link), service, request, events, op,
                                   &self->stream, &error)
                : abx__fail_memory(&error);
  abx__buf_free(request);
  if (rc == 0) {
    abx__op_handle(op, handler, self);
    return self;
  }
  free(self);
  abx__op_conclude(op, &error);
  return NULL;
}

/* ---- Commands ---- */

static void kill_command(abx_op *op) {
  transfer *self = op->state;
  if (self->killed) return;
  self->killed = true;
  if (!self->stream) return;
  abx__stream_send_urgent(self->stream, ABX__EXEC_KILL, NULL, 0);
  abx__stream_pause(self->stream, false);
  abx__timer_start(self->timer, abx__box_hang_timeout(op->box));
}

static void on_command_timer(void *user) {
  static const abx__error defiant = {ABX_EGUEST,
                                     "the guest did not end a command, so the box was ended"};
  abx_op *op = user;
  transfer *self = op->state;
  if (self->killed && abx__box_is_inhibited(
                          op->box, ABX__INHIBIT_HEARTBEAT)) { /* the guest cannot hear of it yet */
    abx__timer_start(self->timer, abx__box_hang_timeout(op->box));
    return;
  }
  if (self->killed && self->stream) abx__box_fail(op->box, &defiant);
  self->timed_out |= !self->killed;
  kill_command(op);
}

static void add_size(abx__buf *out, const json_t *map) {
  int64_t rows = abx__json_int(map, "rows", 0), columns = abx__json_int(map, "columns", 0);
  abx__buf_u16(out, rows > 0 && rows <= UINT16_MAX ? (uint16_t)rows : DEFAULT_ROWS);
  abx__buf_u16(out, columns > 0 && columns <= UINT16_MAX ? (uint16_t)columns : DEFAULT_COLUMNS);
}

static void control_command(abx_op *op, json_t *message) {
  int64_t number = abx__json_int(message, "signal", 0);
  abx__buf body = {0};
  if (number) ((transfer *)op->state)->suspended = false;
  if (number)
    abx__buf_u8(&body, (uint8_t)number);
  else
    add_size(&body, message);
  if (!body.bad && ((transfer *)op->state)->stream)
    abx__stream_send_urgent(((transfer *)op->state)->stream,
                            number ? ABX__EXEC_SIGNAL : ABX__EXEC_RESIZE, body.data, body.len);
  abx__buf_free(&body);
}

static json_t *read_exit(abx__cur body) {
  uint8_t how = abx__cur_u8(&body), number = abx__cur_u8(&body);
  const char *why = abx__cur_string(&body);
  if (!abx__cur_done(&body)) return NULL;
  if (how == ABX__EXITED) return json_pack("{si ss}", "status", number, "ended", "exit");
  if (how == ABX__SIGNALLED && number >= 1 && number <= 64)
    return json_pack("{si ss si}", "status", 128 + number, "ended", "signal", "signal", number);
  if (how != ABX__NOT_STARTED || number < 125 || number > 127) return NULL;
  return json_pack("{si ss ss}", "status", number, "ended", "not_started", "error",
                   ABX__SHOWN(why));
}

/* Takes `text`. */
static void tell_caller(abx_op *op, const char *topic, json_t *text) {
  json_t *notice = json_pack("{ss so}", "topic", topic, "text", text);
  if (notice) abx__op_report(op, ABX_EVENT_NOTICE, 0, notice);
  json_decref(notice);
}

static bool on_stopped(abx_op *op) {
  transfer *self = op->state;
  if (!self->suspended) tell_caller(op, "suspended", json_string("the command is suspended"));
  self->suspended = true;
  return true;
}

static bool on_oom_kill(abx_op *op, abx__cur body) {
  transfer *self = op->state;
  const char *name = abx__cur_string(&body);
  if (!abx__cur_done(&body)) return false;
  if (self->oom_kills == MAX_OOM_NOTICES) return true;
  self->oom_kills++;
  unsigned long long mib = op->box->settings.memory >> 20;
  tell_caller(op, "memory",
              json_sprintf("the box ran out of memory, so the kernel killed %s; it has %lluM, and "
                           "--memory %lluM would double that",
                           ABX__SHOWN(name), mib, 2 * mib));
  return true;
}

static bool on_command_message(void *user, uint8_t kind, abx__cur body) {
  abx_op *op = user;
  transfer *self = op->state;
  if (self->result) return false;
  if (kind == ABX__EXEC_EXIT) return (self->result = read_exit(body)) != NULL;
  if (kind == ABX__EXEC_STOPPED) return on_stopped(op);
  if (kind == ABX__EXEC_OOM_KILL) return on_oom_kill(op, body);
  if (kind != ABX__EXEC_STDOUT && kind != ABX__EXEC_STDERR) return false;
  pass_output(op, kind == ABX__EXEC_STDOUT ? ABX_EVENT_STDOUT : ABX_EVENT_STDERR, body);
  return true;
}

static void on_command_closed(void *user, const abx__error *error) {
  static const abx__error silent = {ABX_EGUEST, "the guest did not say how the command ended"};
  static const abx__error cancelled = {ABX_ECANCELED, "the command was cancelled"};
  abx_op *op = user;
  transfer *self = op->state;
  if (abx__box_restarts(op->box) && self->stream && !self->result && !self->killed) {
    self->stream = NULL;
    self->op = op;
    abx__list_append(&op->box->commands_away, &self->away);
    return;
  }
  if (self->op && error && error->code == ABX_ENOENT) error = &not_in_snapshot;
  const char *box_ended = op->box->ended;
  bool late = self->timed_out || (box_ended && strcmp(box_ended, "deadline") == 0);
  json_t *result = late ? json_pack("{si ss}", "status", DEADLINE_STATUS, "ended", "deadline")
                        : json_incref(self->result);
  if (self->oom_kills) json_object_set_new(result, "oom_killed", json_true());
  abx__audit_write(
      op->box->audit, "exec",
      json_pack("{sO sO* sO* sO* sO*}", "argv", self->argv, "exit",
                json_object_get(result, "status"), "ended", json_object_get(result, "ended"),
                "main", json_object_get(op->options, "main"), "oom_killed",
                json_object_get(result, "oom_killed")));
  free_transfer(self);
  if (result && !op->cancelled) {
    abx__op_finish(op, result);
    return;
  }
  json_decref(result);
  abx__op_conclude(op, op->cancelled ? &cancelled : error ? error : &silent);
}

static const abx__stream_events command_events = {on_command_message, on_stream_drain,
                                                  on_command_closed};

static const abx__op_handler command_handler = {send_input, control_command, resume_output,
                                                kill_command};

static void rejoin(transfer *self) {
  abx_op *op = self->op;
  abx__error error;
  abx__buf request = {0};
  abx__buf_u64(&request, self->token);
  int rc = abx__stream_open(abx__link_mux(op->box->link), "rejoin", &request, &command_events, op,
                            &self->stream, &error);
  abx__buf_free(&request);
  if (rc < 0) {
    on_command_closed(op, &error);
    return;
  }
  bool was_killed = self->killed;
  self->killed = self->sent_end = false;
  send_input(op);
  if (was_killed) kill_command(op);
}

/* A guest that started afresh knows no token. */
static void attach(abx_box *box) {
  for (abx__node *node; (node = abx__list_pop(&box->commands_away));)
    rejoin(ABX__OWNER(node, transfer, away));
  abx__box_step_done(box, NULL);
}

uint64_t abx__process_token(const abx_op *op) { return ((const transfer *)op->state)->token; }

void abx__process_adopt(abx_op *op, uint64_t token) {
  transfer *self = calloc(1, sizeof *self);
  if (self) self->timer = abx__timer_new(op->ctx, on_command_timer, op);
  if (!self || !self->timer) {
    free(self);
    abx__op_finish(op, NULL);
    return;
  }
  self->op = op;
  self->token = token;
  self->argv =
      abx__loggable_arguments(op->box->settings.document, json_object_get(op->options, "argv"));
  self->takes_input = abx__json_bool(op->options, "tty") || abx__json_bool(op->options, "stdin");
  abx__op_handle(op, &command_handler, self);
  rejoin(self);
}

/* Fails the commands that wait for a restore to bring them back. */
static void give_up(abx_box *box) {
  static const abx__error stopped = {ABX_ESTALE, "the box has stopped"};
  while (box->commands_away.first)
    on_command_closed(ABX__OWNER(box->commands_away.first, transfer, away)->op, &stopped);
}

static int add_environment(abx__buf *request, const abx_op *op, abx__error *error) {
  json_t *env = json_copy(op->box->plan.env), *extra = json_object_get(op->options, "env"), *value;
  const char *name;
  int rc = env && (!json_object_size(extra) || json_object_update(env, extra) == 0)
               ? 0
               : abx__fail_memory(error);
  abx__buf_u32(request, (uint32_t)json_object_size(env));
  json_object_foreach(env, name, value) {
    const char *text = abx__json_string(env, name);
    if (!name[0] || strchr(name, '=') || !text) {
      rc = abx__fail(error, ABX_EINVAL, "the variable '%s' needs a name without '=' and a string",
                     ABX__SHOWN(name));
      break;
    }
    char *entry = abx__format("%s=%s", name, text);
    abx__buf_string(request, entry ? entry : "");
    request->bad |= !entry;
    free(entry);
  }
  json_decref(env);
  return rc;
}

/* Borrowed from the options, the settings or the plan; a restore frees the last. */
static json_t *choose_command(const abx_op *op) {
  const abx__plan *plan = &op->box->plan;
  json_t *argv = json_object_get(op->options, "argv");
  if (!json_array_size(argv)) argv = op->box->settings.command;
  if (abx__json_bool(op->options, "entrypoint")) {
    json_t *whole = json_copy(plan->entrypoint);
    int failed = json_array_extend(whole, json_array_size(argv) ? argv : plan->command);
    if (json_object_set_new(op->options, "argv", whole) < 0 || failed) return NULL;
    argv = whole;
  }
  return json_array_size(argv) ? argv : plan->shell;
}

void abx__process_exec(abx_op *op) {
  json_t *argv = choose_command(op);
  bool tty = abx__json_bool(op->options, "tty"), input = abx__json_bool(op->options, "stdin");
  int64_t timeout = abx__json_int(op->options, "timeout_ms", 0);
  abx__error error;
  abx__buf request = {0};
  uint64_t token = 0;
  abx__random(&token, sizeof token, NULL);
  abx__buf_u64(&request, token);
  bool job_control = tty && abx__json_bool(op->options, "job_control");
  abx__buf_u8(&request, (tty ? ABX__EXEC_TTY : 0) | (input ? ABX__EXEC_STDIN : 0) |
                            (job_control ? ABX__EXEC_JOB_CONTROL : 0));
  add_size(&request, op->options);
  add_identity(&request, op);
  abx__buf_u32(&request, (uint32_t)json_array_size(argv));
  for (size_t i = 0; i < json_array_size(argv); i++)
    abx__buf_string(&request, json_string_value(json_array_get(argv, i)));

  int rc = add_environment(&request, op, &error);
  if (!json_array_size(argv))
    rc = abx__fail(&error, ABX_EINVAL, "the image has no shell; name a command to run");
  if (timeout < 0) rc = abx__fail(&error, ABX_EINVAL, "'timeout_ms' must not be negative");
  abx__timer *timer = rc < 0 ? NULL : abx__timer_new(op->ctx, on_command_timer, op);
  if (!timer) {
    if (rc == 0) abx__fail_memory(&error);
    abx__buf_free(&request);
    abx__op_conclude(op, &error);
    return;
  }
  transfer *self = open_transfer(op, "exec", &request, &command_events, &command_handler);
  if (!self) {
    abx__timer_free(timer);
    return;
  }
  self->argv = abx__loggable_arguments(op->box->settings.document, argv);
  self->token = token;
  self->timer = timer;
  self->takes_input = tty || input;
  if (timeout) abx__timer_start(timer, (uint64_t)timeout);
  /* The "exec" record comes at the end, which a crash could prevent. */
  abx__audit_write(op->box->audit, "box",
                   json_pack("{ss sO}", "event", "command", "argv", self->argv));
}

static void run_exec(abx_op *op) {
  (abx__json_bool(op->options, "main") ? abx__main_command_start : abx__process_exec)(op);
}

/* ---- Files ---- */

static bool on_file_message(void *user, uint8_t kind, abx__cur body) {
  abx_op *op = user;
  if (kind != ABX__PIPE_DATA || ((transfer *)op->state)->takes_input) return false;
  pass_output(op, ABX_EVENT_STDOUT, body);
  return true;
}

static void on_file_closed(void *user, const abx__error *error) {
  abx_op *op = user;
  free_transfer(op->state);
  abx__op_conclude(op, error);
}

static void cancel_file(abx_op *op) {
  static const abx__error cancelled = {ABX_ECANCELED, "cancelled"};
  abx__stream_abort(((transfer *)op->state)->stream);
  on_file_closed(op, &cancelled);
}

static void run_file(abx_op *op) {
  static const abx__stream_events events = {on_file_message, on_stream_drain, on_file_closed};
  static const abx__op_handler handler = {send_input, NULL, resume_output, cancel_file};
  const char *service = ((const abx__method *)op->method)->name;
  int64_t mode = abx__json_int(op->options, "mode", 0);
  if (mode < 0 || mode > 07777) {
    abx__op_fail(op, ABX_EINVAL, "'mode' must be permission bits, such as octal 644");
    return;
  }
  abx__buf request = {0};
  add_identity(&request, op);
  abx__buf_string(&request, abx__json_string(op->options, "path"));
  abx__buf_u32(&request, (uint32_t)mode);
  abx__buf_u8(&request, abx__json_bool(op->options, "sparse"));
  transfer *self = open_transfer(op, service, &request, &events, &handler);
  if (self) self->takes_input = strcmp(service, "write") == 0;
}

const abx__method abx__process_methods[] = {
    {"exec",
     "argv:list env:map cwd:string user:string stdin:bool tty:bool rows:int columns:int "
     "timeout_ms:int entrypoint:bool main:bool job_control:bool",
     ABX__NEEDS_RUNNING, run_exec},
    {"read", "path:string! user:string sparse:bool", ABX__NEEDS_RUNNING, run_file},
    {"write", "path:string! user:string mode:int sparse:bool", ABX__NEEDS_RUNNING, run_file,
     .needs_input = true},
    {NULL},
};

const abx__part abx__process_part = {
    .give_up = give_up, .purposes = ABX__FOR_COMMANDS, .attach = attach};
