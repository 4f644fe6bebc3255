/* Implements the method `remove`. It asks each part what would be lost, stops the box, and asks
 * again, since a running guest could have written more in between. */
#include "box/life.h"

static void check_next_part(abx_op *op, const abx__error *error);

void abx__sweep_removed(const abx_ctx *ctx, const abx__wiring *wiring, abx__job *job, bool trims) {
  for (const abx__part *const *part = wiring->parts; *part; part++) {
    if ((*part)->sweep) (*part)->sweep(ctx, job, trims);
  }
}

static int sweep(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  bool recoverable = abx__json_bool(op->options, "recoverable");
  abx__sweep_removed(op->ctx, op->box->wiring, job, recoverable);
  *result = json_pack("{sb sO}", "recoverable", recoverable, "leftovers",
                      json_object_get(op->options, "leftovers"));
  return *result ? 0 : abx__fail_memory(error);
}

static bool is_worth_keeping(const abx_box *box) {
  ABX__EACH_PART(part, box) {
    if (part->is_worth_keeping && part->is_worth_keeping(box)) return true;
  }
  return false;
}

/* NULL when out of memory. */
static json_t *list_leftovers(const abx_box *box) {
  json_t *list = json_array();
  ABX__EACH_PART(part, box) {
    if (!part->list_leftovers || part->list_leftovers(box, list) == 0) continue;
    json_decref(list);
    return NULL;
  }
  return list;
}

static bool may_hold_work(const abx_box *box) {
  return abx__box_was_used(box) && !box->removed && box->settings.has_workspace;
}

/* An abandoned box has always crashed, but its owner meant to discard it. */
static bool ended_badly(const abx_box *box) {
  const char *ended = abx__json_string_or_empty(box->life->previous, "ended");
  return (strcmp(ended, "crashed") == 0 || strcmp(ended, "failed") == 0) &&
         (box->origin != ABX__OPENED || !abx__record_has(box->folder, ABX__DISPOSABLE_FILE));
}

/* Once the box has stopped and been checked. What is in doubt counts as work. */
static abx__worth worth_of(const abx_op *op, bool has_leftovers) {
  const abx_box *box = op->box;
  if (is_worth_keeping(box)) return ABX__WORTH_WORK;
  if (!may_hold_work(box)) return ABX__WORTH_NOTHING;
  if (op->call->removal.found_work || ended_badly(box)) return ABX__WORTH_WORK;
  return has_leftovers ? ABX__WORTH_LEFTOVERS : ABX__WORTH_NOTHING;
}

static void retire_when_idle(abx_op *op) {
  abx_box *box = op->box;
  abx__error error;
  if (abx__box_has_vm(box)) {
    abx__box_stop(box, "stopped"); /* a rescue VM may have started since */
    return;
  }
  abx__box_proceed(op);
  bool was_there = !box->removed && !abx__claim_is_lost(box);
  json_t *leftovers = was_there ? list_leftovers(box) : json_array();
  bool has_leftovers = json_array_size(leftovers);
  bool recoverable = abx__json_bool(op->options, "recoverable") ||
                     (has_leftovers && abx__json_bool(op->options, "keep_leftovers"));
  abx__worth worth = was_there && recoverable ? worth_of(op, has_leftovers) : ABX__WORTH_NOTHING;
  bool is_kept = worth != ABX__WORTH_NOTHING;
  /* The options carry the result to sweep(). */
  if (json_object_set_new(op->options, "leftovers", leftovers) < 0 ||
      json_object_set_new(op->options, "recoverable", json_boolean(is_kept)) < 0) {
    abx__op_finish(op, NULL);
    return;
  }
  if (abx__claim_retire(box, worth, &error) < 0) {
    abx__op_conclude(op, &error);
    return;
  }
  if (was_there)
    abx__audit_write(box->audit, "box",
                     json_pack("{ss sb sO*}", "event", "remove", "recoverable", is_kept,
                               "leftovers", has_leftovers ? leftovers : NULL));
  abx__op_run_job(op, sweep, NULL);
}

static void retire(abx_op *op) {
  abx_box *box = op->box;
  if (abx__json_bool(op->options, "dry_run")) {
    abx__op_conclude(op, NULL);
    return;
  }
  if (abx__json_bool(op->options, "recoverable") && (may_hold_work(box) || is_worth_keeping(box)))
    abx__box_stop(box, "stopped");
  else
    abx__life_abandon(box);
  abx__box_wait(op, retire_when_idle);
}

static void check_when_settled(abx_op *op) {
  abx_box *box = op->box;
  bool running = box->state == ABX__BOX_RUNNING && !box->life->end_request;
  if (!running && box->state != ABX__BOX_STOPPED) return;
  abx__box_proceed(op);
  op->call->removal.next_part = 0;
  op->call->removal.is_last_check = !running || abx__json_bool(op->options, "dry_run");
  if (abx__json_bool(op->options, "force") && ended_badly(box))
    retire(op); /* it is kept in any case, so no rescue VM need look */
  else
    check_next_part(op, NULL);
}

static void check_next_part(abx_op *op, const abx__error *error) {
  const abx__part *const *parts = op->box->wiring->parts;
  size_t *next = &op->call->removal.next_part;
  if (error) {
    op->call->removal.found_work = true;
    if (abx__json_bool(op->options, "force") && !op->cancelled)
      retire(op);
    else
      abx__op_conclude(op, error);
    return;
  }
  while (parts[*next] && !parts[*next]->check_saved) ++*next;
  if (parts[*next]) {
    parts[(*next)++]->check_saved(op, check_next_part);
  } else if (op->call->removal.is_last_check) {
    retire(op);
  } else {
    abx__box_stop(op->box, "stopped");
    abx__box_wait(op, check_when_settled);
  }
}

/* A forced removal that is recoverable checks too, to learn whether a copy is worth keeping. */
void abx__method_remove(abx_op *op) {
  abx_box *box = op->box;
  bool is_broken = box->life->phase == ABX__PHASE_BROKEN;
  bool force = abx__json_bool(op->options, "force");
  bool skips_check = !abx__json_bool(op->options, "recoverable") || is_broken ||
                     abx__json_bool(op->options, "dry_run");
  if (!may_hold_work(box) || (force && skips_check)) {
    op->call->removal.found_work = true;
    retire(op);
  } else if (is_broken) {
    abx__op_conclude(op, &box->life->broken);
  } else {
    if (force && box->state != ABX__BOX_STOPPED) abx__box_stop(box, "stopped");
    abx__box_wait(op, check_when_settled);
  }
}
