/* Implements the owner's side of the control socket. */
#include "box/control/control.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "box/record.h"
#include "core/text.h"
#include "os/socket.h"

enum { MAX_CLIENTS = 256, LINGER_POLL_MS = 2, LINGER_POLLS = 5000, ACCEPT_RETRY_MS = 200 };

struct abx__control {
  abx_ctx *ctx;
  abx_box *box; /* NULL once it has gone */
  int fd;
  abx__watch *watch;
  abx__timer *timer;
  unsigned lingered;
  abx__list clients;
};

typedef struct client {
  abx__node node;
  abx__control *control;
  abx__link *link;
  int fd; /* the link's */
  abx__stream *events;
  size_t calls;
} client;

typedef struct call {
  client *client;
  abx__stream *stream;
  abx_op *op;
  abx__buf input;
  bool input_ended, done;
} call;

static void send_json(abx__stream *stream, const json_t *value) {
  abx__buf text = {0};
  abx__json_dump(&text, value, true);
  if (!text.bad) abx__stream_send(stream, ABX__CONTROL_JSON, text.data, text.len);
  abx__buf_free(&text);
}

static void send_event(abx__stream *stream, uint32_t kind, uint64_t id, const json_t *value) {
  abx__buf head = {0};
  abx__buf_u32(&head, kind);
  abx__buf_u64(&head, id);
  if (!head.bad && value) send_json(stream, value);
  if (!head.bad) abx__stream_send(stream, ABX__CONTROL_EVENT, head.data, head.len);
  abx__buf_free(&head);
}

/* A client that does not keep up misses what a guest can cause without end. */
void abx__control_emit(abx__control *control, uint32_t kind, uint64_t id, json_t *value) {
  for (abx__node *node = control ? control->clients.first : NULL; node; node = node->next) {
    abx__stream *events = ABX__OWNER(node, client, node)->events;
    if (events && (kind == ABX_EVENT_STATE || !abx__stream_congested(events)))
      send_event(events, kind, id, value);
  }
}

/* ---- Calls ---- */

static void free_call(call *self) {
  self->client->calls--;
  abx_op_free(self->op);
  abx__buf_free(&self->input);
  free(self);
}

static void close_when_sent(call *self) {
  if (abx__stream_congested(self->stream)) return;
  abx__error error;
  int status = abx__fail(&error, abx_op_status(self->op), "%s", abx_op_error(self->op));
  abx__stream_close(self->stream, status < 0 ? &error : NULL);
  free_call(self);
}

static void pass_input(call *self) {
  if (self->input.bad) abx_op_cancel(self->op);
  if (self->input.len && abx_op_write(self->op, self->input.data, self->input.len) != ABX_EAGAIN)
    abx__buf_free(&self->input);
  if (self->input_ended && !self->input.len && !self->op->cancelled) abx_op_end_input(self->op);
  abx__stream_pause(self->stream, self->input.len > 0);
}

static void on_op_event(const abx_event *event, void *user) {
  call *self = user;
  if (event->kind == ABX_EVENT_STDOUT || event->kind == ABX_EVENT_STDERR) {
    uint8_t kind = event->kind == ABX_EVENT_STDOUT ? ABX__CONTROL_STDOUT : ABX__CONTROL_STDERR;
    abx__stream_send(self->stream, kind, event->data, event->len);
  } else if (event->kind == ABX_EVENT_WRITABLE) {
    pass_input(self);
  } else if (event->kind != ABX_EVENT_DONE) {
    send_event(self->stream, event->kind, event->id, abx__json_of(event->value));
  } else {
    if (event->value) send_json(self->stream, abx__json_of(event->value));
    self->done = true;
    close_when_sent(self);
    return;
  }
  abx_op_pause(self->op, abx__stream_congested(self->stream));
}

static bool on_call_message(void *user, uint8_t kind, abx__cur body) {
  call *self = user;
  if (kind == ABX__CONTROL_CANCEL) {
    abx_op_cancel(self->op);
  } else if (kind == ABX__CONTROL_MESSAGE) {
    abx__op_control(self->op, abx__json_parse(body.at, body.left, NULL));
  } else if (kind == ABX__PIPE_DATA || kind == ABX__PIPE_END) {
    self->input_ended |= kind == ABX__PIPE_END;
    abx__buf_add(&self->input, body.at, body.left);
    pass_input(self);
  } else {
    return false;
  }
  return true;
}

static void on_call_drain(void *user) {
  call *self = user;
  if (self->done)
    close_when_sent(self);
  else
    abx_op_pause(self->op, false);
}

static void on_call_closed(void *user, const abx__error *error) {
  (void)error;
  free_call(user);
}

