/* Implements operations. An operation lives until its caller has released it and its handler has
 * finished it. One task carries news both ways. */
#include "loop/op.h"
#include "core/shortage.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  INPUT_HIGH_WATER = 256 * 1024,
  OUTPUT_HIGH_WATER = 256 * 1024,
  EVENT_COST = 128,
  MAX_COLLECTED = 256 * 1024 * 1024,
  MAX_CONTROLS = 1024,
};

typedef struct event {
  abx__node node;
  uint32_t kind;
  uint64_t id;
  json_t *value;
  size_t len;
  uint8_t data[];
} event;

static void exchange_news(void *user);

static void schedule(abx_op *op) { abx__defer(op->ctx, &op->task, exchange_news, op); }

abx_op *abx__op_new(abx_ctx *ctx, json_t *options) {
  abx_op *op = options ? malloc(sizeof *op) : NULL;
  if (!op) {
    json_decref(options);
    return NULL;
  }
  *op = (abx_op){.ctx = ctx, .options = options};
  op->collected[0].max = op->collected[1].max = MAX_COLLECTED;
  abx__ctx_hold(ctx);
  return op;
}

static void destroy_if_over(abx_op *op) {
  if (!op->released || !op->done || op->pins) return;
  abx_ctx *ctx = op->ctx;
  abx__task_cancel(&op->task);
  json_decref(op->options);
  json_decref(op->controls);
  json_decref(op->result);
  abx__buf_free(&op->input);
  abx__buf_free(&op->collected[0]);
  abx__buf_free(&op->collected[1]);
  free(op);
  abx__ctx_release(ctx);
}

/* The operation fails with this, however its handler ends it. */
static void spoil(abx_op *op, int code, const char *why) {
  if (!op->error.code) abx__fail(&op->error, code, "%s", why);
  abx_op_cancel(op);
}

static void tell_caller(abx_op *op, abx_event news) {
  if (op->released) return;
  news.size = sizeof news;
  if (op->listener) {
    op->listener(&news, op->listener_user);
  } else if (news.kind == ABX_EVENT_STDOUT || news.kind == ABX_EVENT_STDERR) {
    abx__buf *collected = &op->collected[news.kind == ABX_EVENT_STDERR];
    abx__buf_add(collected, news.data, news.len);
    if (collected->bad) spoil(op, ABX_ELIMIT, "over 256 MiB of output; stream it instead");
  }
}

static void deliver_events(abx_op *op) {
  while (op->events.first && !op->paused) {
    event *next = ABX__OWNER(abx__list_pop(&op->events), event, node);
    op->backlog -= next->len + EVENT_COST;
    tell_caller(op, (abx_event){.kind = next->kind,
                                .id = next->id,
                                .data = next->data,
                                .len = next->len,
                                .value = abx__value_of(next->value)});
    json_decref(next->value);
    free(next);
  }
  if (op->wants_writable && op->input.len < INPUT_HIGH_WATER && !op->is_finished) {
    op->wants_writable = false;
    tell_caller(op, (abx_event){.kind = ABX_EVENT_WRITABLE});
  }
  if (op->is_finished && !op->done && !op->events.first && !op->paused) {
    op->done = true;
    tell_caller(op, (abx_event){.kind = ABX_EVENT_DONE, .value = abx_op_result(op)});
  }
}

/* Finishing clears the handler, so it is looked at afresh each time. */
static void tell_handler(abx_op *op) {
  if (op->handler && op->handler->cancel && op->cancel_news) {
    op->cancel_news = false;
    op->handler->cancel(op);
  }
  while (op->handler && op->handler->control && json_array_size(op->controls)) {
    json_t *message = json_incref(json_array_get(op->controls, 0));
    json_array_remove(op->controls, 0);
    op->handler->control(op, message);
    json_decref(message);
  }
  if (op->handler && op->handler->input && op->input_news) {
    op->input_news = false;
    op->handler->input(op);
  }
  if (op->handler && op->handler->drain && op->wants_drain && op->backlog < OUTPUT_HIGH_WATER) {
    op->wants_drain = false;
    op->handler->drain(op);
  }
}

