/* Queues a box's events, and delivers them to the embedder. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "box/control/control.h"
#include "box/life.h"

typedef struct abx__listener {
  abx_ctx *ctx;
  abx_event_cb callback;
  void *user;
  abx__list events;
  abx__task task;
  abx_box *closed; /* its handle, which a callback may use until the last event */
} abx__listener;

typedef struct queued {
  abx__node node;
  abx_event event;
} queued;

abx__listener *abx__listener_new(abx_ctx *ctx) {
  abx__listener *listener = calloc(1, sizeof *listener);
  if (listener) listener->ctx = ctx;
  return listener;
}

int32_t abx_box_listen(abx_box *box, abx_event_cb callback, void *user) {
  if (!box) return ABX_EINVAL;
  box->listener->callback = callback;
  box->listener->user = user;
  return 0;
}

static void deliver(void *user) {
  abx__listener *listener = user;
  while (listener->events.first) {
    queued *next = ABX__OWNER(abx__list_pop(&listener->events), queued, node);
    if (listener->callback) listener->callback(&next->event, listener->user);
    json_decref(abx__json_of(next->event.value));
    free(next);
  }
  if (!listener->closed) return;
  abx_event last = {.size = sizeof last, .kind = ABX_EVENT_CLOSED};
  if (listener->callback) listener->callback(&last, listener->user);
  abx__task_cancel(&listener->task);
  abx__ctx_release(listener->ctx);
  free(listener->closed);
  free(listener);
}

void abx__listener_close(abx_box *box) {
  abx__listener *listener = box->listener;
  listener->closed = box;
  abx__ctx_hold(listener->ctx);
  abx__defer(listener->ctx, &listener->task, deliver, listener);
}

bool abx__box_emit_to_owner(abx_box *box, uint32_t kind, uint64_t id, json_t *value) {
  abx__listener *listener = box->listener;
  queued *news = listener->callback ? malloc(sizeof *news) : NULL;
  if (!news) return false;
  news->event = (abx_event){.size = sizeof news->event,
                            .kind = kind,
                            .id = id,
                            .value = abx__value_of(json_incref(value))};
  abx__list_append(&listener->events, &news->node);
  abx__defer(box->ctx, &listener->task, deliver, listener);
  return true;
}

void abx__box_emit(abx_box *box, uint32_t kind, uint64_t id, json_t *value) {
  abx__box_emit_to_owner(box, kind, id, value);
  abx__control_emit(box->life->control, kind, id, value);
}

void abx__box_notice(abx_box *box, const char *topic, const char *format, ...) {
  char text[2048];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  json_t *notice = json_pack("{ss so}", "topic", topic, "text", abx__json_text(text));
  if (notice) abx__box_emit(box, ABX_EVENT_NOTICE, 0, notice);
  json_decref(notice);
}