static void start_call(client *from, abx__stream *stream, const char *method, abx__cur request) {
  static const abx__stream_events events = {on_call_message, on_call_drain, on_call_closed};
  abx_box *box = from->control->box;
  abx__error *error = &box->ctx->error;
  call *self = calloc(1, sizeof *self);
  json_t *options = self ? abx__json_parse(request.at, request.left, error) : NULL;
  if (!self) abx__fail_memory(error);
  abx__stream_send(stream, ABX__CONTROL_ACCEPTED, NULL, 0);
  if (!options || abx__box_call(box, method, options, &self->op) < 0) {
    abx__stream_close(stream, error);
    free(self);
    return;
  }
  self->client = from;
  self->stream = stream;
  from->calls++;
  abx_op_listen(self->op, on_op_event, self);
  abx__stream_listen(stream, &events, self);
}

/* ---- Clients ---- */

static void on_events_closed(void *user, const abx__error *error) {
  (void)error;
  ((client *)user)->events = NULL;
}

/* What a client asked of a stalled owner, and then gave up on, must not happen when that wakes. */
static bool has_left(const client *self) { return abx__socket_hung_up(self->fd) > 0; }

static void on_stream(void *user, abx__stream *stream, const char *service, abx__cur request) {
  static const abx__stream_events events = {.message = abx__stream_refuse,
                                            .closed = on_events_closed};
  client *self = user;
  if (!self->control->box || strcmp(service, "ping") == 0 || has_left(self)) {
    abx__stream_close(stream, NULL); /* not accepted, so the client looks for the box again */
  } else if (strcmp(service, "events") == 0 && !self->events) {
    self->events = stream;
    abx__stream_listen(stream, &events, self);
  } else {
    start_call(self, stream, service, request);
  }
}

static void drop_client(void *user, const abx__error *error) {
  client *self = user;
  abx__link_free(self->link, error);
  abx__list_remove(&self->node);
  free(self);
}

static void on_connection(void *user, int events) {
  (void)events;
  static const abx__link_events link_events = {.failed = drop_client, .accept = on_stream};
  abx__control *control = user;
  int fd = accept4(control->fd, NULL, NULL, SOCK_CLOEXEC);
  if (fd < 0 && errno != EAGAIN) { /* out of descriptors: do not spin */
    abx__watch_set(control->watch, 0);
    abx__timer_start(control->timer, ACCEPT_RETRY_MS);
  }
  bool welcome =
      fd >= 0 && abx__socket_peer_is_our_user(fd) && control->clients.count < MAX_CLIENTS;
  client *self = welcome ? calloc(1, sizeof *self) : NULL;
  if (!self) {
    abx__close(&fd);
    return;
  }
  self->control = control;
  self->fd = fd;
  self->link = abx__link_new(control->ctx, fd, &link_events, self);
  if (self->link)
    abx__list_append(&control->clients, &self->node);
  else
    free(self);
}

static void on_timer(void *user) {
  abx__control *control = user;
  if (control->box) {
    if (control->watch) abx__watch_set(control->watch, UV_READABLE);
    return;
  }
  bool patient = control->lingered++ < LINGER_POLLS;
  for (abx__node *node = control->clients.first, *next; node; node = next) {
    client *self = ABX__OWNER(node, client, node);
    next = node->next;
    if (!patient || (!self->calls && abx__link_flushed(self->link))) drop_client(self, NULL);
  }
  if (control->clients.first) {
    abx__timer_start(control->timer, LINGER_POLL_MS);
    return;
  }
  abx__timer_free(control->timer);
  free(control);
}

int abx__control_start(abx_box *box, abx__control **out, abx__error *error) {
  int fd = abx__record_listen(box->folder, error);
  if (fd < 0) return fd;
  abx__control *control = calloc(1, sizeof *control);
  abx__watch *watch = control ? abx__watch_new(box->ctx, fd, on_connection, control) : NULL;
  abx__timer *timer = watch ? abx__timer_new(box->ctx, on_timer, control) : NULL;
  if (!timer) {
    abx__watch_free(watch);
    free(control);
    close(fd);
    return abx__fail_memory(error);
  }
  *control = (abx__control){.ctx = box->ctx, .box = box, .fd = fd, .watch = watch, .timer = timer};
  abx__watch_set(watch, UV_READABLE);
  *out = control;
  return 0;
}

void abx__control_stop_listening(abx__control *control) {
  if (!control || !control->watch) return;
  abx__record_unlisten(control->box->folder);
  abx__watch_free(control->watch);
  control->watch = NULL;
  abx__close(&control->fd);
}

void abx__control_close(abx__control *control) {
  if (!control) return;
  abx__control_stop_listening(control);
  control->box = NULL;
  on_timer(control);
}
