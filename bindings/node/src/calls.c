/* Turns orders into calls of the library, and its events into reports.
 *
 * An order has `call`, `makes` (whether its handle is a new one), and as needed `box` (a handle),
 * `method`, `args`, `options` and `layers`. JavaScript numbers the handles. One that cannot be made
 * gets ABX_EVENT_DONE at once, and an order for one that is gone is dropped. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"

enum { OUTPUT_WINDOW = 1024 * 1024 };

struct handle {
  handle *next;
  session *session;
  int64_t number;
  abx_box *box;
  abx_op *op;
  bool audits;  /* whether anyone listens to them */
  size_t sent;  /* of this window of output */
  order *input; /* waits for room */
};

static int64_t int_of(const abx_value *map, const char *key) {
  return abx_value_as_int(abx_value_get(map, key));
}

static const char *text_of(const abx_value *map, const char *key) {
  return abx_value_as_string(abx_value_get(map, key), NULL);
}

static bool is(const char *call, const char *name) { return strcmp(call, name) == 0; }

static handle *find(const session *self, int64_t number) {
  handle *each = self->handles;
  while (each && each->number != number) each = each->next;
  return each;
}

static void forget(handle *self) {
  handle **link = &self->session->handles;
  while (*link != self) link = &(*link)->next;
  *link = self->next;
  abx_op_free(self->op);
  free(self->input);
  free(self);
}

/* ---- Reports ---- */

static bool send_bytes(const handle *to, uint32_t kind, uint64_t question, const void *bytes,
                       size_t len) {
  report *news = malloc(sizeof *news + len);
  if (!news) return false;
  *news = (report){.handle = to->number, .question = (int64_t)question, .kind = kind, .len = len};
  if (len) memcpy(news->bytes, bytes, len);
  to->session->owner.send(to->session->owner.user, news);
  return true;
}

static bool send_value(const handle *to, uint32_t kind, uint64_t question, const abx_value *value) {
  char *json = abx_value_to_json(value, true);
  bool sent = json && send_bytes(to, kind, question, json, strlen(json));
  abx_free(json);
  return sent;
}

static void send_done(const handle *to, int status, const char *message, const abx_value *result) {
  abx_value *done = abx_value_map();
  if (status < 0) {
    abx_value_set(done, "code", abx_value_string(abx_error_name(status)));
    abx_value_set(done, "message", abx_value_string(*message ? message : abx_strerror(status)));
  } else if (result) {
    abx_value_set(done, "result", abx_value_copy(result));
  }
  if (!send_value(to, ABX_EVENT_DONE, 0, done)) send_bytes(to, ABX_EVENT_DONE, 0, NULL, 0);
  abx_value_free(done);
}

/* ABX_EVENT_WRITABLE tells JavaScript that its one piece of input has been taken. */
static void offer_input(handle *self) {
  order *piece = self->input;
  if (!piece) return;
  int rc = abx_op_write(self->op, piece->bytes + piece->json_len, piece->data_len);
  if (rc == ABX_EAGAIN) return;
  free(piece);
  self->input = NULL;
  if (rc == 0) send_bytes(self, ABX_EVENT_WRITABLE, 0, NULL, 0);
  if (rc < 0 && rc != ABX_ESTALE) abx_op_cancel(self->op);
}

static void pass_output(handle *self, const abx_event *event) {
  if (!send_bytes(self, event->kind, 0, event->data, event->len)) abx_op_cancel(self->op);
  self->sent += event->len;
  if (self->sent < OUTPUT_WINDOW) return;
  self->sent = 0;
  abx_op_pause(self->op, send_bytes(self, ENGINE_EVENT_PAUSED, 0, NULL, 0));
}

static void on_event(const abx_event *event, void *user) {
  handle *self = user;
  switch (event->kind) {
    case ABX_EVENT_STDOUT:
    case ABX_EVENT_STDERR:
      pass_output(self, event);
      break;
    case ABX_EVENT_WRITABLE:
      offer_input(self);
      break;
    case ABX_EVENT_DONE:
      send_done(self, abx_op_status(self->op), abx_op_error(self->op), abx_op_result(self->op));
      forget(self);
      break;
    case ABX_EVENT_CLOSED:
      send_done(self, 0, "", NULL);
      forget(self);
      break;
    case ABX_EVENT_QUESTION:
      if (!send_value(self, event->kind, event->id, event->value))
        abx_box_decide(self->box, event->id, ABX_DENY, NULL);
      break;
    default:
      if (event->kind != ABX_EVENT_AUDIT || self->audits)
        send_value(self, event->kind, event->id, event->value);
  }
}

/* ---- Orders ---- */