static void exchange_news(void *user) {
  abx_op *op = user;
  op->pins++;
  deliver_events(op);
  tell_handler(op);
  op->pins--;
  destroy_if_over(op);
}

/* ---- The handler's side ---- */

void abx__op_handle(abx_op *op, const abx__op_handler *handler, void *state) {
  op->handler = handler;
  op->state = state;
  op->cancel_news = op->cancelled;
  op->input_news = op->input.len || op->input_ended;
  schedule(op);
}

void abx__op_consume(abx_op *op, size_t len) {
  abx__buf_consume(&op->input, len);
  if (op->wants_writable) schedule(op);
}

static void queue_event(abx_op *op, event head, const void *data) {
  event *queued = malloc(sizeof *queued + head.len);
  if (!queued) {
    spoil(op, ABX_ENOMEM, "out of memory");
    return;
  }
  *queued = head;
  json_incref(head.value);
  if (head.len) memcpy(queued->data, data, head.len);
  abx__list_append(&op->events, &queued->node);
  op->backlog += head.len + EVENT_COST;
  schedule(op);
}

void abx__op_output(abx_op *op, uint32_t kind, const void *data, size_t len) {
  if (len) queue_event(op, (event){.kind = kind, .len = len}, data);
}

void abx__op_report(abx_op *op, uint32_t kind, uint64_t id, json_t *value) {
  queue_event(op, (event){.kind = kind, .id = id, .value = value}, NULL);
}

bool abx__op_congested(abx_op *op) {
  bool congested = op->backlog >= OUTPUT_HIGH_WATER;
  op->wants_drain |= congested;
  return congested;
}

static void end(abx_op *op) {
  op->is_finished = true;
  op->handler = NULL;
  schedule(op);
  if (op->finished) op->finished(op);
}

void abx__op_finish(abx_op *op, json_t *result) {
  op->result = result;
  if (!result && !op->error.code) abx__fail_memory(&op->error);
  end(op);
}

void abx__op_fail(abx_op *op, int code, const char *format, ...) {
  if (!op->error.code) {
    va_list args;
    va_start(args, format);
    vsnprintf(op->error.text, sizeof op->error.text, format, args);
    va_end(args);
    op->error.code = code < 0 ? code : ABX_ESYS;
  }
  end(op);
}

void abx__op_conclude(abx_op *op, const abx__error *error) {
  if (error)
    abx__op_fail(op, error->code, "%s", error->text);
  else
    abx__op_finish(op, json_null());
}

/* ---- The caller's side ---- */

int32_t abx_op_listen(abx_op *op, abx_event_cb callback, void *user) {
  if (!op) return ABX_EINVAL;
  op->listener = callback;
  op->listener_user = user;
  return 0;
}

int32_t abx_op_wait(abx_op *op) {
  if (!op) return ABX_EINVAL;
  if (op->paused && !op->done)
    return abx__fail(&op->ctx->error, ABX_EBUSY, "a paused operation would never be done");
  int rc = 0;
  op->pins++;
  while (!op->done && rc == 0) rc = abx_ctx_run(op->ctx, -1);
  if (rc == 0 && op->error.code) rc = (op->ctx->error = op->error).code;
  op->pins--;
  destroy_if_over(op);
  return rc;
}

int32_t abx_op_status(const abx_op *op) {
  if (!op) return ABX_EINVAL;
  return op->done ? op->error.code : ABX_EAGAIN;
}

const char *abx_op_error(const abx_op *op) { return op && op->done ? op->error.text : ""; }

const abx_value *abx_op_result(const abx_op *op) {
  return abx_op_status(op) == 0 ? abx__value_of(op->result) : NULL;
}

