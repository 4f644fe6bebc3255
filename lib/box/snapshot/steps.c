/* Runs the operations that move a box's state one at a time, and has the steps that they share. */
#include <errno.h>
#include <sys/stat.h>

#include "box/changes/workspace.h"
#include "box/snapshot/state.h"
#include "core/text.h"

static void ignore_outcome(void *user, const abx__error *error) { (void)user, (void)error; }

/* The guest does it before anything that is asked later, so nobody needs to wait. */
void abx__state_op_freeze(abx_box *box, bool frozen) {
  static const abx__stream_events events = {.message = abx__stream_refuse,
                                            .closed = ignore_outcome};
  abx__stream *stream;
  abx__error error;
  box->snapshots->frozen = frozen && box->link;
  if (box->link && abx__stream_open(abx__link_mux(box->link), frozen ? "freeze" : "thaw", NULL,
                                    &events, NULL, &stream, &error) < 0)
    abx__box_fail(box, &error);
}

/* No rescue VM may write to the disks while they are copied or replaced. */
static void note_reservation(abx_box *box, bool has) {
  box->snapshots->has_reservation = has;
  abx__box_inhibit(box, ABX__INHIBIT_RESCUE, has);
}

void abx__state_op_release(abx_box *box) {
  if (box->snapshots->has_reservation) abx__workspace_release(box);
  note_reservation(box, false);
}

static int sweep(abx__job *job, void *box, abx__error *error) {
  (void)job, (void)error;
  abx__staging_sweep(((abx_box *)box)->ctx, false);
  return 0;
}

static void on_swept(void *box, const abx__error *error) {
  (void)error;
  abx__box_release(box);
}

/* Deletes, in the background, the staging folders that have been closed. */
static void start_sweep(abx_box *box) {
  if (abx__job_start(box->ctx, &(abx__job_spec){sweep, on_swept, NULL, box}, NULL, NULL) == 0)
    abx__box_hold(box);
}

static void leave(abx_op *op) {
  abx_box *box = op->box;
  abx__snapshot_state *part = box->snapshots;
  abx__state_op_release(box);
  if (part->frozen) abx__state_op_freeze(box, false);
  if (*part->staging.id) {
    abx__staging_close(&part->staging);
    start_sweep(box);
  }
  abx__changeset_free(part->set);
  part->set = NULL;
  part->op = NULL;
  abx__box_inhibit(box, ABX__INHIBIT_CALLS | ABX__INHIBIT_STOP, false);
  abx__box_wake(box);
}

void abx__state_op_end(abx_op *op, json_t *result, const abx__error *error) {
  leave(op);
  if (!error) {
    abx__op_finish(op, result);
    return;
  }
  json_decref(result);
  abx__op_conclude(op, error);
}

void abx__state_op_wait(abx_op *op, void (*resume)(abx_op *op)) {
  op->call->failed = leave;
  abx__box_wait(op, resume);
}

static int open_state(abx_op *op, abx__error *error) {
  const abx_box *box = op->box;
  abx__snapshot_state *part = box->snapshots;
  const char *id = abx__json_string(op->options, "staging");
  char staging[PATH_MAX];
  if (box->removed) return abx__fail(error, ABX_ENOENT, "the box '%s' has been removed", box->name);
  if (!abx__box_was_used(box))
    return abx__fail(error, ABX_ESTALE, "the box '%s' has never run", box->name);
  ABX__TRY(id ? abx__staging_find(box->ctx, id, staging, error)
              : abx__staging_open(box->ctx, &part->staging, error));
  ABX__TRY(abx__path(part->state, error, "%s/state", id ? staging : part->staging.folder));
  if (mkdir(part->state, 0700) == 0) return 0;
  return abx__fail_errno(error, "cannot make the folder %s", ABX__SHOWN(part->state));
}

static void begin_when_free(abx_op *op) {
  abx_box *box = op->box;
  abx__error error;
  if (box->snapshots->op || (!abx__box_is_up(box) && box->state != ABX__BOX_STOPPED)) return;
  abx__box_proceed(op);
  box->snapshots->op = op;
  if (open_state(op, &error) < 0)
    abx__state_op_end(op, NULL, &error);
  else
    op->call->then(op);
}

void abx__state_op_begin(abx_op *op, void (*then)(abx_op *op)) {
  op->call->then = then;
  abx__box_wait(op, begin_when_free);
}

static void take_next_step(void *user, const abx__error *error) {
  static const abx__error cancelled = {ABX_ECANCELED, "cancelled"};
  abx_op *op = user;
  op->box->snapshots->next(op, !error && op->cancelled ? &cancelled : error);
}

static void on_reserved(void *user, const abx__error *error) {
  note_reservation(((abx_op *)user)->box, !error);
  take_next_step(user, error);
}

void abx__state_op_reserve(abx_op *op, abx__state_op_step next) {
  abx__error error;
  op->box->snapshots->next = next;
  int rc = abx__workspace_reserve(op->box, op, on_reserved, op, &error);
  if (rc < 0) next(op, rc == ABX_ENOENT ? NULL : &error);
}

void abx__state_op_ask(abx_op *op, const char *service, abx__state_op_step next) {
  enum { PATIENCE_IN_HANGS = 3 };
  abx_box *box = op->box;
  abx__error error;
  abx__rpc_spec spec = {.service = service,
                        .idle_timeout_ms = PATIENCE_IN_HANGS * abx__box_hang_timeout(box),
                        .done = take_next_step,
                        .user = op};
  box->snapshots->next = next;
  int rc = box->link ? abx__rpc_start(box->link, &spec, NULL, &error)
                     : abx__fail(&error, ABX_ESTALE, "the box '%s' has stopped", box->name);
  if (rc < 0) next(op, &error);
}
