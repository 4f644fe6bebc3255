/* From a method's name to the part that carries it out, once the box is in a state to. */
#include "box/control/control.h"
#include "box/life.h"
#include "box/snapshot/state.h"

static const abx__method *find_method(const char *name) {
  for (const abx__part *const *part = abx__parts; *part; part++) {
    for (const abx__method *method = (*part)->methods; method && method->name; method++) {
      if (strcmp(method->name, name) == 0) return method;
    }
  }
  return NULL;
}

static void fail_waiting(abx_op *op, const abx__error *error) {
  if (op->failed) op->failed(op);
  abx__op_conclude(op, error);
}

static void cancel_waiting(abx_op *op) {
  static const abx__error cancelled = {ABX_ECANCELED, "cancelled"};
  fail_waiting(op, &cancelled);
}

static const abx__op_handler waiting_handler = {.cancel = cancel_waiting};

void abx__box_wait(abx_op *op, void (*resume)(abx_op *op)) {
  op->resume = resume;
  if (!op->node.list) {
    op->suspended_handler = op->handler;
    abx__list_append(&op->box->life->waiting, &op->node);
    abx__op_handle(op, &waiting_handler, op->state);
  }
  abx__life_wake(op->box);
}

void abx__box_proceed(abx_op *op) {
  abx__list_remove(&op->node);
  op->failed = NULL;
  abx__op_handle(op, op->suspended_handler, op->state);
}

/* Each is put back before its turn, so that whatever that does to the list is safe. */
void abx__box_serve_waiting(abx_box *box) {
  abx__list *waiting = &box->life->waiting;
  for (size_t left = waiting->count; left && waiting->first; left--) {
    abx__node *node = abx__list_pop(waiting);
    abx__list_append(waiting, node);
    abx_op *op = ABX__OWNER(node, abx_op, node);
    op->resume(op);
  }
}

static void fail_as_stopped(abx_op *op) {
  const abx__life *life = op->box->life;
  const char *cause = abx__json_string(life->previous, "error");
  if (!life->previous && life->failure.code) cause = life->failure.text; /* for want of memory */
  if (life->starts && cause)
    abx__op_fail(op, life->failure.code ? life->failure.code : ABX_EGUEST, "%s", cause);
  else
    abx__op_fail(op, ABX_ESTALE, "the box '%s' is not running", op->box->name);
}

static void on_finished(abx_op *op) {
  abx__list_remove(&op->node);
  abx__box_release(op->box);
}

static void on_export_finished(abx_op *op) {
  op->box->life->exports--;
  on_finished(op);
}

static void run_method(abx_op *op) {
  const abx__method *method = op->method;
  if (method->exports) {
    op->box->life->exports++;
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
  if (life->seeks && abx__may_evict(op, life->holder, life->sought_ms)) {
    abx__box_proceed(op);
    abx__evict(op);
    return;
  }
  bool stopped = box->state == ABX__BOX_STOPPED;
  bool settled = (stopped || abx__life_is_up(box)) && !box->restoring;
  bool at_once = method->needs == ABX__NEEDS_NOTHING && life->record;
  if (life->phase < ABX__PHASE_IDLE || (!at_once && !settled)) return;

  if (!at_once && life->broken.code) {
    abx__op_conclude(op, &life->broken);
  } else if (!at_once && life->removed) {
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

int abx__dispatch(abx_ctx *ctx, abx_box *box, const char *name, json_t *options, abx_op **out) {
  const abx__method *method = find_method(name);
  int rc =
      !options ? abx__fail_memory(&ctx->error)
      : !method || (method->needs == ABX__NEEDS_NO_BOX) != !box
          ? abx__fail(&ctx->error, ABX_ENOTSUP, "this version of agentbox cannot do '%s'", name)
          : abx__json_check(options, method->shape, &ctx->error);
  if (rc < 0 || !method) {
    json_decref(options);
    return rc;
  }
  abx_op *op = *out = abx__op_new(ctx, options);
  if (!op) return abx__fail_memory(&ctx->error);
  op->method = method;
  if (!box) {
    method->run(op);
    return 0;
  }
  abx__box_hold(op->box = box);
  op->finished = on_finished;
  if (method->needs == ABX__NEEDS_NOTHING && box->life->parts_open)
    run_method(op);
  else
    abx__box_admit(op);
  return 0;
}

int abx__box_call(abx_box *box, const char *method, json_t *options, abx_op **out) {
  return abx__dispatch(box->ctx, box, method, options, out);
}

static void run_when_guest_is_up(abx_op *op) {
  static const abx__error gone = {ABX_ESTALE, "the box has been stopped or removed"};
  abx_box *box = op->box;
  abx__life *life = box->life;
  bool at_rest = life->phase == ABX__PHASE_IDLE && !life->wants_vm;
  /* No other VM can start until the dead one's last step ends, which may be waiting for this. */
  bool blocks_step = life->killed && life->busy && !life->job;
  if (life->phase == ABX__PHASE_UP && !life->wants_stop && !life->failure.code) {
    abx__box_proceed(op);
    op->then(op);
  } else if (at_rest && box->snapshots && box->snapshots->has_workspace_turn) {
    op->asked_for_rescue = false; /* its disks are being copied; the release wakes us */
  } else if (blocks_step || (at_rest && (life->removed || op->asked_for_rescue))) {
    fail_waiting(op, life->failure.code ? &life->failure : &gone);
  } else if (at_rest) {
    op->asked_for_rescue = life->wants_vm = true;
    abx__life_wake(box);
  }
}

void abx__box_need_guest(abx_op *op, void (*then)(abx_op *op), void (*failed)(abx_op *op)) {
  op->then = then;
  op->failed = failed;
  op->asked_for_rescue = false;
  abx__box_wait(op, run_when_guest_is_up);
}
