/* The life cycle's methods: ready, inspect, stop and remove. */
#include "box/changes/workspace.h"
#include "box/life.h"
#include "box/record.h"
#include "core/usage.h"
#include "workspace/sets/leftovers.h"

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
  abx__removed_sweep(op->ctx);
  if (abx__json_bool(op->options, "recoverable")) abx__removed_trim(op->ctx, job);
  *result = json_pack("{sb sO}", "recoverable", abx__json_bool(op->options, "recoverable"),
                      "leftovers", json_object_get(op->options, "leftovers"));
  return *result ? 0 : abx__fail_memory(error);
}

static int stop_at_first(void *user, const char *path, const char *name, abx__error *error) {
  (void)user, (void)path, (void)name, (void)error;
  return ABX_EEXIST;
}

static bool has_snapshots(const abx_box *box) {
  return abx__each_entry(box->folder, "snapshots", stop_at_first, NULL, NULL) < 0;
}

static bool may_hold_work(const abx_box *box) {
  return abx__life_was_used(box) && !box->life->removed &&
         json_object_get(box->settings, "workspace");
}

/* An abandoned box has always crashed, but its owner meant to discard it. */
static bool ended_badly(const abx_box *box) {
  const char *ended = abx__json_string_or_empty(box->life->previous, "ended");
  return (strcmp(ended, "crashed") == 0 || strcmp(ended, "failed") == 0) &&
         (box->life->starts || !abx__record_has(box->folder, ABX__DISPOSABLE_FILE));
}

/* Once the box has stopped and been checked. What is in doubt counts as work. */
static abx__worth worth_of(const abx_box *box, bool has_leftovers) {
  if (has_snapshots(box)) return ABX__WORTH_WORK;
  if (!may_hold_work(box)) return ABX__WORTH_NOTHING;
  if (box->life->has_work || ended_badly(box)) return ABX__WORTH_WORK;
  return has_leftovers ? ABX__WORTH_LEFTOVERS : ABX__WORTH_NOTHING;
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
  bool was_there = !life->removed && !abx__claim_is_lost(box);
  const char *store = was_there ? abx__workspace_store(box) : NULL;
  json_t *leftovers = store ? abx__leftovers_load(store) : json_array();
  bool has_leftovers = json_array_size(leftovers);
  bool recoverable = abx__json_bool(op->options, "recoverable") ||
                     (has_leftovers && abx__json_bool(op->options, "keep_leftovers"));
  abx__worth worth = was_there && recoverable ? worth_of(box, has_leftovers) : ABX__WORTH_NOTHING;
  /* The options carry the result to sweep(). */
  if (json_object_set_new(op->options, "leftovers", leftovers) < 0 ||
      json_object_set_new(op->options, "recoverable", json_boolean(worth != ABX__WORTH_NOTHING)) <
          0) {
    abx__op_finish(op, NULL);
    return;
  }
  if (abx__claim_retire(box, worth, &error) < 0) {
    abx__op_conclude(op, &error);
    return;
  }
  if (was_there)
    abx__audit_write(
        box->audit, "box",
        json_pack("{ss sb sO*}", "event", "remove", "recoverable", worth != ABX__WORTH_NOTHING,
                  "leftovers", has_leftovers ? leftovers : NULL));
  abx__op_run_job(op, sweep, NULL);
}

static void retire(abx_op *op) {
  abx_box *box = op->box;
  if (abx__json_bool(op->options, "dry_run")) {
    abx__op_conclude(op, NULL);
    return;
  }
  if (abx__json_bool(op->options, "recoverable") && (may_hold_work(box) || has_snapshots(box)))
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
  op->checked_stopped = !running || abx__json_bool(op->options, "dry_run");
  box->life->has_work = false;
  if (abx__json_bool(op->options, "force") && ended_badly(box))
    retire(op); /* it is kept in any case, so no rescue VM need look */
  else
    check_next_part(op, NULL);
}

static void check_next_part(abx_op *op, const abx__error *error) {
  if (error) {
    op->box->life->has_work = true;
    if (abx__json_bool(op->options, "force") && !op->cancelled)
      retire(op);
    else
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

/* A forced removal that is recoverable checks too, to learn whether a copy is worth keeping. */
static void run_remove(abx_op *op) {
  abx_box *box = op->box;
  abx__life *life = box->life;
  bool force = abx__json_bool(op->options, "force");
  bool spares_check = !abx__json_bool(op->options, "recoverable") || life->broken.code ||
                      abx__json_bool(op->options, "dry_run");
  if (!may_hold_work(box) || (force && spares_check)) {
    life->has_work = true;
    retire(op);
  } else if (life->broken.code) {
    abx__op_conclude(op, &life->broken);
  } else {
    if (force && box->state != ABX__BOX_STOPPED) abx__life_stop(box, "stopped");
    abx__box_wait(op, check_when_settled);
  }
}

static const abx__method methods[] = {
    {"ready", "", ABX__NEEDS_RUNNING, run_inspect},
    {"inspect", "", ABX__NEEDS_NOTHING, run_inspect},
    {"stop", "", ABX__NEEDS_NOTHING, run_stop},
    {"remove", "force:bool recoverable:bool keep_leftovers:bool dry_run:bool", ABX__NEEDS_NOTHING,
     run_remove},
    {NULL},
};

const abx__part abx__life_part = {.methods = methods};
