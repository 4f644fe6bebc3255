/* Declares operations, as seen by the code that carries them out. Everything between the two sides
 * is queued, so neither is ever called from inside the other. */
#pragma once

#include "loop/job.h"
#include "loop/loop.h"

/* Each may be NULL. None is called after the operation has finished. */
typedef struct abx__op_handler {
  void (*input)(abx_op *op);                    /* op->input has grown, or op->input_ended is set */
  void (*control)(abx_op *op, json_t *message); /* {signal} or {rows, columns} */
  void (*drain)(abx_op *op);                    /* abx__op_congested() has turned false */
  void (*cancel)(abx_op *op);                   /* finish soon */
} abx__op_handler;

struct abx_op {
  abx_ctx *ctx;
  abx_box *box;    /* NULL for an operation without one; else alive until this one finishes */
  json_t *options; /* a map that has the method's shape */
  void *state;     /* the handler's own */
  abx__buf input;  /* take from it with abx__op_consume() */
  bool input_ended, cancelled;

  /* For whoever dispatches it. */
  const void *method;
  struct abx__call_state *call;
  void (*finished)(abx_op *op);
  bool is_public; /* counted in ctx->user_handles */

  /* Private to core. */
  const abx__op_handler *handler;
  abx_event_cb listener;
  void *listener_user;
  abx__task task;
  abx__list events;
  size_t backlog;
  json_t *controls, *result;
  abx__buf collected[2];
  abx__error error;
  abx__job *job;
  bool input_news, cancel_news, wants_writable, wants_drain;
  bool paused, is_finished, done, released;
  unsigned pins; /* calls that will touch it after a callback returns */
};

/* Takes `options`. The caller's side ends with abx_op_free(), the other with a finish or fail. */
abx_op *abx__op_new(abx_ctx *ctx, json_t *options);
/* Ends the caller's side without cancelling. */
void abx__op_detach(abx_op *op);
/* What arrived before this call is announced afterwards. */
void abx__op_handle(abx_op *op, const abx__op_handler *handler, void *state);
void abx__op_consume(abx_op *op, size_t len);
/* Takes `message`. */
int abx__op_control(abx_op *op, json_t *message);

/* ABX_EVENT_STDOUT or ABX_EVENT_STDERR. Stop producing while the operation is congested. */
void abx__op_output(abx_op *op, uint32_t kind, const void *data, size_t len);
/* Any event with a value, which is borrowed. */
void abx__op_report(abx_op *op, uint32_t kind, uint64_t id, json_t *value);
bool abx__op_congested(abx_op *op);

/* Call one of these, once, and then leave `op` alone. Finishing takes `result`, and treats NULL as
 * out of memory; give json_null() for no result. */
void abx__op_finish(abx_op *op, json_t *result);
void abx__op_fail(abx_op *op, int code, const char *format, ...) ABX__PRINTF(3, 4);
/* Fails with `error`, or with NULL finishes with no result. */
void abx__op_conclude(abx_op *op, const abx__error *error);

/* Runs `work` as a job whose reports and cancellation are the operation's. Then `after` is called
 * on the loop and owns `result`; with a NULL `after` the operation finishes with it. */
typedef int (*abx__op_work)(abx_op *op, abx__job *job, json_t **result, abx__error *error);
typedef void (*abx__op_after)(abx_op *op, json_t *result, const abx__error *error);
void abx__op_run_job(abx_op *op, abx__op_work work, abx__op_after after);
/* Yields the rest of the file `fd`, which it takes, and then finishes with `result`. */
void abx__op_yield_file(abx_op *op, int fd, json_t *result);
