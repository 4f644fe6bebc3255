/* Copies a box's state. The guest is paused only for its memory and its disks; the rest of the
 * workspace's store cannot change while the workspace is reserved. */
#include <unistd.h>

#include "box/changes/export.h"
#include "box/parts/image.h"
#include "box/snapshot/state.h"
#include "core/tree.h"
#include "os/sparse.h"
#include "workspace/apply/inherited.h"

static int copy_part(const abx_box *box, const char *name, abx__error *error) {
  char from[PATH_MAX], to[PATH_MAX];
  ABX__TRY(abx__path(from, error, "%s/%s", box->folder, name));
  ABX__TRY(abx__path(to, error, "%s/%s", box->snapshots->state, name));
  return abx__tree_copy(from, to, error);
}

/* An export that has its set already needs no reservation, only the baseline's lock. */
static int copy_workspace(const abx_box *box, const abx__journal *journal, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/" ABX__STATE_WORKSPACE "/lock", box->folder));
  int lock = abx__lock(path, true, error);
  if (lock < 0) return lock == ABX_ENOENT ? 0 : lock;
  int rc = copy_part(box, ABX__STATE_WORKSPACE, error);
  close(lock);
  if (rc < 0 || journal->lock < 0) return rc;
  ABX__TRY(abx__path(path, error, "%s/" ABX__STATE_WORKSPACE, box->snapshots->state));
  return abx__inherited_note(journal, box->id, path, error);
}

static int copy_rest(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)result;
  ABX__TRY(copy_part(op->box, ABX__LAYER_FILE, error));
  ABX__TRY(copy_part(op->box, ABX__STATE_RESUME, error));
  abx__journal journal;
  int rc = abx__export_hold(op->box, job, &journal, error);
  if (rc == 0) rc = copy_workspace(op->box, &journal, error);
  abx__journal_close(&journal);
  return rc;
}

static void conclude(abx_op *op, json_t *result, const abx__error *error) {
  static const abx__error removed = {ABX_ENOENT, "the box was removed meanwhile"};
  json_decref(result);
  abx__state_op_release(op->box);
  op->box->snapshots->saved(op, op->box->removed ? &removed : error);
}

static void on_disks_still(abx_op *op, const abx__error *error) {
  abx__box_inhibit(op->box, ABX__INHIBIT_STOP, false);
  if (error)
    conclude(op, NULL, error);
  else
    abx__op_run_job(op, copy_rest, conclude);
}

static void on_flushed(abx_op *op, const abx__error *error) {
  if (error)
    on_disks_still(op, error);
  else
    abx__state_capture(op, on_disks_still);
}

static void copy_when_idle(abx_op *op) {
  if (abx__box_has_vm(op->box)) {
    abx__box_stop(op->box, "stopped"); /* a rescue VM */
    return;
  }
  abx__box_proceed(op);
  on_disks_still(op, NULL);
}

static void on_reserved(abx_op *op, const abx__error *error);

/* A box that is stopping needs the workspace for its last set. */
static void retry_when_stopped(abx_op *op) {
  if (op->box->state != ABX__BOX_STOPPED) return;
  abx__box_proceed(op);
  abx__state_op_reserve(op, on_reserved);
}

/* The flush is for a guest that will have only its disks. */
static void on_reserved(abx_op *op, const abx__error *error) {
  abx_box *box = op->box;
  if (error) {
    conclude(op, NULL, error);
  } else if (abx__box_is_up(box)) {
    abx__box_inhibit(box, ABX__INHIBIT_STOP, true);
    abx__state_op_freeze(box, true);
    abx__state_op_ask(op, "flush", on_flushed);
  } else if (box->state == ABX__BOX_STOPPED) {
    abx__state_op_wait(op, copy_when_idle);
  } else {
    abx__state_op_release(box);
    abx__state_op_wait(op, retry_when_stopped);
  }
}

void abx__state_save(abx_op *op, abx__state_op_step next) {
  op->box->snapshots->saved = next;
  abx__state_op_reserve(op, on_reserved);
}
