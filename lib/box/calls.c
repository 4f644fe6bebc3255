/* Starts calls of methods, and keeps each waiting until its box is in a state to run it. */
#include <stdlib.h>

#include "box/control/control.h"
#include "box/life.h"

static void fail_waiting(abx_op *op, const abx__error *error) {
  if (op->call->failed) op->call->failed(op);
  abx__op_conclude(op, error);
}

static void cancel_waiting(abx_op *op) {
  static const abx__error cancelled = {ABX_ECANCELED, "cancelled"};
  fail_waiting(op, &cancelled);
}

void abx__box_wait(abx_op *op, void (*resume)(abx_op *op)) {
  static const abx__op_handler waiting_handler = {.cancel = cancel_waiting};
  abx__call_state *call = op->call;
  call->resume = resume;
  if (!call->node.list) {
    call->suspended_handler = op->handler;
    abx__list_append(&op->box->life->waiting, &call->node);
    abx__op_handle(op, &waiting_handler, op->state);
  }
  abx__box_wake(op->box);
}

void abx__box_proceed(abx_op *op) {
  abx__list_remove(&op->call->node);
  op->call->failed = NULL;
  abx__op_handle(op, op->call->suspended_handler, op->state);
}

/* Each goes back on the list before it is resumed, so that it may change the list freely. */
void abx__calls_serve_waiting(abx_box *box) {
  abx__list *waiting = &box->life->waiting;
  for (size_t left = waiting->count; left && waiting->first; left--) {
    abx__node *node = abx__list_pop(waiting);
    abx__list_append(waiting, node);
    abx__call_state *call = ABX__OWNER(node, abx__call_state, node);
    call->resume(call->op);
  }
}

static void fail_as_stopped(abx_op *op) {
  const abx__life *life = op->box->life;
  const char *cause = abx__json_string(life->previous, "error");
  if (!life->previous && life->failure.code) cause = life->failure.text; /* for want of memory */
  if (op->box->origin != ABX__OPENED && cause)
    abx__op_fail(op, life->failure.code ? life->failure.code : ABX_EGUEST, "%s", cause);
  else
    abx__op_fail(op, ABX_ESTALE, "the box '%s' is not running", op->box->name);
}

static void on_finished(abx_op *op) {
  abx__list_remove(&op->call->node);
  free(op->call);
  op->call = NULL;
  abx__box_release(op->box);
}

static void on_export_finished(abx_op *op) {
  op->box->exports_under_way--;
  on_finished(op);
}

static void run_method(abx_op *op) {
  const abx__method *method = op->method;
  if (method->exports) {
    op->box->exports_under_way++;
    op->finished = on_export_finished;
  }
  method->run(op);
}

static void run_when_possible(abx_op *op) {
  const abx__method *method = op->method;
  abx_box *box = op->box;
  const abx__life *life = box->life;
  if (box->remote) {
    abx__box_proceed(op);
    abx__remote_call(op);
    return;
  }
  if (life->phase == ABX__PHASE_WAITING && abx__may_evict(op, life->holder, life->waited_ms)) {
    abx__box_proceed(op);
    abx__evict(op);
    return;
  }
  bool stopped = box->state == ABX__BOX_STOPPED;
  bool settled =
      (stopped || abx__box_is_up(box)) && !abx__box_is_inhibited(box, ABX__INHIBIT_CALLS);
  bool at_once = method->needs == ABX__NEEDS_NOTHING && box->record;
  if (!abx__phase_takes_calls(life->phase) || (!at_once && !settled)) return;

  if (!at_once && life->phase == ABX__PHASE_BROKEN) {
    abx__op_conclude(op, &life->broken);
  } else if (!at_once && box->removed) {
    abx__op_fail(op, ABX_ENOENT, "the box '%s' has been removed", box->name);
  } else if (method->needs == ABX__NEEDS_RUNNING && stopped) {
    fail_as_stopped(op);
  } else {
    abx__box_proceed(op);
    run_method(op);
  }
}

void abx__box_admit(abx_op *op) {
  op->handler = NULL;
  op->state = NULL;
  abx__box_wait(op, run_when_possible);
}

int abx__call_start(abx_ctx *ctx, abx_box *box, const abx__method *method, const char *name,
                    json_t *options, abx_op **out) {
  int rc =
      !options ? abx__fail_memory(&ctx->error)
      : !method || (method->needs == ABX__NEEDS_NO_BOX) != !box
          ? abx__fail(&ctx->error, ABX_ENOTSUP, "this version of agentbox cannot do '%s'", name)
          : abx__json_check(options, method->shape, &ctx->error);
  if (rc < 0 || !method) {
    json_decref(options);
    return rc;
  }
  abx__call_state *call = box ? calloc(1, sizeof *call) : NULL;
  if (box && !call) {
    json_decref(options);
    return abx__fail_memory(&ctx->error);
  }
  abx_op *op = *out = abx__op_new(ctx, options);
  if (!op) {
    free(call);
    return abx__fail_memory(&ctx->error);
  }
  op->method = method;
  if (!box) {
    method->run(op);
    return 0;
  }
  call->op = op;
  op->call = call;
  op->finished = on_finished;
  abx__box_hold(op->box = box);
  if (method->needs == ABX__NEEDS_NOTHING && abx__box_is_open(box))
    run_method(op);
  else
    abx__box_admit(op);
  return 0;
}

int abx__box_call(abx_box *box, const char *method, json_t *options, abx_op **out) {
  return abx__call_start(box->ctx, box, box->wiring->find_method(method), method, options, out);
}

static void run_when_guest_is_up(abx_op *op) {
  static const abx__error gone = {ABX_ESTALE, "the box has been stopped or removed"};
  abx_box *box = op->box;
  const abx__life *life = box->life;
  bool stopped = life->phase == ABX__PHASE_STOPPED;
  /* No other VM can start until the dead one's last step ends, which may be waiting for this. */
  bool blocks_step = abx__box_is_killed(box) && life->step.is_pending && !life->job;
  bool is_hopeless = blocks_step || life->phase == ABX__PHASE_BROKEN ||
                     (stopped && (box->removed || op->call->asked_for_rescue));
  if (life->phase == ABX__PHASE_RUNNING && !life->end_request && !life->failure.code) {
    abx__box_proceed(op);
    op->call->then(op);
  } else if (stopped && abx__box_is_inhibited(box, ABX__INHIBIT_RESCUE)) {
    op->call->asked_for_rescue = false;
  } else if (is_hopeless) {
    fail_waiting(op, life->failure.code ? &life->failure : &gone);
  } else if (stopped) {
    op->call->asked_for_rescue = true;
    abx__life_move(box, ABX__ON_START);
  }
}

void abx__box_need_guest(abx_op *op, void (*then)(abx_op *op)) {
  op->call->then = then;
  op->call->asked_for_rescue = false;
  abx__box_wait(op, run_when_guest_is_up);
}
