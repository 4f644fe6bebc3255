/* The life cycle's methods: ready, inspect, stop and remove. */
#include "box/life.h"
#include "box/record.h"

static void run_inspect(abx_op *op) { abx__op_finish(op, abx__life_describe(op->box)); }

static void finish_when_stopped(abx_op *op) {
  if (op->box->state == ABX__BOX_STOPPED) run_inspect(op);
}

static void run_stop(abx_op *op) {
  if (op->box->state != ABX__BOX_STOPPED) abx__life_stop(op->box, "stopped");
  abx__box_wait(op, finish_when_stopped);
}

/* A removal asks each part what would be lost, stops the box, and asks again, since a running
 * guest could have written more in between. `op->stage` is the next part to ask. */
static void check_next_part(abx_op *op, const abx__error *error);

static int sweep(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job, (void)result, (void)error;
  abx__record_sweep(op->ctx);
  return 0;
}

static void retire_when_idle(abx_op *op) {
  abx_box *box = op->box;
  abx__life *life = box->life;
  abx__error error;
  if (life->phase != ABX__PHASE_IDLE) {
    life->wants_stop = true;
    return;
  }
  abx__box_proceed(op);
  bool recoverable =
      abx__json_bool(op->options, "recoverable") && json_object_get(box->settings, "workspace");
  if (!life->removed) {
    if (abx__record_retire(box->ctx, box->folder, life->record, recoverable, &error) < 0) {
      abx__op_conclude(op, &error);
      return;
    }
    life->removed = true;
    life->wants_vm = false;
    abx__audit_write(box->audit, "box",
                     json_pack("{ss sb}", "event", "remove", "recoverable", recoverable));
  }
  abx__op_run_job(op, sweep, NULL);
}

static void retire(abx_op *op) {
  abx_box *box = op->box;
  if (abx__json_bool(op->options, "recoverable") && json_object_get(box->settings, "workspace"))
    abx__life_stop(box, "stopped");
  else
    abx__life_abandon(box);
  abx__box_wait(op, retire_when_idle);
}

static void check_when_settled(abx_op *op) {
  abx_box *box = op->box;
  bool running = box->state == ABX__BOX_RUNNING && !box->life->wants_stop;
  if (!running && box->state != ABX__BOX_STOPPED) return;
  abx__box_proceed(op);
  op->stage = 0;
  op->checked_stopped = !running;
  check_next_part(op, NULL);
}

static void check_next_part(abx_op *op, const abx__error *error) {
  if (error) {
    abx__op_conclude(op, error);
    return;
  }
  while (abx__parts[op->stage] && !abx__parts[op->stage]->check_saved) op->stage++;
  if (abx__parts[op->stage]) {
    abx__parts[op->stage++]->check_saved(op, check_next_part);
  } else if (op->checked_stopped) {
    retire(op);
  } else {
    abx__life_stop(op->box, "stopped");
    abx__box_wait(op, check_when_settled);
  }
}

static void run_remove(abx_op *op) {
  const abx__life *life = op->box->life;
  bool holds_work = abx__life_was_used(op->box) && !life->removed &&
                    json_object_get(op->box->settings, "workspace");
  if (!holds_work || abx__json_bool(op->options, "force"))
    retire(op);
  else if (life->broken.code)
    abx__op_conclude(op, &life->broken);
  else
    abx__box_wait(op, check_when_settled);
}

static const abx__method methods[] = {
    {"ready", "", ABX__NEEDS_RUNNING, run_inspect},
    {"inspect", "", ABX__NEEDS_NOTHING, run_inspect},
    {"stop", "", ABX__NEEDS_NOTHING, run_stop},
    {"remove", "force:bool recoverable:bool", ABX__NEEDS_NOTHING, run_remove},
    {NULL},
};

const abx__part abx__life_part = {.methods = methods};
