/* Implements the client's side of the control socket. */
#include <stdlib.h>

#include "box/control/control.h"
#include "box/record.h"
#include "os/lock_holders.h"
#include "os/socket.h"

/* While calls are open the owner is pinged. Its silence is counted in ticks, so that a pause of our
 * own is not held against it. */
enum { TICK_MS = 250, PING_MS = 1000, STALLED_MS = 1000, LONG_SILENCE_MS = 5000 };

typedef struct abx__remote {
  abx__link *link;
  abx__buf json; /* of the box's next event */
  bool saw_stop;
  abx__list calls;
  int owner; /* its process */
  abx__timer *timer;
  uint64_t silent_ms;
  bool pinged, said_stalled;
} abx__remote;

typedef struct call {
  abx__node node;
  abx_op *op;
  uint64_t began_ms;
  abx__stream *stream;
  abx__buf json;
  bool accepted, sent_end;
} call;

/* The value that `json` has gathered, or NULL. */
static json_t *take_json(abx__buf *json) {
  json_t *value = json->len && !json->bad ? abx__json_parse(json->data, json->len, NULL) : NULL;
  abx__buf_free(json);
  return value;
}

static void send_input(abx_op *op) {
  call *self = op->state;
  if (!self->accepted || abx__stream_congested(self->stream)) return;
  if (op->input.len) abx__stream_send(self->stream, ABX__PIPE_DATA, op->input.data, op->input.len);
  abx__op_consume(op, op->input.len);
  if (op->cancelled) return;
  if (op->input_ended && !self->sent_end) abx__stream_send(self->stream, ABX__PIPE_END, NULL, 0);
  self->sent_end = op->input_ended;
}

static void send_control(abx_op *op, json_t *message) {
  abx__buf text = {0};
  abx__json_dump(&text, message, true);
  if (!text.bad)
    abx__stream_send_urgent(((call *)op->state)->stream, ABX__CONTROL_MESSAGE, text.data, text.len);
  abx__buf_free(&text);
}

/* Earlier input goes first, since a command that is only being left must still get it. */
static void send_cancel(abx_op *op) {
  call *self = op->state;
  if (!self->accepted) return;
  send_input(op);
  abx__stream_send_urgent(self->stream, ABX__CONTROL_CANCEL, NULL, 0);
}

static void resume_output(abx_op *op) { abx__stream_pause(((call *)op->state)->stream, false); }

static bool on_call_message(void *user, uint8_t kind, abx__cur body) {
  abx_op *op = user;
  call *self = op->state;
  if (kind == ABX__CONTROL_ACCEPTED) {
    self->accepted = true;
    (op->cancelled ? send_cancel : send_input)(op);
  } else if (kind == ABX__CONTROL_STDOUT || kind == ABX__CONTROL_STDERR) {
    abx__op_output(op, kind == ABX__CONTROL_STDOUT ? ABX_EVENT_STDOUT : ABX_EVENT_STDERR, body.at,
                   body.left);
  } else if (kind == ABX__CONTROL_JSON) {
    abx__buf_add(&self->json, body.at, body.left);
  } else if (kind == ABX__CONTROL_EVENT) {
    json_t *value = take_json(&self->json);
    uint32_t event = abx__cur_u32(&body);
    abx__op_report(op, event, abx__cur_u64(&body), value);
    json_decref(value);
  }
  abx__stream_pause(self->stream, abx__op_congested(op));
  return true;
}

static void on_call_drain(void *op) { send_input(op); }

static void on_call_closed(void *user, const abx__error *error) {
  abx_op *op = user;
  call *self = op->state;
  json_t *result = take_json(&self->json);
  bool accepted = self->accepted;
  abx__list_remove(&self->node);
  free(self);
  if (accepted && !error) {
    abx__op_finish(op, result);
    return;
  }
  json_decref(result);
  if (accepted)
    abx__op_conclude(op, error);
  else
    abx__box_admit(op);
}

void abx__remote_call(abx_op *op) {
  static const abx__stream_events events = {on_call_message, on_call_drain, on_call_closed};
  static const abx__op_handler handler = {send_input, send_control, resume_output, send_cancel};
  const abx__method *method = op->method;
  abx__error error;
  abx__buf request = {0};
  abx__json_dump(&request, op->options, true);
  call *self = calloc(1, sizeof *self);
  int rc = self ? abx__stream_open(abx__link_mux(op->box->remote->link), method->name, &request,
                                   &events, op, &self->stream, &error)
                : abx__fail_memory(&error);
  abx__buf_free(&request);
  if (rc == 0) {
    abx__remote *remote = op->box->remote;
    self->op = op;
    self->began_ms = uv_hrtime() / 1000000;
    if (!remote->calls.count && !remote->pinged) abx__timer_start(remote->timer, TICK_MS);
    abx__list_append(&remote->calls, &self->node);
    abx__op_handle(op, &handler, self);
    return;
  }
  free(self);
  abx__op_conclude(op, &error);
}

/* ---- An owner that does not answer ---- */

static abx_op *abandon(call *self) {
  abx_op *op = self->op;
  abx__stream_abort(self->stream);
  abx__list_remove(&self->node);
  abx__buf_free(&self->json);
  free(self);
  return op;
}