const char *abx_op_output(const abx_op *op, uint32_t kind, size_t *len) {
  bool known = op && (kind == ABX_EVENT_STDOUT || kind == ABX_EVENT_STDERR);
  const abx__buf *collected = known ? &op->collected[kind == ABX_EVENT_STDERR] : NULL;
  if (len) *len = collected ? collected->len : 0;
  return collected && collected->data ? (const char *)collected->data : "";
}

static int require_unfinished(abx_op *op) {
  if (!op) return ABX_EINVAL;
  return op->is_finished ? abx__fail(&op->ctx->error, ABX_ESTALE, "the operation has ended") : 0;
}

int32_t abx_op_write(abx_op *op, const void *data, size_t len) {
  ABX__TRY(require_unfinished(op));
  abx__error *error = &op->ctx->error;
  if (len && !data) return abx__fail(error, ABX_EINVAL, "the data is NULL");
  if (op->input_ended) return abx__fail(error, ABX_EINVAL, "the input has been ended");
  if (op->input.len >= INPUT_HIGH_WATER) {
    op->wants_writable = true;
    return abx__fail(error, ABX_EAGAIN, "earlier input has not been read yet");
  }
  abx__buf_add(&op->input, data, len);
  if (op->input.bad) {
    bool lacked_memory = abx__buf_lacked_memory(&op->input, len);
    op->input.bad = false;
    if (lacked_memory) return abx__fail_memory(error);
    return abx__fail(error, ABX_ELIMIT, "too much input at once; write it in pieces");
  }
  op->input_news = true;
  schedule(op);
  return 0;
}

int32_t abx_op_end_input(abx_op *op) {
  ABX__TRY(require_unfinished(op));
  op->input_news |= !op->input_ended;
  op->input_ended = true;
  schedule(op);
  return 0;
}

int32_t abx_op_pause(abx_op *op, int32_t paused) {
  if (!op) return ABX_EINVAL;
  op->paused = paused != 0;
  schedule(op);
  return 0;
}

int abx__op_control(abx_op *op, json_t *message) {
  int rc = require_unfinished(op);
  if (rc == 0 && !op->controls) op->controls = json_array();
  if (rc == 0 && json_array_size(op->controls) >= MAX_CONTROLS)
    rc = abx__fail(&op->ctx->error, ABX_ELIMIT, "too many signals are waiting");
  if (rc == 0 && json_array_append(op->controls, message) < 0)
    rc = abx__fail_memory(&op->ctx->error);
  if (rc == 0) schedule(op);
  json_decref(message);
  return rc;
}

int32_t abx_op_signal(abx_op *op, int32_t signal_number) {
  if (op && (signal_number < 1 || signal_number > 64))
    return abx__fail(&op->ctx->error, ABX_EINVAL, "there is no signal %d", signal_number);
  return abx__op_control(op, json_pack("{si}", "signal", signal_number));
}

int32_t abx_op_resize(abx_op *op, uint32_t rows, uint32_t columns) {
  if (op && (rows > UINT16_MAX || columns > UINT16_MAX))
    return abx__fail(&op->ctx->error, ABX_EINVAL, "no terminal is that large");
  return abx__op_control(op, json_pack("{si si}", "rows", (int)rows, "columns", (int)columns));
}

int32_t abx_op_cancel(abx_op *op) {
  if (!op) return ABX_EINVAL;
  if (op->cancelled || op->is_finished) return 0;
  op->cancelled = op->cancel_news = true;
  abx__job_cancel(op->job);
  schedule(op);
  return 0;
}

void abx__op_detach(abx_op *op) {
  if (op->is_public) op->ctx->user_handles--;
  op->released = true;
  abx_op_pause(op, false);
  destroy_if_over(op);
}

void abx_op_free(abx_op *op) {
  if (!op) return;
  abx_op_cancel(op);
  abx__op_detach(op);
}