static int add_layers(abx_config *config, const abx_value *layers) {
  size_t lua_len;
  const char *project = text_of(layers, "project"), *file = text_of(layers, "policy");
  const char *lua = abx_value_as_string(abx_value_get(layers, "lua"), &lua_len);
  const abx_value *hooks = abx_value_get(layers, "hooks");
  int rc = project ? abx_config_add_project(config, project, NULL) : 0;
  if (rc == 0 && file) rc = abx_config_add_file(config, file);
  if (rc == 0 && lua) rc = abx_config_add_lua(config, "lua", lua, lua_len);
  if (rc == 0) rc = abx_config_add(config, "agentbox.start", abx_value_get(layers, "table"));
  for (size_t i = 0; rc == 0 && i < abx_value_count(hooks); i++)
    rc = abx_config_add_hook(config, abx_value_as_string(abx_value_at(hooks, i), NULL));
  return rc;
}

/* It succeeds with neither a box nor an operation when there is nothing to wait for. */
static int begin_with(handle *self, const char *call, abx_box *box, const abx_config *config,
                      const abx_value *fields) {
  abx_ctx *ctx = self->session->ctx;
  const abx_value *options = abx_value_get(fields, "options");
  const char *method = text_of(fields, "method");
  if (is(call, "start")) return abx_box_start(ctx, config, options, &self->box);
  if (is(call, "open")) return abx_box_open(ctx, text_of(fields, "name"), &self->box);
  if (is(call, "call")) return abx_call(ctx, method, config, options, &self->op);
  if (!box) return ABX_ESTALE;
  if (is(call, "fork")) return abx_box_fork(box, config, options, &self->box);
  if (is(call, "box_call")) return abx_box_call(box, method, options, &self->op);
  if (is(call, "decide"))
    return abx_box_decide(box, (uint64_t)int_of(fields, "question"),
                          (uint32_t)int_of(fields, "verdict"), options);
  return ABX_ENOTSUP;
}

static int begin(handle *self, const char *call, abx_box *box, const abx_value *fields) {
  const abx_value *layers = abx_value_get(fields, "layers");
  abx_config *config = NULL;
  int rc = layers ? abx_config_new(&config) : 0;
  if (rc == 0 && layers) rc = add_layers(config, layers);
  if (rc == 0) rc = begin_with(self, call, box, config, fields);
  abx_config_free(config);
  return rc;
}

static void make_handle(session *self, int64_t number, const char *call, const abx_value *fields) {
  handle draft = {self->handles, self, number, .audits = int_of(fields, "audits")};
  const handle *parent = find(self, int_of(fields, "box"));
  handle *made = malloc(sizeof *made);
  int rc = made ? begin(&draft, call, parent ? parent->box : NULL, fields) : ABX_ENOMEM;
  if (!made || (!draft.box && !draft.op)) {
    bool library_knows = made && (parent || !int_of(fields, "box"));
    send_done(&draft, rc, library_knows ? abx_ctx_error(self->ctx) : "", NULL);
    free(made);
    return;
  }
  *made = draft;
  self->handles = made;
  if (made->box) abx_box_listen(made->box, on_event, made);
  if (made->op) abx_op_listen(made->op, on_event, made);
}

static void control(handle *self, const char *call, const abx_value *args) {
  int64_t first = abx_value_as_int(abx_value_at(args, 0));
  int64_t second = abx_value_as_int(abx_value_at(args, 1));
  if (is(call, "close")) abx_box_close(self->box);
  if (is(call, "end_input")) abx_op_end_input(self->op);
  if (is(call, "resume")) abx_op_pause(self->op, false);
  if (is(call, "cancel")) abx_op_cancel(self->op);
  if (is(call, "signal")) abx_op_signal(self->op, (int32_t)first);
  if (is(call, "resize")) abx_op_resize(self->op, (uint32_t)first, (uint32_t)second);
}

void session_obey(session *self, order *next) {
  abx_value *fields = abx_value_from_json(next->bytes, next->json_len);
  const char *call = text_of(fields, "call");
  handle *target = find(self, next->handle);
  if (!call) { /* JSON that JavaScript writes and the library refuses, such as a huge integer */
    send_done(&(handle){.session = self, .number = next->handle}, ABX_EINVAL,
              "the options hold a number that is too large, or a key that is not text", NULL);
  } else if (int_of(fields, "makes")) {
    make_handle(self, next->handle, call, fields);
  } else if (target && is(call, "input") && !target->input) {
    target->input = next;
    next = NULL;
    offer_input(target);
  } else if (target) {
    control(target, call, abx_value_get(fields, "args"));
  }
  abx_value_free(fields);
  free(next);
}

void session_close(session *self) {
  while (self->handles) {
    abx_box_listen(self->handles->box, NULL, NULL);
    abx_box_close(self->handles->box);
    forget(self->handles);
  }
  abx_ctx_free(self->ctx);
}