/* Does what the owner should have done by now. */
static void stand_in(call *self, const abx__remote *remote) {
  const abx_op *op = self->op;
  int64_t timeout_ms = abx__json_int(op->options, "timeout_ms", 0);
  if (op->cancelled || (op->released && op->box->closing))
    abx__op_fail(abandon(self), ABX_ECANCELED, "cancelled");
  else if (timeout_ms > 0 && uv_hrtime() / 1000000 - self->began_ms >= (uint64_t)timeout_ms)
    abx__op_finish(abandon(self), json_pack("{si ss}", "status", 124, "ended", "deadline"));
  else if (abx__may_evict(op, remote->owner, remote->silent_ms))
    abx__evict(abandon(self));
}

static void on_silence(abx_box *box) {
  abx__remote *remote = box->remote;
  for (abx__node *node = remote->calls.first, *next; node; node = next) {
    next = node->next;
    stand_in(ABX__OWNER(node, call, node), remote);
  }
  if (!remote->calls.count || remote->said_stalled) return;
  remote->said_stalled = remote->silent_ms >= LONG_SILENCE_MS || abx__is_suspended(remote->owner);
  if (remote->said_stalled)
    abx__box_notice(box, "stalled",
                    "waiting for the owner of the box '%s' to answer (%s); 'agentbox rm --force "
                    "%s' removes the box without it",
                    box->name, ABX__PROCESS_TEXT(remote->owner), box->name);
}

static void on_pong(void *user, const abx__error *error) {
  (void)error;
  abx__remote *remote = user;
  remote->pinged = remote->said_stalled = false;
  remote->silent_ms = 0;
  abx__timer_start(remote->timer, PING_MS);
}

/* An owner that knows no "ping" accepts it and then fails it, which is as good an answer. */
static bool ignore_message(void *user, uint8_t kind, abx__cur body) {
  (void)user, (void)kind, (void)body;
  return true;
}

static void on_tick(void *user) {
  static const abx__stream_events events = {.message = ignore_message, .closed = on_pong};
  abx_box *box = user;
  abx__remote *remote = box->remote;
  abx__stream *stream;
  abx__error error;
  if (!remote->calls.count && !remote->pinged) return;
  abx__timer_start(remote->timer, TICK_MS);
  if (!remote->pinged)
    remote->pinged = abx__stream_open(abx__link_mux(remote->link), "ping", NULL, &events, remote,
                                      &stream, &error) == 0;
  else if ((remote->silent_ms += TICK_MS) >= STALLED_MS)
    on_silence(box);
}

/* ---- The box's events ---- */

static bool on_event_message(void *user, uint8_t kind, abx__cur body) {
  abx_box *box = user;
  abx__remote *remote = box->remote;
  if (kind == ABX__CONTROL_JSON) abx__buf_add(&remote->json, body.at, body.left);
  if (kind != ABX__CONTROL_EVENT) return true;
  json_t *value = take_json(&remote->json);
  uint32_t event = abx__cur_u32(&body);
  if (event == ABX_EVENT_STATE) remote->saw_stop = json_object_get(value, "ended") != NULL;
  abx__box_emit_to_owner(box, event, abx__cur_u64(&body), value);
  json_decref(value);
  return true;
}

static void on_events_closed(void *user, const abx__error *error) { (void)user, (void)error; }

static void on_owner_gone(void *user, const abx__error *cause) {
  (void)cause;
  abx_box *box = user;
  char folder[PATH_MAX];
  json_t *info = NULL;
  if (!box->remote->saw_stop && abx__record_folder(box->ctx, box->name, folder, NULL) == 0 &&
      abx__record_describe(box->ctx, folder, true, &info, NULL) == 0)
    abx__box_emit_to_owner(box, ABX_EVENT_STATE, 0, info);
  json_decref(info);
  abx__remote_close(box);
  abx__box_wake(box);
}

int abx__remote_open(abx_box *box, int fd, abx__error *error) {
  static const abx__link_events link_events = {.failed = on_owner_gone};
  static const abx__stream_events events = {.message = on_event_message,
                                            .closed = on_events_closed};
  abx__link *link = abx__link_new(box->ctx, fd, &link_events, box);
  box->remote = link ? calloc(1, sizeof *box->remote) : NULL;
  if (!box->remote) {
    abx__link_free(link, NULL);
    return abx__fail_memory(error);
  }
  abx__stream *stream;
  box->remote->link = link;
  box->remote->owner = abx__socket_peer(fd);
  box->remote->timer = abx__timer_new(box->ctx, on_tick, box);
  int rc = box->remote->timer
               ? abx__stream_open(abx__link_mux(link), "events", NULL, &events, box, &stream, error)
               : abx__fail_memory(error);
  if (rc < 0) abx__remote_close(box);
  return rc;
}

void abx__remote_close(abx_box *box) {
  abx__remote *remote = box->remote;
  if (!remote) return;
  abx__error error;
  abx__fail(&error, ABX_ESTALE, "the process that owned the box '%s' has ended", box->name);
  abx__link_free(remote->link, &error);
  abx__timer_free(remote->timer);
  abx__buf_free(&remote->json);
  free(remote);
  box->remote = NULL;
  memset(box->answered, 0, sizeof box->answered); /* the next owner counts afresh */
}
